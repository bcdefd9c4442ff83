//! DWARF as a source of types. Only units that are searched get an index.

mod catalog;
mod coroutines;
mod entries;
#[cfg(outside)]
mod export;
mod functions;
mod index;
mod layout;
mod statics;
mod variables;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimli::Result;

use super::split::SplitFiles;
use crate::model::Symbol;
use crate::symbols::elf::Elf;
use crate::symbols::locate::Files;
use crate::symbols::reading::{Lease, Reading};
use crate::symbols::types::{
    Function, IsWanted, Known, Progress, Scope, Source, Static, Statics, Type, TypeId, Variant, wanted,
};
use crate::sys::time_limit::TimeLimit;
use catalog::Catalog;

pub(in crate::symbols) struct DwarfTypes<'a> {
    catalog: Catalog<'a>,
    known: Known,
    /// How many arrays are being read just now, each as the element of another.
    nested_arrays: u8,
    /// For a coroutine, the function that is its body.
    bodies: HashMap<TypeId, Option<Rc<coroutines::Body>>>,
    reading: Rc<Reading>,
    lease: Lease,
}

/// `floor` is where the module's code begins.
pub(in crate::symbols) fn with<T>(
    file: &Elf,
    files: &Files,
    floor: u64,
    deadline: TimeLimit,
    work: impl FnOnce(Option<DwarfTypes<'_>>) -> T,
) -> T {
    let reading = &file.reading;
    let Some((main, shared)) = reading.optional(super::open_units(file)) else { return work(None) };
    let Some(spans) = reading.optional(catalog::spans(&main, shared.as_ref())) else { return work(None) };
    let (split, halves) =
        (SplitFiles::new(files, file), Vec::from_iter(spans.iter().map(|_| OnceCell::new())));
    let opened = Catalog::new(spans, &split, &halves, floor, deadline).and_then(|catalog| {
        let (known, lease) = (Known::new(reading)?, reading.lease(0)?);
        Ok(DwarfTypes {
            catalog,
            known,
            nested_arrays: 0,
            bodies: HashMap::new(),
            reading: Rc::clone(reading),
            lease,
        })
    });
    work(reading.optional(opened))
}

impl DwarfTypes<'_> {
    #[cold]
    fn get_new(&mut self, id: TypeId) -> Rc<Type> {
        let read = self.read_type(self.known.reference(id));
        self.known.keep(id, read)
    }

    fn type_of(&mut self, entry: &entries::Described) -> Result<Option<TypeId>> {
        self.catalog.follow(entry.at, &entry.of_type).map(|entry| self.known.id(entry)).transpose()
    }
}

impl Source for DwarfTypes<'_> {
    fn known(&mut self) -> &mut Known {
        &mut self.known
    }

    fn get(&mut self, id: TypeId) -> Rc<Type> {
        self.known.get(id).unwrap_or_else(|| self.get_new(id))
    }

    fn short_name(&mut self, id: TypeId) -> Result<String> {
        let at = self.known.reference(id);
        let entry = self.catalog.unit(at.unit)?.entry(at.offset)?;
        Ok(wanted::short_name(&self.catalog.name(&entry)?))
    }

    fn await_place(&mut self, coroutine: TypeId, variant: &Variant) -> Symbol {
        self.place_of_await(coroutine, variant)
    }

    fn aligned_struct(&mut self, name: &str, near: &Function) -> Result<Option<TypeId>> {
        let found = self.catalog.search(near.unit, |_, index| index.aligned_struct(name))?;
        found.map(|entry| self.known.id(entry)).transpose()
    }

    fn function_at(&mut self, address: u64) -> Result<Option<Function>> {
        match self.catalog.function_around(address)? {
            Some((start, entry)) if start == address => self.read_function(entry).map(Some),
            _ => Ok(None),
        }
    }

    fn calls_at(&mut self, address: u64) -> Result<Vec<Function>> {
        self.read_calls(address)
    }

    fn scope_at(&mut self, address: u64) -> Result<Scope> {
        self.read_scope(address)
    }

    fn statics(&mut self, which: Statics<'_>, is_wanted: IsWanted<'_>) -> Vec<Static> {
        self.read_statics(which, is_wanted)
    }

    fn for_each_crate(&mut self, each: &mut dyn FnMut(&str, &str)) {
        self.for_each_unit_of_rust(0..self.catalog.count(), |_, _, name, file| each(name, file));
    }

    fn progress(&self) -> Progress {
        self.known.progress(self.catalog.ran_out_of_time)
    }
}
