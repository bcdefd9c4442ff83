//! The statics and thread-locals of some crates, with their types.

use gimli::{Expression, Operation, Result};

use super::DwarfTypes;
use super::entries::{Described, OpenUnit};
use crate::layouts::rustc;
use crate::symbols::demangle::demangle;
use crate::symbols::dwarf::unit::Value;
use crate::symbols::types::{IsWanted, Static, Statics};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Global,
    PerThread,
}

impl DwarfTypes<'_> {
    pub(super) fn read_statics(&mut self, which: Statics<'_>, is_wanted: IsWanted<'_>) -> Vec<Static> {
        let all = || (0..self.catalog.count()).collect();
        let (units, storage) = match which {
            Statics::Global => (all(), Storage::Global),
            Statics::Near(addresses) => (self.catalog.units_at(addresses), Storage::Global),
            Statics::PerThread => (all(), Storage::PerThread),
        };
        let mut found = Vec::new();
        self.for_each_unit_of_rust(units, |types, number, name, file| {
            if is_wanted(name, file) {
                let read = types.statics_of_unit(number, |its| its == storage, |_, one| found.push(one));
                types.reading.optional(read);
            }
        });
        found
    }

    /// Calls `each` with the number of each unit of Rust, and with its crate's name and first source file.
    pub(super) fn for_each_unit_of_rust(
        &mut self,
        units: impl IntoIterator<Item = usize>,
        mut each: impl FnMut(&mut Self, usize, &str, &str),
    ) {
        for number in units {
            crate::sys::pace::rest();
            if self.catalog.check_time().is_err() {
                break;
            }
            // A library that was built elsewhere may lack its half of the debug information.
            let Ok(name) = self.catalog.name_of_unit(number) else { continue };
            if let Some((name, file)) = rustc::crate_of_unit(&name) {
                each(self, number, name, file);
            }
        }
    }

    pub(super) fn statics_of_unit(
        &mut self,
        number: usize,
        is_wanted: impl Fn(Storage) -> bool,
        mut each: impl FnMut(Storage, Static),
    ) -> Result<()> {
        let unit = self.catalog.unit(number)?;
        let root = unit.unit.parsed.header.root_offset().0;
        unit.descend(root, &[gimli::DW_TAG_namespace, gimli::DW_TAG_variable], |_, entry| {
            // A table of a `dyn` is a variable too, but has no symbol.
            if entry.common.linkage_name.is_some()
                && let Some((address, storage)) = place_of(&unit, &entry)?.filter(|(_, its)| is_wanted(*its))
                && let Some(of_type) = self.type_of(&entry)?
            {
                let name = demangle(&unit.text(&entry.common.linkage_name)?);
                self.lease.grow(2 * size_of::<Static>() + name.len())?;
                each(storage, Static { name, address, of_type });
            }
            Ok(entry.tag == gimli::DW_TAG_namespace)
        })
    }
}

/// `None` for a static that the compiler has split or the linker has left out.
fn place_of(unit: &OpenUnit<'_>, variable: &Described) -> Result<Option<(u64, Storage)>> {
    let Some(Value::Exprloc(Expression(code))) = variable.location.clone() else { return Ok(None) };
    let mut operations = Expression(code).operations(unit.unit.parsed.encoding());
    let address = match operations.next()? {
        Some(Operation::Address { address } | Operation::UnsignedConstant { value: address }) => address,
        Some(Operation::AddressIndex { index } | Operation::ConstantIndex { index }) => {
            unit.unit.units.dwarf.address(&unit.unit.parsed, index)?
        }
        _ => return Ok(None),
    };
    Ok(match (operations.next()?, operations.next()?) {
        (None, _) if address != 0 => Some((address, Storage::Global)),
        (Some(Operation::TLS), None) => Some((address, Storage::PerThread)),
        _ => None,
    })
}
