//! Who reports a crash, for how long, and how the process then dies. All of it is safe in a signal handler.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr};

use super::fault::Fault;
use super::handler::{Arrival, SIGNALS};
use crate::model::Tid;
use crate::probe::exit::millis;
use crate::sys::native::timer::Alarm;
use crate::sys::native::{Registers, bare_thread, mask};
use crate::sys::{signal, thread};

/// How long the report may take.
const TIMEOUT: Duration = Duration::from_millis(3800);
/// When an owner that is stuck, say on a full stderr, is interrupted.
const INTERRUPT_AFTER: Duration = Duration::from_millis(4000);
/// When one that takes no signal, say on a dead network disk, is killed.
const KILL_AFTER: Duration = Duration::from_millis(4900);

/// What our own writes can raise. They stay blocked, so that they cannot end the process first.
const FROM_WRITING: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
pub(super) const STAY_BLOCKED: u64 = mask::bit(FROM_WRITING[0]) | mask::bit(FROM_WRITING[1]);

/// The owner's process and thread id, or 0. That of another process came with a `fork`, and means nothing.
static OWNER: AtomicU64 = AtomicU64::new(0);
/// The owner's signal is whole in `FAULT`, and has not been sent again yet.
static IS_REPORTING: AtomicBool = AtomicBool::new(false);
static FAULT: OwnersFault = OwnersFault(UnsafeCell::new(Fault::NONE));
/// When the report's time is up, in milliseconds of the monotonic clock, or 0.
static DEADLINE: AtomicU64 = AtomicU64::new(0);
static INTERRUPT: Alarm = Alarm::new();
static KILL: Alarm = Alarm::new();
/// The registers and, last, the id of each thread that has failed beside the owner.
static OTHERS: [[AtomicU64; 5]; 32] = [const { [const { AtomicU64::new(0) }; 5] }; 32];
static OTHER_COUNT: AtomicUsize = AtomicUsize::new(0);

struct OwnersFault(UnsafeCell<Fault>);

// SAFETY: only the owner touches it.
unsafe impl Sync for OwnersFault {}

pub(super) fn nap() {
    std::thread::sleep(Duration::from_millis(1));
}

fn this_thread() -> u64 {
    u64::from(std::process::id()) << 32 | thread::current_id().unwrap_or_default() as u64
}

fn is_of_this_process(owner: u64) -> bool {
    owner != 0 && owner >> 32 == u64::from(std::process::id())
}

pub(super) fn has_owner() -> bool {
    is_of_this_process(OWNER.load(SeqCst))
}

pub(super) fn is_owner() -> bool {
    has_owner() && OWNER.load(SeqCst) == this_thread()
}

/// How much longer the report of a crash may take, if there is one.
pub(crate) fn time_left() -> Option<Duration> {
    let deadline = DEADLINE.load(SeqCst);
    (deadline != 0 && has_owner()).then(|| Duration::from_millis(deadline.saturating_sub(millis())))
}

/// While another thread is crashing, sleeps, so that the caller cannot end the process in another way.
pub(crate) fn wait_for_the_end() {
    // Only a later handler that never returns could keep the process alive for that long.
    let latest = millis() + 2 * KILL_AFTER.as_millis() as u64;
    while has_owner() && !is_owner() && millis() < latest {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The threads that have failed, and sleep in the handler.
pub(crate) fn failures() -> impl Iterator<Item = (Tid, Registers)> {
    let owner = super::RAW.get().map(|raw| (OWNER.load(SeqCst) as Tid, raw.registers));
    let others = OTHERS.iter().filter(|other| other[4].load(SeqCst) != 0).map(|other| {
        let [pc, sp, fp, lr, tid] = other.each_ref().map(|word| word.load(SeqCst));
        (tid as Tid, Registers { pc, sp, fp, lr })
    });
    owner.into_iter().chain(others).filter(|_| has_owner())
}

/// Returns false if another owner has neither let go nor ended the process.
fn claim(failed_at: Option<Registers>) -> bool {
    let claim = || {
        let take = |owner| (!is_of_this_process(owner)).then(this_thread);
        OWNER.fetch_update(SeqCst, SeqCst, take).is_ok()
    };
    if claim() {
        return true;
    }
    if let Some(at) = failed_at
        && let Some(other) = OTHERS.get(OTHER_COUNT.fetch_add(1, SeqCst))
    {
        let words = [at.pc, at.sp, at.fp, at.lr, thread::current_id().unwrap_or_default() as u64];
        other.iter().zip(words).for_each(|(place, word)| place.store(word, SeqCst));
    }
    (0..3).any(|_| {
        wait_for_the_end();
        claim()
    })
}

/// Reports the signal and has it end the process once the handler returns, if it is fatal.
///
/// # Safety
/// `arrival` must have its details.
#[inline(never)]
pub(super) unsafe fn end(arrival: Arrival, is_certain: bool) {
    // No other signal may come while we are off the alternate stack, which it would overwrite.
    let is_fatal = mask::undisturbed(STAY_BLOCKED, || {
        // SAFETY: the caller vouches for the context.
        if !claim(is_certain.then(|| Registers::interrupted(unsafe { &*arrival.context }))) {
            return is_certain;
        }
        // SAFETY: this thread is the owner, and its `escape` looks only once `IS_REPORTING` is set.
        let fault = unsafe {
            (*FAULT.0.get()).fill(arrival);
            &*FAULT.0.get()
        };
        IS_REPORTING.store(true, SeqCst);
        let is_fatal = super::report(fault, is_certain);
        stop_clock();
        if !is_fatal {
            OWNER.store(0, SeqCst);
        }
        is_fatal
    });
    if is_fatal {
        // SAFETY: the caller vouches for the details.
        unsafe { die(arrival) };
    }
}

/// From now on the process ends in time, whatever becomes of the owner.
pub(super) fn start_clock(signal: c_int) {
    let tid = thread::current_id().unwrap_or_default();
    DEADLINE.store(millis() + TIMEOUT.as_millis() as u64, SeqCst);
    bare_thread::use_from_now_on();
    // Another handler may have left one pending, and that would be taken for a fault of ours.
    signal::discard_pending(SIGNALS);
    // With these blocked, a fault in the handler would end the process with a signal of its own.
    signal::unblock(SIGNALS);
    INTERRUPT.set(signal, tid, INTERRUPT_AFTER);
    KILL.set(libc::SIGKILL, tid, KILL_AFTER);
}

fn stop_clock() {
    // It would cut a core dump short.
    KILL.cancel();
    INTERRUPT.cancel();
    IS_REPORTING.store(false, SeqCst);
}

/// For a signal that reaches the owner: it has failed or got stuck in the handler. Gives up the report,
/// and returns from this signal to the place of the first, to die of that.
///
/// # Safety
/// `arrival` must have its details.
pub(super) unsafe fn escape(mut arrival: Arrival) {
    signal::block(SIGNALS);
    // SAFETY: the caller vouches for the details. `FAULT` is whole, and only read until the flag is cleared.
    unsafe {
        if IS_REPORTING.load(SeqCst) {
            arrival.signal = (*FAULT.0.get()).restore(arrival);
            stop_clock();
        }
        die(arrival);
    }
}

pub(super) fn restore_default(signal: c_int) {
    // SAFETY: all zeroes are the default action, with no flags.
    unsafe { libc::sigaction(signal, &mem::zeroed(), ptr::null_mut()) };
}

/// Leaves the signal pending with its first details. It acts as the handler returns, when the registers are
/// those of the fault again, so that is what the core shows. Running into the fault again would not do:
/// by now something may be mapped at its address.
///
/// # Safety
/// `arrival` must have its details.
unsafe fn die(Arrival { signal, info, context }: Arrival) {
    let (pid, tid) = (std::process::id(), thread::current_id().unwrap_or_default());
    signal::block([signal]);
    restore_default(signal);
    // SAFETY: the caller vouches for the details, and the calls reach only this thread.
    unsafe {
        FROM_WRITING.iter().for_each(|other| _ = libc::sigaddset(&raw mut (*context).uc_sigmask, *other));
        libc::sigdelset(&raw mut (*context).uc_sigmask, signal);
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, signal, info) != 0 {
            libc::raise(signal);
        }
        // The first process of a pid namespace dies only of what the kernel itself sends.
        if pid == 1 {
            super::fault::repeat_forbidden_call(&*info, &mut (*context).uc_mcontext);
        }
    }
}
