//! The facts of the findings about memory.

use std::time::Duration;

use super::Hottest;
use crate::model::keepers::MemoryKeeper;
use crate::model::resident::{AllocatorFigures, Resident};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MemoryNearLimit {
    pub(crate) kind: MemoryLimit,
    pub(crate) used_bytes: u64,
    pub(crate) limit_bytes: u64,
    pub(crate) rss_bytes: Option<u64>,
    pub(crate) heap_bytes: Option<u64>,
    pub(crate) oom_kills: u64,
    pub(crate) resident: Option<Box<Resident>>,
    pub(crate) hottest: Option<Hottest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryLimit {
    Cgroup,
    Machine,
    AddressSpace,
}

/// What was gained between the two looks of a diagnosis, or since an earlier look of the watch's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gain {
    pub(crate) bytes: u64,
    pub(crate) span: Duration,
    /// The function, with its line, that allocated most of it.
    pub(crate) allocated_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MemoryRetained {
    pub(crate) keeper: MemoryKeeper,
    /// All that is in use on the heap.
    pub(crate) heap_bytes: u64,
    /// Without it, the finding is there because memory is near its limit.
    pub(crate) gain: Option<Gain>,
}

/// Memory that grows, and that no keeper has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MemoryWithoutKeeper {
    pub(crate) kind: Unkept,
    pub(crate) bytes: u64,
    pub(crate) gain: Gain,
    pub(crate) resident: Resident,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unkept {
    /// The memory is live in Rust's heap.
    InRustsHeap,
    /// An allocator has it in use, for Rust or for C.
    InUse,
    OfC,
    /// No allocator that we know has it.
    Elsewhere,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AllocatorRetains {
    pub(crate) allocator: AllocatorFigures,
    pub(crate) rss_bytes: u64,
}
