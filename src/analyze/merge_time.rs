//! The timeline of a sum of profiles. It goes by the clock, and there is one only if each part has one.

use std::time::{Duration, SystemTime};

use crate::model::moments::Moments;
use crate::model::profile::{Moment, Point, Profile, Sample, Timeline};

const MAX_BYTES: usize = 4 << 20;
/// A part that starts this near to the end of the one before goes on with its series of usage.
const SEAM: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) enum MergedTime {
    #[default]
    NoParts,
    Unknown,
    Known {
        moments: Moments,
        start: SystemTime,
        end: SystemTime,
        /// `None` once parts have overlapped or left a gap, as those of several processes do.
        usage: Option<Vec<Point>>,
    },
}

impl MergedTime {
    /// Comes before the part's samples.
    pub(super) fn begin(&mut self, part: &Profile) {
        let Some(timeline) = &part.timeline else { return *self = Self::Unknown };
        let (from, to) = (timeline.start, timeline.time_of(timeline.slots));
        match self {
            Self::NoParts => {
                let (moments, usage) = (Moments::new(from, MAX_BYTES), Some(timeline.usage.clone()));
                *self = Self::Known { moments, start: from, end: to, usage };
            }
            Self::Unknown => {}
            Self::Known { moments, start, end, usage } => {
                usage.take_if(|_| {
                    from < *start || end.duration_since(from).unwrap_or_else(|later| later.duration()) > SEAM
                });
                let seconds = from.duration_since(*start).unwrap_or_default().as_secs_f64();
                usage.iter_mut().for_each(|usage| Point::append(usage, &timeline.usage, seconds));
                moments.begin_by(from);
                *end = to.max(*end);
            }
        }
    }

    /// Takes the time of a sample of `part`, which was added to the sum's `row`.
    pub(super) fn add(&mut self, row: u32, part: &Profile, sample: &Sample) {
        if let (Self::Known { moments, .. }, Some(timeline)) = (self, &part.timeline) {
            moments.add_all(row, timeline, &sample.moments);
        }
    }

    pub(super) fn finish(self, totals: &[i64]) -> Option<(Timeline, Vec<Vec<Moment>>)> {
        let Self::Known { moments, end, usage, .. } = self else { return None };
        Some(moments.finish(end, totals, usage.unwrap_or_default()))
    }
}
