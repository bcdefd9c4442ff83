//! The variables that are in scope at one place in the code.

use std::rc::Rc;

use gimli::{Encoding, EndianSlice, Expression, Format, NativeEndian, Operation, Register};

use super::{TypeId, Types};
use crate::sys::native::Registers;
use crate::sys::native::all_registers::AllRegisters;

/// The expressions that we can work out read the same in every version of DWARF.
pub(in crate::symbols) const ENCODING: Encoding =
    Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
const MAX_REMEMBERED: usize = 64;

#[derive(Default)]
pub(in crate::symbols) struct Scope {
    /// The register that the places of variables are counted from.
    pub(in crate::symbols) frame_base: Option<Register>,
    /// The outermost come first.
    pub(in crate::symbols) variables: Vec<Declared>,
}

/// A variable or a parameter.
pub(in crate::symbols) struct Declared {
    pub(in crate::symbols) of_type: TypeId,
    /// `None` where its place is not known, or not wanted.
    pub(in crate::symbols) placed: Option<Placed>,
}

pub(in crate::symbols) struct Placed {
    /// The function that declares it, which may have been inlined.
    pub(in crate::symbols) function: Rc<str>,
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) is_pinned_future: bool,
    /// A DWARF expression for where it is.
    pub(in crate::symbols) expression: Vec<u8>,
}

impl Placed {
    pub(super) fn expression(&self) -> Expression<EndianSlice<'_, NativeEndian>> {
        Expression(EndianSlice::new(&self.expression, NativeEndian::default()))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Location {
    At(u64),
    /// The variable is stored nowhere, but is a pointer to this address.
    PointsTo(u64),
}

impl Scope {
    pub(super) fn base_in(&self, frame: &AllRegisters) -> Option<u64> {
        frame.get(self.frame_base?.0.into())
    }

    /// The last declared come first.
    pub(super) fn placed(&self) -> impl Iterator<Item = (TypeId, &Placed)> {
        self.variables.iter().rev().filter_map(|variable| Some((variable.of_type, variable.placed.as_ref()?)))
    }
}

impl Types<'_> {
    pub(in crate::symbols) fn scope_at(&mut self, address: u64) -> Rc<Scope> {
        if let Some(known) = self.scopes.get(&address) {
            return Rc::clone(known);
        } else if self.scopes.len() >= MAX_REMEMBERED {
            self.scopes.clear();
        }
        let scope = self.reading.optional(self.source.scope_at(address)).unwrap_or_default();
        Rc::clone(self.scopes.entry(address).or_insert(Rc::new(scope)))
    }

    /// The types of the variables and parameters that are in scope at `address` in the file, wherever they are stored.
    /// Numbers and the variables of std's functions are left out.
    pub(crate) fn types_in_scope(&mut self, address: u64) -> Vec<TypeId> {
        self.scope_at(address).variables.iter().map(|variable| variable.of_type).collect()
    }

    /// The variables of a frame that `block_on` has pinned its future to, the last declared first. The frame's `pc` is
    /// an address in the file.
    pub(crate) fn pinned_futures(&mut self, frame: Registers) -> Vec<(TypeId, Location)> {
        let (scope, frame) = (self.scope_at(frame.pc), AllRegisters::from(frame));
        let pinned = scope.placed().filter(|(_, placed)| placed.is_pinned_future);
        pinned
            .filter_map(|(of_type, placed)| Some((of_type, locate(placed, &frame, scope.base_in(&frame))?)))
            .collect()
    }
}

/// `None` unless the variable is a fixed distance from a register that is known.
fn locate(variable: &Placed, frame: &AllRegisters, base: Option<u64>) -> Option<Location> {
    let mut operations = variable.expression().operations(ENCODING);
    let address = match operations.next().ok()?? {
        Operation::FrameOffset { offset } => base?.wrapping_add_signed(offset),
        Operation::RegisterOffset { register, offset, .. } => {
            frame.get(register.0.into())?.wrapping_add_signed(offset)
        }
        _ => return None,
    };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => Some(Location::At(address)),
        (Some(Operation::StackValue), None) => Some(Location::PointsTo(address)),
        _ => None,
    }
}
