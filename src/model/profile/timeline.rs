//! When a profile's samples fell, and what the process used meanwhile.

use std::time::{Duration, SystemTime};

use crate::model::Tid;

/// The axis of time that a profile's [`Moment`]s lie on: `slots` slots of equal length.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timeline {
    pub(crate) start: SystemTime,
    /// 100 ms, or for a long profile that doubled a few times.
    pub(crate) slot: Duration,
    /// From 1 to 4,096. Every moment lies within them.
    pub(crate) slots: u32,
    /// In the order of time. Its steps are not those of the slots. It may be empty.
    pub(crate) usage: Vec<Point>,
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

/// The process's use of CPU and memory since the point before.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(crate) struct Point {
    /// From the timeline's start.
    pub(crate) seconds: f64,
    pub(crate) cores: f64,
    pub(crate) rss_bytes: Option<u64>,
}
