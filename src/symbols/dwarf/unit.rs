//! A unit of debug information, and the attributes that we read from its entries.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    Abbreviation, Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAddrBase,
    DebugLineOffset, DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase, EntriesRaw, Error, Reader,
    Result, Section, UnitHeader, UnitType,
};

use crate::symbols::elf::Cursor;
use crate::symbols::reading::{Problem, Reading};

pub(super) type Dwarf = gimli::Dwarf<Cursor>;
pub(super) type Value = AttributeValue<Cursor>;

/// Real tables of abbreviations have a few kilobytes. Parsed, one is up to this many times larger.
const MAX_ABBREVIATION_BYTES: usize = 256 << 10;
const ABBREVIATION_GROWTH: usize = 48;

/// Which of a module's files a unit is in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Main,
    /// The file that `dwz` made.
    Shared,
    /// The `.dwo` file, or the piece of the `.dwp` file, with this id.
    Split(u64),
}

/// The units of one part.
pub(super) struct Units {
    pub(super) dwarf: Dwarf,
    pub(super) part: Part,
    /// The strings of the file that `dwz` made.
    pub(super) shared_strings: Option<Cursor>,
    pub(super) reading: Rc<Reading>,
    /// The table that was last used. After link-time optimisation, units share one.
    abbreviations: RefCell<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
}

pub(super) struct Unit<'a> {
    pub(super) units: &'a Units,
    pub(super) parsed: gimli::Unit<Cursor>,
    pub(super) root: Entry,
}

/// The attributes of an entry that matter to us.
#[derive(Default)]
pub(super) struct Entry {
    low_pc: Option<Value>,
    high_pc: Option<Value>,
    ranges: Option<Value>,
    pub(super) name: Option<Value>,
    pub(super) linkage_name: Option<Value>,
    /// Another entry that describes the same function.
    pub(super) origin: Option<Value>,
    pub(super) call_file: Option<u64>,
    pub(super) call_line: u64,
    pub(super) directory: Option<Value>,
    pub(super) split_file: Option<Value>,
    pub(super) lines: Option<DebugLineOffset>,
}

impl Entry {
    /// Reads the attributes that follow `abbreviation`. `other` gets the attributes that we do not keep.
    pub(super) fn read(
        entries: &mut EntriesRaw<'_, Cursor>,
        abbreviation: &Abbreviation,
        mut other: impl FnMut((gimli::DwAt, Value)),
    ) -> Result<Self> {
        let mut entry = Self::default();
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification)?;
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_low_pc, value) => entry.low_pc = Some(value),
                (gimli::DW_AT_high_pc, value) => entry.high_pc = Some(value),
                (gimli::DW_AT_ranges, value) => entry.ranges = Some(value),
                (gimli::DW_AT_name, value) => entry.name = Some(value),
                (gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name, value) => {
                    entry.linkage_name = Some(value);
                }
                (gimli::DW_AT_abstract_origin | gimli::DW_AT_specification, value) => {
                    entry.origin = Some(value)
                }
                (gimli::DW_AT_call_file, Value::FileIndex(index)) => entry.call_file = Some(index),
                (gimli::DW_AT_call_line, value) => entry.call_line = value.udata_value().unwrap_or(0),
                (gimli::DW_AT_comp_dir, value) => entry.directory = Some(value),
                (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, value) => entry.split_file = Some(value),
                (gimli::DW_AT_stmt_list, Value::DebugLineRef(offset)) => entry.lines = Some(offset),
                unknown => other(unknown),
            }
        }
        Ok(entry)
    }
}

impl Units {
    pub(super) fn new(dwarf: Dwarf, part: Part, reading: &Rc<Reading>) -> Self {
        Self {
            dwarf,
            part,
            shared_strings: None,
            reading: Rc::clone(reading),
            abbreviations: Default::default(),
        }
    }

    /// `gimli::Unit::new` would also read the unit's name and its table of files. That jumps about in
    /// sections that may be compressed, and allocates whatever a damaged count asks for.
    pub(super) fn open(&self, header: UnitHeader<Cursor>) -> Result<Unit<'_>> {
        let (encoding, file) = (header.encoding(), self.dwarf.file_type);
        let abbreviations = self.abbreviations(header.debug_abbrev_offset())?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        let mut parsed = gimli::Unit {
            abbreviations: Arc::clone(&abbreviations),
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: DebugStrOffsetsBase::default_for_encoding_and_file(encoding, file),
            addr_base: DebugAddrBase(0),
            loclists_base: DebugLocListsBase(0),
            rnglists_base: DebugRngListsBase::default_for_encoding_and_file(encoding, file),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
        };
        let abbreviation = entries.read_abbreviation()?.ok_or(Error::MissingUnitDie)?;
        let root = Entry::read(&mut entries, abbreviation, |(_, value)| match value {
            Value::DebugStrOffsetsBase(base) => parsed.str_offsets_base = base,
            Value::DebugAddrBase(base) => parsed.addr_base = base,
            Value::DebugRngListsBase(base) => parsed.rnglists_base = base,
            Value::DebugLocListsBase(base) => parsed.loclists_base = base,
            Value::DwoId(id) => parsed.dwo_id = Some(id),
            _ => {}
        })?;
        if let Some(low_pc) = root.low_pc.clone() {
            parsed.low_pc = self.dwarf.attr_address(&parsed, low_pc)?.unwrap_or(0);
        }
        Ok(Unit { units: self, parsed, root })
    }

    fn abbreviations(&self, offset: DebugAbbrevOffset) -> Result<Arc<Abbreviations>> {
        let mut last = self.abbreviations.borrow_mut();
        if let Some((_, table)) = last.as_ref().filter(|(at, _)| *at == offset) {
            return Ok(Arc::clone(table));
        }
        let mut bytes = self.dwarf.debug_abbrev.reader().skipping(offset.0)?;
        let affordable = self.reading.spare() / ABBREVIATION_GROWTH;
        let is_cut_for_memory = affordable < bytes.len().min(MAX_ABBREVIATION_BYTES);
        bytes.truncate(bytes.len().min(MAX_ABBREVIATION_BYTES).min(affordable))?;
        let table =
            DebugAbbrev::from(bytes).abbreviations(DebugAbbrevOffset(0)).map_err(|error| match error {
                Error::UnexpectedEof(_) if is_cut_for_memory => self.reading.report(Problem::ShortOfMemory),
                error => error,
            })?;
        Ok(Arc::clone(&last.insert((offset, Arc::new(table))).1))
    }
}

impl Unit<'_> {
    /// The unit's offsets in `.debug_info`.
    pub(super) fn span(&self) -> Range<usize> {
        span(&self.parsed.header)
    }

    /// Calls `each` with every range of code that `entry` has.
    pub(super) fn code_of(&self, entry: &Entry, mut each: impl FnMut(Range<u64>)) -> Result<()> {
        let unit = self.parsed.unit_ref(&self.units.dwarf);
        if let Some(list) = entry.ranges.clone() {
            let Some(mut list) = unit.attr_ranges(list)? else { return Ok(()) };
            while let Some(range) = list.next()? {
                each(range.begin..range.end);
            }
        } else if let (Some(low), Some(high)) = (entry.low_pc.clone(), entry.high_pc.clone()) {
            let start = unit.attr_address(low)?.unwrap_or(0);
            each(match high {
                Value::Udata(size) => start..start.saturating_add(size),
                end => start..unit.attr_address(end)?.unwrap_or(0),
            });
        }
        Ok(())
    }

    /// Where the string that `value` stands for begins. `None` if the file that holds it is missing.
    pub(super) fn string(&self, value: Value) -> Result<Option<Cursor>> {
        let dwarf = &self.units.dwarf;
        let (section, offset) = match (value, &self.units.shared_strings) {
            (Value::String(text), _) => return Ok(Some(text)),
            (Value::DebugStrRef(offset), _) => (dwarf.debug_str.reader(), offset.0),
            (Value::DebugStrRefSup(offset), Some(shared)) => (shared, offset.0),
            (Value::DebugLineStrRef(offset), _) => (dwarf.debug_line_str.reader(), offset.0),
            (Value::DebugStrOffsetsIndex(index), _) => {
                (dwarf.debug_str.reader(), dwarf.string_offset(&self.parsed, index)?.0)
            }
            _ => return Ok(None),
        };
        section.skipping(offset).map(Some)
    }
}

pub(super) fn span(header: &UnitHeader<Cursor>) -> Range<usize> {
    header.offset().0..header.offset().0.saturating_add(header.length_including_self())
}
