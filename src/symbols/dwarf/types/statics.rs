//! The statics of some crates, with their types.

use gimli::{Expression, Operation, Result};

use super::entries::{Described, OpenUnit};
use super::{TypeId, Types};
use crate::layouts::rustc;
use crate::symbols::demangle::demangle;
use crate::symbols::dwarf::unit::Value;

impl Types<'_> {
    /// Each static's name, its address in the file, and its type. `is_wanted` picks crates by their name and their
    /// first source file.
    pub(crate) fn statics(&mut self, is_wanted: &dyn Fn(&str, &str) -> bool) -> Vec<(String, u64, TypeId)> {
        let mut found = Vec::new();
        for number in 0..self.catalog.count() {
            crate::sys::pace::rest();
            if self.catalog.check_time().is_err() {
                break;
            }
            // A library that was built elsewhere may lack its half of the debug information.
            let Ok(name) = self.catalog.name_of_unit(number) else { continue };
            if rustc::crate_of_unit(&name).is_some_and(|(name, file)| is_wanted(name, file)) {
                let read = self.add_statics(number, &mut found);
                self.reading.optional(read);
            }
        }
        found
    }

    fn add_statics(&mut self, number: usize, found: &mut Vec<(String, u64, TypeId)>) -> Result<()> {
        let unit = self.catalog.unit(number)?;
        let root = unit.unit.parsed.header.root_offset().0;
        unit.descend(root, &[gimli::DW_TAG_namespace, gimli::DW_TAG_variable], |_, entry| {
            // A table of a `dyn` is a variable too, but has no symbol.
            if entry.common.linkage_name.is_some()
                && let Some(address) = address_of(&unit, &entry)?
                && let Some(of_type) = self.type_of(&entry)?
            {
                let name = demangle(&unit.text(&entry.common.linkage_name)?);
                self.lease.grow(2 * size_of::<(String, u64, TypeId)>() + name.len())?;
                found.push((name, address, of_type));
            }
            Ok(entry.tag == gimli::DW_TAG_namespace)
        })
    }
}

/// `None` for a thread-local, and for a static that the compiler has split or the linker has left out.
fn address_of(unit: &OpenUnit<'_>, variable: &Described) -> Result<Option<u64>> {
    let Some(Value::Exprloc(Expression(code))) = variable.location.clone() else { return Ok(None) };
    let mut operations = Expression(code).operations(unit.unit.parsed.encoding());
    let address = match (operations.next()?, operations.next()?) {
        (Some(Operation::Address { address }), None) => address,
        (Some(Operation::AddressIndex { index }), None) => {
            unit.unit.units.dwarf.address(&unit.unit.parsed, index)?
        }
        _ => 0,
    };
    Ok(Some(address).filter(|address| *address != 0))
}
