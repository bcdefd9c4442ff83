//! Writing a program again, without its DWARF and with one more section.
//!
//! All that the loader reads stays where it is, byte for byte, so the program runs as before. Only the sections that
//! follow those bytes are laid out anew.

use std::io::{self, Read, Write};

use object::elf::{self, SymbolSection};
use object::pod::{self, bytes_of};
use object::{U16, U32, U64};

use super::storage::Extent;
use super::{ENDIAN, Elf, Header, SectionHeader, TableEntry};
use crate::sys::native::all_registers::Cpu;

const SYMBOLS: &str = ".symtab";
const NAMES: &str = ".shstrtab";

pub(in crate::symbols) struct Rewritten<'a> {
    pub(in crate::symbols) program: &'a Elf,
    /// Gives its symbols to a program that has none.
    pub(in crate::symbols) debug: Option<&'a Elf>,
    /// The name and bytes of the section to add. It replaces any section of that name.
    pub(in crate::symbols) added: (&'a str, &'a [u8]),
}

struct NewSection<'a> {
    name: &'a str,
    header: SectionHeader,
    /// `None` if it stays where it is.
    bytes: Option<Vec<u8>>,
}

fn is_loaded(header: &SectionHeader) -> bool {
    header.sh_flags.get(ENDIAN).contains(elf::SHF_ALLOC)
}

fn end_of(header: &SectionHeader) -> u64 {
    let is_stored = ![elf::SHT_NOBITS, elf::SHT_NULL].contains(&header.sh_type.get(ENDIAN));
    if is_stored { header.sh_offset.get(ENDIAN).saturating_add(header.sh_size.get(ENDIAN)) } else { 0 }
}

fn is_debug_information(name: &str) -> bool {
    let name = name.strip_prefix(".rela").unwrap_or(name);
    name.starts_with(".debug")
        || name.starts_with(".zdebug")
        || [".gdb_index", ".gnu_debugaltlink"].contains(&name)
}

fn cut_off() -> io::Error {
    io::Error::other("the program is cut off")
}

fn read_whole(stored: Option<Extent>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stored.ok_or_else(cut_off)?.read_to_end(&mut bytes).map(|_| bytes)
}

fn new_header(kind: elf::SectionType) -> SectionHeader {
    SectionHeader {
        sh_name: U32::new(ENDIAN, 0),
        sh_type: U32::new(ENDIAN, kind),
        sh_flags: U64::new(ENDIAN, elf::SectionFlags(0)),
        sh_addr: U64::new(ENDIAN, 0),
        sh_offset: U64::new(ENDIAN, 0),
        sh_size: U64::new(ENDIAN, 0),
        sh_link: U32::new(ENDIAN, 0),
        sh_info: U32::new(ENDIAN, 0),
        sh_addralign: U64::new(ENDIAN, u64::from(kind != elf::SHT_NULL)),
        sh_entsize: U64::new(ENDIAN, 0),
    }
}

impl Elf {
    pub(in crate::symbols) fn cpu(&self) -> Option<Cpu> {
        match self.header.e_machine.get(ENDIAN) {
            elf::EM_X86_64 => Some(Cpu::X86_64),
            elf::EM_AARCH64 => Some(Cpu::Aarch64),
            _ => None,
        }
    }

    /// False for a debug file, which only tells where the code would be.
    pub(in crate::symbols) fn has_code(&self) -> bool {
        let is_code = |header: &SectionHeader| header.sh_flags.get(ENDIAN).contains(elf::SHF_EXECINSTR);
        self.sections.iter().any(|(_, header)| is_code(header) && end_of(header) > 0)
    }

    /// Where the bytes end that the loader reads.
    fn loaded_end(&self) -> u64 {
        let segments =
            self.all_segments().map(|it| it.p_offset.get(ENDIAN).saturating_add(it.p_filesz.get(ENDIAN)));
        let table =
            u64::from(self.header.e_phnum.get(ENDIAN)) * u64::from(self.header.e_phentsize.get(ENDIAN));
        let sections =
            self.sections.iter().filter(|(_, header)| is_loaded(header)).map(|(_, header)| end_of(header));
        segments
            .chain(sections)
            .fold(self.header.e_phoff.get(ENDIAN).saturating_add(table), u64::max)
            .max(size_of::<Header>() as u64)
    }

    pub(in crate::symbols) fn has_debug_information_among_loaded(&self) -> bool {
        self.find(".debug_info").is_some_and(|(_, header)| header.sh_offset.get(ENDIAN) < self.loaded_end())
    }

    /// How many bytes were appended to the file, as an installer's archive or a signature is.
    pub(in crate::symbols) fn trailing_bytes(&self) -> u64 {
        let table = self
            .header
            .e_shoff
            .get(ENDIAN)
            .saturating_add((self.sections.len() * size_of::<SectionHeader>()) as u64);
        let end = self
            .sections
            .iter()
            .map(|(_, header)| end_of(header))
            .fold(table.max(self.loaded_end()), u64::max);
        (self.whole.len() as u64).saturating_sub(end)
    }
}

impl Rewritten<'_> {
    pub(in crate::symbols) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (mut sections, loaded_end) = (self.sections()?, self.program.loaded_end());
        let (mut names, mut end) = (vec![0], loaded_end);
        for NewSection { name, header, .. } in sections.iter_mut().filter(|section| !section.name.is_empty())
        {
            header.sh_name.set(ENDIAN, names.len() as u32);
            names.extend(name.bytes().chain([0]));
        }
        let last = sections.len() - 1;
        sections[last].bytes = Some(names);
        let mut tail = Vec::new();
        let mut append = |bytes: &[u8], alignment: u64| {
            let start = end.next_multiple_of(alignment.clamp(1, 4096));
            tail.resize((start - loaded_end) as usize, 0);
            tail.extend(bytes);
            end = start + bytes.len() as u64;
            start
        };
        for NewSection { header, bytes, .. } in &mut sections {
            if let Some(bytes) = bytes {
                header.sh_offset.set(ENDIAN, append(bytes, header.sh_addralign.get(ENDIAN)));
                header.sh_size.set(ENDIAN, bytes.len() as u64);
            }
        }
        let (table, mut header) =
            (Vec::from_iter(sections.iter().map(|section| section.header)), self.program.header);
        header.e_shoff.set(ENDIAN, append(pod::bytes_of_slice(&table), 8));
        header.e_shnum = U16::new(ENDIAN, table.len() as u16);
        header.e_shstrndx = U16::new(ENDIAN, SymbolSection(last as u16));

        let loaded = self.program.whole.part(0, loaded_end).ok_or_else(cut_off)?;
        out.write_all(bytes_of(&header))?;
        io::copy(&mut loaded.skipping(size_of::<Header>()), out)?;
        out.write_all(&tail)
    }

    /// The table of their names comes last.
    fn sections(&self) -> io::Result<Vec<NewSection<'_>>> {
        let program = self.program;
        let with_symbols = [program].into_iter().chain(self.debug).find(|file| file.has(SYMBOLS));
        let symbol_names = program.find(SYMBOLS).map(|(_, header)| header.sh_link.get(ENDIAN) as usize);
        let is_dropped = |index: usize, (name, header): &(String, SectionHeader)| {
            let is_made_anew =
                [NAMES, SYMBOLS, self.added.0].contains(&name.as_str()) || symbol_names == Some(index);
            !is_loaded(header) && (is_made_anew || is_debug_information(name))
        };
        // Loaded symbols refer to loaded sections by number. So a removed section that comes before a loaded one leaves
        // an empty entry.
        let last_loaded = program.sections.iter().rposition(|(_, header)| is_loaded(header)).unwrap_or(0);
        let (mut sections, mut numbers) = (Vec::new(), Vec::new());
        for (index, section @ (name, header)) in program.sections.iter().enumerate() {
            numbers.push((!is_dropped(index, section)).then_some(sections.len() as u32));
            if !is_dropped(index, section) {
                let moves = !is_loaded(header) && end_of(header) > 0;
                let bytes = moves.then(|| read_whole(program.stored(header))).transpose()?;
                sections.push(NewSection { name, header: *header, bytes });
            } else if index < last_loaded {
                sections.push(NewSection { name: "", header: new_header(elf::SHT_NULL), bytes: None });
            }
        }
        if let Some(old) = program.sections.iter().position(|(name, _)| name == SYMBOLS) {
            numbers[old] = Some(sections.len() as u32);
        }
        let renumbered = |old: u32| numbers.get(old as usize).copied().flatten().unwrap_or(0);
        for NewSection { header, .. } in &mut sections {
            header.sh_link.set(ENDIAN, renumbered(header.sh_link.get(ENDIAN)));
            if header.sh_flags.get(ENDIAN).contains(elf::SHF_INFO_LINK)
                || header.sh_type.get(ENDIAN) == elf::SHT_RELA
            {
                header.sh_info.set(ENDIAN, renumbered(header.sh_info.get(ENDIAN)));
            }
        }
        if let Some(file) = with_symbols {
            let tables = symbols_of(file, &sections)?;
            sections.extend(tables);
        }
        let (name, bytes) = self.added;
        sections.push(NewSection {
            name,
            header: new_header(elf::SHT_PROGBITS),
            bytes: Some(bytes.to_vec()),
        });
        sections.push(NewSection { name: NAMES, header: new_header(elf::SHT_STRTAB), bytes: None });
        Ok(sections)
    }
}

/// The symbol table of `file` and its names, to follow these sections.
fn symbols_of<'a>(file: &Elf, sections: &[NewSection<'_>]) -> io::Result<[NewSection<'a>; 2]> {
    let mut header = file.find(SYMBOLS).ok_or_else(cut_off)?.1;
    let names_header = file.sections.get(header.sh_link.get(ENDIAN) as usize).ok_or_else(cut_off)?.1;
    let new_number = |(name, old): &(String, SectionHeader)| {
        let is_it = |new: &NewSection<'_>| new.name == name && new.header.sh_addr == old.sh_addr;
        sections.iter().position(is_it).map_or(elf::SHN_ABS, |number| SymbolSection(number as u16))
    };
    let numbers = Vec::from_iter(file.sections.iter().map(new_number));
    let (mut entries, mut bytes) = (file.plain(file.stored(&header).ok_or_else(cut_off)?), Vec::new());
    while let Ok(mut entry) = entries.record::<TableEntry>() {
        let old = entry.st_shndx.get(ENDIAN);
        entry.st_shndx.set(ENDIAN, numbers.get(usize::from(old.0)).copied().unwrap_or(old));
        bytes.extend(bytes_of(&entry));
    }
    if bytes.len() as u64 != header.sh_size.get(ENDIAN) {
        return Err(cut_off());
    }
    header.sh_link.set(ENDIAN, sections.len() as u32 + 1);
    let names = read_whole(file.stored(&names_header))?;
    Ok([
        NewSection { name: SYMBOLS, header, bytes: Some(bytes) },
        NewSection { name: ".strtab", header: names_header, bytes: Some(names) },
    ])
}
