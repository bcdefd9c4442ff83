//! Catching the signals that ask for a dump.
//!
//! A handler sets its signal's flag and rings the doorbell. The signal thread wakes first and clears
//! the flags after, so a burst coalesces and no signal is lost. Handlers are never removed: while
//! nobody listens they do nothing, which is how a late signal is ignored rather than fatal.
//!
//! `SIGTERM` and `SIGINT` are asked to end the process, and must go on doing so. Where they would
//! have, ours is a plain handler, which one that the host installs later replaces, and perhaps calls.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::fatal_signals;
use crate::sys::signal::{self, SIGNALS};
use crate::sys::{doorbell, fork};

struct Caught {
    pending: AtomicBool,
    /// The handler that was in place once we had registered, or 0.
    handler: AtomicUsize,
    /// The generation of the process that listens for it, or 0.
    listener: AtomicU32,
}

static CAUGHT: [Caught; SIGNALS] = [const {
    Caught { pending: AtomicBool::new(false), handler: AtomicUsize::new(0), listener: AtomicU32::new(0) }
}; SIGNALS];
/// The generation of the process that is to end once it has made its dump, or 0.
static ENDING: AtomicU32 = AtomicU32::new(0);

fn caught(number: c_int) -> Option<&'static Caught> {
    CAUGHT.get(number as usize)
}

/// Catches the signal from now on, beside any handler that it has.
pub(crate) fn catch(number: c_int) -> io::Result<()> {
    let caught = caught(number).filter(|_| signal::can_bind(number)).ok_or(io::ErrorKind::InvalidInput)?;
    if caught.handler.load(SeqCst) == 0 {
        let asks_to_end = matches!(number, libc::SIGTERM | libc::SIGINT);
        if !(asks_to_end && fatal_signals::replace(number, libc::SIG_DFL, ending_handler())) {
            // SAFETY: the action uses only atomics and the doorbell, and signal-hook restores `errno`.
            unsafe { signal_hook::low_level::register(number, move || caught.arrive()) }?;
        }
        caught.handler.store(signal::action(number)?.sa_sigaction, SeqCst);
    }
    Ok(())
}

/// Whether [`catch`] would change nothing for the host. It calls an earlier handler, but with its own flags and mask, and
/// programs that the host starts would no longer inherit that the signal is ignored.
#[cfg(native)]
pub(crate) fn can_be_shared(number: c_int) -> bool {
    const FLAGS: c_int = libc::SA_RESTART | libc::SA_RESETHAND | libc::SA_ONSTACK | libc::SA_NODEFER;
    signal::action(number).is_ok_and(|action| match action.sa_sigaction {
        libc::SIG_IGN => false,
        handler if handler == libc::SIG_DFL || handler == ending_handler() => true,
        _ => {
            // SAFETY: the call only reads the set, which the kernel has filled.
            let is_masked = |other| unsafe { libc::sigismember(&action.sa_mask, other) } == 1;
            action.sa_flags & FLAGS == libc::SA_RESTART
                && !(1..32).filter(|other| *other != number).any(is_masked)
        }
    })
}

impl Caught {
    fn is_heard(&self) -> bool {
        self.listener.load(SeqCst) == fork::generation()
    }

    /// Runs in a signal handler.
    fn arrive(&self) {
        if self.is_heard() && !self.pending.swap(true, SeqCst) {
            doorbell::ring();
        }
    }
}

fn ending_handler() -> libc::sighandler_t {
    on_ending_signal as extern "C" fn(c_int) as libc::sighandler_t
}

/// Runs in a signal handler. A second signal does not wait for the dump.
extern "C" fn on_ending_signal(number: c_int) {
    let Some(caught) = caught(number) else { return };
    if ends_process(number)
        && (!caught.is_heard() || ENDING.swap(fork::generation(), SeqCst) == fork::generation())
    {
        return die_of(number);
    }
    caught.arrive();
}

/// Whether the signal would end the process, but for our handler. Safe in a signal handler.
pub(crate) fn ends_process(number: c_int) -> bool {
    // The first process of a pid namespace outlives a signal that has no handler. Its forked children do not.
    std::process::id() != 1
        && signal::action(number).is_ok_and(|action| action.sa_sigaction == ending_handler())
}

pub(crate) fn is_ending() -> bool {
    ENDING.load(SeqCst) == fork::generation()
}

/// Lets the signal do what it would have done. Safe in a signal handler.
pub(crate) fn die_of(number: c_int) {
    // A crash that has come meanwhile decides how the process ends.
    #[cfg(native)]
    super::crash::wait_for_the_end();
    // This call returns only for a signal that it does not know.
    drop(signal_hook::low_level::emulate_default_handler(number));
}

/// Begins or ends listening for a signal that is caught.
pub(crate) fn listen(number: c_int, on: bool) {
    if let Some(caught) = caught(number) {
        caught.listener.store(if on { fork::generation() } else { 0 }, SeqCst);
        // A signal that asks the process to end must not be lost with its dump.
        if !on && take(number) && ends_process(number) {
            die_of(number);
        }
    }
}

/// Whether the signal has arrived since the last call.
pub(crate) fn take(number: c_int) -> bool {
    caught(number).is_some_and(|caught| caught.pending.swap(false, SeqCst))
}

/// Whether someone has put another handler in the place of the one that [`catch`] left.
pub(crate) fn was_replaced(number: c_int) -> bool {
    // A crash takes all signals.
    #[cfg(native)]
    if crate::sys::halt::has_begun() {
        return false;
    }
    let ours = caught(number).map(|caught| caught.handler.load(SeqCst));
    signal::action(number).is_ok_and(|now| Some(now.sa_sigaction) != ours)
}
