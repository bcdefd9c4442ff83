//! How Rust's types lie in memory, from DWARF debug information.
//!
//! Names are looked up for many addresses in one pass, but one type leads to the next. So types are
//! read when they are first asked for, and only units that are searched get an index.

mod catalog;
mod coroutines;
mod entries;
mod frame_values;
mod index;
mod layout;
mod search;
mod statics;
mod variables;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimli::Result;

use super::split::SplitFiles;
use crate::model::Interner;
use crate::symbols::elf::Elf;
use crate::symbols::locate::Files;
use crate::symbols::reading::{Lease, Reading};
use crate::sys::time_limit::TimeLimit;
use catalog::Catalog;
use entries::Reference;
pub(crate) use frame_values::{Stored, Variable};
pub(crate) use layout::{Form, Type, Variant};
pub(crate) use search::Sought;
pub(crate) use statics::Static;
pub(crate) use variables::Location;

/// Numbered from zero, in the order in which they were met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId(u32);

impl TypeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One module's types. What cannot be read is recorded as a problem, and is answered with nothing.
pub(crate) struct Types<'a> {
    catalog: Catalog<'a>,
    ids: Interner<Reference>,
    read: Vec<Option<Rc<Type>>>,
    has_unread_type: bool,
    /// How many arrays are being read just now, each as the element of another.
    nested_arrays: u8,
    /// For a coroutine, the function that is its body.
    bodies: HashMap<TypeId, Option<Rc<coroutines::Body>>>,
    searches: foldhash::HashMap<search::SearchKey, Rc<[search::Found]>>,
    reading: Rc<Reading>,
    lease: Lease,
}

/// What debug information says of a function.
pub(crate) struct Function {
    /// Without its path, but with its generic arguments.
    pub(crate) name: String,
    /// The types of those arguments. Only full debug information has them.
    pub(crate) generics: Vec<TypeId>,
    pub(crate) first_parameter: Option<TypeId>,
    entry: Reference,
}

/// `floor` is where the module's code begins.
pub(in crate::symbols) fn with<T>(
    file: &Elf,
    files: &Files,
    floor: u64,
    deadline: TimeLimit,
    work: impl FnOnce(Option<&mut Types<'_>>) -> T,
) -> T {
    let reading = &file.reading;
    let Some((main, shared)) = reading.optional(super::open_units(file)) else { return work(None) };
    let Some(spans) = reading.optional(catalog::spans(&main, shared.as_ref())) else { return work(None) };
    let (split, halves) =
        (SplitFiles::new(files, file), Vec::from_iter(spans.iter().map(|_| OnceCell::new())));
    let opened = Catalog::new(spans, &split, &halves, floor, deadline).and_then(|catalog| {
        let (ids, read, has_unread_type, bodies, searches) = Default::default();
        Ok(Types {
            catalog,
            ids,
            read,
            has_unread_type,
            nested_arrays: 0,
            bodies,
            searches,
            reading: Rc::clone(reading),
            lease: reading.lease(0)?,
        })
    });
    work(reading.optional(opened).as_mut())
}

impl Types<'_> {
    /// A type that cannot be read has no name and no members.
    #[inline]
    pub(crate) fn get(&mut self, id: TypeId) -> Rc<Type> {
        match self.read.get(id.index()) {
            Some(Some(known)) => Rc::clone(known),
            _ => self.get_new(id),
        }
    }

    #[cold]
    fn get_new(&mut self, id: TypeId) -> Rc<Type> {
        let read = self.read_type(self.ids.values()[id.index()]);
        self.has_unread_type |= read.is_err();
        let read = Rc::new(self.reading.optional(read).unwrap_or_default());
        self.read.resize(self.ids.values().len(), None);
        self.read[id.index()] = Some(Rc::clone(&read));
        read
    }

    /// The function that begins at `address` in the file.
    pub(crate) fn function_at(&mut self, address: u64) -> Option<Function> {
        let found = self.catalog.function_around(address).and_then(|found| match found {
            Some((start, entry)) if start == address => self.read_function(entry).map(Some),
            _ => Ok(None),
        });
        self.reading.optional(found).flatten()
    }

    /// The struct of this name, generic arguments and all, among those aligned to 128 bytes. The
    /// search goes outwards from the unit of `near`.
    pub(crate) fn aligned_struct(&mut self, name: &str, near: &Function) -> Option<TypeId> {
        let found = self.catalog.search(near.entry.unit, |_, index| index.aligned_struct(name));
        let found = found.and_then(|found| found.map(|entry| self.id(entry)).transpose());
        self.reading.optional(found).flatten()
    }

    /// Its name with all generic arguments, but without its own path.
    pub(crate) fn full_name(&mut self, id: TypeId) -> String {
        let at = self.ids.values()[id.index()];
        let entry = self.catalog.unit(at.unit).and_then(|unit| unit.entry(at.offset));
        let name = entry.and_then(|entry| self.catalog.name(&entry));
        self.reading.optional(name).unwrap_or_default()
    }

    /// Where a type is described, which holds for any later reading of the same file.
    pub(crate) fn place_of(&self, id: TypeId) -> [usize; 2] {
        let Reference { unit, offset } = self.ids.values()[id.index()];
        [unit, offset]
    }

    /// The reverse of [`place_of`](Self::place_of).
    pub(crate) fn at_place(&mut self, [unit, offset]: [usize; 2]) -> Option<TypeId> {
        (unit < self.catalog.count()).then(|| self.id(Reference { unit, offset }).ok())?
    }

    /// Whether a search was given up for lack of time.
    pub(crate) fn ran_out_of_time(&self) -> bool {
        self.catalog.ran_out_of_time
    }

    pub(crate) fn has_read_any(&self) -> bool {
        !self.read.is_empty()
    }

    /// False if a type was left unread, for lack of time or memory or because of damage.
    pub(crate) fn all_were_read(&self) -> bool {
        !self.has_unread_type
    }

    fn id(&mut self, entry: Reference) -> Result<TypeId> {
        if self.ids.find(&entry).is_none() {
            self.lease.grow_by_one::<(Reference, Reference, u32, Rc<Type>)>()?;
        }
        Ok(TypeId(self.ids.add(&entry)))
    }

    fn read_function(&mut self, entry: Reference) -> Result<Function> {
        let mut function =
            Function { name: String::new(), generics: Vec::new(), first_parameter: None, entry };
        // Its code, its abstract form and its declaration may each have an entry.
        for part in self.catalog.with_origins(entry)? {
            let (mut generics, mut parameter) = (Vec::new(), None);
            let wanted = [gimli::DW_TAG_template_type_parameter, gimli::DW_TAG_formal_parameter];
            self.catalog.unit(part.at.unit)?.descend(part.at.offset, &wanted, |_, child| {
                if child.tag == gimli::DW_TAG_template_type_parameter {
                    generics.extend(self.type_of(&child)?);
                } else if parameter.is_none() {
                    parameter = Some(self.type_of(&child)?);
                }
                Ok(false)
            })?;
            if function.generics.is_empty() {
                function.generics = generics;
            }
            function.first_parameter = function.first_parameter.or(parameter.flatten());
            if function.name.is_empty() {
                function.name = self.catalog.name(&part)?;
            }
        }
        Ok(function)
    }

    fn type_of(&mut self, entry: &entries::Described) -> Result<Option<TypeId>> {
        self.catalog.follow(entry.at, &entry.of_type).map(|entry| self.id(entry)).transpose()
    }
}
