//! Perf events that deliver the sampling signal.
//!
//! They run on a precise timer rather than the kernel's tick. They fire only in user code, so they
//! need no privilege, and never interrupt a system call.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::timer::SIGNAL;
use crate::sys::descriptors::{self, Held};
use crate::sys::thread::Tid;
use crate::sys::{check, process};

/// The `si_code` of an event's signal.
pub(crate) const POLL_IN: c_int = 1;
const MAX_EVENTS: u64 = 64;

/// Bits of [`Attributes::flags`].
pub(super) const EXCLUDE_KERNEL: u64 = 1 << 5;
pub(super) const EXCLUDE_HYPERVISOR: u64 = 1 << 6;

/// `perf_event_attr` as of Linux 4.1. An older kernel takes it while the newer fields are zero.
#[repr(C)]
#[derive(Default)]
pub(super) struct Attributes {
    pub(super) kind: u32,
    pub(super) size: u32,
    pub(super) config: u64,
    pub(super) sample_period: u64,
    pub(super) sample_type: u64,
    pub(super) read_format: u64,
    pub(super) flags: u64,
    pub(super) unused: [u64; 4],
    pub(super) user_registers: u64,
    pub(super) user_stack: u32,
    pub(super) clock: c_int,
}

impl Attributes {
    /// The attributes of an event that fires after each `period` of a thread's CPU time.
    pub(super) fn task_clock(period: Duration) -> Self {
        const SOFTWARE: u32 = 1;
        const TASK_CLOCK: u64 = 1;
        let (size, sample_period) = (size_of::<Self>() as u32, period.as_nanos() as u64);
        Self { kind: SOFTWARE, size, config: TASK_CLOCK, sample_period, ..Self::default() }
    }

    /// Opens the event for a thread, on one core or on any.
    pub(super) fn open(&self, tid: Tid, core: Option<c_int>) -> io::Result<OwnedFd> {
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        let (attributes, core) = (std::ptr::from_ref(self), core.unwrap_or(-1));
        // SAFETY: the kernel only reads `attributes`, and the descriptor that it returns is new.
        unsafe {
            let opened = libc::syscall(libc::SYS_perf_event_open, attributes, tid, core, -1, CLOSE_ON_EXEC);
            Ok(OwnedFd::from_raw_fd(check(opened)? as c_int))
        }
    }
}

/// Signals one thread after each period of its CPU time, unless it is in the kernel just then.
pub(crate) struct UserClock {
    _descriptor: Held<OwnedFd>,
}

/// How many events there may be at once.
pub(crate) fn allowance() -> usize {
    getrlimit(Resource::Nofile).current.map_or(MAX_EVENTS, |limit| (limit / 4).min(MAX_EVENTS)) as usize
}

/// Why the calling thread must not even try.
pub(crate) fn obstacle() -> Option<&'static str> {
    if process::is_under_a_filter() {
        Some("a seccomp filter may forbid them")
    } else if !descriptors::is_private() {
        Some("they would take the host's descriptors before Linux 5.9")
    } else if Path::new("/sys/kernel/realtime").exists() {
        Some("a real-time kernel sends their signal late")
    } else {
        None
    }
}

impl UserClock {
    /// The error says why there can be none, as a clause.
    pub(crate) fn start(tid: Tid, period: Duration) -> io::Result<Self> {
        const F_SETSIG: c_int = 10;
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: c_int = 0;
        let attributes =
            Attributes { flags: EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR, ..Attributes::task_clock(period) };
        let open = || {
            obstacle().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
            let event = attributes.open(tid, None).map_err(|error| {
                io::Error::other(format!("perf_event_open: {error}; see kernel.perf_event_paranoid"))
            })?;
            // SAFETY: the descriptor is open, and the kernel only reads the owner. `rustix` lacks these calls.
            unsafe {
                // The signal comes first: without it the kernel would send SIGIO, which kills.
                check(libc::fcntl(event.as_raw_fd(), F_SETSIG, SIGNAL))?;
                check(libc::fcntl(event.as_raw_fd(), F_SETOWN_EX, [F_OWNER_TID, tid].as_ptr()))?;
                check(libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC))?;
            }
            Ok(event)
        };
        Held::open_on_private_thread(open).map(|descriptor| Self { _descriptor: descriptor })
    }
}
