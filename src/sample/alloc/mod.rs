//! Counting and sampling allocations.

mod allocator;
mod counters;
#[cfg(native)]
mod hook;
#[cfg(native)]
mod live;
#[cfg(native)]
mod sites;
#[cfg(native)]
mod window;

pub use allocator::Allocator;
pub(crate) use counters::stats;
#[cfg(native)]
pub(super) use window::Window;
#[cfg(native)]
pub(crate) use window::{refresh_if_asked, start, stop};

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

#[cfg(not(native))]
pub(crate) fn start(_: u64) -> std::io::Result<()> {
    Ok(())
}

#[cfg(not(native))]
pub(crate) fn stop() {}

#[cfg(not(native))]
pub(crate) fn refresh_if_asked() {}
