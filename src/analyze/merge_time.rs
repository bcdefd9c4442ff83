//! The timeline of a sum of profiles. It goes by the clock, and there is one only if each part has one.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::model::moments::{MAX_SLOTS, Moments};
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
        /// `None` once the parts have overlapped or left a gap, as happens with profiles of several processes.
        usage: Option<Vec<Point>>,
        /// The times that the parts cover.
        recorded: Vec<Range<SystemTime>>,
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
                *self = Self::Known { moments, start: from, end: to, usage, recorded: recorded_in(timeline) };
            }
            Self::Unknown => {}
            Self::Known { moments, start, end, usage, recorded } => {
                recorded.extend(recorded_in(timeline));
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
        let Self::Known { moments, end, usage, recorded, .. } = self else { return None };
        let (timeline, rows) = moments.finish(end, totals, usage.unwrap_or_default());
        Some((Timeline { gaps: gaps_between(recorded, timeline.start), ..timeline }, rows))
    }
}

/// A part may itself be a sum that has gaps.
fn recorded_in(timeline: &Timeline) -> Vec<Range<SystemTime>> {
    let time = |offset: Duration| timeline.start.checked_add(offset).unwrap_or(timeline.start);
    let starts = [timeline.start].into_iter().chain(timeline.gaps.iter().map(|gap| time(gap.end)));
    let ends = timeline.gaps.iter().map(|gap| time(gap.start)).chain([timeline.time_of(timeline.slots)]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

/// The gaps as times since `start`. Of too many, the shortest are taken as recorded.
fn gaps_between(mut recorded: Vec<Range<SystemTime>>, start: SystemTime) -> Vec<Range<Duration>> {
    recorded.sort_unstable_by_key(|span| span.start);
    let (mut gaps, mut reached) = (Vec::new(), Duration::ZERO);
    for span in recorded {
        let [from, to] = [span.start, span.end].map(|time| time.duration_since(start).unwrap_or_default());
        gaps.extend((from.saturating_sub(reached) > SEAM).then_some(reached..from));
        reached = reached.max(to);
    }
    let mut shortest = SEAM;
    while gaps.len() > MAX_SLOTS as usize {
        shortest *= 2;
        gaps.retain(|gap| gap.end - gap.start > shortest);
    }
    gaps
}
