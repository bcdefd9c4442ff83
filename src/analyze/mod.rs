//! Turns captures into profiles, and works out findings from what was collected. Nothing here does any input or output.

mod activity;
#[cfg(any(feature = "cli", feature = "http"))]
mod compare;
#[cfg(any(feature = "cli", feature = "http"))]
pub(crate) mod diagnosis;
pub(crate) mod findings;
pub(crate) mod holders;
mod keeper_growth;
pub(crate) mod keepers;
mod leaf;

#[cfg(feature = "cli")]
mod merge;
#[cfg(feature = "cli")]
mod merge_time;
mod naming;
#[cfg(feature = "cli")]
mod narrow;
pub(crate) mod own;
pub(crate) mod panics;
#[cfg(feature = "cli")]
pub(crate) mod renaming;
mod resident;
#[cfg(feature = "cli")]
mod select;
mod stacks;
#[cfg(feature = "http")]
pub(crate) mod sum;
pub(crate) mod tasks;
pub(crate) mod thread_types;
pub(crate) mod threads;
#[cfg(feature = "cli")]
mod top;
mod waits;

#[cfg(feature = "cli")]
pub(crate) use merge::Merger;
pub(crate) use naming::to_profile;
pub(crate) use stacks::SortedStacks;
