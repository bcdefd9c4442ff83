//! Something that is wrong with the service, as data. The sentences are in `render::findings`.

mod figures;
mod memory;
mod waits;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use figures::{CpuSpike, CpuStarved, CpuThrottled, Hottest, ManyDescriptors};
pub(crate) use memory::{
    AllocatorRetains, Gain, MemoryLimit, MemoryNearLimit, MemoryRetained, MemoryWithoutKeeper, Unkept,
};
pub(crate) use waits::{
    Behind, Blocking, BusyPoll, Deadlock, Doing, HeldLock, Lock, LockContended, LongPoll, NoWaker, Party,
    Place, SilentPeer, TaskPileup, WaitStep, Who,
};

use super::stuck::Keeper;
use super::{Primitive, Symbol};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub(crate) facts: Facts,
    pub(crate) certainty: Certainty,
    /// The place that it is about. Two findings with one code and one subject are the same finding.
    pub(crate) subject: String,
    /// How many more findings with its code are not listed.
    pub(crate) left_out: usize,
}

/// What was seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Facts {
    Deadlock(Deadlock),
    HeldLock(Box<HeldLock>),
    SilentPeer(Box<SilentPeer>),
    NoWaker(NoWaker),
    LockContended(Box<LockContended>),
    Blocking(Box<Blocking>),
    BusyPoll(Box<BusyPoll>),
    LongPoll(Box<LongPoll>),
    /// Only a diagnosis compares two looks.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    TaskPileup(Box<TaskPileup>),
    Descriptors(Box<ManyDescriptors>),
    MemoryNearLimit(MemoryNearLimit),
    MemoryRetained(Box<MemoryRetained>),
    MemoryWithoutKeeper(Box<MemoryWithoutKeeper>),
    AllocatorRetains(AllocatorRetains),
    CpuThrottled(CpuThrottled),
    CpuSpike(Box<CpuSpike>),
    CpuStarved(CpuStarved),
    /// A finding that was read from JSON. Judging the dump's observation again gives the facts.
    Stored(Box<StoredFinding>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Certainty {
    /// A part of it is a guess, and its summary says "may".
    Inferred,
    Certain,
    /// The file does not say.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Causes come before what may only follow from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Code {
    Deadlock,
    TaskDied,
    PeerSilent,
    BusyPoll,
    LockHeld,
    Stalled,
    BlockingInAsync,
    LongPoll,
    TaskPileup,
    Descriptors,
    MemoryRetained,
    MemoryUnreachable,
    MemoryOutsideHeap,
    AllocatorRetains,
    MemoryNearLimit,
    CpuThrottled,
    CpuSpike,
    CpuStarved,
    /// A code that only a later version knows.
    Unknown,
}

impl Code {
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn is_about_memory(self) -> bool {
        (Self::MemoryRetained..=Self::MemoryNearLimit).contains(&self)
    }
}

pub(crate) const CODES: [(Code, &str); 18] = [
    (Code::Deadlock, "deadlock"),
    (Code::TaskDied, "task-died"),
    (Code::PeerSilent, "peer-silent"),
    (Code::BusyPoll, "busy-poll"),
    (Code::LockHeld, "lock-held"),
    (Code::Stalled, "stalled"),
    (Code::BlockingInAsync, "blocking-in-async"),
    (Code::LongPoll, "long-poll"),
    (Code::TaskPileup, "task-pileup"),
    (Code::Descriptors, "descriptors"),
    (Code::MemoryRetained, "memory-retained"),
    (Code::MemoryUnreachable, "memory-unreachable"),
    (Code::MemoryOutsideHeap, "memory-outside-heap"),
    (Code::AllocatorRetains, "allocator-retains"),
    (Code::MemoryNearLimit, "memory-near-limit"),
    (Code::CpuThrottled, "cpu-throttled"),
    (Code::CpuSpike, "cpu-spike"),
    (Code::CpuStarved, "cpu-starved"),
];

/// A finding as JSON holds it. None of its text is escaped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredFinding {
    pub(crate) code: String,
    /// One sentence with the function, its line and the figure.
    pub(crate) summary: String,
    /// A few lines of what was seen.
    pub(crate) evidence: Vec<String>,
    pub(crate) advice: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) subject: String,
    #[serde(skip_serializing_if = "Certainty::is_unknown")]
    pub(crate) certainty: Certainty,
    /// The place of the cause comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) places: Vec<StoredPlace>,
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub(crate) figures: serde_json::Map<String, serde_json::Value>,
    /// For a stall: the cause, and then the groups that wait behind it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) chain: Vec<ChainStep>,
}

/// One box in the picture of a stall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChainStep {
    /// 0 for the cause. Every other step waits for a step with a lower level.
    pub(crate) level: usize,
    /// Such as `24 tasks`.
    pub(crate) who: String,
    /// Such as `wait for Shop.ledger (tokio::sync::Mutex)`.
    pub(crate) what: String,
    /// The function and its line, where they are known.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) place: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredPlace {
    /// What happens there, such as `holds` or `waits`.
    pub(crate) role: String,
    pub(crate) function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<u32>,
}

impl StoredPlace {
    pub(crate) fn new(role: &str, symbol: &Symbol) -> Self {
        let Symbol { function, file, line } = symbol.clone();
        Self { role: role.to_owned(), function, file, line }
    }
}

impl Certainty {
    pub(crate) fn certain_if(is_certain: bool) -> Self {
        if is_certain { Self::Certain } else { Self::Inferred }
    }

    fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}

impl Finding {
    pub(crate) fn new(facts: Facts, certainty: Certainty, subject: String) -> Self {
        Self { facts, certainty, subject, left_out: 0 }
    }

    /// A finding that is a measured figure of the whole process.
    pub(crate) fn of_process(facts: Facts) -> Self {
        Self::new(facts, Certainty::Certain, String::new())
    }

    pub(crate) fn code(&self) -> Code {
        match &self.facts {
            Facts::Deadlock(_) => Code::Deadlock,
            Facts::HeldLock(held) if held.died.is_some() => Code::TaskDied,
            Facts::HeldLock(held) if held.keeper == Keeper::GivenButNotPolled => Code::Deadlock,
            Facts::HeldLock(held) if !held.lock.resource.kind.is(Primitive::is_lock) => Code::Stalled,
            Facts::NoWaker(_) => Code::Stalled,
            Facts::SilentPeer(_) => Code::PeerSilent,
            Facts::HeldLock(_) | Facts::LockContended(_) => Code::LockHeld,
            Facts::Blocking(_) => Code::BlockingInAsync,
            Facts::BusyPoll(_) => Code::BusyPoll,
            Facts::CpuStarved(_) => Code::CpuStarved,
            Facts::LongPoll(_) => Code::LongPoll,
            Facts::TaskPileup(_) => Code::TaskPileup,
            Facts::Descriptors(_) => Code::Descriptors,
            Facts::MemoryNearLimit(_) => Code::MemoryNearLimit,
            Facts::MemoryRetained(_) => Code::MemoryRetained,
            Facts::MemoryWithoutKeeper(facts) => match facts.kind {
                Unkept::InRustsHeap | Unkept::InUse => Code::MemoryUnreachable,
                Unkept::OfC | Unkept::Elsewhere => Code::MemoryOutsideHeap,
            },
            Facts::AllocatorRetains(_) => Code::AllocatorRetains,
            Facts::CpuThrottled(_) => Code::CpuThrottled,
            Facts::CpuSpike(_) => Code::CpuSpike,
            Facts::Stored(stored) => {
                CODES.iter().find(|(_, name)| *name == stored.code).map_or(Code::Unknown, |(code, _)| *code)
            }
        }
    }

    /// The code as scripts see it.
    pub(crate) fn code_name(&self) -> &str {
        match &self.facts {
            Facts::Stored(stored) => &stored.code,
            _ => CODES.iter().find(|(code, _)| *code == self.code()).map_or("", |(_, name)| name),
        }
    }

    /// For a stall, how long it is known to have lasted. One that can never end has `Duration::MAX`.
    pub(crate) fn stuck_for(&self) -> Option<Duration> {
        match &self.facts {
            Facts::Deadlock(facts) => Some(facts.waited),
            Facts::HeldLock(facts) => Some(facts.waited),
            Facts::SilentPeer(facts) => Some(facts.waited),
            Facts::Blocking(facts) if facts.profiled.is_none() => Some(facts.blocked),
            Facts::NoWaker(_) => Some(Duration::MAX),
            _ => None,
        }
    }

    /// Whether the two are about the same fault, perhaps at different times.
    #[cfg(any(native, feature = "cli"))]
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.code_name() == other.code_name() && self.subject == other.subject
    }
}
