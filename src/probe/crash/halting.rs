//! Stopping the host once a signal is known to be fatal, so that it neither works on nor ends in another way.
//! All of it runs in a signal handler.
//!
//! Nearly every signal gets one handler, whatever it had before. What that does depends on the thread:
//!
//! | Thread | A fault, or `abort` | The alarm | Any other signal |
//! |---|---|---|---|
//! | The owner of the crash | Gives up the report | Gives it up, once the time is over | Nothing |
//! | One of ours | Halts, as crashed | Sends it to the owner | Nothing |
//! | One of the host's | Halts, as crashed | Halts | Halts |
//!
//! So no handler of the host's runs any more, and no signal but `SIGKILL` ends the process. The host's threads do not
//! wait for some signal to come: `sys::halt` sends them one, and has the argument for its table.
//!
//! The owner waits for no thread without a deadline. A halted thread keeps its locks, so the owner takes none, and our
//! other threads may hang; `progress` tells when they do.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr};

use super::ending;
use super::fault::Origin;
use super::handler::{Arrival, SIGNALS};
use crate::probe::exit::millis;
use crate::probe::sample_signal::has_huge_signal_frames;
use crate::sys::cgroup::MemoryGauge;
use crate::sys::halt;
use crate::sys::native::{keeping_errno, mask, task};

/// The signals whose handling is not changed. `SIGURG` is the sampling signal, and `SIGPIPE` stays blocked.
const LEFT_ALONE: [c_int; 5] = [libc::SIGKILL, libc::SIGSTOP, libc::SIGURG, libc::SIGCHLD, libc::SIGPIPE];

/// Once no thread has halted for this long, the rest are taken to be out of reach, as in a wait for a dead disk.
/// A thread that only lacks a core has the signal pending, and halts before it runs the host's code.
const QUIET_MILLIS: u64 = 250;
/// The wait for threads ends when only this much of the report's time is left.
const LEFT_FOR_WRITING: Duration = Duration::from_millis(1500);

/// What halting a thread and writing it down takes: its slot, its lines in the file, and its share of the signal
/// frames that are in use at once. 2,000 threads were killed with 1 MiB to spare, and not with 2 MiB.
const THREAD_BYTES: u64 = 1280;
/// Halting this many takes less than the report of the failing thread does, so it is not held up by a look at the cgroup.
const FEW_THREADS: usize = 100;

/// Whether the threads can be halted without the kernel killing the process for memory. Changes `errno`.
pub(super) fn has_room(memory: &MemoryGauge) -> bool {
    let many = halt::bare_proc::thread_count().filter(|threads| *threads > FEW_THREADS);
    many.is_none_or(|threads| !memory.has_less_than(THREAD_BYTES.saturating_mul(threads as u64)))
}

/// The kernel's form of a signal's action, which begins with the handler. libc's calls refuse [`halt::SIGNAL`].
type KernelAction = [usize; 4];

fn set(signal: c_int, action: &KernelAction) {
    // SAFETY: the action is whole, and its handler is ours or none.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, action, 0_usize, 8_usize) };
}

fn all_signals() -> impl Iterator<Item = c_int> {
    (1..=64).filter(|signal| !LEFT_ALONE.contains(signal))
}

/// Gives the signals the handler of this file. [`halt::begin`] must have been called.
#[inline(never)]
pub(super) fn take_all_signals() {
    let on_own_stack = action_with(libc::SA_SIGINFO | libc::SA_RESTART);
    let on_alternate_stack = action_with(libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK);
    let is_alternate_stack_too_small = has_huge_signal_frames();
    // A thread that takes any of the signals sends the one that halts, so that gets its handler first.
    for signal in [halt::SIGNAL].into_iter().chain(all_signals()) {
        // The owner has frames on its alternate stack, and must be able to return from an alarm that is early.
        // A fault may be a stack overflow.
        let stays = signal == libc::SIGALRM || is_alternate_stack_too_small && !SIGNALS.contains(&signal);
        set(signal, if stays { &on_own_stack } else { &on_alternate_stack });
    }
}

/// libc adds the code by which a handler returns. So it installs the action for a signal that nothing sends, and the
/// kernel's copy is read back.
fn action_with(flags: c_int) -> KernelAction {
    let mut in_kernel: KernelAction = [0; 4];
    // SAFETY: zeroes are a valid action, and the handler is async-signal-safe. The kernel writes four words.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, flags);
        mask::block_all_in(&mut action);
        libc::sigaction(libc::SIGSTKFLT, &action, ptr::null_mut());
        libc::syscall(libc::SYS_rt_sigaction, libc::SIGSTKFLT, 0_usize, &raw mut in_kernel, 8_usize);
    }
    in_kernel
}

/// Waits for the host's threads to halt. Returns false if some are known not to have.
pub(super) fn wait_for_all() -> bool {
    let (mut count, mut since) = (halt::count(), millis());
    // A main thread that has ended stays in the kernel's count.
    let main = halt::bare_proc::stat(std::process::id() as i32, &mut [0; 1024]).map(|stat| stat.has_ended);
    let is_complete = loop {
        let is_complete = halt::count_of_others().map(|others| others <= usize::from(main == Some(true)));
        if count != halt::count() {
            (count, since) = (halt::count(), millis());
        }
        if is_complete == Some(true)
            || millis() > since + QUIET_MILLIS
            || ending::time_left() < Some(LEFT_FOR_WRITING)
        {
            break is_complete != Some(false);
        }
        ending::nap();
    };
    // A thread may have changed a handler in its last moment, as std's does for a fault.
    take_all_signals();
    is_complete
}

/// Drops the signals that are pending or may yet come, since the owner returns to a stack with no room for them.
#[inline(never)]
pub(super) fn ignore_other_signals() {
    let others = all_signals().filter(|signal| *signal != libc::SIGALRM && !SIGNALS.contains(signal));
    others.for_each(|signal| set(signal, &[libc::SIG_IGN, 0, 0, 0]));
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let arrival = Arrival { signal, info, context: context.cast() };
    // SAFETY: the kernel calls this handler with the signal's details. Nothing else has its address.
    keeping_errno(|| unsafe {
        if !halt::has_begun() {
            // This is a child that was forked after the crash, and so has inherited the handler.
            ending::restore_default(signal);
            libc::raise(signal);
        } else if ending::is_owner() {
            ending::interrupt(arrival);
        } else {
            on_other_thread(arrival);
        }
    });
}

/// # Safety
/// `arrival` must have its details.
unsafe fn on_other_thread(Arrival { signal, info, context }: Arrival) {
    // SAFETY: the caller vouches for them.
    let (info, context) = unsafe { (&*info, &mut *context) };
    let is_ours = task::is_our_thread();
    // Our threads block `SIGABRT`, until `abort` opens it.
    let has_failed = SIGNALS.contains(&signal)
        && (Origin::of(info) != Origin::Sender || is_ours && signal == libc::SIGABRT);
    if signal == libc::SIGALRM {
        ending::alarm_owner();
    }
    if has_failed || !is_ours {
        halt::halt_here(context, has_failed);
    } else if signal == halt::SIGNAL {
        halt::pass_on(context);
    }
}
