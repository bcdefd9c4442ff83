//! The names of functions and files. They are first only asked for, and later read in the order in
//! which they are stored, each once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gimli::{Result, UnitOffset};

use super::unit::{self, Entry, Part, Unit, Units, Value};
use crate::symbols::demangle::demangle;
use crate::symbols::elf::Cursor;
use crate::symbols::reading::{Lease, MALLOC_OVERHEAD, Reading};

/// An inlined call refers to a function, and that to its declaration. Damage could make a circle.
const MAX_HOPS: usize = 8;

/// The number of a string in [`Strings`].
#[derive(Clone, Copy)]
pub(super) struct StringId(u32);

/// The place of an entry.
type Reference = (Part, usize);

/// What an entry says of its function's name.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Given(StringId),
    SameAs(Reference),
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Function,
    Path,
}

/// A string that may not have been read yet.
#[derive(Clone)]
pub(super) enum Text {
    Read(Rc<str>),
    Stored(Cursor),
}

impl Text {
    /// A string that lies within an entry is read at once, while the window is on it.
    pub(super) fn of(unit: &Unit<'_>, value: Value) -> Result<Option<Self>> {
        match value {
            Value::String(text) => Ok(Some(Self::Read(text.text()?.into()))),
            value => Ok(unit.string(value)?.map(Self::Stored)),
        }
    }
}

pub(super) struct Strings {
    read: Vec<Box<str>>,
    unread: BTreeMap<((usize, usize), Kind), (Cursor, StringId)>,
    /// The entries that others refer to for their name.
    origins: BTreeMap<Reference, Name>,
    unread_origins: BTreeSet<Reference>,
    lease: Lease,
}

impl Strings {
    pub(super) fn new(reading: &Rc<Reading>) -> Result<Self> {
        let (unread, origins, unread_origins) = Default::default();
        Ok(Self { read: Vec::new(), unread, origins, unread_origins, lease: reading.lease(0)? })
    }

    /// Asks for a string. It is empty until [`read_all`](Self::read_all).
    pub(super) fn ask(&mut self, text: Text, kind: Kind) -> Result<StringId> {
        if let Text::Stored(stored) = &text
            && let Some((_, id)) = self.unread.get(&(stored.position(), kind))
        {
            return Ok(*id);
        }
        let id = StringId(self.read.len() as u32);
        self.lease.grow_by_one::<(Box<str>, Reference, Cursor, StringId)>()?;
        self.read.push(Box::default());
        match text {
            Text::Read(text) => self.store(id, &text, kind)?,
            Text::Stored(stored) => _ = self.unread.insert((stored.position(), kind), (stored, id)),
        }
        Ok(id)
    }

    fn store(&mut self, id: StringId, text: &str, kind: Kind) -> Result<()> {
        let text =
            if kind == Kind::Function { demangle(text).as_str().into() } else { Box::<str>::from(text) };
        self.lease.grow(text.len() + MALLOC_OVERHEAD).map(|()| self.read[id.0 as usize] = text)
    }

    pub(super) fn read_all(&mut self) -> Result<()> {
        while let Some(((_, kind), (stored, id))) = self.unread.pop_first() {
            self.store(id, &stored.text()?, kind)?;
        }
        Ok(())
    }

    /// Asks for the name of the function that `entry` describes.
    pub(super) fn ask_name(&mut self, unit: &Unit<'_>, entry: Entry) -> Result<Name> {
        if let Some(name) = entry.linkage_name.or(entry.name) {
            let Some(text) = Text::of(unit, name)? else { return Ok(Name::Unknown) };
            return self.ask(text, Kind::Function).map(Name::Given);
        }
        let origin = match entry.origin {
            Some(Value::UnitRef(offset)) => (unit.units.part, unit.span().start.saturating_add(offset.0)),
            Some(Value::DebugInfoRef(offset)) => (unit.units.part, offset.0),
            Some(Value::DebugInfoRefSup(offset)) => (Part::Shared, offset.0),
            _ => return Ok(Name::Unknown),
        };
        if !self.origins.contains_key(&origin) && self.unread_origins.insert(origin) {
            self.lease.grow_by_one::<(Reference, Reference, Name)>()?;
        }
        Ok(Name::SameAs(origin))
    }

    fn next_origin(&self, part: Part, from: usize, to: usize) -> Option<usize> {
        self.unread_origins.range((part, from)..(part, to)).next().map(|(_, offset)| *offset)
    }

    /// Reads the entries of this unit that have been referred to.
    pub(super) fn follow_in(&mut self, unit: &Unit<'_>) -> Result<()> {
        let (part, span) = (unit.units.part, unit.span());
        for _ in 0..MAX_HOPS {
            let mut from = span.start;
            while let Some(offset) = self.next_origin(part, from, span.end) {
                from = offset;
                self.unread_origins.remove(&(part, offset));
                self.origins.insert((part, offset), Name::Unknown);
                let mut entries = unit.parsed.entries_raw(Some(UnitOffset(offset - span.start)))?;
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                let name = self.ask_name(unit, Entry::read(&mut entries, abbreviation, drop)?)?;
                self.origins.insert((part, offset), name);
            }
        }
        Ok(())
    }

    /// Reads the entries of all these units that have been referred to.
    pub(super) fn follow(&mut self, units: &Units) -> Result<()> {
        for _ in 0..MAX_HOPS {
            let (mut headers, mut from) = (units.dwarf.units(), 0);
            while let Some(offset) = self.next_origin(units.part, from, usize::MAX) {
                let header = headers.next()?.ok_or(gimli::Error::NoEntryAtGivenOffset(offset as u64))?;
                from = unit::span(&header).end;
                if offset < from {
                    self.follow_in(&units.open(header)?)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, id: StringId) -> &str {
        &self.read[id.0 as usize]
    }

    /// Empty where it is not known.
    pub(super) fn function(&self, mut name: Name) -> &str {
        for _ in 0..MAX_HOPS {
            match name {
                Name::Given(id) => return self.get(id),
                Name::SameAs(origin) => name = self.origins.get(&origin).copied().unwrap_or(Name::Unknown),
                Name::Unknown => break,
            }
        }
        ""
    }
}
