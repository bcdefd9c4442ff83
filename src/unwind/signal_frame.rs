//! The frame in which the kernel saves the registers of the code that a signal interrupts.
//!
//! A handler returns to a few instructions that call `rt_sigreturn`. Only glibc on x86-64 gives them a full
//! unwind table, so the frame is known by the values that the kernel always writes into it. The layouts are
//! `struct rt_sigframe` in Linux's `arch/x86/include/asm/sigframe.h` and `arch/arm64/kernel/signal.c`.

use super::cursor::FullFrame;
use crate::sys::native::all_registers::{AllRegisters, Cpu};

/// The interrupted frame, if a signal's frame lies at `sp`, the stack pointer with which its handler returns.
pub(super) fn interrupted(cpu: Cpu, sp: u64, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<FullFrame> {
    let mut word = |index: usize| read(sp.checked_add(8 * index as u64)?);
    let registers = match cpu {
        Cpu::X86_64 => on_x86_64(sp, &mut word)?,
        Cpu::Aarch64 => on_aarch64(&mut word)?,
    };
    Some(FullFrame { registers, is_at_call: false })
}

/// The frame begins with the `ucontext`. The constants are indices of words.
fn on_x86_64(sp: u64, word: &mut impl FnMut(usize) -> Option<u64>) -> Option<AllRegisters> {
    const LINK: usize = 1;
    const GENERAL: usize = 5;
    const PC: usize = 21;
    const SEGMENTS: usize = 23;
    /// Points to the floating-point registers, which follow the frame.
    const FLOATING_POINT: usize = 28;
    const USER_CODE_SEGMENT: u16 = 0x33;
    let is_signal_frame = word(LINK)? == 0
        && word(SEGMENTS)? as u16 == USER_CODE_SEGMENT
        && (256..1024).contains(&word(FLOATING_POINT)?.wrapping_sub(sp));
    let mut registers = AllRegisters::new(word(PC).filter(|_| is_signal_frame)?, []);
    for (index, number) in (GENERAL..).zip(AllRegisters::X86_64_CONTEXT_ORDER) {
        registers.values[number] = word(index)?;
    }
    Some(registers)
}

/// The `ucontext` follows a `siginfo` of 128 bytes.
fn on_aarch64(word: &mut impl FnMut(usize) -> Option<u64>) -> Option<AllRegisters> {
    const LINK: usize = 17;
    /// `x0` to `x30`, and then the stack pointer.
    const GENERAL: usize = 39;
    const PC: usize = 71;
    /// The record of the floating-point registers comes first, and begins with its mark and size.
    const RECORDS: usize = 74;
    const FLOATING_POINT: u64 = 528 << 32 | 0x4650_8001;
    let is_signal_frame = word(LINK)? == 0 && word(RECORDS)? == FLOATING_POINT;
    let mut registers = AllRegisters::new(word(PC).filter(|_| is_signal_frame)?, []);
    for (index, value) in (GENERAL..).zip(&mut registers.values) {
        *value = word(index)?;
    }
    Some(registers)
}

/// libc's own declaration of the frame is the witness for the indices above.
#[cfg(target_arch = "aarch64")]
const _: () = {
    let general = std::mem::offset_of!(libc::ucontext_t, uc_mcontext.regs);
    assert!(
        128 + general == 8 * 39 && 128 + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.pc) == 8 * 71
    );
};
