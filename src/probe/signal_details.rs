//! Whether a handler's second and third arguments can be used. Safe in a signal handler.
//!
//! They are any leftovers if another handler calls ours with the signal alone, or on aarch64 if ours was
//! saved and restored with `signal`.

use std::ffi::{c_int, c_void};

use super::own_stack::is_readable;
use crate::sys::native::keeping_errno;

/// Asks the kernel whether `info` and `context` can be read, and then checks that they describe `signal`.
pub(super) fn are_there(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
    let is_object = |address: usize| address.is_multiple_of(8) && address != 0 && is_readable(address as u64);
    keeping_errno(|| {
        // SAFETY: the kernel has just read the start of `info`.
        is_object(info.addr()) && is_object(context.addr()) && unsafe { (*info).si_signo } == signal
    })
}

/// Whether they lie as the kernel lays them out, just above the caller. This takes no system call.
pub(super) fn are_in_a_signal_frame(info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
    let distance = if cfg!(target_arch = "x86_64") { -304 } else { 128 };
    let is_near = info.addr().wrapping_sub((&raw const distance).addr()) < 64 << 10;
    is_near && info.addr().wrapping_add_signed(distance) == context.addr()
}
