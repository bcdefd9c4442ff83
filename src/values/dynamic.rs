//! The type of the value behind a pointer to a `dyn`.

use foldhash::HashMap;

use super::{Value, Values};
use crate::layouts::rustc;
use crate::layouts::types::Step::Member;
use crate::symbols::types::TypeId;
use crate::target::RegionKind;

/// Remembers the type for each table of functions.
#[derive(Default)]
pub(super) struct DynTypes {
    /// What is added to an address in the module's file.
    bias: u64,
    by_table: HashMap<u64, Option<TypeId>>,
}

/// What a pointer to a `dyn` and its table say.
pub(super) struct Dyn {
    pub(super) address: u64,
    /// A type is found by its drop function. One that has none owns nothing.
    pub(super) of_type: Option<TypeId>,
    pub(super) size: u64,
    pub(super) alignment: u64,
}

impl DynTypes {
    pub(super) fn new(bias: u64) -> Self {
        Self { bias, ..Self::default() }
    }

    pub(super) fn read(&mut self, pointer: Value, values: &mut Values<'_, '_, '_>) -> Option<Dyn> {
        let table = values.number(pointer, &[Member(rustc::DYN_POINTER[1])])?;
        let address = values.pointer(pointer).and_then(|(at, _)| values.memory.word(at))?;
        values.memory.kind_at(table).filter(|kind| *kind == RegionKind::File)?;
        let of_type = *self.by_table.entry(table).or_insert_with(|| values.dropped_by(table, self.bias));
        let [size, alignment] = [rustc::DYN_TABLE[1], rustc::DYN_ALIGNMENT]
            .map(|offset| values.memory.word(table.wrapping_add(offset)));
        Some(Dyn { address, of_type, size: size?, alignment: alignment.filter(|it| it.is_power_of_two())? })
    }

    /// The address that the pointer has, and the type and alignment of a value that owns something.
    pub(super) fn behind(
        &mut self,
        pointer: Value,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<(u64, TypeId, u64)> {
        let Dyn { address, of_type, alignment, .. } = self.read(pointer, values)?;
        Some((address, of_type?, alignment))
    }
}

impl Values<'_, '_, '_> {
    /// The type that is dropped by the drop function in this table of a `dyn`. `bias` is the module's load bias.
    pub(crate) fn dropped_by(&mut self, table: u64, bias: u64) -> Option<TypeId> {
        let [drop, size, _] = rustc::DYN_TABLE.map(|offset| self.memory.word(table.wrapping_add(offset)));
        let dropped =
            *self.types.function_at(drop.filter(|drop| *drop != 0)?.wrapping_sub(bias))?.generics.first()?;
        (Some(self.types.get(dropped).size) == size).then_some(dropped)
    }
}
