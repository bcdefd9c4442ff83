//! What the kernel reports about a fatal signal. All of this code runs in the handler.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use super::handler::Arrival;
use super::signal_facts::SignalFacts;
use crate::probe::own_stack::OwnStack;
use crate::sys::native::Registers;
use crate::sys::native::all_registers::AllRegisters;

/// The `si_code` of a call that a seccomp filter has trapped.
pub(super) const SYS_SECCOMP: c_int = 1;
/// Memory errors that are reported later, and not by the instruction that met them.
const BUS_MCEERR_AO: c_int = 5;
const SEGV_MTEAERR: c_int = 8;
/// A fault this close to the stack pointer may be a stack overflow.
pub(super) const NEAR_STACK_BYTES: u64 = 64 << 10;
/// An unmended trap comes this often within milliseconds.
const MENDED_REPEATS: u64 = 1000;

#[cfg(target_arch = "x86_64")]
const REGISTERS: [&str; 20] = [
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx",
    "rsp", "rip", "eflags", "csgsfs", "err",
];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [&str; 34] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
    "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30",
    "sp", "pc", "pstate",
];

/// Where [`REGISTERS`] stand in a context, one after another.
fn saved_registers(context: *mut libc::ucontext_t) -> *mut [u64; REGISTERS.len()] {
    #[cfg(target_arch = "x86_64")]
    let offset = mem::offset_of!(libc::ucontext_t, uc_mcontext.gregs);
    #[cfg(target_arch = "aarch64")]
    let offset = mem::offset_of!(libc::ucontext_t, uc_mcontext.regs);
    context.wrapping_byte_add(offset).cast()
}

/// Whether the signal is one that a failing instruction raises, each time that it is run.
pub(super) fn can_recur(signal: c_int) -> bool {
    matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE)
}

/// Whether a trap instruction has raised the signal. x86-64 then stands after the instruction, and aarch64 on it.
pub(super) fn is_trap_instruction(signal: c_int, code: c_int) -> bool {
    (signal, code)
        == (libc::SIGTRAP, if cfg!(target_arch = "x86_64") { libc::SI_KERNEL } else { libc::TRAP_BRKPT })
}

fn is_breakpoint(info: &libc::siginfo_t) -> bool {
    is_trap_instruction(info.si_signo, info.si_code)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Instruction,
    /// The kernel, but the thread would go on.
    Kernel,
    /// A thread of this process, as `abort` and `raise` do it.
    ThisProcess,
    Sender,
}

impl Origin {
    pub(super) fn of(info: &libc::siginfo_t) -> Self {
        // SAFETY: this is asked only for a code with which the field is the sender's id.
        Self::by(info.si_signo, info.si_code, || unsafe { info.si_pid() } as u32 == std::process::id())
    }

    /// `is_own_sender` tells whether a thread of the same process has sent it.
    pub(super) fn by(signal: c_int, code: c_int, is_own_sender: impl FnOnce() -> bool) -> Self {
        match (signal, code) {
            (libc::SIGBUS, BUS_MCEERR_AO) | (libc::SIGSEGV, SEGV_MTEAERR) => Self::Kernel,
            (signal, 1..) if can_recur(signal) => Self::Instruction,
            _ if cfg!(target_arch = "aarch64") && is_trap_instruction(signal, code) => Self::Instruction,
            (_, 1..) => Self::Kernel,
            (_, libc::SI_TKILL) if is_own_sender() => Self::ThisProcess,
            _ => Self::Sender,
        }
    }
}

fn address(info: &libc::siginfo_t) -> Option<u64> {
    let has_one = Origin::of(info) == Origin::Instruction && info.si_code != libc::SI_KERNEL;
    // SAFETY: for a fault the field is its address.
    has_one.then(|| unsafe { info.si_addr() }.addr() as u64)
}

fn is_near(info: &libc::siginfo_t, sp: u64) -> bool {
    matches!(info.si_signo, libc::SIGSEGV | libc::SIGBUS)
        && address(info).is_some_and(|address| address.abs_diff(sp) < NEAR_STACK_BYTES)
}

/// # Safety
/// `arrival` must have its details.
pub(super) unsafe fn is_near_stack(arrival: Arrival) -> bool {
    // SAFETY: the caller vouches for them.
    unsafe { is_near(&*arrival.info, Registers::interrupted(&*arrival.context).sp) }
}

/// Whether the fault keeps coming with the same registers, so that nobody mends it.
///
/// # Safety
/// `arrival` must have its details.
pub(super) unsafe fn keeps_coming(arrival: Arrival) -> bool {
    static STREAKS: [(AtomicU64, AtomicU64); 61] = [const { (AtomicU64::new(0), AtomicU64::new(0)) }; 61];
    let tid = crate::sys::thread::current_id().unwrap_or_default() as u64;
    let mix = |sum: u64, word: &u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    // SAFETY: the caller vouches for the context.
    let sum = unsafe { &*saved_registers(arrival.context) }.iter().fold(tid, mix);
    let (last, repeats) = &STREAKS[tid as usize % STREAKS.len()];
    let count = if last.swap(sum, Ordering::SeqCst) == sum { repeats.load(Ordering::SeqCst) + 1 } else { 0 };
    repeats.store(count, Ordering::SeqCst);
    // A handler that calls ours first and mends afterwards may meet the same trap again. It cannot work
    // that way for these two signals, where it would have called std's handler, which gives up.
    count >= if matches!(arrival.signal, libc::SIGSEGV | libc::SIGBUS) { 1 } else { MENDED_REPEATS }
}

/// The start of a `siginfo_t` whose code is `SYS_SECCOMP`.
#[repr(C)]
struct CallInfo {
    header: [c_int; 4],
    address: u64,
    number: c_int,
}

pub(super) fn forbidden_call(info: &libc::siginfo_t) -> Option<c_int> {
    // SAFETY: a `siginfo_t` is 128 initialised bytes.
    let call = unsafe { &*ptr::from_ref(info).cast::<CallInfo>() };
    ((info.si_signo, info.si_code) == (libc::SIGSYS, SYS_SECCOMP)).then_some(call.number)
}

/// If the thread stands after a forbidden call or a trap instruction, makes it run that again. A call's arguments are
/// still in their registers.
pub(super) fn repeat_trap(info: &libc::siginfo_t, saved: &mut libc::mcontext_t) {
    #[cfg(target_arch = "x86_64")]
    let (counter, length) = (&mut saved.gregs[libc::REG_RIP as usize], 2);
    #[cfg(target_arch = "aarch64")]
    let (counter, length) = (&mut saved.pc, 4);
    if forbidden_call(info).is_some() {
        *counter = counter.wrapping_sub(length);
    } else if cfg!(target_arch = "x86_64") && is_breakpoint(info) {
        *counter = counter.wrapping_sub(1);
    }
}

/// A copy of a signal's details, which outlasts the handler's frame.
pub(super) struct Fault {
    pub(super) info: libc::siginfo_t,
    saved: [u64; REGISTERS.len()],
    at: Registers,
}

impl Fault {
    // SAFETY: it is all plain numbers.
    pub(super) const NONE: Self = unsafe { mem::zeroed() };

    /// In place, since there is little stack.
    ///
    /// # Safety
    /// `arrival` must have its details.
    pub(super) unsafe fn fill(&mut self, arrival: Arrival) {
        // SAFETY: the caller vouches for them, and they lie apart from `self`.
        unsafe {
            ptr::copy_nonoverlapping(arrival.info, &mut self.info, 1);
            ptr::copy_nonoverlapping(saved_registers(arrival.context), &mut self.saved, 1);
            self.at = Registers::interrupted(&*arrival.context);
        }
    }

    /// Overwrites a running handler's details with the details of this fault, and returns its signal.
    ///
    /// # Safety
    /// `arrival` must have its details, and the thread must not go on from them.
    pub(super) unsafe fn restore(&self, arrival: Arrival) -> c_int {
        // SAFETY: the caller vouches for them, and they lie apart from `self`.
        unsafe {
            ptr::copy_nonoverlapping(&self.info, arrival.info, 1);
            ptr::copy_nonoverlapping(&self.saved, saved_registers(arrival.context), 1);
        }
        self.signal()
    }

    pub(super) fn signal(&self) -> c_int {
        self.info.si_signo
    }

    pub(super) fn registers(&self) -> Registers {
        self.at
    }

    pub(super) fn address(&self) -> Option<u64> {
        address(&self.info)
    }

    /// The signal of `abort` looks the same where `ulimit -i` is used up.
    pub(super) fn seems_sent_from_outside(&self) -> bool {
        Origin::of(&self.info) == Origin::Sender
    }

    /// A call to a bad address has made no frame, so the stack begins with its caller.
    pub(super) fn start_of_walk(&self) -> AllRegisters {
        let (at, all) = (self.at, AllRegisters::from_saved(&self.saved));
        if cfg!(target_arch = "x86_64") && is_breakpoint(&self.info) {
            // The trap may be the last instruction of its function.
            return AllRegisters { pc: at.pc.saturating_sub(1), ..all };
        }
        if self.signal() != libc::SIGSEGV || self.address() != Some(at.pc) {
            return all;
        }
        all.before_jump(OwnStack::above(at.sp).read(at.sp).unwrap_or(0))
    }

    pub(super) fn all_registers(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REGISTERS.into_iter().zip(self.saved)
    }

    pub(super) fn facts(&self) -> SignalFacts {
        // SAFETY: a `siginfo_t` is 128 initialised bytes, aligned as a pointer is.
        let start = unsafe { ptr::from_ref(&self.info).cast::<[u64; 4]>().read() };
        // Only x86-64 has the page fault's error code among the registers.
        let is_write = self.all_registers().find(|(name, _)| *name == "err").map(|(_, error)| error & 2 != 0);
        SignalFacts::new(start, std::process::id(), self.at, is_write)
    }
}
