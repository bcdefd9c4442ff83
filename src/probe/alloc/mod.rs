//! Counting and sampling allocations.

mod allocator;
pub(crate) mod counters;
#[cfg(native)]
pub(crate) mod hook;
#[cfg(native)]
pub(crate) mod live;
#[cfg(native)]
pub(crate) mod sites;

pub use allocator::Allocator;
pub(crate) use counters::stats;

/// Without our unwinder, allocations are only counted.
#[cfg(not(native))]
mod hook {
    use super::counters::Counters;

    pub(super) fn due(counters: &Counters, _: *mut u8, _: usize) {
        counters.sample_after(u64::MAX >> 1, 0);
    }

    pub(super) fn may_be_sampled(_: *mut u8) -> bool {
        false
    }

    pub(super) fn forget(_: *mut u8) -> Option<()> {
        None
    }

    pub(super) fn remember(_: *mut u8, (): ()) {}
}
