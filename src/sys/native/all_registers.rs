//! All general registers of a thread. Compilers describe a frame by the stack pointer or the frame pointer,
//! but hand-written assembly and the dynamic loader use other registers too.

use super::Registers;

/// Stands for the value of a register that is not known. Nothing can be read at this address.
pub(crate) const UNKNOWN: u64 = 0xdead_0000_0000_0010;

/// A kind of processor. Unwinding takes it as a value, so that the rules of both are tested on either.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cpu {
    X86_64,
    Aarch64,
}

/// The numbers are DWARF's. See <https://gitlab.com/x86-psABIs/x86-64-ABI> and
/// <https://github.com/ARM-software/abi-aa/blob/main/aadwarf64/aadwarf64.rst>.
impl Cpu {
    pub(crate) const THIS: Self = if cfg!(target_arch = "x86_64") { Self::X86_64 } else { Self::Aarch64 };

    pub(crate) const fn stack_pointer(self) -> usize {
        if matches!(self, Self::X86_64) { 7 } else { 31 }
    }

    pub(crate) const fn frame_pointer(self) -> usize {
        if matches!(self, Self::X86_64) { 6 } else { 29 }
    }

    /// Whether a function must leave the register as it found it.
    #[cfg(outside)]
    pub(crate) const fn keeps_across_calls(self, register: usize) -> bool {
        if matches!(self, Self::X86_64) {
            matches!(register, 3 | 6 | 7 | 12..=15)
        } else {
            matches!(register, 19..=29 | 31)
        }
    }

    /// The link register on aarch64. On x86-64 the number stands for no register, and has the program counter.
    pub(crate) const fn return_address(self) -> usize {
        if matches!(self, Self::X86_64) { 16 } else { 30 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AllRegisters {
    pub(crate) pc: u64,
    /// The registers' values, indexed by DWARF's numbers.
    pub(crate) values: [u64; 32],
}

impl AllRegisters {
    /// The DWARF number of each of x86-64's `gregs`, up to the stack pointer.
    pub(crate) const X86_64_CONTEXT_ORDER: [usize; 16] =
        [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];

    /// Takes pairs of a DWARF number and a value. The other registers are unknown.
    #[inline]
    pub(crate) fn new(pc: u64, known: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let mut values = [UNKNOWN; 32];
        for (number, value) in known {
            values.get_mut(number).into_iter().for_each(|place| *place = value);
        }
        Self { pc, values }
    }

    /// Takes the registers as the kernel saves them for a signal handler, in the kernel's order.
    #[inline]
    pub(crate) fn from_saved(saved: &[u64]) -> Self {
        let (pc, values) =
            (|index: usize| saved.get(index).copied().unwrap_or(UNKNOWN), saved.iter().copied());
        match Cpu::THIS {
            Cpu::X86_64 => Self::new(pc(16), Self::X86_64_CONTEXT_ORDER.into_iter().zip(values)),
            Cpu::Aarch64 => Self::new(pc(32), values.enumerate()),
        }
    }

    /// The caller's registers, for a call to a bad address, which has made no frame. `on_stack` is the word at the stack pointer.
    pub(crate) fn before_jump(mut self, on_stack: u64) -> Self {
        let return_address = match Cpu::THIS {
            Cpu::X86_64 => {
                self.values[Cpu::THIS.stack_pointer()] = self.sp().wrapping_add(8);
                on_stack
            }
            Cpu::Aarch64 => self.values[Cpu::THIS.return_address()],
        };
        Self { pc: return_address.saturating_sub(1), ..self }
    }

    pub(crate) fn get(&self, number: usize) -> Option<u64> {
        self.values.get(number).copied().filter(|value| *value != UNKNOWN)
    }

    pub(crate) fn sp(&self) -> u64 {
        self.values[Cpu::THIS.stack_pointer()]
    }
}

impl From<Registers> for AllRegisters {
    #[inline]
    fn from(Registers { pc, sp, fp, lr }: Registers) -> Self {
        let cpu = Cpu::THIS;
        Self::new(pc, [(cpu.stack_pointer(), sp), (cpu.frame_pointer(), fp), (cpu.return_address(), lr)])
    }
}

/// The registers of the code that a signal interrupted.
impl From<&libc::ucontext_t> for AllRegisters {
    #[inline]
    fn from(context: &libc::ucontext_t) -> Self {
        let saved = &context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        return Self::new(
            saved.gregs[libc::REG_RIP as usize] as u64,
            Self::X86_64_CONTEXT_ORDER.into_iter().zip(saved.gregs.iter().map(|value| *value as u64)),
        );
        #[cfg(target_arch = "aarch64")]
        return Self::new(saved.pc, saved.regs.iter().copied().chain([saved.sp]).enumerate());
    }
}
