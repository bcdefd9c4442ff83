//! Holding back a fatal signal until the last samples are sent.
//!
//! The handler goes only where the default action, death, was in place. It tells the recording
//! thread through an atomic, sleeps until that is done or has taken too long, and then lets the
//! signal do what it would have done. A handler that the host installs later decides by itself;
//! if it calls ours, as signal-hook does, ours only hints that now is a good time to send.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::sys::{fork, signal};

const SIGNALS: [c_int; 5] = [libc::SIGABRT, libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// Five seconds in all. The dying thread may hold a lock that the recording thread needs.
const STEPS: u32 = 1000;
const STEP_MILLIS: c_int = 5;

/// The generation of the process that has samples to send, or 0.
static UNSENT: AtomicU32 = AtomicU32::new(0);
/// The generation of the process that is dying, or 0.
static ARRIVED: AtomicU32 = AtomicU32::new(0);
static HINT: AtomicBool = AtomicBool::new(false);

/// While this exists, the signals wait for it to be dropped.
pub(crate) struct HeldBack(());

impl HeldBack {
    pub(crate) fn new() -> Self {
        UNSENT.store(fork::generation(), SeqCst);
        // Unlike the other signals, `abort` must stop the host at once, which the crash handler does.
        #[cfg(native)]
        super::crash::catch_abort();
        // The first process of a pid namespace outlives a signal that has no handler.
        for number in SIGNALS.into_iter().filter(|number| *number == libc::SIGABRT || std::process::id() != 1)
        {
            replace(number, libc::SIG_DFL, ours());
        }
        Self(())
    }
}

impl Drop for HeldBack {
    fn drop(&mut self) {
        // The handlers stay, since the host's may be chained to them. They now wait for nothing.
        UNSENT.store(0, SeqCst);
    }
}

pub(crate) fn has_arrived() -> bool {
    ARRIVED.load(SeqCst) == fork::generation()
}

pub(crate) fn take_hint() -> bool {
    HINT.swap(false, SeqCst)
}

/// Says that the process is dying, and returns whether samples are still to be sent. For the crash
/// handler, which has `SIGABRT` in the place of ours. Safe in a signal handler.
#[cfg(native)]
pub(super) fn is_still_sending() -> bool {
    ARRIVED.store(fork::generation(), SeqCst);
    has_unsent_samples()
}

/// Safe in a signal handler.
pub(super) fn has_unsent_samples() -> bool {
    UNSENT.load(SeqCst) == fork::generation()
}

/// Safe in a signal handler.
pub(super) fn hint() {
    HINT.store(true, SeqCst);
}

pub(super) fn ours() -> libc::sighandler_t {
    on_signal as extern "C" fn(c_int) as libc::sighandler_t
}

/// Installs `new` if `old` is in place, and returns whether it did. Safe in a signal handler.
pub(super) fn replace(number: c_int, old: libc::sighandler_t, new: libc::sighandler_t) -> bool {
    let Some(mut action) = signal::action(number).ok().filter(|action| action.sa_sigaction == old) else {
        return false;
    };
    (action.sa_sigaction, action.sa_flags) = (new, libc::SA_RESTART);
    // After a stack overflow this runs on the small alternate stack, so nothing may nest in it.
    // SAFETY: `action` is whole, and its handler is the default or one of ours.
    unsafe {
        libc::sigfillset(&mut action.sa_mask) == 0 && libc::sigaction(number, &action, ptr::null_mut()) == 0
    }
}

/// Runs in a signal handler.
extern "C" fn on_signal(number: c_int) {
    if !signal::action(number).is_ok_and(|action| action.sa_sigaction == ours()) {
        return hint();
    }
    ARRIVED.store(fork::generation(), SeqCst);
    for _ in (0..STEPS).take_while(|_| has_unsent_samples()) {
        // SAFETY: without descriptors the call only sleeps.
        unsafe { libc::poll(ptr::null_mut(), 0, STEP_MILLIS) };
    }
    // If the process has crashed meanwhile, the signal has another handler now, and ends nothing.
    replace(number, ours(), libc::SIG_DFL);
    // SAFETY: touches no memory. The signal is blocked until this handler returns, and then acts.
    unsafe { libc::raise(number) };
}
