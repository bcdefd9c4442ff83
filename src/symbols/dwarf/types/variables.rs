//! What is in scope at one place in the code: inlined calls, and variables that lie on the stack.

use gimli::{Expression, Operation, Register, Result};

use super::entries::{Described, OpenUnit, Reference};
use super::{Function, TypeId, Types};
use crate::symbols::demangle::demangle;
use crate::symbols::dwarf::unit::Value;
use crate::symbols::elf::Cursor;
use crate::sys::native::Registers;

#[cfg(target_arch = "x86_64")]
const STACK_AND_FRAME_POINTER: (Register, Register) = (gimli::X86_64::RSP, gimli::X86_64::RBP);
#[cfg(target_arch = "aarch64")]
const STACK_AND_FRAME_POINTER: (Register, Register) = (gimli::AArch64::SP, gimli::AArch64::X29);

const SCOPES_AND_VARIABLES: [gimli::DwTag; 3] =
    [gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine, gimli::DW_TAG_variable];

#[derive(Clone, Copy)]
pub(crate) enum Location {
    At(u64),
    /// The variable is stored nowhere, but is a pointer to this address.
    PointsTo(u64),
    /// It lies so far behind the address that is stored at `pointer`, as one that a closure has captured does.
    Behind {
        pointer: u64,
        offset: u64,
    },
}

pub(crate) struct Variable {
    /// The function that declares it, which may have been inlined.
    pub(crate) function: String,
    pub(crate) name: String,
    pub(crate) of_type: TypeId,
    pub(crate) location: Location,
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
        let base = frame_base(&unit, function, frame)?;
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

    /// The variables and parameters in scope in a frame whose place is known, of the functions that are wanted. The last
    /// declared come first. The frame's `pc` is an address in the file.
    pub(crate) fn variables_of(
        &mut self,
        frame: Registers,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Vec<Variable> {
        let found = self.read_variables_of(frame, is_wanted);
        self.reading.optional(found).unwrap_or_default()
    }

    fn read_variables_of(
        &mut self,
        frame: Registers,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Variable>> {
        let Some((_, function)) = self.catalog.function_around(frame.pc)? else { return Ok(Vec::new()) };
        let unit = self.catalog.unit(function.unit)?;
        let (base, [block, call, variable]) = (frame_base(&unit, function, frame)?, SCOPES_AND_VARIABLES);
        let (mut calls, mut found) = (vec![(0, function)], Vec::new());
        unit.descend(
            function.offset,
            &[block, call, variable, gimli::DW_TAG_formal_parameter],
            |depth, entry| {
                calls.retain(|(outer, _)| *outer < depth);
                if [block, call].contains(&entry.tag) {
                    calls.extend((entry.tag == call).then_some((depth, entry.at)));
                    return holds(&unit, &entry, frame.pc);
                }
                if let Some((location, (_, owner))) = locate(&unit, &entry, frame, base)?.zip(calls.last())
                    && let Some(function) = self.symbol_of(*owner)?.filter(|function| is_wanted(function))
                    && let Some(declared) = self.catalog.with_origins(entry.at)?.pop()
                    && let Some(of_type) = self.type_of(&declared)?
                {
                    found.push(Variable { function, name: self.catalog.name(&declared)?, of_type, location });
                }
                Ok(false)
            },
        )?;
        found.reverse();
        Ok(found)
    }

    fn symbol_of(&mut self, function: Reference) -> Result<Option<String>> {
        let named =
            self.catalog.with_origins(function)?.into_iter().find(|it| it.common.linkage_name.is_some());
        named
            .map(|it| Ok(demangle(&self.catalog.unit(it.at.unit)?.text(&it.common.linkage_name)?)))
            .transpose()
    }
}

fn frame_base(unit: &OpenUnit<'_>, function: Reference, frame: Registers) -> Result<Option<u64>> {
    let Some(Value::Exprloc(Expression(mut code))) = unit.entry(function.offset)?.frame_base else {
        return Ok(None);
    };
    Ok(match Operation::parse(&mut code, unit.unit.parsed.encoding())? {
        Operation::Register { register } => value_of(register, frame),
        _ => None,
    })
}

fn holds(unit: &OpenUnit<'_>, scope: &Described, address: u64) -> Result<bool> {
    let mut holds = false;
    unit.unit.code_of(&scope.common, |code| holds |= code.contains(&address)).map(|()| holds)
}

fn value_of(register: Register, frame: Registers) -> Option<u64> {
    let (stack, frame_pointer) = STACK_AND_FRAME_POINTER;
    (register == stack).then_some(frame.sp).or((register == frame_pointer).then_some(frame.fp))
}

/// `None` unless the variable, or a pointer to it, is a fixed distance from the stack pointer or the frame pointer.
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
    let mut location = address.map(Location::At);
    while let Some((so_far, operation)) = location.zip(operations.next()?) {
        location = match (so_far, operation) {
            (Location::At(address), Operation::StackValue) => Some(Location::PointsTo(address)),
            (Location::At(address), Operation::PlusConstant { value }) => {
                Some(Location::At(address.wrapping_add(value)))
            }
            (Location::At(pointer), Operation::Deref { .. }) => Some(Location::Behind { pointer, offset: 0 }),
            (Location::Behind { pointer, offset }, Operation::PlusConstant { value }) => {
                Some(Location::Behind { pointer, offset: offset.wrapping_add(value) })
            }
            _ => None,
        };
    }
    Ok(location)
}

fn expression_at(unit: &OpenUnit<'_>, variable: &Described, pc: u64) -> Result<Option<Expression<Cursor>>> {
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
