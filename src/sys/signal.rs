//! Catching the signals that ask for a dump.
//!
//! A handler sets its signal's flag and, if the flag was clear, writes one byte to the listener's
//! socket. The listener reads the bytes first and clears the flags after, so a burst coalesces
//! and no signal is lost. Handlers are registered once and never removed: without a listener they
//! do nothing, which is how a late signal is ignored rather than fatal.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};

use super::check;
use super::fork::CloseOnFork;

/// One more than the highest signal number of any supported system.
const SIGNALS: usize = 129;

static PENDING: [AtomicBool; SIGNALS] = [const { AtomicBool::new(false) }; SIGNALS];
/// The handler that was in place once we had registered, or 0.
static HANDLERS: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; SIGNALS];
static WAKE_FD: AtomicI32 = AtomicI32::new(-1);
/// How many calls of `wake` may be using `WAKE_FD`. It is closed only when there are none.
static WAKING: AtomicU32 = AtomicU32::new(0);

/// Wakes the listener, if there is one. Safe in a signal handler and an allocator hook.
pub(crate) fn wake() {
    WAKING.fetch_add(1, SeqCst);
    if let fd @ 0.. = WAKE_FD.load(SeqCst) {
        // SAFETY: `WAKING` keeps both ends open. The socket does not block, and when it is full
        // the listener is awake anyway.
        unsafe { libc::write(fd, b"!".as_ptr().cast(), 1) };
    }
    WAKING.fetch_sub(1, SeqCst);
}

/// In the child of a `fork`: the listener is the parent's.
pub(super) fn forget_listener() {
    WAKE_FD.store(-1, SeqCst);
    WAKING.store(0, SeqCst);
}

/// Whether `signal` can ask for a dump: it can be caught, reports no fault, and no sampler uses it.
pub(crate) fn can_bind(signal: c_int) -> bool {
    let reserved = [libc::SIGBUS, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS, libc::SIGURG, libc::SIGPROF];
    (1..SIGNALS as c_int).contains(&signal)
        && !signal_hook::consts::FORBIDDEN.contains(&signal)
        && !reserved.contains(&signal)
        && action(signal).is_ok()
}

/// Catches `signal` from now on, beside any handler that it has.
pub(crate) fn catch(signal: c_int) -> io::Result<()> {
    if !can_bind(signal) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let (pending, handler) = (&PENDING[signal as usize], &HANDLERS[signal as usize]);
    if handler.load(SeqCst) == 0 {
        let on_signal = move || {
            if !pending.swap(true, SeqCst) {
                wake();
            }
        };
        // SAFETY: the action uses only atomics and `write`, and signal-hook restores `errno`.
        unsafe { signal_hook::low_level::register(signal, on_signal) }?;
        handler.store(action(signal)?.sa_sigaction, SeqCst);
    }
    Ok(())
}

/// Whether someone has put another handler in the place of the one that `catch` left.
pub(crate) fn was_replaced(signal: c_int) -> bool {
    let ours = HANDLERS.get(signal as usize).map(|handler| handler.load(SeqCst));
    action(signal).is_ok_and(|now| Some(now.sa_sigaction) != ours)
}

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

/// The receiving end of the handlers. At most one exists at a time.
pub(crate) struct Listener {
    reader: CloseOnFork<UnixStream>,
    writer: CloseOnFork<UnixStream>,
}

impl Listener {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        let listener = Self { reader: CloseOnFork::new(reader), writer: CloseOnFork::new(writer) };
        WAKE_FD.store(listener.writer.as_raw_fd(), SeqCst);
        // What arrived while nobody listened was ignored.
        PENDING.iter().for_each(|pending| pending.store(false, SeqCst));
        Ok(listener)
    }

    /// Sleeps until woken, and returns what is bound to the signals that arrived, if any did.
    pub(crate) fn wait<'a, T>(&self, bound: &'a HashMap<c_int, T>) -> io::Result<Vec<&'a T>> {
        match (&*self.reader).read(&mut [0; 64]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        let arrived =
            |signal: c_int| PENDING.get(signal as usize).is_some_and(|pending| pending.swap(false, SeqCst));
        Ok(bound.iter().filter(|(signal, _)| arrived(**signal)).map(|(_, value)| value).collect())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A newer listener may have taken over already.
        let _ = WAKE_FD.compare_exchange(self.writer.as_raw_fd(), -1, SeqCst, SeqCst);
        while WAKING.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
    }
}

/// Lets the calling thread take `signals`, even if every thread of the host blocks them.
pub(crate) fn unblock(signals: impl IntoIterator<Item = c_int>) {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: `sigemptyset` initialises `set`. The calls fail only for a bad signal number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, set.as_ptr(), ptr::null_mut());
    }
}

/// Runs `work` with all signals blocked but faults and those in `open`. Safe in an allocator hook.
pub(crate) fn with_all_blocked<T>(open: &[c_int], work: impl FnOnce() -> T) -> T {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];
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
