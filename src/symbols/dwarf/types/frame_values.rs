//! The variables of one frame, wherever an optimised build has put them: on the stack, in registers, or in pieces.

use gimli::{EvaluationResult, Expression, Location, Operation, Piece, Result};

use super::entries::{OpenUnit, Reference};
use super::variables::{SCOPES_AND_VARIABLES, expression_at, holds};
use super::{TypeId, Types};
use crate::symbols::demangle::demangle;
use crate::symbols::dwarf::unit::Value;
use crate::symbols::elf::Cursor;
use crate::sys::native::all_registers::AllRegisters;

/// No larger variable is put together from pieces.
const MAX_BYTES: u64 = 512;
const MAX_OPERATIONS: u32 = 256;

/// Reads a number of so many bytes at an address.
type ReadNumber<'a> = &'a mut dyn FnMut(u64, u64) -> Option<u64>;

pub(crate) struct Variable {
    /// The function that declares it, which may have been inlined.
    pub(crate) function: String,
    pub(crate) name: String,
    pub(crate) of_type: TypeId,
    pub(crate) stored: Stored,
}

pub(crate) enum Stored {
    At(u64),
    /// It has no address. Some of its bytes may not be known.
    InPieces(Vec<Option<u8>>),
}

impl Types<'_> {
    /// The variables and parameters in scope whose place is known, of the functions that are wanted. The last declared
    /// come first. The frame's `pc` is an address in the file. `None` if there are none there, whatever the registers.
    pub(crate) fn variables_of(
        &mut self,
        frame: &AllRegisters,
        is_wanted: &dyn Fn(&str) -> bool,
        read: ReadNumber<'_>,
    ) -> Option<Vec<Variable>> {
        let found = self.read_variables_of(frame, is_wanted, read);
        self.reading.optional(found).flatten()
    }

    fn read_variables_of(
        &mut self,
        frame: &AllRegisters,
        is_wanted: &dyn Fn(&str) -> bool,
        read: ReadNumber<'_>,
    ) -> Result<Option<Vec<Variable>>> {
        let Some((_, function)) = self.catalog.function_around(frame.pc)? else { return Ok(None) };
        let unit = self.catalog.unit(function.unit)?;
        let (base, [block, call, variable]) = (frame_base(&unit, function, frame)?, SCOPES_AND_VARIABLES);
        let (mut calls, mut found) = (vec![(0, function)], None::<Vec<Variable>>);
        unit.descend(
            function.offset,
            &[block, call, variable, gimli::DW_TAG_formal_parameter],
            |depth, entry| {
                calls.retain(|(outer, _)| *outer < depth);
                if [block, call].contains(&entry.tag) {
                    calls.extend((entry.tag == call).then_some((depth, entry.at)));
                    return holds(&unit, &entry, frame.pc);
                }
                if let Some((expression, (_, owner))) =
                    expression_at(&unit, &entry, frame.pc)?.zip(calls.last())
                    && let Some(function) = self.symbol_of(*owner)?.filter(|function| is_wanted(function))
                    && let Some(declared) = self.catalog.with_origins(entry.at)?.pop()
                    && let Some(of_type) = self.type_of(&declared)?
                {
                    let (name, size) = (self.catalog.name(&declared)?, self.get(of_type).size);
                    let pieces = evaluate(expression, &unit, (frame, base), read);
                    let stored = pieces.and_then(|pieces| put_together(&pieces, size, frame, read));
                    found.get_or_insert_default().extend(stored.map(|stored| Variable {
                        function,
                        name,
                        of_type,
                        stored,
                    }));
                }
                Ok(false)
            },
        )?;
        found.iter_mut().for_each(|all| all.reverse());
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

fn frame_base(unit: &OpenUnit<'_>, function: Reference, frame: &AllRegisters) -> Result<Option<u64>> {
    let Some(Value::Exprloc(Expression(mut code))) = unit.entry(function.offset)?.frame_base else {
        return Ok(None);
    };
    Ok(match Operation::parse(&mut code, unit.unit.parsed.encoding())? {
        Operation::Register { register } => frame.get(register.0.into()),
        _ => None,
    })
}

/// `None` if the expression needs something that is not known.
fn evaluate(
    expression: Expression<Cursor>,
    unit: &OpenUnit<'_>,
    (frame, base): (&AllRegisters, Option<u64>),
    read: ReadNumber<'_>,
) -> Option<Vec<Piece<Cursor>>> {
    let mut evaluation = expression.evaluation(unit.unit.parsed.encoding());
    evaluation.set_max_iterations(MAX_OPERATIONS);
    let mut needed = evaluation.evaluate();
    loop {
        needed = match needed.ok()? {
            EvaluationResult::Complete => return Some(evaluation.result()),
            EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(base?),
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(frame.get(register.0.into())?))
            }
            EvaluationResult::RequiresMemory { address, size, .. } => {
                evaluation.resume_with_memory(gimli::Value::Generic(read(address, size.into())?))
            }
            _ => return None,
        };
    }
}

fn put_together(
    pieces: &[Piece<Cursor>],
    size: u64,
    frame: &AllRegisters,
    read: ReadNumber<'_>,
) -> Option<Stored> {
    if let [Piece { size_in_bits: None, location: Location::Address { address }, .. }] = pieces {
        return Some(Stored::At(*address));
    }
    let mut bytes = Vec::new();
    for piece in pieces {
        let length = piece.size_in_bits.map_or(size, |bits| bits / 8);
        (piece.bit_offset.is_none() && (bytes.len() as u64).saturating_add(length) <= MAX_BYTES)
            .then_some(())?;
        let word = match &piece.location {
            Location::Register { register } => frame.get(register.0.into()),
            Location::Value { value } => value.to_u64(u64::MAX).ok(),
            _ => None,
        };
        bytes.extend((0..length).map(|index| match piece.location {
            Location::Address { address } => read(address.wrapping_add(index), 1).map(|byte| byte as u8),
            _ => word?.to_le_bytes().get(index as usize).copied(),
        }));
    }
    bytes.resize(size.min(MAX_BYTES) as usize, None);
    bytes.iter().any(Option::is_some).then_some(Stored::InPieces(bytes))
}
