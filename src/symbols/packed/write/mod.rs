//! Making a packed program of one with DWARF.

pub(in crate::symbols) mod contents;
mod distinct;
pub(super) mod section;
mod types;

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use gimli::Reader;

use super::SECTION;
use super::blocks::{Block, Functions, RecordBlock, Section, TypeRows};
use super::format::Table;
use crate::model::Module;
use crate::model::note::FileProblem;
use crate::symbols::elf::{Elf, Rewritten};
use crate::symbols::locate::{Described, Files};
use crate::symbols::reading::{Order, Problem, Reading};
use crate::symbols::{dwarf, module};
use crate::sys::time_limit::TimeLimit;

/// The command has no host to spare. This only bounds what a damaged file can ask for.
const ALLOWED_BYTES: usize = 32 << 30;
const NO_HURRY: Duration = Duration::from_secs(86_400);

/// Why a program cannot be packed.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The file is not a 64-bit ELF program or library for x86-64 or aarch64.
    NoProgram,
    NoDebugInformation,
    /// The file has line tables, but its Rust code has no types.
    NoTypes,
    NoSymbols,
    /// This many bytes follow the file's last section.
    TrailingData(u64),
    /// The file's debug information lies between loaded sections, which must not move.
    Rearranged,
    TooLarge,
    File(FileProblem),
}

/// A program with its section made, ready to be written.
pub(crate) struct Repacked {
    files: Files,
    section: Vec<u8>,
    /// The file had no DWARF, but it had a valid packed section from before.
    pub(crate) was_packed: bool,
}

impl Repacked {
    pub(crate) fn of(path: &Path) -> Result<Self, Refusal> {
        let reading = Reading::in_order(Order::Throughout, ALLOWED_BYTES);
        let file = Elf::open(path, &reading).ok_or(Refusal::NoProgram)?;
        let (cpu, code) =
            file.cpu().zip(file.code()).filter(|_| file.has_code()).ok_or(Refusal::NoProgram)?;
        if let bytes @ 1.. = file.trailing_bytes() {
            return Err(Refusal::TrailingData(bytes));
        } else if file.has_debug_information_among_loaded() {
            return Err(Refusal::Rearranged);
        }
        let (build_id, inode) =
            (file.build_id().unwrap_or_default(), path.metadata().ok().map(|it| it.ino()));
        let module =
            Module { path: path.to_owned(), is_executable: true, build_id, inode, code, ..Module::default() };
        let files = Files::loaded(&module, [path.to_owned()].into_iter(), &reading)
            .with_debug_file(&module, None, &reading);
        let floor = module.code.start;
        let made = match files.described() {
            Some(Described::Dwarf(file)) => {
                dwarf::types::with(file, &files, floor, TimeLimit::of(NO_HURRY), |source| {
                    let mut source = source?;
                    let contents = reading.optional(source.export(cpu, floor))?;
                    if !contents.has_own_types && !contents.crates.values().is_empty() {
                        return Some(Err(Refusal::NoTypes));
                    }
                    reading
                        .optional(section::bytes_of(contents, &mut source))
                        .map(|section| Ok((section, false)))
                })
            }
            Some(Described::Packed(file)) => {
                reading.optional(checked_section(file)).map(|section| Ok((section, true)))
            }
            None => Some(Err(Refusal::NoDebugInformation)),
        };
        if let Some(problem) = reading.problems.take().first() {
            return Err(module::file_problem(problem).map_or(Refusal::TooLarge, Refusal::File));
        }
        let (section, was_packed) = made.ok_or(Refusal::NoDebugInformation)??;
        if !files.all().any(|file| file.has(".symtab")) {
            return Err(Refusal::NoSymbols);
        }
        Ok(Self { files, section, was_packed })
    }

    pub(crate) fn section_bytes(&self) -> u64 {
        self.section.len() as u64
    }

    /// Fails too if one of the program's files has changed since it was opened.
    pub(crate) fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let Self { files, section, .. } = self;
        let loaded = files.loaded.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let reading = std::rc::Rc::clone(&loaded.reading);
        Rewritten { program: loaded, debug: files.debug.as_ref(), added: (SECTION, &section) }.write(out)?;
        drop(files);
        if reading.has(&Problem::Changed) {
            Err(io::Error::other("the program changed while it was read"))
        } else {
            Ok(())
        }
    }
}

/// The section's bytes, if every block of it can be read.
fn checked_section(file: &Elf) -> gimli::Result<Vec<u8>> {
    fn check<T: Block>(section: &Section, table: Table) -> gimli::Result<()> {
        let mut blocks = section.table::<T>(table)?.keeping_one();
        (0..blocks.len()).try_for_each(|index| blocks.block(index).map(drop))
    }
    let section = Section::open(file)?;
    Table::ALL.into_iter().try_for_each(|table| match table {
        Table::Code => check::<Functions>(&section, table),
        Table::Types => check::<TypeRows>(&section, table),
        _ => check::<RecordBlock>(&section, table),
    })?;
    let mut stored = file.section(SECTION)?;
    let mut bytes = vec![0; stored.len()];
    stored.read_slice(&mut bytes).map(|()| bytes)
}
