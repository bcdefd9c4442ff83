//! Counting and sampling allocations.
//!
//! A *site* is a stack that has allocated, on threads of one name and under one set of labels. A
//! hash of the three is its id.
//!
//! # Who touches what
//!
//! - A `hook::Recorder` is a stack walker and a `sites::Log` of the sites that it has met. It
//!   belongs to whoever holds its place in a pool, so a log is plain, unshared data. The hook
//!   takes any recorder that is free, and never waits for one.
//! - `live` lists the sampled blocks that are not yet freed, each with its site's id. A free
//!   touches nothing else.
//! - The collector, `collect::heap`, runs when a profile is due, or when the hook wakes the signal
//!   thread because a log is half full. It holds each recorder in turn, and moves the sites that
//!   `live` refers to from the log to a map of its own. Then it drops the map's sites that have no block.
//!
//! # Why a live block keeps its site
//!
//! The hook writes the log and `live` while it holds the recorder, and the collector reads both while
//! it holds that recorder. If the hook came first, the collector sees the block and keeps the site.
//! If it came second, the site is in the emptied log, whether or not the map still has it, and the
//! collector gets it next time. A block stays listed while it is reallocated, as that may fail.
//! Nothing points into the map or a log, so there is nothing to dangle.
//!
//! # When something is full
//!
//! A full log sends the hook on to the next recorder. If all are full, a new stack is cut to its
//! innermost frames and goes into a log's reserve. If those are full too, its bytes count as
//! `[overflow]`. Its block is still listed, and gets its name when the site is next sampled.

mod allocator;
pub(crate) mod counters;
#[cfg(native)]
pub(crate) mod hook;
#[cfg(native)]
pub(crate) mod live;
#[cfg(native)]
pub mod malloc_hooks;
#[cfg(native)]
pub(crate) mod sites;

pub use allocator::Allocator;
pub(crate) use counters::live_bytes;

/// Without our unwinder, allocations are only counted.
#[cfg(not(native))]
mod hook {
    use super::counters::Counters;

    pub(super) fn due(counters: &Counters, _: *mut u8, _: usize) {
        counters.sample_after(u64::MAX >> 1, 0);
    }
}

#[cfg(not(native))]
mod live {
    pub(super) fn may_be_sampled(_: *mut u8) -> bool {
        false
    }

    pub(super) fn forget(_: *mut u8) {}

    pub(super) fn forget_if_moved(_: *mut u8, realloc: impl FnOnce() -> *mut u8) -> *mut u8 {
        realloc()
    }
}

#[cfg(not(native))]
mod malloc_hooks {
    pub(super) fn is_tracked() -> bool {
        false
    }

    pub(super) fn for_rust(call: impl FnOnce() -> *mut u8) -> *mut u8 {
        call()
    }
}
