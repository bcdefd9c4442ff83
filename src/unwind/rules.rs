//! What a function's entry in `.eh_frame` says about one of its frames. Safe in a signal handler.
//!
//! gimli runs the entry's instructions. Most frames come down to three [`Offsets`], which are cached. The
//! others are evaluated in full each time. Section 6.4 of <https://dwarfstd.org/doc/DWARF5.pdf> has the terms.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Location, Piece, Register, RegisterRule,
    UnwindContextStorage, UnwindExpression, UnwindTableRow, Value, Vendor,
};

use super::cursor::{FullFrame, without_signature};
use crate::sys::native::all_registers::{Cpu, UNKNOWN};
use crate::target::{Slice, UnwindEntry};

/// An expression may jump, so a damaged one could run for ever. Real ones have a dozen operations.
const MOST_OPERATIONS: u32 = 256;

/// Gives gimli arrays in place of vectors, so that it never allocates.
pub(super) struct FixedStorage;

impl UnwindContextStorage<usize> for FixedStorage {
    /// A signal's frame saves the most registers: 17 on x86-64, and 33 on aarch64.
    type Rules = [(Register, RegisterRule<usize>); 64];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl<'a> EvaluationStorage<Slice<'a>> for FixedStorage {
    type Stack = [Value; 32];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 1];
    type Result = [Piece<Slice<'a>>; 1];
}

/// The room in which gimli works out one row.
pub(super) type Context = gimli::UnwindContext<usize, FixedStorage>;

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Plain(Offsets),
    /// The frame has no caller.
    Root,
    /// The code that a signal handler returns to.
    Signal,
    /// The rule is too complex for a quick step, and needs [`Row::caller`].
    Complex,
    /// No table has an entry for the address.
    Missing,
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Offsets {
    /// The caller's stack pointer, from this frame's frame pointer or else from its stack pointer.
    pub(super) caller_sp: i32,
    pub(super) is_from_fp: bool,
    /// Where these two are saved, from the caller's stack pointer.
    pub(super) return_address: i16,
    pub(super) fp: i16,
}

impl Offsets {
    /// Stored instead of an offset, if the value was not saved and is still in its register.
    pub(super) const IN_REGISTER: i16 = i16::MAX;
}

/// The rules for one address.
pub(super) struct Row<'a> {
    cpu: Cpu,
    entry: UnwindEntry<'a>,
    rules: &'a UnwindTableRow<usize, FixedStorage>,
}

impl<'a> Row<'a> {
    /// `address` is in the entry's own terms. `None` if the entry is damaged.
    pub(super) fn at(
        cpu: Cpu,
        mut entry: UnwindEntry<'a>,
        address: u64,
        room: &'a mut Context,
    ) -> Option<Self> {
        if cpu == Cpu::Aarch64 {
            // Lets gimli read `DW_CFA_AARCH64_negate_ra_state`, which marks a signed return address.
            entry.section.set_vendor(Vendor::AArch64);
        }
        let rules =
            entry.function.unwind_info_for_address(&entry.section, &entry.bases, room, address).ok()?;
        Some(Self { cpu, entry, rules })
    }

    fn rule_of(&self, number: usize) -> Option<RegisterRule<usize>> {
        self.rules.register(Register(number as u16))
    }

    fn return_column(&self) -> usize {
        self.entry.function.cie().return_address_register().0.into()
    }

    pub(super) fn summary(&self) -> Rule {
        match self.rule_of(self.return_column()) {
            _ if self.entry.function.is_signal_trampoline() => Rule::Signal,
            Some(RegisterRule::Undefined) => Rule::Root,
            _ => self.offsets().map_or(Rule::Complex, Rule::Plain),
        }
    }

    fn offsets(&self) -> Option<Offsets> {
        let cpu = self.cpu;
        let saved_at = |number| match self.rule_of(number) {
            None | Some(RegisterRule::SameValue) => Some(Offsets::IN_REGISTER),
            Some(RegisterRule::Offset(offset)) => i16::try_from(offset).ok().filter(|offset| *offset < 0),
            Some(_) => None,
        };
        let CfaRule::RegisterAndOffset { register, offset } = *self.rules.cfa() else { return None };
        let is_from_fp = usize::from(register.0) == cpu.frame_pointer();
        let return_address = saved_at(cpu.return_address())?;
        let is_plain = (is_from_fp || usize::from(register.0) == cpu.stack_pointer())
            && self.return_column() == cpu.return_address()
            && self.rule_of(cpu.stack_pointer()).is_none()
            && (cpu == Cpu::Aarch64 || return_address != Offsets::IN_REGISTER);
        let (caller_sp, fp) = (offset.try_into().ok()?, saved_at(cpu.frame_pointer())?);
        is_plain.then_some(Offsets { caller_sp, is_from_fp, return_address, fp })
    }

    /// Works out all of the caller's registers. `None` if its stack pointer or return address cannot be had.
    pub(super) fn caller(
        &self,
        frame: &FullFrame,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<FullFrame> {
        let (cpu, sp) = (self.cpu, frame.registers.get(self.cpu.stack_pointer())?);
        let cfa = match self.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.value_of(*register, frame)?.checked_add_signed(*offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, frame, read)?,
        };
        // A register without a rule keeps its value.
        let mut registers = frame.registers;
        registers.values[cpu.stack_pointer()] = cfa;
        for (register, rule) in self.rules.registers() {
            let Some(place) = registers.values.get_mut(usize::from(register.0)) else { continue };
            let value = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => {
                    // A register below the stack pointer has been popped already.
                    let slot = cfa.wrapping_add_signed(*offset);
                    read(slot).or((slot < sp).then_some(*place))
                }
                RegisterRule::ValOffset(offset) => cfa.checked_add_signed(*offset),
                RegisterRule::Register(other) => self.value_of(*other, frame),
                RegisterRule::Expression(slot) => {
                    self.evaluate(slot, Some(cfa), frame, read).and_then(&mut *read)
                }
                RegisterRule::ValExpression(value) => self.evaluate(value, Some(cfa), frame, read),
                _ => None,
            };
            *place = value.unwrap_or(UNKNOWN);
        }
        registers.pc = without_signature(cpu, registers.get(self.return_column())?);
        if self.return_column() == cpu.return_address() {
            // The call has overwritten the caller's link register.
            registers.values[cpu.return_address()] = UNKNOWN;
        }
        let has_return_address = cpu == Cpu::Aarch64 || self.rule_of(self.return_column()).is_some();
        has_return_address
            .then_some(FullFrame { registers, is_at_call: !self.entry.function.is_signal_trampoline() })
    }

    fn value_of(&self, register: Register, frame: &FullFrame) -> Option<u64> {
        match usize::from(register.0) {
            // The rule of a stub in the PLT depends on the program counter.
            number if self.cpu == Cpu::X86_64 && number == self.cpu.return_address() => {
                Some(frame.registers.pc)
            }
            number => frame.registers.get(number),
        }
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        first_value: Option<u64>,
        frame: &FullFrame,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        let (code, encoding) =
            (expression.get(&self.entry.section).ok()?, self.entry.function.cie().encoding());
        let mut evaluation = Evaluation::<_, FixedStorage>::new_in(code.0, encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        first_value.into_iter().for_each(|value| evaluation.set_initial_value(value));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.value_of(register, frame)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Some(*address),
            _ => None,
        }
    }
}
