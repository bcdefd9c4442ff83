//! Files, lines and inlined functions, from the packed section. Each table is read once, in order.

use std::collections::BTreeMap;

use gimli::Result;

use super::blocks::{Functions, RecordBlock, Section};
use super::code::Place;
use super::format::{Routine, Table};
use crate::model::Symbol;
use crate::symbols::elf::Elf;
use crate::symbols::reading::{Lease, MALLOC_OVERHEAD};

/// What the section says of some addresses.
pub(in crate::symbols) struct Details {
    /// The routines at each address in turn, the innermost first, each with the place that it has reached.
    calls: Vec<(u32, Place)>,
    /// For each address, where its calls end.
    ends: Vec<usize>,
    routines: BTreeMap<u32, Routine>,
    files: BTreeMap<u32, String>,
    lease: Lease,
}

impl Details {
    /// `addresses` are sorted.
    pub(in crate::symbols) fn read(file: &Elf, addresses: &[u64]) -> Result<Self> {
        let section = Section::open(file)?;
        let lease = section.reading.lease(size_of_val(addresses))?;
        let (calls, routines, files) = Default::default();
        let mut details = Self { calls, ends: Vec::with_capacity(addresses.len()), routines, files, lease };
        details.read_calls(&section, addresses)?;
        details.read_texts(&section)?;
        // Each call gets a copy of its texts, so there must be room for all the texts of any one address.
        let most = (0..addresses.len()).map(|index| {
            details
                .calls_at(index)
                .map(|(routine, file, _)| routine.name.len() + file.map_or(0, String::len))
                .sum()
        });
        let most = most.max().unwrap_or(0);
        details.lease.grow(most).map(|()| details)
    }

    fn read_calls(&mut self, section: &Section, addresses: &[u64]) -> Result<()> {
        let (mut code, mut function) = (section.table::<Functions>(Table::Code)?.keeping_one(), None);
        for address in addresses {
            function = code.function_before(*address, function)?;
            if let Some((function, run)) = function.as_ref().and_then(|it| Some((it, it.run_at(*address)?))) {
                let mut place = run.place;
                for scope in function.scopes_around(run) {
                    let Some(routine) = scope.routine else { continue };
                    self.lease.grow_by_one::<(u32, Place)>()?;
                    self.calls.push((routine, std::mem::replace(&mut place, scope.site)));
                    if self.routines.insert(routine, Routine::default()).is_none() {
                        self.lease.grow_by_one::<(u32, Routine)>()?;
                    }
                }
            }
            self.ends.push(self.calls.len());
        }
        Ok(())
    }

    fn read_texts(&mut self, section: &Section) -> Result<()> {
        let mut routines = section.table::<RecordBlock>(Table::Routines)?.keeping_one();
        for (number, routine) in &mut self.routines {
            *routine = routines.message(*number)?;
            self.lease.grow(routine.name.len() + MALLOC_OVERHEAD)?;
        }
        let wanted =
            self.calls.iter().filter_map(|(routine, place)| place.file_in(self.routines.get(routine)?));
        wanted.for_each(|number| _ = self.files.entry(number).or_default());
        let mut files = section.table::<RecordBlock>(Table::Files)?.keeping_one();
        for (number, path) in &mut self.files {
            *path = files.text(*number)?;
            self.lease.grow(2 * size_of::<(u32, String)>() + path.len() + MALLOC_OVERHEAD)?;
        }
        Ok(())
    }

    /// The functions at the address with this index, the innermost first. Any may lack its name.
    pub(in crate::symbols) fn symbols(&self, index: usize) -> Vec<Symbol> {
        let symbol = |(routine, file, place): (&Routine, Option<&String>, Place)| Symbol {
            function: routine.name.clone(),
            file: file.cloned(),
            line: place.line_in(routine).filter(|_| file.is_some()),
        };
        self.calls_at(index).map(symbol).collect()
    }

    fn calls_at(&self, index: usize) -> impl Iterator<Item = (&Routine, Option<&String>, Place)> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.calls[start..self.ends[index]].iter().filter_map(|(routine, place)| {
            let routine = self.routines.get(routine)?;
            Some((routine, place.file_in(routine).and_then(|number| self.files.get(&number)), *place))
        })
    }
}
