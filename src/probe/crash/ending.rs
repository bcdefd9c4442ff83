//! Who reports a crash, for how long, and how the process then dies. All of it is safe in a signal handler.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{mem, ptr};

use super::fault::Fault;
use super::halting;
use super::handler::{Arrival, SIGNALS};
use crate::model::Tid;
use crate::probe::exit::millis;
use crate::sys::native::all_registers::AllRegisters;
use crate::sys::native::timer::Alarm;
use crate::sys::native::{bare_thread, mask};
use crate::sys::{doorbell, halt, signal, thread};

/// How long the report may take.
const TIMEOUT: Duration = Duration::from_millis(3800);
/// When `SIGALRM` interrupts an owner that is stuck, say on a full stderr, and how often it then comes again.
const ALARM_AFTER: Duration = Duration::from_millis(4000);
const ALARM_EVERY: Duration = Duration::from_millis(300);
/// When an owner that takes no signal, say on a dead network disk, is killed.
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
/// The alarm has interrupted the owner before.
static WAS_ALARMED: AtomicBool = AtomicBool::new(false);
static KILL: Alarm = Alarm::new();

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

/// Whether a thread may halt by itself. It then sends the signal that halts the others, which must have its handler.
pub(super) fn is_halting() -> bool {
    halt::has_begun() && time_left().is_some()
}

/// While another thread is crashing, sleeps, so that the caller cannot end the process in another way.
pub(crate) fn wait_for_the_end() {
    // Only a later handler that never returns could keep the process alive for that long.
    let latest = millis() + 2 * KILL_AFTER.as_millis() as u64;
    while has_owner() && !is_owner() && millis() < latest {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The thread that reports the crash, and where it failed.
pub(crate) fn owner() -> Option<(Tid, AllRegisters)> {
    super::RAW.get().filter(|_| has_owner()).map(|raw| (OWNER.load(SeqCst) as Tid, raw.registers))
}

/// Makes the caller the owner, once there is no other. If another owner halts the host, this does not return.
/// It returns false if that owner has neither done so nor let go.
fn claim(context: &libc::ucontext_t, has_failed: bool) -> bool {
    let take = |owner| (!is_of_this_process(owner)).then(this_thread);
    let latest = millis() + 2 * KILL_AFTER.as_millis() as u64;
    while OWNER.fetch_update(SeqCst, SeqCst, take).is_err() {
        if is_halting() {
            halt::halt_here(context, has_failed);
        } else if millis() > latest {
            return false;
        }
        nap();
    }
    true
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
        if !claim(unsafe { &*arrival.context }, is_certain) {
            return is_certain;
        }
        // SAFETY: this thread is the owner, and its `escape` looks only once `IS_REPORTING` is set.
        let fault = unsafe {
            (*FAULT.0.get()).fill(arrival);
            &*FAULT.0.get()
        };
        IS_REPORTING.store(true, SeqCst);
        let is_fatal = super::report(fault, is_certain);
        end_report();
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

/// Starts the clock that ends the process in time, whatever happens to the thread that owns the crash. `halting` must
/// have taken the signals.
pub(super) fn start_clock() {
    DEADLINE.store(millis() + TIMEOUT.as_millis() as u64, SeqCst);
    bare_thread::use_from_now_on();
    // Another handler may have left one pending, and that would be taken for a fault of ours.
    signal::discard_pending(SIGNALS);
    // With these blocked, a fault in the handler would end the process with a signal of its own.
    signal::unblock(SIGNALS.into_iter().filter(|signal| *signal != libc::SIGABRT).chain([libc::SIGALRM]));
    // Unlike a POSIX timer, this one takes nothing from `ulimit -i`. It runs until the process is gone: once a core
    // is being dumped, the kernel drops every signal but `SIGKILL`.
    let time =
        |span: Duration| libc::timeval { tv_sec: span.as_secs() as _, tv_usec: span.subsec_micros().into() };
    let alarm = libc::itimerval { it_value: time(ALARM_AFTER), it_interval: time(ALARM_EVERY) };
    // SAFETY: the call only reads `alarm`.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &alarm, ptr::null_mut()) };
    if !KILL.set(libc::SIGKILL, thread::current_id().unwrap_or_default(), KILL_AFTER) {
        doorbell::keep_ringing();
    }
}

/// For the signal thread, which takes the place of the timer that kills where `ulimit -i` allows none.
pub(crate) fn kill_if_overdue() {
    let overdue = Duration::from_millis(millis().saturating_sub(DEADLINE.load(SeqCst)));
    if time_left().is_some() && overdue >= KILL_AFTER - TIMEOUT && IS_REPORTING.load(SeqCst) {
        // SAFETY: neither call touches memory. Only the first process of a pid namespace reaches the second.
        unsafe {
            libc::raise(libc::SIGKILL);
            libc::_exit(128 + libc::SIGKILL);
        }
    }
}

fn end_report() {
    // The kill timer would cut a core dump short.
    KILL.cancel();
    if halt::has_begun() {
        halting::ignore_other_signals();
    }
    IS_REPORTING.store(false, SeqCst);
}

/// For the end of the handler. If a later handler has called ours, that one may yet hang on a halted thread's lock.
pub(super) fn stay_open_to_the_alarm() {
    if halt::has_begun() && is_owner() {
        signal::unblock([libc::SIGALRM]);
    }
}

/// For another thread, to which the kernel has given the alarm.
pub(super) fn alarm_owner() {
    if time_left() == Some(Duration::ZERO) {
        // SAFETY: touches no memory, and reaches only a thread of this process.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), OWNER.load(SeqCst) as Tid, libc::SIGALRM) };
    }
}

/// For any signal that reaches the owner after the host has been halted.
///
/// # Safety
/// `arrival` must have its details.
pub(super) unsafe fn interrupt(arrival: Arrival) {
    let is_late = arrival.signal == libc::SIGALRM && time_left() == Some(Duration::ZERO);
    // SAFETY: the caller is the owner, and has filled `FAULT` before it halted the host. It vouches for the details.
    unsafe {
        if is_late && WAS_ALARMED.swap(true, SeqCst) && std::process::id() == 1 {
            // The first process of a pid namespace has outlived its signal. A shell gives this status for it.
            libc::_exit(128 + (*FAULT.0.get()).signal());
        } else if is_late || SIGNALS.contains(&arrival.signal) {
            escape(arrival);
        }
    }
}

/// For a signal that reaches the owner: it has failed or got stuck in the handler. Gives up the report,
/// and returns from this signal to the place of the first, to die of that.
///
/// # Safety
/// `arrival` must have its details.
pub(super) unsafe fn escape(mut arrival: Arrival) {
    signal::block(SIGNALS);
    // SAFETY: the caller vouches for the details. `FAULT` is whole while the flag is set, and when the alarm comes.
    unsafe {
        if IS_REPORTING.load(SeqCst) || arrival.signal == libc::SIGALRM {
            arrival.signal = (*FAULT.0.get()).restore(arrival);
            end_report();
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
        libc::sigdelset(&raw mut (*context).uc_sigmask, libc::SIGALRM);
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, signal, info) != 0 {
            libc::raise(signal);
        }
        // The first process of a pid namespace dies only of what the kernel itself sends.
        if pid == 1 {
            super::fault::repeat_trap(&*info, &mut (*context).uc_mcontext);
        }
    }
}
