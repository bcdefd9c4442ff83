//! All code that runs in a signal handler or in the allocator.

#![allow(unsafe_code)]

pub(crate) mod alloc;
pub(crate) mod dump_signals;
pub(crate) mod exit;
pub(crate) mod fatal_signals;
#[cfg(native)]
pub(crate) mod lanes;
#[cfg(native)]
pub(crate) mod own_stack;
#[cfg(native)]
pub(crate) mod pool;
#[cfg(native)]
pub(crate) mod sample_signal;
