//! When a profile's samples fell, and what the process used meanwhile.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::model::Tid;
use crate::model::moments::MAX_SLOTS;

/// The axis of time that a profile's [`Moment`]s lie on: `slots` slots of equal length.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timeline {
    pub(crate) start: SystemTime,
    /// 100 ms, or for a long profile that doubled a few times.
    pub(crate) slot: Duration,
    /// The number of slots, from 1 to 4,096. Every moment lies within them.
    pub(crate) slots: u32,
    /// The use of CPU, in the order of time. Its steps differ from the slots. It may be empty.
    pub(crate) usage: Vec<Point>,
    /// The times that no part of a sum of profiles has recorded. They count from `start`, are in order, and do not overlap.
    pub(crate) gaps: Vec<Range<Duration>>,
}

/// A part of a sample's shown value, spread evenly over the slots `slot..slot + slots`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment {
    pub(crate) slot: u32,
    /// At least 1. It is more for a long wait, and for `[unsampled]`.
    pub(crate) slots: u32,
    /// Tells threads of one name apart. 0 where unknown, and for the least busy of very many threads.
    pub(crate) tid: Tid,
    pub(crate) amount: i64,
}

/// The process's use of CPU since the point before, without our own, and its memory.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(crate) struct Point {
    /// The time since the timeline's start.
    pub(crate) seconds: f64,
    pub(crate) cores: f64,
    pub(crate) rss_bytes: Option<u64>,
}

impl Timeline {
    /// When `slot` begins.
    pub(crate) fn time_of(&self, slot: u32) -> SystemTime {
        self.start.checked_add(self.slot.saturating_mul(slot)).unwrap_or(self.start)
    }
}

impl Moment {
    /// Changes the amounts in proportion, so that they add up to `total`.
    pub(crate) fn scale(moments: &mut [Self], total: i64) {
        let before: i128 = moments.iter().map(|moment| i128::from(moment.amount)).sum();
        // Scaling the running sum keeps rounding from adding up.
        let (mut sum, mut given) = (0, 0);
        for moment in moments {
            sum += i128::from(moment.amount);
            let due = sum.saturating_mul(total.into()).checked_div(before).unwrap_or(total.into());
            moment.amount = (due - std::mem::replace(&mut given, due)) as i64;
        }
    }

    /// The part of the amount that falls into `slots`.
    pub(crate) fn amount_in(&self, slots: &Range<u32>) -> i64 {
        let shared = slots.end.min(self.slot + self.slots).saturating_sub(slots.start.max(self.slot));
        (i128::from(self.amount) * i128::from(shared) / i128::from(self.slots)) as i64
    }
}

impl Point {
    /// Adds the points of a series that starts `seconds` later.
    pub(crate) fn append(points: &mut Vec<Self>, later: &[Self], seconds: f64) {
        let moved =
            |point: &Self| Self { seconds: ((point.seconds + seconds) * 1e3).round() / 1e3, ..*point };
        points.extend(later.iter().map(moved));
        Self::bound(points);
    }

    /// Makes one point of each two while they are too many.
    pub(crate) fn bound(points: &mut Vec<Self>) {
        while points.len() > MAX_SLOTS as usize {
            let mut before = 0.0;
            let joined = |pair: &[Self]| {
                let (first, last) = (pair[0], pair[pair.len() - 1]);
                let start = std::mem::replace(&mut before, last.seconds);
                let used =
                    first.cores * (first.seconds - start) + last.cores * (last.seconds - first.seconds);
                let cores = used / (last.seconds - start).max(0.001);
                Self { seconds: last.seconds, cores, rss_bytes: first.rss_bytes.max(last.rss_bytes) }
            };
            *points = points.chunks(2).map(joined).collect();
        }
    }
}
