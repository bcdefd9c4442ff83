//! Holding a normal exit back until our threads have written what they have.
//!
//! Hosts call `exit` from signal handlers, perhaps in the middle of `malloc`. So the exiting
//! thread does none of the work: it wakes the signal thread, and sleeps until that is done or late.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::sys::{doorbell, fork, read_clock};

const STEP: Duration = Duration::from_micros(200);

/// The generation of the process whose exit is held back, or 0.
static HELD: AtomicU32 = AtomicU32::new(0);
/// The generation of the process that is exiting, or 0.
static EXITING: AtomicU32 = AtomicU32::new(0);
static TIMEOUT_MILLIS: AtomicU64 = AtomicU64::new(0);
/// When the exit goes on regardless, in milliseconds of the monotonic clock.
static DEADLINE: AtomicU64 = AtomicU64::new(0);

/// Makes an exit wait for [`release`], for `timeout` at most.
pub(crate) fn hold(timeout: Duration) {
    static REGISTERED: Once = Once::new();
    // SAFETY: `on_exit` is a safe function. The call fails only without memory, and an exit then
    // loses a running profile, as a crash would.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(on_exit) });
    TIMEOUT_MILLIS.store(timeout.as_millis() as u64, SeqCst);
    HELD.store(fork::generation(), SeqCst);
}

pub(crate) fn release() {
    HELD.store(0, SeqCst);
}

pub(crate) fn is_under_way() -> bool {
    EXITING.load(SeqCst) == fork::generation()
}

/// How much longer an exit or a crash that is under way is held back at most.
pub(crate) fn time_left() -> Option<Duration> {
    #[cfg(native)]
    if let Some(left) = super::crash::time_left() {
        return Some(left);
    }
    is_under_way().then(|| Duration::from_millis(DEADLINE.load(SeqCst).saturating_sub(millis())))
}

pub(super) fn millis() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default().as_millis() as u64
}

/// May run in a signal handler.
extern "C" fn on_exit() {
    // Were there no report to write, a crash would have ended the process by now.
    #[cfg(native)]
    super::crash::wait_for_the_end();
    let deadline = millis() + TIMEOUT_MILLIS.load(SeqCst);
    DEADLINE.store(deadline, SeqCst);
    EXITING.store(fork::generation(), SeqCst);
    doorbell::ring();
    while HELD.load(SeqCst) == fork::generation() && millis() < deadline {
        std::thread::sleep(STEP);
    }
    #[cfg(native)]
    super::crash::wait_for_the_end();
}
