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

/// The first version of `perf_event_attr`, which every kernel takes.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    unused: [u64; 2],
    flags: u64,
    more_unused: [u64; 2],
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
fn obstacle() -> Option<&'static str> {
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
        const SOFTWARE: u32 = 1;
        const TASK_CLOCK: u64 = 1;
        const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 0b11 << 5;
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        const F_SETSIG: c_int = 10;
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: c_int = 0;
        let attributes = Attributes {
            kind: SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: TASK_CLOCK,
            sample_period: period.as_nanos() as u64,
            flags: EXCLUDE_KERNEL_AND_HYPERVISOR,
            ..Attributes::default()
        };
        let open = || {
            obstacle().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
            // SAFETY: the kernel reads `attributes` and the owner, and the descriptor that it
            // returns is new. `rustix` lacks these calls.
            unsafe {
                let fd = check(libc::syscall(
                    libc::SYS_perf_event_open,
                    &raw const attributes,
                    tid,
                    -1,
                    -1,
                    CLOSE_ON_EXEC,
                ))
                .map_err(|error| {
                    io::Error::other(format!("perf_event_open: {error}; see kernel.perf_event_paranoid"))
                })?;
                let event = OwnedFd::from_raw_fd(fd as c_int);
                // The signal comes first: without it the kernel would send SIGIO, which kills.
                check(libc::fcntl(event.as_raw_fd(), F_SETSIG, SIGNAL))?;
                check(libc::fcntl(event.as_raw_fd(), F_SETOWN_EX, [F_OWNER_TID, tid].as_ptr()))?;
                check(libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC))?;
                Ok(event)
            }
        };
        Held::open(open).map(|descriptor| Self { _descriptor: descriptor })
    }
}
