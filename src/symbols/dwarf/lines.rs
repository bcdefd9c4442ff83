//! Files and lines, from one run of a unit's line program.

use std::path::PathBuf;

use gimli::{FileEntry, IncompleteLineProgram, Reader, Result, Section};

use super::Addresses;
use super::strings::{Kind, StringId, Strings, Text};
use super::unit::Unit;
use crate::symbols::elf::Cursor;
use crate::symbols::reading::Lease;

/// A line of source code.
#[derive(Clone, Copy)]
pub(super) struct SourceLine {
    /// The compiler's directory, the file's directory, and the file.
    path: [Option<StringId>; 3],
    /// Zero where the code belongs to no line.
    pub(super) line: u32,
}

impl SourceLine {
    pub(super) fn file(&self, strings: &Strings) -> Option<String> {
        self.path[2].filter(|name| !strings.get(*name).is_empty())?;
        let path = PathBuf::from_iter(self.path.iter().flatten().map(|part| strings.get(*part)));
        Some(path.to_str()?.to_owned())
    }
}

/// A unit's source files, by their numbers.
pub(super) struct SourceFiles {
    files: Vec<SourceFile>,
    _lease: Lease,
}

enum SourceFile {
    Unused([Option<Text>; 3]),
    Used([Option<StringId>; 3]),
}

impl SourceFiles {
    pub(super) fn place(
        &mut self,
        file: u64,
        line: u64,
        strings: &mut Strings,
    ) -> Result<Option<SourceLine>> {
        let Some(file) = self.files.get_mut(file as usize) else { return Ok(None) };
        let path = match file {
            SourceFile::Used(path) => *path,
            SourceFile::Unused(parts) => {
                let [base, directory, name] =
                    parts.clone().map(|part| part.map(|text| strings.ask(text, Kind::Path)).transpose());
                [base?, directory?, name?]
            }
        };
        *file = SourceFile::Used(path);
        Ok(Some(SourceLine { path, line: u32::try_from(line).unwrap_or(0) }))
    }
}

/// The unit's files, and the place of each address that it has one for.
pub(super) fn read(
    unit: &Unit<'_>,
    addresses: Addresses<'_>,
    strings: &mut Strings,
) -> Result<(SourceFiles, Vec<Option<SourceLine>>)> {
    let reading = &unit.units.reading;
    let mut places = vec![None; addresses.sorted.len()];
    let Some(offset) = unit.root.lines else {
        return Ok((SourceFiles { files: Vec::new(), _lease: reading.lease(0)? }, places));
    };
    let section = &unit.units.dwarf.debug_line;
    let _parsed = reading.lease(parsed_size(section.reader().skipping(offset.0)?)?)?;
    let program = section.program(offset, unit.parsed.address_size(), None, None)?;
    let mut files = source_files(unit, &program)?;
    let (mut rows, mut unplaced) = (program.rows(), places.len());
    // The last row's file and line, and the first address that is not below that row's.
    let mut last: Option<(u64, u64, usize)> = None;
    let mut is_discarded = false;
    while unplaced > 0
        && let Some((_, row)) = rows.next_row()?
    {
        let mut next = match last {
            Some((_, _, next)) => next,
            None => {
                is_discarded = addresses.is_discarded(row.address());
                addresses.sorted.partition_point(|address| *address < row.address())
            }
        };
        while let Some((file, line, _)) = last.filter(|_| !is_discarded)
            && addresses.sorted.get(next).is_some_and(|address| *address < row.address())
        {
            if places[next].is_none() {
                places[next] = files.place(file, line, strings)?;
                unplaced -= usize::from(places[next].is_some());
            }
            next += 1;
        }
        last = (!row.end_sequence()).then(|| (row.file_index(), row.line().map_or(0, u64::from), next));
    }
    Ok((files, places))
}

/// The most that gimli allocates for the header of the program at `start`.
fn parsed_size(mut start: Cursor) -> Result<usize> {
    let (_, format) = start.read_initial_length()?;
    // From DWARF 5 on, the header counts its files, and room is made for up to one a byte. Before
    // that, a file takes five bytes or more, and the list grows by doubling.
    let is_counted = start.read_u16()? >= 5;
    start.skip(if is_counted { 2 } else { 0 })?;
    let length = start.read_length(format)?;
    start.truncate(length)?;
    Ok(size_of::<FileEntry<Cursor>>().saturating_mul(if is_counted { length } else { length / 2 }))
}

fn source_files(unit: &Unit<'_>, program: &IncompleteLineProgram<Cursor>) -> Result<SourceFiles> {
    let header = program.header();
    let lease = unit
        .units
        .reading
        .lease((header.file_names().len() + 1) * size_of::<SourceFile>() + header.header_length())?;
    let text = |value| Text::of(unit, value);
    let base = unit.root.directory.clone().map(text).transpose()?.flatten();
    let directories = header.include_directories().iter().cloned().map(text).collect::<Result<Vec<_>>>()?;
    // Before DWARF 5, both lists are numbered from one. Directory zero is always the compiler's.
    let first = usize::from(header.version() < 5);
    let mut files = Vec::with_capacity(header.file_names().len() + first);
    files.resize_with(first, || SourceFile::Used([None; 3]));
    for file in header.file_names() {
        let directory = Some(file.directory_index() as usize).filter(|index| *index > 0);
        let directory = directory.and_then(|index| directories.get(index - first)?.clone());
        files.push(SourceFile::Unused([base.clone(), directory, text(file.path_name())?]));
    }
    Ok(SourceFiles { files, _lease: lease })
}

/// Calls `each` with every stretch of the unit's code, the number of its file, and its line.
#[cfg(outside)]
pub(super) fn for_each_row(
    unit: &Unit<'_>,
    floor: u64,
    mut each: impl FnMut(std::ops::Range<u64>, u64, u32),
) -> Result<()> {
    let Some(offset) = unit.root.lines else { return Ok(()) };
    let section = &unit.units.dwarf.debug_line;
    let _parsed = unit.units.reading.lease(parsed_size(section.reader().skipping(offset.0)?)?)?;
    let mut rows = section.program(offset, unit.parsed.address_size(), None, None)?.rows();
    let (mut last, mut is_discarded) = (None, false);
    while let Some((_, row)) = rows.next_row()? {
        match last {
            None => is_discarded = Addresses { sorted: &[], floor }.is_discarded(row.address()),
            Some((start, file, line)) if !is_discarded && start < row.address() => {
                each(start..row.address(), file, line)
            }
            Some(_) => {}
        }
        let line = row.line().and_then(|line| u32::try_from(line.get()).ok()).unwrap_or(0);
        last = (!row.end_sequence()).then(|| (row.address(), row.file_index(), line));
    }
    Ok(())
}
