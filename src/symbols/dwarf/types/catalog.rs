//! All of a module's units, each opened and indexed when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::{DebugInfoOffset, Error, Result, Section};

use super::entries::{Described, OpenUnit};
use super::index::Index;
use crate::symbols::dwarf::split::{self, SplitFiles};
use crate::symbols::dwarf::unit::{self, Part, Units, Value};
use crate::symbols::reading::{Lease, Problem};
use crate::symbols::types::Reference;
use crate::sys::time_limit::TimeLimit;

/// A search for a name ends after units of this many bytes. What the compiler made for one crate
/// lies together, so a name that is not near is almost surely nowhere.
const SEARCHED_BYTES: usize = 96 << 20;
/// Two pieces of a unit's code that are this near count as one.
const GAP: u64 = 4096;
/// A unit's table of abbreviations, once parsed.
const OPEN_UNIT_BYTES: usize = 16 << 10;
/// An entry refers to its origin, and that to its declaration. Damage could make a circle.
const MAX_ORIGINS: usize = 4;

/// Where a unit lies.
pub(super) struct Span<'a> {
    units: &'a Units,
    offsets: Range<usize>,
}

pub(super) fn spans<'a>(main: &'a Units, shared: Option<&'a Units>) -> Result<Vec<Span<'a>>> {
    let (mut spans, mut lease) = (Vec::new(), main.reading.lease(0)?);
    for units in [main].into_iter().chain(shared) {
        let mut headers = units.dwarf.units();
        while let Some(header) = headers.next()? {
            lease.grow_by_one::<(Span<'_>, Units)>()?;
            spans.push(Span { units, offsets: unit::span(&header) });
        }
    }
    Ok(spans)
}

pub(super) struct Catalog<'a> {
    spans: Vec<Span<'a>>,
    open: Vec<Option<Rc<OpenUnit<'a>>>>,
    /// Roughly the code and the statics of each unit, by its number.
    code: Vec<(Range<u64>, usize)>,
    split: &'a SplitFiles<'a>,
    /// For each unit, room for the file that has its other half.
    halves: &'a [OnceCell<Units>],
    floor: u64,
    deadline: TimeLimit,
    pub(super) ran_out_of_time: bool,
    lease: Lease,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(
        spans: Vec<Span<'a>>,
        split: &'a SplitFiles<'a>,
        halves: &'a [OnceCell<Units>],
        floor: u64,
        deadline: TimeLimit,
    ) -> Result<Self> {
        let main = spans.first().ok_or(Error::MissingUnitDie)?.units;
        let lease = main.reading.lease(spans.len() * size_of::<(Span<'_>, Units)>())?;
        let (open, code) = (vec![None; spans.len()], Vec::new());
        let mut catalog =
            Self { spans, open, code, split, halves, floor, deadline, ran_out_of_time: false, lease };
        catalog.list_code(main).map(|()| catalog)
    }

    fn list_code(&mut self, main: &'a Units) -> Result<()> {
        let mut headers = main.dwarf.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let Some(number) = self.number_at(Part::Main, header.debug_info_offset().0) else { continue };
            let mut entries = header.entries();
            while let Some(entry) = entries.next()? {
                self.add_code(entry.range().begin..entry.range().end, number)?;
            }
        }
        // Without that index, each unit is asked.
        if gimli::Reader::is_empty(main.dwarf.debug_aranges.reader()) {
            let mut headers = main.dwarf.units();
            for number in 0.. {
                let Some(header) = headers.next()? else { break };
                let (unit, mut added) = (main.open(header)?, Ok(()));
                unit.code_of(&unit.root, |code| added = added.and_then(|()| self.add_code(code, number)))?;
                added?;
            }
        }
        Ok(())
    }

    fn add_code(&mut self, code: Range<u64>, number: usize) -> Result<()> {
        match self.code.last_mut() {
            _ if code.start < self.floor.max(1) => {}
            Some((last, of)) if *of == number && code.start.wrapping_sub(last.end) < GAP => {
                last.end = code.end
            }
            _ => {
                self.lease.grow_by_one::<(Range<u64>, usize)>()?;
                self.code.push((code, number));
            }
        }
        Ok(())
    }

    fn number_at(&self, part: Part, offset: usize) -> Option<usize> {
        let number = self.spans.partition_point(|span| (span.units.part, span.offsets.end) <= (part, offset));
        self.spans.get(number).filter(|span| span.units.part == part).map(|_| number)
    }

    pub(super) fn unit(&mut self, number: usize) -> Result<Rc<OpenUnit<'a>>> {
        if let Some(open) = self.open.get(number).ok_or(Error::MissingUnitDie)? {
            return Ok(Rc::clone(open));
        }
        self.lease.grow(OPEN_UNIT_BYTES)?;
        let Span { units, offsets } = &self.spans[number];
        let unit = units.open(units.dwarf.debug_info.header_from_offset(DebugInfoOffset(offsets.start))?)?;
        let open = match unit.parsed.dwo_id {
            None => OpenUnit::new(number, unit, None),
            Some(id) => {
                let missing = || units.reading.report(Problem::NoSplitFile);
                let file = self.split.file_with(&unit, id)?.ok_or_else(missing)?;
                let half = split::other_half(self.halves[number].get_or_init(|| file), &unit, id)?;
                OpenUnit::new(number, half.ok_or_else(missing)?, Some(unit))
            }
        };
        Ok(Rc::clone(self.open[number].insert(Rc::new(open))))
    }

    /// Calls `look` with a unit and its index.
    pub(super) fn indexed<T>(
        &mut self,
        number: usize,
        look: impl FnOnce(&OpenUnit<'a>, &Index) -> Result<T>,
    ) -> Result<T> {
        let unit = self.unit(number)?;
        let index = match unit.index.get() {
            Some(index) => index,
            None => {
                self.check_time()?;
                Index::read(&unit).map(|index| unit.index.get_or_init(|| index))?
            }
        };
        look(&unit, index)
    }

    /// To be called before a whole unit is read.
    pub(super) fn check_time(&mut self) -> Result<()> {
        self.ran_out_of_time |= self.deadline.is_over();
        if self.ran_out_of_time { Err(Error::Io) } else { Ok(()) }
    }

    pub(super) fn count(&self) -> usize {
        self.spans.len()
    }

    /// The unit is not kept open, unless its name is in its other half.
    pub(super) fn name_of_unit(&mut self, number: usize) -> Result<String> {
        let Span { units, offsets } = &self.spans[number];
        let unit = units.open(units.dwarf.debug_info.header_from_offset(DebugInfoOffset(offsets.start))?)?;
        let unit = if unit.parsed.dwo_id.is_some() {
            self.unit(number)?
        } else {
            Rc::new(OpenUnit::new(number, unit, None))
        };
        unit.text(&unit.unit.root.name)
    }

    /// Shows `look` the units, outwards from `first`, until it finds something.
    pub(super) fn search<T>(
        &mut self,
        first: usize,
        mut look: impl FnMut(&OpenUnit<'a>, &Index) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (count, mut searched) = (self.spans.len(), 0);
        let around = |distance: usize| [first.checked_sub(distance), Some(first + distance + 1)];
        for number in (0..count).flat_map(around).flatten().filter(|number| *number < count) {
            // A library that was built elsewhere may lack its half of the debug information.
            let found = if self.unit(number).is_ok() { self.indexed(number, &mut look)? } else { None };
            searched += self.open[number].as_ref().map_or(0, |open| open.unit.span().len());
            if found.is_some() || searched > SEARCHED_BYTES {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The units that have code or a static at one of these ascending addresses.
    pub(super) fn units_at(&self, addresses: &[u64]) -> std::collections::BTreeSet<usize> {
        let has_one = |range: &Range<u64>| {
            addresses.get(addresses.partition_point(|at| *at < range.start)).is_some_and(|at| *at < range.end)
        };
        self.code.iter().filter(|(range, _)| has_one(range)).map(|(_, number)| *number).collect()
    }

    /// The start and the entry of the function that holds `address`.
    pub(super) fn function_around(&mut self, address: u64) -> Result<Option<(u64, Reference)>> {
        let holders = self.code.iter().filter(|(code, _)| code.contains(&address));
        let floor = self.floor;
        for unit in Vec::from_iter(holders.map(|(_, number)| *number)) {
            if let Some((start, offset)) =
                self.indexed(unit, |_, index| Ok(index.function_around(address, floor)))?
            {
                return Ok(Some((start, Reference { unit, offset })));
            }
        }
        Ok(None)
    }

    /// The entry that an attribute of the entry at `from` refers to.
    pub(super) fn follow(&self, from: Reference, value: &Option<Value>) -> Option<Reference> {
        let own = &self.open[from.unit].as_ref()?.unit;
        let (part, offset) = match value.as_ref()? {
            Value::UnitRef(offset) => return Some(Reference { offset: offset.0, ..from }),
            Value::DebugInfoRef(offset) if own.span().contains(&offset.0) => {
                return Some(Reference { offset: offset.0 - own.span().start, ..from });
            }
            Value::DebugInfoRef(offset) => (own.units.part, offset.0),
            Value::DebugInfoRefSup(offset) => (Part::Shared, offset.0),
            _ => return None,
        };
        let unit = self.number_at(part, offset)?;
        Some(Reference { unit, offset: offset.checked_sub(self.spans[unit].offsets.start)? })
    }

    /// The entry at `at`, and then the other entries that describe the same thing.
    pub(super) fn with_origins(&mut self, at: Reference) -> Result<Vec<Described>> {
        let (mut entries, mut next) = (Vec::new(), Some(at));
        while let Some(at) = next.filter(|_| entries.len() < MAX_ORIGINS) {
            let entry = self.unit(at.unit)?.entry(at.offset)?;
            next = self.follow(at, &entry.common.origin);
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(super) fn name(&mut self, entry: &Described) -> Result<String> {
        self.unit(entry.at.unit)?.text(&entry.common.name)
    }
}
