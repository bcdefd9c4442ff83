//! Turning things that happen into requests.

pub(crate) mod heartbeat;
#[cfg(native)]
pub(crate) mod jvm;
pub(super) mod last_call;
mod limiter;
pub(crate) mod panic;
mod rules;
pub(crate) mod signals;
#[cfg(native)]
pub(crate) mod stalls;
pub(crate) mod watch;

use std::time::Instant;

/// A JVM is found only where the loader's list can be read.
#[cfg(not(native))]
pub(crate) mod jvm {
    pub(crate) fn has_taken(_: libc::c_int) -> bool {
        false
    }

    pub(crate) fn signals() -> Vec<libc::c_int> {
        Vec::new()
    }
}

/// Ends a trigger, waiting until the deadline at most. The dumper's `stopping` is set by then.
pub(crate) type Stop = Box<dyn FnOnce(Instant) + Send>;
