//! How Rust's types lie in memory, and which of them the code's functions and variables have.
//!
//! The answers come from a [`Source`]: DWARF, or the section that `sigdump pack` has made of it. No caller can tell
//! which. One type leads to the next, so each is read when it is first asked for.

mod frame_values;
mod known;
mod layout;
mod scope;
mod search;
pub(super) mod wanted;

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use gimli::Result;

use super::reading::Reading;
use crate::model::Symbol;
use crate::model::order::Order;
pub(crate) use frame_values::{Stored, Variable};
pub(super) use known::{Known, Reference};
pub(crate) use layout::{Form, Member, Type, Variant};
#[cfg(outside)]
pub(super) use scope::ENCODING;
pub(crate) use scope::Location;
pub(super) use scope::{Declared, Placed, Scope};
pub(crate) use search::Sought;

/// Numbered from zero, in the order in which they were met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId(pub(super) u32);

impl TypeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What is known of a function. A packed program has these only as far as [`wanted`] says.
#[derive(Default)]
pub(crate) struct Function {
    /// Without its path, but with its generic arguments.
    pub(crate) name: String,
    /// The types of the generic arguments. Line tables do not have them.
    pub(crate) generics: Vec<TypeId>,
    pub(crate) first_parameter: Option<TypeId>,
    /// The unit of DWARF that describes it.
    pub(super) unit: usize,
}

pub(crate) struct Static {
    pub(crate) name: String,
    /// The address in the file. For a thread-local, the offset in the module's block of thread-locals.
    pub(crate) address: u64,
    pub(crate) of_type: TypeId,
}

/// Which statics are asked for.
#[derive(Clone, Copy)]
pub(super) enum Statics<'a> {
    Global,
    /// The global ones that these ascending addresses may lie in. Others may come too.
    Near(&'a [u64]),
    PerThread,
}

/// Picks crates by their name and their first source file.
pub(super) type IsWanted<'a> = &'a dyn Fn(&str, &str) -> bool;

/// One form in which a module's types are stored. [`Types`] says what each question means. All addresses are the file's.
pub(super) trait Source {
    fn known(&mut self) -> &mut Known;
    fn get(&mut self, id: TypeId) -> Rc<Type>;
    fn short_name(&mut self, id: TypeId) -> Result<String>;
    fn await_place(&mut self, coroutine: TypeId, variant: &Variant) -> Symbol;
    fn aligned_struct(&mut self, name: &str, near: &Function) -> Result<Option<TypeId>>;
    fn function_at(&mut self, address: u64) -> Result<Option<Function>>;
    fn calls_at(&mut self, address: u64) -> Result<Vec<Function>>;
    fn scope_at(&mut self, address: u64) -> Result<Scope>;
    fn statics(&mut self, which: Statics<'_>, is_wanted: IsWanted<'_>) -> Vec<Static>;
    /// Calls `each` with a crate's name and first source file, at least once for every crate.
    fn for_each_crate(&mut self, each: &mut dyn FnMut(&str, &str));
    fn progress(&self) -> Progress;
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) has_read_any: bool,
    pub(super) has_unread_type: bool,
    pub(super) ran_out_of_time: bool,
}

/// One module's types. What cannot be read is recorded as a problem, and is answered with nothing.
pub(crate) struct Types<'a> {
    source: Box<dyn Source + 'a>,
    searches: HashMap<search::SearchKey, Rc<[search::Found]>>,
    /// Many threads wait at the same few places.
    scopes: HashMap<u64, Rc<Scope>>,
    reading: Rc<Reading>,
}

impl<'a> Types<'a> {
    pub(super) fn new(source: impl Source + 'a, reading: &Rc<Reading>) -> Self {
        let (searches, scopes) = Default::default();
        Self { source: Box::new(source), searches, scopes, reading: Rc::clone(reading) }
    }

    /// A type that cannot be read has no name and no members.
    #[inline]
    pub(crate) fn get(&mut self, id: TypeId) -> Rc<Type> {
        self.source.get(id)
    }

    /// The type's name as it reads in the source, cut if it is long: `HashMap<u64, Event>`.
    pub(crate) fn short_name(&mut self, id: TypeId) -> String {
        self.reading.optional(self.source.short_name(id)).unwrap_or_default()
    }

    /// The place of the await that `variant` of this coroutine stands for.
    pub(crate) fn await_place(&mut self, coroutine: TypeId, variant: &Variant) -> Symbol {
        self.source.await_place(coroutine, variant)
    }

    /// The function that begins at `address` in the file.
    pub(crate) fn function_at(&mut self, address: u64) -> Option<Function> {
        self.reading.optional(self.source.function_at(address)).flatten()
    }

    /// The functions at `address` in the file, inlined ones included, that take a lock, send or run a future. The
    /// innermost comes first.
    pub(crate) fn calls_at(&mut self, address: u64) -> Vec<Function> {
        let mut calls = self.reading.optional(self.source.calls_at(address)).unwrap_or_default();
        calls.retain(|call| wanted::is_telling_call(&call.name));
        calls
    }

    /// Finds the struct of this name, generic arguments and all, among the structs that are aligned to 128 bytes. It
    /// was most likely compiled together with `near`.
    pub(crate) fn aligned_struct(&mut self, name: &str, near: &Function) -> Option<TypeId> {
        self.reading.optional(self.source.aligned_struct(name, near)).flatten()
    }

    pub(crate) fn statics(&mut self, is_wanted: IsWanted<'_>) -> Vec<Static> {
        self.source.statics(Statics::Global, is_wanted)
    }

    pub(crate) fn thread_locals(&mut self, is_wanted: IsWanted<'_>) -> Vec<Static> {
        self.source.statics(Statics::PerThread, is_wanted)
    }

    /// The statics that one of these ascending addresses lies in.
    pub(crate) fn statics_at(&mut self, addresses: &[u64], is_wanted: IsWanted<'_>) -> Vec<Static> {
        let mut all = self.source.statics(Statics::Near(addresses), is_wanted);
        all.order_by_key(|found| found.address);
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
        self.source.for_each_crate(&mut |name, file| {
            *crates.entry(name.to_owned()).or_default() |= is_wanted(name, file);
        });
        crates
    }

    /// Where a type is described, which holds for any later reading of the same file.
    pub(crate) fn place_of(&mut self, id: TypeId) -> [usize; 2] {
        let Reference { unit, offset } = self.source.known().reference(id);
        [unit, offset]
    }

    /// The reverse of [`place_of`](Self::place_of).
    pub(crate) fn at_place(&mut self, [unit, offset]: [usize; 2]) -> Option<TypeId> {
        self.source.known().id(Reference { unit, offset }).ok()
    }

    /// Whether a search was given up for lack of time.
    pub(crate) fn ran_out_of_time(&self) -> bool {
        self.source.progress().ran_out_of_time
    }

    pub(crate) fn has_read_any(&self) -> bool {
        self.source.progress().has_read_any
    }

    /// False if a type was left unread, for lack of time or memory or because of damage.
    pub(crate) fn all_were_read(&self) -> bool {
        !self.source.progress().has_unread_type
    }
}
