//! What is in scope at one place in the code: inlined calls, and variables that lie on the stack.

use gimli::{Expression, Operation, Register, Result};

use super::entries::{Described, OpenUnit};
use super::{Function, TypeId, Types};
use crate::symbols::dwarf::unit::Value;
use crate::symbols::elf::Cursor;
use crate::sys::native::Registers;

#[cfg(target_arch = "x86_64")]
const STACK_AND_FRAME_POINTER: (Register, Register) = (gimli::X86_64::RSP, gimli::X86_64::RBP);
#[cfg(target_arch = "aarch64")]
const STACK_AND_FRAME_POINTER: (Register, Register) = (gimli::AArch64::SP, gimli::AArch64::X29);

pub(super) const SCOPES_AND_VARIABLES: [gimli::DwTag; 3] =
    [gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine, gimli::DW_TAG_variable];

#[derive(Clone, Copy)]
pub(crate) enum Location {
    At(u64),
    /// The variable is stored nowhere, but is a pointer to this address.
    PointsTo(u64),
}

impl Types<'_> {
    /// The function at `address` in the file and those inlined there, the innermost first.
    pub(crate) fn calls_at(&mut self, address: u64) -> Vec<Function> {
        let found = self.read_calls(address);
        self.reading.optional(found).unwrap_or_default()
    }

    fn read_calls(&mut self, address: u64) -> Result<Vec<Function>> {
        let Some((_, function)) = self.catalog.function_around(address)? else { return Ok(Vec::new()) };
        let (unit, mut calls) = (self.catalog.unit(function.unit)?, vec![function]);
        unit.descend(
            function.offset,
            &[gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine],
            |_, scope| {
                let is_in_scope = holds(&unit, &scope, address)?;
                calls.extend(
                    (is_in_scope && scope.tag == gimli::DW_TAG_inlined_subroutine).then_some(scope.at),
                );
                Ok(is_in_scope)
            },
        )?;
        calls.into_iter().rev().map(|call| self.read_function(call)).collect()
    }

    /// The types of all variables and parameters that are in scope at `address` in the file, wherever they are stored.
    pub(crate) fn types_in_scope(&mut self, address: u64) -> Vec<TypeId> {
        let found = self.read_types_in_scope(address);
        self.reading.optional(found).unwrap_or_default()
    }

    fn read_types_in_scope(&mut self, address: u64) -> Result<Vec<TypeId>> {
        let Some((_, function)) = self.catalog.function_around(address)? else { return Ok(Vec::new()) };
        let (unit, mut found) = (self.catalog.unit(function.unit)?, Vec::new());
        let [block, call, variable] = SCOPES_AND_VARIABLES;
        unit.descend(
            function.offset,
            &[block, call, variable, gimli::DW_TAG_formal_parameter],
            |_, entry| {
                if [block, call].contains(&entry.tag) {
                    return holds(&unit, &entry, address);
                }
                if let Some(declared) = self.catalog.with_origins(entry.at)?.pop() {
                    found.extend(self.type_of(&declared)?);
                }
                Ok(false)
            },
        )?;
        Ok(found)
    }

    /// The variables in scope in a frame for whose name and source file `is_wanted` holds, the last
    /// declared first. The frame's `pc` is an address in the file.
    pub(crate) fn variables(
        &mut self,
        frame: Registers,
        is_wanted: fn(&str, &str) -> bool,
    ) -> Vec<(TypeId, Location)> {
        let found = self.read_variables(frame, is_wanted);
        self.reading.optional(found).unwrap_or_default()
    }

    fn read_variables(
        &mut self,
        frame: Registers,
        is_wanted: fn(&str, &str) -> bool,
    ) -> Result<Vec<(TypeId, Location)>> {
        let Some((_, function)) = self.catalog.function_around(frame.pc)? else { return Ok(Vec::new()) };
        let unit = self.catalog.unit(function.unit)?;
        let base = match unit.entry(function.offset)?.frame_base {
            Some(Value::Exprloc(Expression(mut code))) => {
                match Operation::parse(&mut code, unit.unit.parsed.encoding())? {
                    Operation::Register { register } => value_of(register, frame),
                    _ => None,
                }
            }
            _ => None,
        };
        let mut found = Vec::new();
        unit.descend(function.offset, &SCOPES_AND_VARIABLES, |depth, entry| {
            if entry.tag != gimli::DW_TAG_variable {
                return holds(&unit, &entry, frame.pc);
            }
            if let Some(location) = locate(&unit, &entry, frame, base)?
                && let Some(declared) = self.catalog.with_origins(entry.at)?.pop()
            {
                let file = self.catalog.unit(declared.at.unit)?.file(declared.file)?.unwrap_or_default();
                if is_wanted(&self.catalog.name(&declared)?, &file) {
                    found.extend(self.type_of(&declared)?.map(|of_type| (depth, of_type, location)));
                }
            }
            Ok(false)
        })?;
        found.sort_by_key(|(depth, ..)| *depth);
        Ok(found.into_iter().rev().map(|(_, of_type, location)| (of_type, location)).collect())
    }
}

pub(super) fn holds(unit: &OpenUnit<'_>, scope: &Described, address: u64) -> Result<bool> {
    let mut holds = false;
    unit.unit.code_of(&scope.common, |code| holds |= code.contains(&address)).map(|()| holds)
}

fn value_of(register: Register, frame: Registers) -> Option<u64> {
    let (stack, frame_pointer) = STACK_AND_FRAME_POINTER;
    (register == stack).then_some(frame.sp).or((register == frame_pointer).then_some(frame.fp))
}

/// `None` unless the variable is a fixed distance from the stack pointer or the frame pointer.
fn locate(
    unit: &OpenUnit<'_>,
    variable: &Described,
    frame: Registers,
    base: Option<u64>,
) -> Result<Option<Location>> {
    let Some(expression) = expression_at(unit, variable, frame.pc)? else { return Ok(None) };
    let mut operations = expression.operations(unit.unit.parsed.encoding());
    let address = match operations.next()? {
        Some(Operation::FrameOffset { offset }) => base.map(|base| base.wrapping_add_signed(offset)),
        Some(Operation::RegisterOffset { register, offset, .. }) => {
            value_of(register, frame).map(|value| value.wrapping_add_signed(offset))
        }
        _ => None,
    };
    Ok(match (operations.next()?, operations.next()?) {
        (None, _) => address.map(Location::At),
        (Some(Operation::StackValue), None) => address.map(Location::PointsTo),
        _ => None,
    })
}

pub(super) fn expression_at(
    unit: &OpenUnit<'_>,
    variable: &Described,
    pc: u64,
) -> Result<Option<Expression<Cursor>>> {
    let list = match variable.location.clone() {
        Some(Value::Exprloc(expression)) => return Ok(Some(expression)),
        Some(list) => unit.unit.units.dwarf.attr_locations(&unit.unit.parsed, list)?,
        None => None,
    };
    let Some(mut list) = list else { return Ok(None) };
    while let Some(entry) = list.next()? {
        if (entry.range.begin..entry.range.end).contains(&pc) {
            return Ok(Some(entry.data));
        }
    }
    Ok(None)
}
