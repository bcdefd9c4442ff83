//! Keeping out every signal while a handler is off its alternate stack, which the next would overwrite.
//! All of it is safe in a signal handler, and takes little stack.
//!
//! libc's calls always leave its own signals open, such as the one that `setuid` sends to each thread. So
//! these go straight to the kernel. A thread must not be started under them, as `setuid` would wait for it for good.

use std::ffi::c_int;

const FAULTS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGSYS)
    | bit(libc::SIGTRAP);

pub(crate) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Has a handler run with every signal blocked.
pub(crate) fn block_all_in(action: &mut libc::sigaction) {
    // SAFETY: a set is plain bits.
    unsafe { std::ptr::write_bytes(&raw mut action.sa_mask, 0xff, 1) };
}

/// Returns the mask before.
fn change(how: c_int, signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the kernel's set is one word. With these arguments the call cannot fail.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const signals, &raw mut before, 8_usize) };
    before
}

/// Blocks `signals` too, and returns the mask before.
pub(crate) fn block(signals: u64) -> u64 {
    change(libc::SIG_BLOCK, signals)
}

pub(crate) fn set(mask: u64) {
    change(libc::SIG_SETMASK, mask);
}

/// Runs `work` with all signals blocked but faults. Those in `kept` stay blocked afterwards.
#[inline(always)]
pub(crate) fn undisturbed<T>(kept: u64, work: impl FnOnce() -> T) -> T {
    let before = change(libc::SIG_BLOCK, !FAULTS);
    let result = work();
    change(libc::SIG_SETMASK, before | kept);
    result
}

/// The first word of a set, which is all that the kernel uses.
pub(crate) fn bits(set: &libc::sigset_t) -> u64 {
    // SAFETY: a set is plain bits, in at least one aligned word.
    unsafe { std::ptr::from_ref(set).cast::<u64>().read() }
}

/// For a handler that was installed with [`block_all_in`], until it returns: blocks only `signals`. It does
/// nothing if another handler has called that one, as then libc's own signals are open.
pub(crate) fn narrow_to(signals: u64) {
    const OF_SETUID: c_int = 33;
    if change(libc::SIG_BLOCK, 0) & bit(OF_SETUID) != 0 {
        change(libc::SIG_SETMASK, signals);
    }
}
