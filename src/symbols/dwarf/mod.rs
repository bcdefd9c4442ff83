//! Files, lines and inlined functions, from DWARF debug information.
//!
//! All addresses are looked up together, in one pass over the units that hold any. No index is
//! built, so memory follows the number of addresses and not the size of the file.

mod calls;
mod lines;
mod split;
mod strings;
pub(super) mod types;
mod unit;

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;

use gimli::{Result, Section, UnitHeader};

use super::elf::{Cursor, Elf};
use super::locate::{self, Files};
use super::reading::{Lease, Problem};
use crate::model::Symbol;
use calls::Calls;
use lines::SourceLine;
use split::SplitFiles;
use strings::Strings;
use unit::{Dwarf, Part, Units};

/// The addresses to look up.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a> {
    pub(super) sorted: &'a [u64],
    /// Where the module's code begins.
    pub(super) floor: u64,
}

impl Addresses<'_> {
    /// A function that the linker left out is still described, as if it lay at or near zero.
    fn is_discarded(self, start: u64) -> bool {
        start < self.floor.max(1)
    }

    /// The indices of the addresses that lie in `code`.
    fn within(self, code: Range<u64>) -> Range<usize> {
        let first = self.sorted.partition_point(|address| *address < code.start);
        if self.is_discarded(code.start) || self.sorted.get(first).is_none_or(|first| *first >= code.end) {
            return 0..0;
        }
        first..self.sorted.partition_point(|address| *address < code.end)
    }
}

/// What is known of one address.
#[derive(Clone, Copy, Default)]
struct Spot {
    place: Option<SourceLine>,
    innermost: Option<u32>,
}

impl Spot {
    fn is_known(&self) -> bool {
        self.place.is_some() || self.innermost.is_some()
    }
}

/// What debug information says of the addresses.
pub(super) struct Details {
    spots: Vec<Spot>,
    calls: Calls,
    strings: Strings,
}

impl Details {
    /// A unit that is damaged is left out, and the problem is recorded.
    pub(super) fn read(file: &Elf, files: &Files, addresses: Addresses<'_>) -> Result<Self> {
        let reading = &file.reading;
        let (units, shared) = open_units(file)?;
        // Each address has a spot, and while its unit is read an index, a copy and a second spot.
        let lease = reading.lease(addresses.sorted.len() * 2 * size_of::<(Spot, usize, u64)>())?;
        let mut details = Self {
            spots: vec![Spot::default(); addresses.sorted.len()],
            calls: Calls { list: Vec::new(), lease },
            strings: Strings::new(reading)?,
        };
        reading.optional(details.read_units(&units, &SplitFiles::new(files, file), addresses));
        for units in iter::once(&units).chain(&shared) {
            if !reading.has(&Problem::ShortOfMemory) {
                reading.optional(details.strings.follow(units));
            }
        }
        if reading.has(&Problem::ShortOfMemory) {
            return Err(gimli::Error::Io);
        }
        details.strings.read_all().map(|()| details)
    }

    fn read_units(&mut self, units: &Units, split: &SplitFiles<'_>, addresses: Addresses<'_>) -> Result<()> {
        let reading = &units.reading;
        let mut lease = reading.lease(0)?;
        // Without that index, each unit is asked.
        let mut listed =
            reading.optional(listed_units(&units.dwarf, addresses, &mut lease)).unwrap_or_default();
        let (mut headers, mut unknown) = (units.dwarf.units(), self.spots.len());
        while unknown > 0
            && !reading.has(&Problem::ShortOfMemory)
            && let Some(header) = headers.next()?
        {
            let held = listed.remove(&header.offset().0);
            if held.as_ref().is_none_or(|held| !held.is_empty()) {
                let found = self.read_unit(units, header, held, split, addresses);
                unknown -= reading.optional(found).unwrap_or(0);
            }
        }
        Ok(())
    }

    /// Returns how many more addresses are known. `held` are the indices of the unit's, if the
    /// index has told them.
    fn read_unit(
        &mut self,
        units: &Units,
        header: UnitHeader<Cursor>,
        held: Option<Vec<Range<usize>>>,
        split: &SplitFiles<'_>,
        all: Addresses<'_>,
    ) -> Result<usize> {
        let unit = units.open(header)?;
        let mut indices = BTreeSet::new();
        let mut add =
            |held: Range<usize>| indices.extend(held.filter(|index| !self.spots[*index].is_known()));
        match held {
            Some(held) => held.into_iter().for_each(add),
            None => unit.code_of(&unit.root, |code| add(all.within(code)))?,
        }
        if indices.is_empty() {
            return Ok(0);
        }
        let sorted = Vec::from_iter(indices.iter().map(|index| all.sorted[*index]));
        let addresses = Addresses { sorted: &sorted, ..all };
        let (mut files, places) = lines::read(&unit, addresses, &mut self.strings)?;
        let innermost = if let Some(id) = unit.parsed.dwo_id {
            let found = split.with_unit(&unit, id, |unit| {
                let innermost = self.calls.read(unit, addresses, &mut files, &mut self.strings)?;
                // All is read now, so that one such file is open at a time.
                self.strings.follow(unit.units)?;
                self.strings.read_all().map(|()| innermost)
            });
            // The lines alone would put an inlined function's line under its caller's name.
            found?.ok_or_else(|| units.reading.report(Problem::NoSplitFile))?
        } else {
            let innermost = self.calls.read(&unit, addresses, &mut files, &mut self.strings)?;
            self.strings.follow_in(&unit).map(|()| innermost)?
        };
        for ((index, place), innermost) in indices.iter().zip(places).zip(innermost) {
            self.spots[*index] = Spot { place, innermost };
        }
        Ok(indices.iter().filter(|index| self.spots[**index].is_known()).count())
    }

    /// The functions at the address with this index, the innermost first. Any may lack its name.
    pub(super) fn symbols(&self, index: usize) -> Vec<Symbol> {
        let Spot { mut place, innermost } = self.spots[index];
        let call = |number: Option<u32>| self.calls.list.get(number? as usize);
        let symbol = |function: &str, place: Option<SourceLine>| {
            let file = place.and_then(|place| place.file(&self.strings));
            let line = place.map(|place| place.line).filter(|line| *line > 0 && file.is_some());
            Symbol { function: function.to_owned(), file, line }
        };
        if innermost.is_none() {
            return vec![symbol("", place)];
        }
        let calls = iter::successors(call(innermost), |inner| call(inner.caller));
        calls
            .map(|call| symbol(self.strings.function(call.name), std::mem::replace(&mut place, call.site)))
            .collect()
    }
}

/// The file's units, and the units that `dwz` moved out of it.
fn open_units(file: &Elf) -> Result<(Units, Option<Units>)> {
    let reading = &file.reading;
    let load = |file: &Elf| Dwarf::load(|id| file.section(id.name()));
    let mut units = Units::new(load(file)?, Part::Main, reading);
    let shared = locate::shared_file(file).and_then(|file| reading.optional(load(&file)));
    let shared = shared.map(|shared| Units::new(shared, Part::Shared, reading));
    units.shared_strings = shared.as_ref().map(|shared| shared.dwarf.debug_str.reader().clone());
    Ok((units, shared))
}

/// For each unit that `.debug_aranges` lists, by its offset: the indices of the addresses in it.
fn listed_units(
    dwarf: &Dwarf,
    addresses: Addresses<'_>,
    lease: &mut Lease,
) -> Result<BTreeMap<usize, Vec<Range<usize>>>> {
    let (mut units, mut headers) = (BTreeMap::<_, Vec<_>>::new(), dwarf.debug_aranges.headers());
    while let Some(header) = headers.next()? {
        let (mut entries, mut held, mut is_listed) = (header.entries(), Vec::new(), false);
        while let Some(entry) = entries.next()? {
            let indices = addresses.within(entry.range().begin..entry.range().end);
            is_listed = true;
            if !indices.is_empty() {
                lease.grow_by_one::<Range<usize>>()?;
                held.push(indices);
            }
        }
        if is_listed {
            lease.grow_by_one::<(usize, Vec<Range<usize>>)>()?;
            units.entry(header.debug_info_offset().0).or_default().extend(held);
        }
    }
    Ok(units)
}
