//! One thing that was seen: when, by whom, where, and how much of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Frame, Labels, Tid};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event {
    /// When it ended, and for a wait how long it had lasted by then.
    pub(crate) time: SystemTime,
    pub(crate) lasted: Duration,
    pub(crate) actor: Actor,
    /// The innermost first.
    pub(crate) stack: Arc<[Frame]>,
    pub(crate) labels: Labels,
    pub(crate) kind: EventKind,
    pub(crate) weight: Weight,
}

impl Event {
    /// An event of which no thread is known, such as a heap site's total.
    pub(crate) fn anonymous(time: SystemTime, kind: EventKind, stack: Arc<[Frame]>, weight: Weight) -> Self {
        Self {
            time,
            lasted: Duration::ZERO,
            actor: Actor::Unknown,
            stack,
            labels: Labels::default(),
            kind,
            weight,
        }
    }
}

/// Who did it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Actor {
    Thread(Tid),
    /// One of our own threads.
    Sigdump,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum EventKind {
    Running,
    Waiting,
    Allocation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Weight {
    /// How often the stack was really seen.
    pub(crate) seen: u64,
    /// How many periods, waits or objects that stands for.
    pub(crate) count: f64,
    /// Nanoseconds or bytes.
    pub(crate) amount: u64,
}

impl Weight {
    pub(crate) fn add(&mut self, other: Self) {
        self.seen += other.seen;
        self.count += other.count;
        self.amount = self.amount.saturating_add(other.amount);
    }
}
