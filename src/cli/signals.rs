//! The signals that the command sends, and the signals that end it.

use std::ffi::c_int;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

/// Signals one process.
pub(super) fn send(pid: i32, signal: c_int) {
    if let Some((pid, signal)) = Pid::from_raw(pid.max(0)).zip(Signal::from_named_raw(signal)) {
        // A process that has just ended needs no signal.
        _ = kill_process(pid, signal);
    }
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    crate::sys::signal::action(signal).is_ok_and(|action| action.sa_sigaction == libc::SIG_IGN)
}

/// Ends this process by `signal`, without a core file that would replace the recorded command's.
#[allow(unsafe_code)]
pub(super) fn die_of(signal: c_int) {
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: neither call touches memory. `rustix` leaves signal actions to libc.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
