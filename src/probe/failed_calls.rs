//! Making a system call again that the sampling signal has failed with `EINTR`, before the host sees that.
//!
//! A thread's CPU timer never meets a call. But a signal that is sent between ticks can meet a thread that has just
//! entered one, and the signal of the process's timer can stray to a waiting thread. To repeat the call, the handler
//! needs the register that the result has overwritten. It finds the register's value among the waits that the sampling
//! thread has seen in `/proc`, or else in the code. If it cannot, it says so in a flag, and neither kind of signal is
//! sent again for as long as the process lives.
//!
//! An `EINTR` that one of the host's own signals has caused must stay. So nothing is repeated while such a signal is
//! pending, and nothing is sent while a handler of the host would hold ours back. One case cannot be told apart: our
//! signal arrives in the microsecond in which the host's handler returns. The host's call then goes on, as if its
//! signal had come just before the call.
//!
//! Each remembered wait is one atomic word, so a handler sees it whole or not at all.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::own_stack::is_readable;
use crate::sys::native::interrupted::{self, CallSite};
use crate::sys::native::mask;
use crate::sys::native::task::{self, Blocked};
use crate::sys::native::timer::SIGNAL;
use crate::sys::thread;

/// The low bits of an entry are the overwritten value. The others are a hash of the call's site.
const VALUE: u64 = (1 << 20) - 1;
/// Stands for [`CallSite::kept`] in the entry of a futex, which holds for any futex at that site.
const ANY_FUTEX: u64 = u64::MAX;

/// A ring, in which the newest entry replaces the oldest.
static WAITS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];
static NEXT: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED_ONE: AtomicBool = AtomicBool::new(false);

fn hash(site: CallSite) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 32
    };
    [site.pc, site.sp, site.kept, site.second_argument, 0].into_iter().fold(0, mix) & !VALUE | 1 << 63
}

fn find(site: CallSite) -> Option<u64> {
    let hash = hash(site);
    WAITS
        .iter()
        .map(|entry| entry.load(Relaxed))
        .find(|entry| entry & !VALUE == hash)
        .map(|entry| entry & VALUE)
}

/// Tells the handler of a wait that may be made again. Returns whether the handler can do that.
pub(crate) fn remember(at: &Blocked) -> bool {
    let Some((mut site, mut lost)) = CallSite::of_waiting(at) else { return false };
    if at.futex().is_some() {
        (site.kept, lost) = (ANY_FUTEX, 0);
    }
    if let Some(known) = find(site) {
        return known == lost;
    }
    if lost <= VALUE {
        WAITS[NEXT.fetch_add(1, Relaxed) % WAITS.len()].store(hash(site) | lost, Relaxed);
    }
    lost <= VALUE
}

/// The number of the remembered call that a thread in `restart_syscall` goes on with.
///
/// The kernel resumes a timed wait in that way after waking the thread for a signal that another thread took.
/// The site is the same as before, so the handler would make the remembered call again.
pub(crate) fn resumed_call(at: &Blocked) -> Option<i64> {
    at.call.filter(|(number, _)| *number == libc::SYS_restart_syscall)?;
    let (site, _) = CallSite::of_waiting(at)?;
    // Only on x86_64 is the remembered value the call's number.
    let number = find(site).filter(|_| cfg!(target_arch = "x86_64")).map(|number| number as i64);
    number.or_else(|| find(CallSite { kept: ANY_FUTEX, ..site }).map(|_| libc::SYS_futex))
}

/// Whether the host has ever seen `EINTR` because of the sampling signal.
pub(crate) fn host_has_seen_one() -> bool {
    HAS_FAILED_ONE.load(Relaxed)
}

/// `pc` is where the calling thread was interrupted.
fn code_before(pc: u64) -> Option<[u8; 8]> {
    let start = pc.wrapping_sub(8);
    // SAFETY: the kernel has just read these bytes, and code stays mapped while a thread is in it.
    is_readable(start).then(|| unsafe { std::ptr::with_exposed_provenance::<[u8; 8]>(start as usize).read() })
}

/// Runs in the signal handler. Returns whether the signal has cut a call short.
#[inline(never)]
pub(super) fn mend(context: &mut libc::ucontext_t) -> bool {
    let Some(site) = CallSite::of_failed(context) else { return interrupted::is_restarting(context) };
    // The host's own signal is next in line, and the host may count on that one's `EINTR`.
    if interrupted::pending_signals() & !mask::bits(&context.uc_sigmask) & !mask::bit(SIGNAL) != 0 {
        return true;
    }
    if let Some(lost) = find(site) {
        interrupted::repeat(context, lost);
    } else if find(CallSite { kept: ANY_FUTEX, ..site }).is_some() {
        // Every caller must expect a spurious wake-up: <https://man7.org/linux/man-pages/man2/futex.2.html>.
        interrupted::set_result(context, 0);
    } else if let Some(number) = code_before(site.pc).and_then(interrupted::number_in_code) {
        interrupted::repeat(context, number as u64);
    } else if !(task::is_our_thread() && thread::does_our_work()) {
        // Our own code waits again by itself. The host's may also run on our threads, as a provider does.
        HAS_FAILED_ONE.store(true, Relaxed);
    }
    true
}
