//! One frame of a walk, and the registers in it.

use super::rules::Offsets;
use crate::sys::native::Registers;
use crate::sys::native::all_registers::{AllRegisters, Cpu, UNKNOWN};

/// A caller lies above its callee, unless the thread has switched stacks in between, as it does for a
/// signal or a coroutine. A walk that moves down more often than this is going round in circles.
const MOST_MOVES_DOWN: u8 = 32;

/// A frame with all of its registers, as far as they are known.
#[derive(Clone, Copy)]
pub(super) struct FullFrame {
    pub(super) registers: AllRegisters,
    /// The program counter is a return address. Otherwise the frame was interrupted there.
    pub(super) is_at_call: bool,
}

impl FullFrame {
    /// An address in the frame's instruction. A return address may already be in the next function.
    pub(super) fn address(&self) -> u64 {
        self.registers.pc.wrapping_sub(self.is_at_call.into())
    }
}

/// Nearly all frames need only the stack pointer and the frame pointer, so a step follows only these two. The other
/// registers are brought up to date when a frame needs one.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    /// As [`FullFrame::address`].
    pub(super) address: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
    pub(super) is_at_call: bool,
    /// The last frame whose other registers were worked out, and how many steps ago that was.
    pub(super) full: FullFrame,
    pub(super) steps_since_full: usize,
    moves_down: u8,
}

impl Cursor {
    #[inline]
    pub(crate) fn new(at: impl Into<AllRegisters>) -> Self {
        Self::at(Cpu::THIS, FullFrame { registers: at.into(), is_at_call: false })
    }

    /// For registers whose program counter is a return address.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn at_call(at: Registers) -> Self {
        Self::at(Cpu::THIS, FullFrame { registers: at.into(), is_at_call: true })
    }

    #[inline]
    pub(super) fn at(cpu: Cpu, full: FullFrame) -> Self {
        let [sp, fp] = [cpu.stack_pointer(), cpu.frame_pointer()].map(|number| full.registers.values[number]);
        let (address, is_at_call) = (full.address(), full.is_at_call);
        Self { address, sp, fp, is_at_call, full, steps_since_full: 0, moves_down: 0 }
    }

    #[inline]
    pub(crate) fn registers(&self) -> Registers {
        Registers { pc: self.address, sp: self.sp, fp: self.fp, lr: 0 }
    }

    /// This frame, with the registers that are known without going over earlier frames again.
    pub(super) fn as_known(&self, cpu: Cpu) -> FullFrame {
        if self.steps_since_full == 0 {
            return self.full;
        }
        let known = [(cpu.stack_pointer(), self.sp), (cpu.frame_pointer(), self.fp)];
        FullFrame { registers: AllRegisters::new(self.address.wrapping_add(1), known), is_at_call: true }
    }

    /// For after a step that no table describes, which therefore cannot be taken again with all registers.
    pub(super) fn forget_other_registers(&mut self, cpu: Cpu) {
        (self.full, self.steps_since_full) = (self.as_known(cpu), 0);
    }

    /// The same frame with a guess at its frame pointer.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn with_frame_pointer(&self, fp: u64) -> Self {
        let mut frame = self.as_known(Cpu::THIS);
        frame.registers.values[Cpu::THIS.frame_pointer()] = fp;
        Self::at(Cpu::THIS, frame)
    }

    /// The caller's return address, stack pointer and frame pointer.
    #[inline(always)]
    pub(super) fn caller_by(
        &self,
        cpu: Cpu,
        offsets: Offsets,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<[u64; 3]> {
        let base =
            Some(if offsets.is_from_fp { self.fp } else { self.sp }).filter(|base| *base != UNKNOWN)?;
        let sp = base.checked_add_signed(offsets.caller_sp.into())?;
        let slot = |offset: i16| sp.wrapping_add_signed(offset.into());
        let return_address = match offsets.return_address {
            Offsets::IN_REGISTER if self.is_at_call => return None,
            Offsets::IN_REGISTER => self.full.registers.get(cpu.return_address())?,
            offset => read(slot(offset))?,
        };
        let fp = match offsets.fp {
            Offsets::IN_REGISTER => self.fp,
            // A function that is about to return has popped a register that its table still places on the stack.
            offset => read(slot(offset)).or((slot(offset) < self.sp).then_some(self.fp))?,
        };
        Some([without_signature(cpu, return_address), sp, fp])
    }

    /// Moves to the result of [`caller_by`](Self::caller_by). `None` if that cannot be the caller.
    #[inline(always)]
    pub(super) fn move_up(&mut self, [return_address, sp, fp]: [u64; 3]) -> Option<()> {
        self.check_move(sp)?;
        (self.address, self.sp, self.fp, self.is_at_call) = (return_address.wrapping_sub(1), sp, fp, true);
        self.steps_since_full += 1;
        Some(())
    }

    /// `None` if `caller` cannot be the caller.
    pub(super) fn move_to(&mut self, cpu: Cpu, caller: FullFrame) -> Option<()> {
        self.check_move(caller.registers.get(cpu.stack_pointer())?)?;
        *self = Self { moves_down: self.moves_down, ..Self::at(cpu, caller) };
        Some(())
    }

    #[inline(always)]
    fn check_move(&mut self, sp: u64) -> Option<()> {
        // Only a function that has called nothing yet can be without a frame.
        if sp < self.sp || sp == self.sp && self.is_at_call {
            self.moves_down = Some(self.moves_down + 1).filter(|moves| *moves <= MOST_MOVES_DOWN)?;
        }
        Some(())
    }
}

/// An address has 48 bits. On aarch64, the bits above them may hold the signature of a return address.
#[inline(always)]
pub(super) fn without_signature(cpu: Cpu, return_address: u64) -> u64 {
    if cpu == Cpu::Aarch64 { return_address & u64::MAX >> 16 } else { return_address }
}
