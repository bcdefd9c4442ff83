//! The variables of one frame, wherever an optimised build has put them: on the stack, in registers, or in pieces.

use gimli::{EndianSlice, EvaluationResult, Expression, Location, NativeEndian, Piece};

use super::scope::ENCODING;
use super::{TypeId, Types};
use crate::sys::native::all_registers::AllRegisters;

/// No larger variable is put together from pieces.
const MAX_BYTES: u64 = 512;
const MAX_OPERATIONS: u32 = 256;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;
/// Reads a number at an address. The second argument is its size in bytes.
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
    /// The value has no address, so these are its bytes. Some of them may not be known.
    InPieces(Vec<Option<u8>>),
}

impl Types<'_> {
    /// The variables and parameters in scope that may keep memory, and whose place is known. The last declared come
    /// first. The frame's `pc` is an address in the file. `None` if there are none there, whatever the registers.
    pub(crate) fn variables_of(
        &mut self,
        frame: &AllRegisters,
        read: ReadNumber<'_>,
    ) -> Option<Vec<Variable>> {
        let (scope, mut found) = (self.scope_at(frame.pc), None::<Vec<Variable>>);
        for (of_type, placed) in scope.placed().filter(|(_, placed)| !placed.is_pinned_future) {
            let pieces = evaluate(placed.expression(), (frame, scope.base_in(frame)), read);
            let stored = pieces.and_then(|pieces| put_together(&pieces, self.get(of_type).size, frame, read));
            let (function, name) = (placed.function.to_string(), placed.name.clone());
            found.get_or_insert_default().extend(stored.map(|stored| Variable {
                function,
                name,
                of_type,
                stored,
            }));
        }
        found
    }
}

/// `None` if the expression needs something that is not known.
fn evaluate<'a>(
    expression: Expression<Bytes<'a>>,
    (frame, base): (&AllRegisters, Option<u64>),
    read: ReadNumber<'_>,
) -> Option<Vec<Piece<Bytes<'a>>>> {
    let mut evaluation = expression.evaluation(ENCODING);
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
    pieces: &[Piece<Bytes<'_>>],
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
