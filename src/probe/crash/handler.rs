//! Telling a fatal signal from one that the host handles. All but `install` runs in the handler.
//!
//! The handler that was there before ours is called first, with the stack and mask that it asked for.
//! A handler that gives up, as std's does, puts the default action back and returns. Ours then takes that
//! place again, so the fault happens once more, and this time nobody is left to handle it.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use super::ending;
use super::fault::{self, Fault};
use crate::probe::exit::millis;
use crate::probe::{fatal_signals, signal_details};
use crate::sys::native::memory::Pages;
use crate::sys::native::{keeping_errno, mask};
use crate::sys::{halt, signal, thread};

pub(super) const SIGNALS: [c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGABRT, libc::SIGTRAP];

/// The place of `SIGABRT` among them.
const ABORT: usize = 5;

/// Marks on a handler's address: it has three arguments; it is to be called only once.
const TAKES_INFO: u64 = 1 << 63;
const ONE_SHOT: u64 = 1 << 62;
const TRIED: u64 = u64::MAX;
/// How long other threads wait for the outcome of a handler's first call.
const FIRST_CALL_MILLIS: u64 = 100;
/// How long that call is put off, so that threads which fault at the same moment get to the handler. The host's
/// other threads work on meanwhile.
const GATHERING: Duration = Duration::from_micros(50);
/// Rust's alternate stack has 8 KiB, too little for a second signal inside the first.
const ROOMY_BYTES: usize = 32 << 10;

/// The handler that ours replaced.
struct Earlier {
    is_replaced: AtomicBool,
    /// The earlier handler's marked address, or 0 for the default action.
    handler: AtomicU64,
    /// 0, then when its first call began, then `TRIED`.
    first_call: AtomicU64,
    first_caller: AtomicI32,
}

static EARLIER: [Earlier; SIGNALS.len()] = [const {
    Earlier {
        is_replaced: AtomicBool::new(false),
        handler: AtomicU64::new(0),
        first_call: AtomicU64::new(0),
        first_caller: AtomicI32::new(0),
    }
}; SIGNALS.len()];

/// `abort` is often called by another handler, on an alternate stack that its own signal then all but fills.
/// So where there is no handler to pass it to, which might `longjmp`, ours moves to this stack.
static ABORT_STACK: AtomicPtr<Pages> = AtomicPtr::new(ptr::null_mut());

/// A fault that was passed on, in case the other handler ends the process with a signal of its own.
struct Passed {
    tid: AtomicI32,
    fault: UnsafeCell<Fault>,
}

// SAFETY: `fault` is touched only by the thread whose id is in `tid`.
unsafe impl Sync for Passed {}

static PASSED: [Passed; 16] =
    [const { Passed { tid: AtomicI32::new(0), fault: UnsafeCell::new(Fault::NONE) } }; 16];

fn earlier(signal: c_int) -> Option<&'static Earlier> {
    EARLIER.get(SIGNALS.iter().position(|known| *known == signal)?)
}

fn ours() -> libc::sighandler_t {
    on_signal as *const () as usize
}

/// A handler that has come since an earlier call stays on top, as it may be chained to ours.
pub(super) fn install(signals: &[c_int]) {
    if !EARLIER[ABORT].is_replaced.load(SeqCst)
        && let Ok(stack) = Pages::new(2 * ROOMY_BYTES)
    {
        ABORT_STACK.store(Box::into_raw(Box::new(stack)), SeqCst);
    }
    for (signal, earlier) in SIGNALS.into_iter().zip(&EARLIER).filter(|(signal, _)| signals.contains(signal))
    {
        let is_first = !earlier.is_replaced.swap(true, SeqCst);
        take_over(signal, earlier, |handler| is_first || handler == libc::SIG_DFL);
    }
}

/// Puts ours in the place of the signal's handler, if `wanted` says so. Returns whether it did.
#[inline(never)]
fn take_over(signal: c_int, earlier: &Earlier, wanted: impl Fn(libc::sighandler_t) -> bool) -> bool {
    let Ok(mut action) = signal::action(signal) else { return false };
    let handler = action.sa_sigaction;
    if handler == ours() || handler == libc::SIG_IGN || !wanted(handler) {
        return false;
    }
    if handler == libc::SIG_DFL || handler == fatal_signals::ours() {
        earlier.handler.store(0, SeqCst);
        action.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART;
        mask::block_all_in(&mut action);
    } else {
        let mark = |flag, mark| if action.sa_flags & flag != 0 { mark } else { 0 };
        let marks = mark(libc::SA_SIGINFO, TAKES_INFO) | mark(libc::SA_RESETHAND, ONE_SHOT);
        earlier.handler.store(handler as u64 | marks, SeqCst);
    }
    put(signal, &mut action)
}

fn put(signal: c_int, action: &mut libc::sigaction) -> bool {
    (action.sa_sigaction, action.sa_flags) =
        (ours(), action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO);
    // SAFETY: `action` is whole, and its handler is async-signal-safe.
    unsafe { libc::sigaction(signal, action, ptr::null_mut()) == 0 }
}

/// The handler that the kernel calls. `None` if that is ours, but it was saved and restored with `signal`,
/// and so got no details. The signal is then made to come again, with them.
#[inline(never)]
fn on_top(signal: c_int) -> Option<libc::sighandler_t> {
    let mut action = signal::action(signal).ok()?;
    if action.sa_sigaction != ours() || action.sa_flags & libc::SA_SIGINFO != 0 {
        return Some(action.sa_sigaction);
    }
    if put(signal, &mut action) && !fault::can_recur(signal) {
        // SAFETY: touches no memory.
        unsafe { libc::raise(signal) };
    }
    None
}

/// The arguments of a running handler.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) signal: c_int,
    pub(super) info: *mut libc::siginfo_t,
    pub(super) context: *mut libc::ucontext_t,
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let arrival = Arrival { signal, info, context: context.cast() };
    if signal == libc::SIGABRT && EARLIER[ABORT].handler.load(SeqCst) == 0 {
        // SAFETY: the pointer is null or from `Box::into_raw`, and the swap gives it to this thread alone.
        if let Some(stack) = unsafe { ABORT_STACK.swap(ptr::null_mut(), SeqCst).as_mut() } {
            // The signal that ends the process is to act only as this handler returns.
            const KEPT: u64 = ending::STAY_BLOCKED | mask::bit(libc::SIGABRT);
            mask::undisturbed(KEPT, || stack.run_on(|| handle(arrival)));
            ABORT_STACK.store(stack, SeqCst);
            return ending::stay_open_to_the_alarm();
        }
    }
    handle(arrival);
    ending::stay_open_to_the_alarm();
}

/// What is known of a signal before the earlier handler is called.
struct Turn {
    /// The handler that [`Earlier::take_turn`] returned.
    handler: u64,
    is_first: bool,
    top: libc::sighandler_t,
    /// `None` where the signal came without its details.
    origin: Option<fault::Origin>,
}

/// This frame stays under the earlier handler, which may need all the stack that it had without us. So
/// the work before and after is in functions of its own.
fn handle(arrival: Arrival) {
    let Some(turn) = &begin(arrival) else { return };
    if turn.handler != 0 && !was_called_with_care(turn, arrival) {
        call(turn.handler, arrival);
    }
    conclude(turn, arrival);
}

#[inline(never)]
fn begin(arrival: Arrival) -> Option<Turn> {
    let (earlier, top) = earlier(arrival.signal).zip(keeping_errno(|| on_top(arrival.signal)))?;
    let (info, context) = (arrival.info, arrival.context.cast());
    let has_details = top == ours() && signal_details::are_in_a_signal_frame(info, context)
        || signal_details::are_there(arrival.signal, info, context);
    if has_details && ending::is_owner() {
        // SAFETY: the details are the kernel's.
        unsafe { ending::escape(arrival) };
        return None;
    }
    // SAFETY: as above.
    let details = (has_details && top == ours()).then(|| unsafe { &*arrival.context });
    let (handler, is_first) = keeping_errno(|| earlier.take_turn(details));
    // A handler that was installed during that pause must not be taken for a successor of the earlier one.
    let top = if is_first { keeping_errno(|| on_top(arrival.signal)).unwrap_or(top) } else { top };
    // SAFETY: as above.
    let origin = has_details.then(|| fault::Origin::of(unsafe { &*arrival.info }));
    Some(Turn { handler, is_first, top, origin })
}

/// A handler's first call, and one for what may be a stack overflow, are likely to end the process.
#[inline(never)]
fn was_called_with_care(turn: &Turn, arrival: Arrival) -> bool {
    // SAFETY: here and below, the details are the kernel's, and last until this handler returns.
    let needs_care = turn.origin.is_some() && (turn.is_first || unsafe { fault::is_near_stack(arrival) });
    if needs_care {
        let has_given_up = |now| now == libc::SIG_DFL || turn.is_first && now != turn.top;
        // SAFETY: as above.
        unsafe { call_with_care(turn.handler, arrival, has_given_up) };
    }
    needs_care
}

/// Ends the process if nobody is left to handle the signal.
#[inline(never)]
fn conclude(&Turn { handler, is_first, top, origin }: &Turn, arrival: Arrival) {
    let Arrival { signal, info, .. } = arrival;
    let Some((origin, earlier)) = origin.zip(earlier(signal)) else {
        if handler == 0 && fault::can_recur(signal) {
            ending::restore_default(signal);
        }
        return;
    };
    if handler != 0 {
        keeping_errno(|| take_over(signal, earlier, |now| now == libc::SIG_DFL));
    }
    if is_first {
        earlier.first_call.store(TRIED, SeqCst);
    }
    // A later handler that calls ours decides by itself, unless the very same fault comes again. And the first
    // process of a pid namespace outlives a signal that was sent to it. But `abort` never returns.
    let is_certain = handler == 0
        && match origin {
            // SAFETY: here and below, the details are the kernel's, and last until this handler returns.
            fault::Origin::Instruction => top == ours() || unsafe { fault::keeps_coming(arrival) },
            // The thread would go on as if the forbidden call had been made.
            // SAFETY: as above.
            fault::Origin::Kernel => top == ours() || fault::forbidden_call(unsafe { &*info }).is_some(),
            fault::Origin::ThisProcess | fault::Origin::Sender => top == ours() && std::process::id() != 1,
        };
    if is_certain || signal == libc::SIGABRT && origin == fault::Origin::ThisProcess {
        // SAFETY: as above.
        keeping_errno(|| unsafe { ending::end(arrival, is_certain) });
    } else if signal == libc::SIGABRT {
        fatal_signals::hint();
    }
}

impl Earlier {
    /// The handler to call, and whether this is its first call.
    ///
    /// Between a handler's giving up and our taking over again, another thread's fault would end the process with no
    /// report. So the first call is made alone, after a moment in which such threads can get here. `context` is the
    /// signal's context, if the kernel itself has called our handler.
    fn take_turn(&self, context: Option<&libc::ucontext_t>) -> (u64, bool) {
        let mut is_first = false;
        if self.handler.load(SeqCst) != 0 && self.first_call.load(SeqCst) != TRIED {
            is_first = self.first_call.compare_exchange(0, millis(), SeqCst, SeqCst).is_ok();
            let tid = thread::current_id().unwrap_or_default();
            if is_first {
                self.first_caller.store(tid, SeqCst);
                // A sleep could last for milliseconds on a busy machine.
                let began = Instant::now();
                while began.elapsed() < GATHERING {}
            } else if self.first_caller.load(SeqCst) == tid {
                // The handler has left its first call by `longjmp`.
                self.first_call.store(TRIED, SeqCst);
            } else {
                self.wait_for_first_call(context);
            }
        }
        let handler = self.handler.load(SeqCst);
        (if handler & ONE_SHOT != 0 { self.handler.swap(0, SeqCst) } else { handler }, is_first)
    }

    /// Waits for another thread's call of the earlier handler, which may end in a crash. The alternate stack has no
    /// room for the signal that would then halt this thread, so the thread blocks that signal and halts by itself.
    #[inline(never)]
    fn wait_for_first_call(&self, context: Option<&libc::ucontext_t>) {
        let before = mask::block(mask::bit(halt::SIGNAL));
        let is_under_way = |began: u64| began != TRIED && millis() < began + FIRST_CALL_MILLIS;
        while is_under_way(self.first_call.load(SeqCst)) && !ending::is_halting() {
            ending::nap();
        }
        match context {
            Some(context) if ending::is_halting() => halt::halt_here(context, true),
            // No other handler will run, so the kernel is sure to put the mask back.
            Some(_) if self.handler.load(SeqCst) == 0 => {}
            _ => mask::set(before),
        }
    }
}

/// `handler` must be from `Earlier`, and not 0.
#[inline(always)]
fn call(handler: u64, Arrival { signal, info, context }: Arrival) {
    let address = (handler & !(TAKES_INFO | ONE_SHOT)) as usize;
    // SAFETY: the address was installed as a handler, with the number of arguments that its mark tells.
    // It may leave by `longjmp`, and no frame of ours above it has anything to drop.
    unsafe {
        if handler & TAKES_INFO != 0 {
            mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t)>(
                address,
            )(signal, info, context);
        } else {
            mem::transmute::<usize, extern "C" fn(c_int)>(address)(signal);
        }
    }
}

/// Calls a handler that may well end the process, by `abort` or by putting another in its place, which
/// `has_given_up` recognises.
///
/// # Safety
/// `arrival` must have its details.
#[inline(always)]
unsafe fn call_with_care(handler: u64, arrival: Arrival, has_given_up: impl Fn(libc::sighandler_t) -> bool) {
    let tid = thread::current_id().unwrap_or_default();
    let is_free = |passed: &&Passed| passed.tid.compare_exchange(0, tid, SeqCst, SeqCst).is_ok();
    let passed = passed_by(tid).or_else(|| PASSED.iter().find(is_free));
    // SAFETY: the place has this thread's id, and the caller vouches for the details.
    let spare = unsafe {
        passed.inspect(|passed| (*passed.fault.get()).fill(arrival));
        mem::ManuallyDrop::new(keeping_errno(|| lend_spare_stack(&(*arrival.context).uc_stack)))
    };
    call_and_be_seen(handler, arrival);
    keeping_errno(|| {
        // This comes first: until it is done, another thread's fault ends the process with no report.
        if !earlier(arrival.signal).is_some_and(|earlier| take_over(arrival.signal, earlier, has_given_up)) {
            passed.inspect(|passed| passed.tid.store(0, SeqCst));
        }
        // SAFETY: as above.
        mem::ManuallyDrop::into_inner(spare)
            .inspect(|_| unsafe { set_alternate_stack(&(*arrival.context).uc_stack) });
    });
}

/// While this is on a thread's stack, the thread is inside the handler that got its [`Passed`] fault.
#[inline(never)]
fn call_and_be_seen(handler: u64, arrival: Arrival) {
    call(handler, arrival);
    std::hint::black_box(&arrival);
}

/// If the thread's alternate stack is small, gives it another for signals that come inside this one.
/// After a `longjmp` out of the handler, the thread keeps that for good.
#[inline(never)]
fn lend_spare_stack(present: &libc::stack_t) -> Option<Pages> {
    if !(1..ROOMY_BYTES).contains(&present.ss_size) {
        return None;
    }
    let mut spare = Pages::new(2 * ROOMY_BYTES).ok()?;
    let bytes = spare.bytes_mut();
    let stack = libc::stack_t { ss_sp: bytes.as_mut_ptr().cast(), ss_flags: 0, ss_size: bytes.len() };
    // The kernel refuses the change while the thread is on the present one.
    // SAFETY: the caller keeps the pages until it has put the present stack back.
    mask::undisturbed(0, || spare.run_on(|| unsafe { set_alternate_stack(&stack) }));
    Some(spare)
}

/// # Safety
/// The memory must last for as long as it is the thread's alternate stack.
unsafe fn set_alternate_stack(stack: &libc::stack_t) {
    // SAFETY: the call only reads `stack`.
    unsafe { libc::sigaltstack(stack, ptr::null_mut()) };
}

fn passed_by(tid: i32) -> Option<&'static Passed> {
    PASSED.iter().find(|passed| passed.tid.load(SeqCst) == tid)
}

/// The fault that another handler has answered with the signal `last`, if it did: from inside, or by leaving
/// that pending. `is_inside` tells whether a function is on the stack of `last`.
pub(super) fn first_fault(last: &Fault, is_inside: impl Fn(*const ()) -> bool) -> Option<&'static Fault> {
    // SAFETY: the place has this thread's id. The thread owns the crash, so it passes on nothing more.
    let first = unsafe { &*passed_by(thread::current_id()?)?.fault.get() };
    let (then, now) = (first.registers(), last.registers());
    let is_answer = (then.pc, then.sp) == (now.pc, now.sp) || is_inside(call_and_be_seen as *const ());
    is_answer.then_some(first)
}
