//! What the resident memory is made of. The fields' names here are the file's.

use serde::{Deserialize, Serialize};

use super::keepers::KeptTree;
use super::note::KeeperNote;
use super::snapshot::MemoryFigures;

/// The figures that end in `_bytes`, but for the first, add up to the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Resident {
    pub(crate) rss_bytes: u64,
    pub(crate) reached_bytes: u64,
    /// In use, and reached from no root. It includes C's blocks unless they have a figure of their own.
    pub(crate) not_reached_bytes: u64,
    /// What the allocators have in use beyond Rust's heap. It takes our allocator to know that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) c_bytes: Option<u64>,
    /// The allocators' headers, rounding and records.
    pub(crate) overhead_bytes: u64,
    pub(crate) free_bytes: u64,
    pub(crate) stack_bytes: u64,
    /// Mapped files and shared memory.
    pub(crate) file_bytes: u64,
    pub(crate) dump_bytes: u64,
    pub(crate) other_bytes: u64,
    /// False if the allocators' figures could not be read in full.
    pub(crate) complete: bool,
    /// The one with the most in use comes first.
    pub(crate) allocators: Vec<AllocatorFigures>,
}

/// All are of resident memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AllocatorFigures {
    pub(crate) name: AllocatorName,
    pub(crate) in_use_bytes: u64,
    pub(crate) free_bytes: u64,
    /// The free bytes that fill whole pages, and so could be given back.
    pub(crate) returnable_bytes: u64,
    /// The records that it keeps apart from the blocks.
    pub(crate) own_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AllocatorName {
    Glibc,
    Jemalloc,
    Mimalloc,
    Musl,
    /// An allocator that only a later version knows.
    #[default]
    #[serde(other)]
    Unknown,
}

/// All that one reading of the memory has found.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryReading {
    /// The figures from just before the pages were looked at.
    pub(crate) figures: MemoryFigures,
    pub(crate) allocators: Vec<AllocatorFigures>,
    pub(crate) stack_bytes: u64,
    pub(crate) has_all_allocators: bool,
    pub(crate) tree: KeptTree,
    /// Why something may be missing.
    pub(crate) notes: Vec<super::Note>,
}

impl MemoryReading {
    pub(crate) fn without_keepers(figures: MemoryFigures, why: KeeperNote) -> Self {
        Self { figures, notes: vec![why.into()], ..Self::default() }
    }
}
