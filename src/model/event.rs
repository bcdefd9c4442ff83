//! One thing that was seen: when, by whom, where, and how much of it.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Frame, ThreadName, Tid};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event {
    pub(crate) time: SystemTime,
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
        Self { time, actor: Actor::Unknown, stack, labels: Labels::default(), kind, weight }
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

/// Keys and values, in the order of the keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Labels(Arc<[(Arc<str>, Arc<str>)]>);

impl Labels {
    const THREAD: &str = "thread";

    pub(crate) fn of_thread(name: ThreadName) -> Self {
        let label = |name| Self(Arc::new([(Self::THREAD.into(), String::from_utf8_lossy(name).into())]));
        name.bytes().map(label).unwrap_or_default()
    }

    #[cfg(any(feature = "http", feature = "pyroscope"))]
    pub(super) fn rename_thread(&self, mut rename: impl FnMut(&Arc<str>) -> Arc<str>) -> Self {
        let label = |(key, value): &(Arc<str>, Arc<str>)| {
            (Arc::clone(key), if **key == *Self::THREAD { rename(value) } else { Arc::clone(value) })
        };
        Self(self.0.iter().map(label).collect())
    }

    pub(crate) fn thread(&self) -> Option<&Arc<str>> {
        self.0.iter().find(|(key, _)| **key == *Self::THREAD).map(|(_, name)| name)
    }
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
