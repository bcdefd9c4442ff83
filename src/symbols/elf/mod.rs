//! An ELF file's headers, and the way to its sections.
//!
//! `object` gives the records. Its own readers want a whole section in memory, which we cannot afford.

#[cfg(outside)]
mod rewrite;
mod section;
mod storage;
mod unpack;

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{Reader, Result};
use object::NativeEndian;
use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, NoteIterator};

#[cfg(outside)]
pub(super) use rewrite::Rewritten;
pub(super) use section::{Cursor, MAX_TEXT};
use storage::Extent;
use unpack::Packing;

use super::reading::{Lease, MALLOC_OVERHEAD, Order, Reading};

/// Loaded code has this machine's byte order.
pub(super) const ENDIAN: NativeEndian = NativeEndian {};

type Header = FileHeader64<NativeEndian>;
type SectionHeader = SectionHeader64<NativeEndian>;
pub(super) type TableEntry = Sym64<NativeEndian>;

pub(super) struct Elf {
    pub(super) path: PathBuf,
    pub(super) reading: Rc<Reading>,
    whole: Extent,
    header: Header,
    sections: Vec<(String, SectionHeader)>,
    lease: Lease,
}

impl Elf {
    /// `None` unless there is an ELF file at `path`.
    pub(super) fn open(path: &Path, reading: &Rc<Reading>) -> Option<Self> {
        Self::parse(Extent::open(path, reading)?, path, reading)
    }

    fn parse(whole: Extent, path: &Path, reading: &Rc<Reading>) -> Option<Self> {
        let mut start = Cursor::plain(whole.clone(), reading);
        let header = start.clone().record().ok().filter(Header::is_supported)?;
        let (path, reading, lease) = (path.to_owned(), Rc::clone(reading), reading.lease(0).ok()?);
        let mut file = Self { path, reading, whole, header, sections: Vec::new(), lease };
        start.skip(header.e_shoff.get(ENDIAN) as usize).ok()?;
        file.read_section_headers(start).ok().map(|()| file)
    }

    fn read_section_headers(&mut self, mut table: Cursor) -> Result<()> {
        for _ in 0..self.header.e_shnum.get(ENDIAN) {
            self.lease.grow_by_one::<(String, SectionHeader)>()?;
            self.sections.push((String::new(), table.record()?));
        }
        let Some((_, names)) = self.sections.get(usize::from(self.header.e_shstrndx.get(ENDIAN).0)) else {
            return Ok(());
        };
        let names = self.plain(self.stored(names).ok_or(gimli::Error::UnsupportedOffset)?);
        for (name, header) in &mut self.sections {
            *name = names.skipping(header.sh_name.get(ENDIAN) as usize)?.text()?;
            self.lease.grow(name.len() + MALLOC_OVERHEAD)?;
        }
        Ok(())
    }

    pub(super) fn inode(&self) -> Option<u64> {
        self.whole.inode()
    }

    pub(super) fn build_id(&self) -> Option<Vec<u8>> {
        let search = |stored: Extent, align: u64| {
            let notes = self.plain(stored);
            let notes = notes.to_slice().ok()?;
            let notes = NoteIterator::<Header>::new(ENDIAN, align, &notes).ok()?;
            let mut notes = notes.map_while(|note| note.ok()).filter(|note| note.name() == elf::ELF_NOTE_GNU);
            notes.find(|note| note.n_type(ENDIAN) == elf::NT_GNU_BUILD_ID).map(|note| note.desc().to_vec())
        };
        let sections = self.sections.iter().map(|(_, header)| header);
        let mut notes = sections.filter(|header| header.sh_type.get(ENDIAN) == elf::SHT_NOTE);
        if !self.sections.is_empty() {
            return notes.find_map(|header| search(self.stored(header)?, header.sh_addralign.get(ENDIAN)));
        }
        self.segments(elf::PT_NOTE).find_map(|notes| {
            let stored = self.whole.part(notes.p_offset.get(ENDIAN), notes.p_filesz.get(ENDIAN))?;
            search(stored, notes.p_align.get(ENDIAN))
        })
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = ProgramHeader64<NativeEndian>> {
        self.all_segments().filter(move |segment| segment.p_type.get(ENDIAN) == kind)
    }

    fn all_segments(&self) -> impl Iterator<Item = ProgramHeader64<NativeEndian>> {
        let mut table = self.plain(self.whole.skipping(self.header.e_phoff.get(ENDIAN) as usize));
        (0..self.header.e_phnum.get(ENDIAN))
            .map_while(move |_| table.record::<ProgramHeader64<NativeEndian>>().ok())
    }

    /// The span of its code. A debug file has none of the code, but still tells where it lies.
    #[cfg(feature = "cli")]
    pub(super) fn code(&self) -> Option<std::ops::Range<u64>> {
        let code =
            || self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags.get(ENDIAN).contains(elf::PF_X));
        let (first, last) = (code().next()?, code().last()?);
        Some(first.p_vaddr.get(ENDIAN)..last.p_vaddr.get(ENDIAN).checked_add(last.p_memsz.get(ENDIAN))?)
    }

    /// The checksum by which a debug link knows its file.
    pub(super) fn crc(&self) -> Option<u32> {
        let mut crc = flate2::Crc::new();
        let summed = self.plain(self.whole.clone()).scan(|bytes| {
            crc.update(bytes);
            true
        });
        summed.ok().map(|()| crc.sum())
    }

    /// Whether the section has these bytes anywhere.
    pub(super) fn holds(&self, section: &str, wanted: &[u8]) -> Result<bool> {
        let (finder, mut seam, mut is_found) = (memchr::memmem::Finder::new(wanted), Vec::new(), false);
        self.section(section)?.scan(|bytes| {
            // A match may begin in one piece and end in the next.
            seam.extend_from_slice(&bytes[..bytes.len().min(wanted.len())]);
            is_found = finder.find(&seam).or_else(|| finder.find(bytes)).is_some();
            seam = bytes[bytes.len().saturating_sub(wanted.len())..].to_vec();
            !is_found
        })?;
        Ok(is_found)
    }

    /// The name and checksum of the debug file.
    pub(super) fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let link = self.section(".gnu_debuglink").ok()?;
        let name = link.until_zero().ok()?;
        let crc = link.skipping((name.len() + 1).next_multiple_of(4)).ok()?.read_u32().ok()?;
        Some((OsString::from_vec(name).into(), crc))
    }

    /// The path and id of the file that `dwz` made of what several programs share. In that file
    /// itself, the path is empty.
    pub(super) fn shared_link(&self) -> Option<(PathBuf, Vec<u8>)> {
        let is_standard = self.has(".debug_sup");
        let mut link = self.section(if is_standard { ".debug_sup" } else { ".gnu_debugaltlink" }).ok()?;
        // The standard form starts with a version and a flag, and counts the bytes of the id.
        link.skip(if is_standard { 3 } else { 0 }).ok()?;
        let path = link.read_null_terminated_slice().ok()?.until_zero().ok()?;
        if is_standard {
            link.skip_leb128().ok()?;
        }
        Some((OsString::from_vec(path).into(), link.to_slice().ok()?.into_owned()))
    }

    /// The small file of symbols that Fedora and its kin keep inside a stripped one.
    pub(super) fn embedded(&self) -> Result<Option<Self>> {
        let Some(stored) = self.find(".gnu_debugdata").and_then(|(_, header)| self.stored(header)) else {
            return Ok(None);
        };
        Ok(Self::parse(unpack::xz(&stored, &self.reading)?, &self.path, &self.reading))
    }

    /// The entries of `.symtab` or `.dynsym`, and their names.
    pub(super) fn symbol_table(&self, name: &str) -> Result<Option<(Cursor, Cursor)>> {
        let Some(table) = self.find(name) else { return Ok(None) };
        let names = self.sections.get(table.1.sh_link.get(ENDIAN) as usize);
        let names = names.ok_or_else(|| self.reading.unreadable(format_args!("{name} has no names")))?;
        Ok(Some((self.contents(table)?, self.contents(names)?)))
    }

    /// Where a section lies in memory. A debug file tells that too.
    pub(super) fn addresses_of(&self, wanted: &str) -> std::ops::Range<u64> {
        let Some((_, header)) = self.sections.iter().find(|(name, _)| name == wanted) else { return 0..0 };
        let start = header.sh_addr.get(ENDIAN);
        start..start.saturating_add(header.sh_size.get(ENDIAN))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// Empty where there is no such section.
    pub(super) fn section(&self, name: &str) -> Result<Cursor> {
        self.find(name).map_or_else(|| Ok(self.nothing()), |section| self.contents(section))
    }

    pub(super) fn nothing(&self) -> Cursor {
        self.plain(self.whole.skipping(usize::MAX))
    }

    fn find(&self, wanted: &str) -> Option<&(String, SectionHeader)> {
        self.sections.iter().find(|(name, header)| {
            let is_it = name == wanted || name.strip_prefix(".z").is_some_and(|rest| rest == &wanted[1..]);
            is_it && header.sh_type.get(ENDIAN) != elf::SHT_NOBITS
        })
    }

    fn stored(&self, header: &SectionHeader) -> Option<Extent> {
        self.whole.part(header.sh_offset.get(ENDIAN), header.sh_size.get(ENDIAN))
    }

    fn plain(&self, stored: Extent) -> Cursor {
        Cursor::plain(stored, &self.reading)
    }

    fn contents(&self, (name, header): &(String, SectionHeader)) -> Result<Cursor> {
        let cut_off = || self.reading.unreadable(format_args!("{name} is cut off"));
        let mut stored = self.stored(header).ok_or_else(cut_off)?;
        let (packing, size) = if header.sh_flags.get(ENDIAN).contains(elf::SHF_COMPRESSED) {
            let header: CompressionHeader64<NativeEndian> = self.plain(stored.clone()).record()?;
            stored = stored.skipping(size_of_val(&header));
            let packing = match header.ch_type.get(ENDIAN) {
                elf::ELFCOMPRESS_ZLIB => Packing::Zlib,
                elf::ELFCOMPRESS_ZSTD => Packing::Zstd,
                _ => {
                    let why = format_args!("{name} is compressed with neither zlib nor zstd");
                    return Err(self.reading.unreadable(why));
                }
            };
            (packing, header.ch_size.get(ENDIAN))
        } else if name.starts_with(".zdebug") {
            // The older form: "ZLIB", and the size with its highest byte first.
            let mut size = [0; 8];
            stored = stored.skipping(4);
            stored.read_exact(&mut size).map_err(|_| cut_off())?;
            (Packing::Zlib, u64::from_be_bytes(size))
        } else if self.reading.order == Order::Throughout {
            return Ok(Cursor::new(stored.clone(), None, stored.len(), usize::MAX, &self.reading));
        } else {
            return Ok(self.plain(stored));
        };
        // Entries refer back and forth within their unit, so the window should hold a whole one.
        let share = match (name.contains("debug_info"), name.ends_with("debug_str")) {
            (true, _) | (_, true) if self.reading.order == Order::Any => 3,
            (true, _) => 5,
            _ => 24,
        };
        let window = self.reading.allowed / share;
        Ok(Cursor::new(stored, Some(packing), size as usize, window, &self.reading))
    }
}
