//! Signals' names, handlers and masks.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::ptr;

use super::check;

/// One more than the highest signal number of any supported system.
pub(crate) const SIGNALS: usize = 129;

/// Whether `signal` can ask for a dump: it can be caught, reports no fault, and no sampler uses it.
pub(crate) fn can_bind(signal: c_int) -> bool {
    let reserved = [libc::SIGBUS, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS, libc::SIGURG, libc::SIGPROF];
    (1..SIGNALS as c_int).contains(&signal)
        && !signal_hook::consts::FORBIDDEN.contains(&signal)
        && !reserved.contains(&signal)
        && action(signal).is_ok()
}

/// Safe in a signal handler.
pub(crate) fn action(signal: c_int) -> io::Result<libc::sigaction> {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action the call only fills `action`, for which zeroes are valid.
    unsafe {
        check(libc::sigaction(signal, ptr::null(), action.as_mut_ptr()))?;
        Ok(action.assume_init())
    }
}

pub(crate) fn name(signal: c_int) -> String {
    #[cfg(target_os = "linux")]
    if signal >= libc::SIGRTMIN() {
        return format!("SIGRTMIN+{}", signal - libc::SIGRTMIN());
    }
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// What to give to `kill`. musl and glibc count the real-time signals from different numbers, and the shell may have either.
pub(crate) fn for_kill(signal: c_int) -> String {
    #[cfg(target_env = "musl")]
    if signal >= libc::SIGRTMIN() {
        return signal.to_string();
    }
    name(signal).trim_start_matches("SIG").to_owned()
}

/// Lets the calling thread take `signals`, even if every thread of the host blocks them.
pub(crate) fn unblock(signals: impl IntoIterator<Item = c_int>) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

pub(crate) fn block(signals: impl IntoIterator<Item = c_int>) {
    change_mask(libc::SIG_BLOCK, signals);
}

fn change_mask(how: c_int, signals: impl IntoIterator<Item = c_int>) {
    // SAFETY: the call only reads the set.
    unsafe { libc::pthread_sigmask(how, &set_of(signals), ptr::null_mut()) };
}

/// Discards each of `signals` that is blocked and pending. Safe in a signal handler; changes `errno`.
#[cfg(native)]
pub(crate) fn discard_pending(signals: impl IntoIterator<Item = c_int>) {
    let (set, at_once) = (set_of(signals), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the call only reads the set and the time. The bound is for a sender that never stops.
    (0..SIGNALS).find(|_| unsafe { libc::sigtimedwait(&set, ptr::null_mut(), &at_once) } <= 0);
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: `sigemptyset` initialises `set`. The calls fail only for a bad signal number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Runs `work` with all signals blocked, except faults and the signals in `open`.
pub(crate) fn with_all_blocked<T>(open: &[c_int], work: impl FnOnce() -> T) -> T {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGTRAP];
    let mut blocked = MaybeUninit::<libc::sigset_t>::zeroed();
    let mut before = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: `sigfillset` initialises `blocked`, and `pthread_sigmask` fills `before`. With these
    // arguments the calls cannot fail.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for signal in faults.iter().chain(open) {
            libc::sigdelset(blocked.as_mut_ptr(), *signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}
