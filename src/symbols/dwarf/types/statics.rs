//! The statics and thread-locals of some crates, with their types.

use std::collections::BTreeMap;

use gimli::{Expression, Operation, Result};

use super::entries::{Described, OpenUnit};
use super::{TypeId, Types};
use crate::layouts::rustc;
use crate::symbols::demangle::demangle;
use crate::symbols::dwarf::unit::Value;

/// Picks crates by their name and their first source file.
type IsWanted<'a> = &'a dyn Fn(&str, &str) -> bool;

pub(crate) struct Static {
    pub(crate) name: String,
    /// In the file. For a thread-local, from the start of the module's thread-locals.
    pub(crate) address: u64,
    pub(crate) of_type: TypeId,
}

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    Global,
    PerThread,
}

impl Types<'_> {
    pub(crate) fn statics(&mut self, is_wanted: IsWanted<'_>) -> Vec<Static> {
        self.statics_in(0..self.catalog.count(), is_wanted, Storage::Global)
    }

    pub(crate) fn thread_locals(&mut self, is_wanted: IsWanted<'_>) -> Vec<Static> {
        self.statics_in(0..self.catalog.count(), is_wanted, Storage::PerThread)
    }

    /// The statics that one of these ascending addresses lies in. Only the units that have those are read.
    pub(crate) fn statics_at(&mut self, addresses: &[u64], is_wanted: IsWanted<'_>) -> Vec<Static> {
        let mut all = self.statics_in(self.catalog.units_at(addresses), is_wanted, Storage::Global);
        all.sort_by_key(|found| found.address);
        let ends = Vec::from_iter(all.iter().skip(1).map(|next| next.address).chain([u64::MAX]));
        // Most are ruled out by where the next one begins, without their type being read.
        let has_one = |(found, next): &(Static, u64)| {
            let first = addresses.get(addresses.partition_point(|at| *at < found.address));
            first.is_some_and(|at| at < next && at - found.address < self.get(found.of_type).size)
        };
        all.into_iter().zip(ends).filter(has_one).map(|(found, _)| found).collect()
    }

    /// For each crate that has debug information, whether it is wanted.
    pub(crate) fn crates(&mut self, is_wanted: IsWanted<'_>) -> BTreeMap<String, bool> {
        let mut crates = BTreeMap::new();
        self.for_each_crate(0..self.catalog.count(), |_, _, name, file| {
            *crates.entry(name.to_owned()).or_default() |= is_wanted(name, file);
        });
        crates
    }

    fn statics_in(
        &mut self,
        units: impl IntoIterator<Item = usize>,
        is_wanted: IsWanted<'_>,
        storage: Storage,
    ) -> Vec<Static> {
        let mut found = Vec::new();
        self.for_each_crate(units, |types, number, name, file| {
            if is_wanted(name, file) {
                let read = types.add_statics(number, storage, &mut found);
                types.reading.optional(read);
            }
        });
        found
    }

    /// Calls `each` with the number of each unit of Rust, and with its crate's name and first source file.
    fn for_each_crate(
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

    fn add_statics(&mut self, number: usize, storage: Storage, found: &mut Vec<Static>) -> Result<()> {
        let unit = self.catalog.unit(number)?;
        let root = unit.unit.parsed.header.root_offset().0;
        unit.descend(root, &[gimli::DW_TAG_namespace, gimli::DW_TAG_variable], |_, entry| {
            // A table of a `dyn` is a variable too, but has no symbol.
            if entry.common.linkage_name.is_some()
                && let Some((address, _)) = place_of(&unit, &entry)?.filter(|(_, its)| *its == storage)
                && let Some(of_type) = self.type_of(&entry)?
            {
                let name = demangle(&unit.text(&entry.common.linkage_name)?);
                self.lease.grow(2 * size_of::<Static>() + name.len())?;
                found.push(Static { name, address, of_type });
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
