//! Reading one entry of a unit, or the entries below it.

use std::cell::{OnceCell, RefCell};

use gimli::{DwTag, EntriesRaw, Error, Result, UnitOffset};

use super::index::Index;
use crate::symbols::dwarf::Addresses;
use crate::symbols::dwarf::lines::{self, SourceFiles};
use crate::symbols::dwarf::strings::Strings;
use crate::symbols::dwarf::unit::{Entry, Unit, Value};
use crate::symbols::elf::Cursor;
use crate::symbols::types::Reference;

/// An entry, with the attributes that types and variables have.
pub(super) struct Described {
    pub(super) at: Reference,
    pub(super) tag: DwTag,
    pub(super) common: Entry,
    pub(super) of_type: Option<Value>,
    pub(super) location: Option<Value>,
    pub(super) frame_base: Option<Value>,
    pub(super) size: u64,
    pub(super) alignment: u64,
    /// Where a member lies in its struct.
    pub(super) offset: u64,
    /// The length of an array.
    pub(super) count: u64,
    /// The value of an enum's tag that chooses this variant.
    pub(super) chosen_by: Option<u64>,
    pub(super) file: Option<u64>,
    pub(super) line: u32,
}

pub(super) struct OpenUnit<'a> {
    pub(super) number: usize,
    pub(super) unit: Unit<'a>,
    /// Where debug information is split, the half that has the lines.
    skeleton: Option<Unit<'a>>,
    pub(super) index: OnceCell<Index>,
    files: RefCell<Option<(SourceFiles, Strings)>>,
}

impl<'a> OpenUnit<'a> {
    pub(super) fn new(number: usize, unit: Unit<'a>, skeleton: Option<Unit<'a>>) -> Self {
        Self { number, unit, skeleton, index: OnceCell::new(), files: RefCell::new(None) }
    }

    /// Reads the next entry if `is_wanted` takes its tag, and else passes over it.
    pub(super) fn next(
        &self,
        entries: &mut EntriesRaw<'_, Cursor>,
        is_wanted: impl FnOnce(&gimli::Abbreviation) -> bool,
    ) -> Result<Option<Described>> {
        let at = Reference { unit: self.number, offset: entries.next_offset().0 };
        let Some(abbreviation) = entries.read_abbreviation()? else { return Ok(None) };
        if !is_wanted(abbreviation) {
            return entries.skip_attributes(abbreviation.attributes()).map(|()| None);
        }
        let (mut of_type, mut location, mut frame_base, mut chosen_by, mut file) = Default::default();
        let [mut size, mut alignment, mut offset, mut count, mut line] = [0; 5];
        let common = Entry::read(entries, abbreviation, |(name, value)| {
            let number = value.udata_value().or_else(|| Some(value.sdata_value()? as u64));
            match (name, value) {
                (gimli::DW_AT_type, value) => of_type = Some(value),
                (gimli::DW_AT_location, value) => location = Some(value),
                (gimli::DW_AT_frame_base, value) => frame_base = Some(value),
                (gimli::DW_AT_byte_size, _) => size = number.unwrap_or(0),
                (gimli::DW_AT_alignment, _) => alignment = number.unwrap_or(0),
                (gimli::DW_AT_data_member_location, _) => offset = number.unwrap_or(0),
                (gimli::DW_AT_count, _) => count = number.unwrap_or(0),
                (gimli::DW_AT_decl_line, _) => line = number.unwrap_or(0),
                (gimli::DW_AT_discr_value, _) => chosen_by = number,
                (gimli::DW_AT_decl_file, Value::FileIndex(index)) => file = Some(index),
                _ => {}
            }
        })?;
        Ok(Some(Described {
            at,
            tag: abbreviation.tag(),
            common,
            of_type,
            location,
            frame_base,
            size,
            alignment,
            offset,
            count,
            chosen_by,
            file,
            line: line.try_into().unwrap_or(0),
        }))
    }

    pub(super) fn entry(&self, offset: usize) -> Result<Described> {
        let mut entries = self.unit.parsed.entries_raw(Some(UnitOffset(offset)))?;
        self.next(&mut entries, |_| true)?.ok_or(Error::NoEntryAtGivenOffset(offset as u64))
    }

    /// Calls `each` with the depth and attributes of the children of the entry at `offset` that
    /// have one of the `wanted` tags. Where it returns true, their children follow likewise.
    pub(super) fn descend(
        &self,
        offset: usize,
        wanted: &[DwTag],
        mut each: impl FnMut(isize, Described) -> Result<bool>,
    ) -> Result<()> {
        let mut entries = self.unit.parsed.entries_raw(Some(UnitOffset(offset)))?;
        self.next(&mut entries, |_| false)?;
        let mut deepest = 1;
        while entries.next_depth() > 0 {
            let depth = entries.next_depth();
            let is_reached = depth <= deepest;
            deepest = deepest.min(depth);
            if let Some(child) = self.next(&mut entries, |it| is_reached && wanted.contains(&it.tag()))?
                && each(depth, child)?
            {
                deepest = depth + 1;
            }
        }
        Ok(())
    }

    /// Empty where there is none.
    pub(super) fn text(&self, value: &Option<Value>) -> Result<String> {
        let start = value.clone().map(|value| self.unit.string(value)).transpose()?.flatten();
        start.map_or(Ok(String::new()), |start| start.text())
    }

    /// The half that has the lines.
    pub(super) fn with_lines(&self) -> &Unit<'a> {
        self.skeleton.as_ref().unwrap_or(&self.unit)
    }

    /// The path of the source file with this number.
    pub(super) fn file(&self, number: Option<u64>) -> Result<Option<String>> {
        let Some(number) = number else { return Ok(None) };
        let mut known = self.files.borrow_mut();
        let (files, strings) = match &mut *known {
            Some(known) => known,
            unread => {
                let unit = self.with_lines();
                let mut strings = Strings::new(&unit.units.reading)?;
                let (files, _) = lines::read(unit, Addresses { sorted: &[], floor: 0 }, &mut strings)?;
                unread.insert((files, strings))
            }
        };
        let place = files.place(number, 0, strings)?;
        strings.read_all()?;
        Ok(place.and_then(|place| place.file(strings)))
    }
}
