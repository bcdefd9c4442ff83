//! The handler of the sampling signal. All below `has_huge_signal_frames` runs in it.
//!
//! The signal is `SIGURG`, whose default action is to ignore it, so a late one cannot kill, not
//! even after `exec`. Our own signals are known by a tag in their value, and our perf events by a code
//! that urgent data never has. Any other `SIGURG` goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{io, mem, ptr};

use super::{failed_calls, fatal_signals, signal_details};
use crate::sys::native::timer::{self, SIGNAL, Source};
use crate::sys::native::{Registers, keeping_errno, mask, perf};
use crate::sys::thread::Tid;
use crate::sys::{check, resident, signal};

/// Stands in `si_errno` while a foreign signal is being passed on.
const PASSING: c_int = 0x5D5D;
/// A mark in a handler's address, which means that the handler takes three arguments.
const TAKES_INFO: u64 = 1 << 63;

/// What a sample needs of the alternate stack before and after its walk, in a debug build.
const SAMPLE_STACK_BYTES: usize = 3 << 10;

/// One firing of one of our timers or perf events.
pub(crate) struct Tick<'a> {
    pub(crate) source: Source,
    /// Only a thread's own timer tells it.
    pub(crate) tid: Option<Tid>,
    /// How many periods this tick stands for: more than one when the kernel's tick is slower.
    pub(crate) periods: u32,
    pub(crate) registers: Registers,
    /// The signal's context, which has the other registers.
    pub(crate) context: &'a libc::ucontext_t,
}

static ON_TICK: OnceLock<fn(&Tick)> = OnceLock::new();
/// The handler that we last replaced, and the one that we replaced first.
static LATEST: AtomicU64 = AtomicU64::new(0);
static ORIGINAL: OnceLock<u64> = OnceLock::new();
/// The signals that the kernel would block while the one that we last replaced runs.
static LATEST_MASK: AtomicU64 = AtomicU64::new(0);
/// Whether the handler repeats calls for a thread's own timer too. See [`timer::can_meet_calls`].
static TIMERS_MEET_CALLS: AtomicBool = AtomicBool::new(false);

/// Makes ours the handler of the signal, unless it is already. `on_tick` runs in the handler, with
/// all signals blocked and perhaps little stack, and must be the same function each time.
pub(crate) fn install(on_tick: fn(&Tick)) -> io::Result<()> {
    ON_TICK.get_or_init(|| on_tick);
    TIMERS_MEET_CALLS.store(timer::can_meet_calls() && !is_held_back_by_a_handler(), Relaxed);
    let ours = handler as *const () as usize;
    let mut action = signal::action(SIGNAL)?;
    let is_ours = action.sa_sigaction == ours;
    if !is_ours {
        let previous = match action.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => 0,
            address if action.sa_flags & libc::SA_SIGINFO != 0 => address as u64 | TAKES_INFO,
            address => address as u64,
        };
        let itself = if action.sa_flags & libc::SA_NODEFER == 0 { mask::bit(SIGNAL) } else { 0 };
        LATEST_MASK.store(mask::bits(&action.sa_mask) | itself, SeqCst);
        LATEST.store(previous, SeqCst);
        ORIGINAL.get_or_init(|| previous);
    }
    // The alternate stack spares threads with little stack of their own. But it is small, and the
    // host's handler, which ours calls, must have the stack that it asked for.
    let suits_the_host = LATEST.load(SeqCst) == 0 || action.sa_flags & libc::SA_ONSTACK != 0;
    let stack = if suits_the_host && !has_huge_signal_frames() { libc::SA_ONSTACK } else { 0 };
    // Saving and restoring a handler with `signal` loses its flags.
    if is_ours && action.sa_flags & (libc::SA_SIGINFO | libc::SA_ONSTACK) == libc::SA_SIGINFO | stack {
        return Ok(());
    }
    action.sa_sigaction = ours;
    // A host may use the signal to break into a blocking call.
    let restart =
        if LATEST.load(SeqCst) == 0 { libc::SA_RESTART } else { action.sa_flags & libc::SA_RESTART };
    action.sa_flags = libc::SA_SIGINFO | restart | stack;
    mask::block_all_in(&mut action);
    // SAFETY: `action` is initialised and `handler` is async-signal-safe.
    check(unsafe { libc::sigaction(SIGNAL, &action, ptr::null_mut()) }).map(drop)
}

/// Whether a call that the signal meets would be repeated, by the kernel or by our handler, and no other call would.
pub(crate) fn can_repeat_calls() -> bool {
    let is_ours = |action: &libc::sigaction| action.sa_sigaction == handler as *const () as usize;
    signal::action(SIGNAL).is_ok_and(|action| is_ours(&action) && action.sa_flags & libc::SA_RESTART != 0)
        && !is_held_back_by_a_handler()
}

/// Whether a handler of the host blocks the signal. Ours would then arrive as that handler returns, and could not
/// tell the `EINTR` of the host's signal from its own. Faults interrupt no call.
fn is_held_back_by_a_handler() -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let holds_it_back = |action: libc::sigaction| {
        ![libc::SIG_DFL, libc::SIG_IGN, fatal_signals::ours()].contains(&action.sa_sigaction)
            && mask::bits(&action.sa_mask) & mask::bit(SIGNAL) != 0
    };
    let others = (1..=64).filter(|number| {
        ![SIGNAL, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP].contains(number)
    });
    others.filter_map(|number| signal::action(number).ok()).any(holds_it_back)
}

/// Whether the process may use Intel's AMX, whose registers fill Rust's alternate stack by themselves.
pub(super) fn has_huge_signal_frames() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const ARCH_GET_XCOMP_PERM: c_int = 0x1022;
        const TILE_DATA: u64 = 1 << 18;
        let mut permitted = 0_u64;
        // SAFETY: the call writes one word to `permitted`, or nothing on a kernel that lacks it.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_GET_XCOMP_PERM, &raw mut permitted) };
        permitted & TILE_DATA != 0
    }
    #[cfg(target_arch = "aarch64")]
    false
}

/// The start of a `siginfo_t` whose code is `SI_TIMER`, or `SI_QUEUE` if we have sent it.
#[repr(C)]
struct TimerInfo {
    header: [c_int; 4],
    timer: c_int,
    overrun: c_int,
    value: usize,
}

/// There may be next to no stack left, so the work is in functions of its own.
extern "C" fn handler(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if !signal_details::are_in_a_signal_frame(info, context)
        && !signal_details::are_there(SIGNAL, info, context)
    {
        return;
    }
    // SAFETY: the kernel passes a whole `siginfo_t` of 128 initialised bytes, and a `ucontext_t`. Both outlive
    // the handler. Neither is borrowed any more when another handler is called.
    unsafe {
        let source = match (*info).si_code {
            libc::SI_TIMER | libc::SI_QUEUE => Source::of_tag((*info.cast::<TimerInfo>()).value),
            perf::POLL_IN => Some(Source::User),
            _ => None,
        };
        match source {
            Some(source) if has_room(&*context.cast()) => sample(source, &*info.cast(), &mut *context.cast()),
            // The time that this tick stands for is shown as `[unsampled]`.
            Some(_) => {}
            None => pass_on(info, context),
        }
    }
}

/// False if our handler has interrupted another handler on a small alternate stack, such as the handler for `setuid`.
fn has_room(context: &libc::ucontext_t) -> bool {
    let (alternate, here) = (&context.uc_stack, (&raw const context).addr());
    let left = here.wrapping_sub(alternate.ss_sp.addr());
    left >= SAMPLE_STACK_BYTES || left >= alternate.ss_size
}

#[inline(never)]
fn sample(source: Source, timer: &TimerInfo, context: &mut libc::ucontext_t) {
    keeping_errno(|| {
        if source == Source::Kernel && !Registers::is_leaving_kernel(context) {
            return;
        }
        let registers = Registers::interrupted(context);
        let may_meet_a_call = match source {
            Source::OffTick | Source::Process => true,
            Source::Thread | Source::Kernel => TIMERS_MEET_CALLS.load(Relaxed),
            Source::Probe | Source::User => false,
        };
        // The process's timer has then strayed to a thread that was waiting, and used no CPU time.
        if may_meet_a_call && failed_calls::mend(context) && source == Source::Process {
            return;
        }
        let (tid, overrun) =
            if source == Source::User { (0, 0) } else { (timer.value as Tid, timer.overrun) };
        let tid = Some(tid).filter(|tid| *tid != 0);
        let periods = u32::try_from(overrun).unwrap_or(0).saturating_add(1);
        if let Some(on_tick) = ON_TICK.get() {
            on_tick(&Tick { source, tid, periods, registers, context });
        }
    });
}

/// Calls the handler that ours replaced. If that one had replaced ours, it may call ours in turn;
/// the signal then goes to the original handler, rather than round and round.
///
/// # Safety
/// The arguments must be those of a running signal handler.
#[inline(never)]
unsafe fn pass_on(info: *mut libc::siginfo_t, context: *mut c_void) {
    if keeping_errno(|| resident::hand_signal_over(SIGNAL)) {
        return;
    }
    let (latest, original) = (LATEST.load(SeqCst), ORIGINAL.get().copied().unwrap_or(0));
    // SAFETY: `info` and `context` are this handler's own copies. Each stored address was installed as a handler
    // with the number of arguments that its mark tells.
    unsafe {
        let errno = (*info).si_errno;
        let next = match (errno == PASSING, latest == original) {
            (false, _) => latest,
            (true, false) => original,
            (true, true) => 0,
        };
        if latest != original {
            (*info).si_errno = PASSING;
        }
        let address = (next & !TAKES_INFO) as usize;
        if address != 0 {
            // The host's handler may leave by `longjmp`, and the thread would then keep our mask.
            let before = mask::bits(&(*context.cast::<libc::ucontext_t>()).uc_sigmask);
            mask::narrow_to(before | LATEST_MASK.load(SeqCst));
        }
        if next & TAKES_INFO != 0 {
            mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(address)(
                SIGNAL, info, context,
            );
        } else if address != 0 {
            mem::transmute::<usize, extern "C" fn(c_int)>(address)(SIGNAL);
        }
        (*info).si_errno = errno;
    }
}
