//! What unwinding needs of a module of another process or of a core file: its segments, build id and tables.
//!
//! Every number in it is untrusted, so each read is bounded and no sum may overflow.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::FileHeader;
use object::{NativeEndian, Pod};

use crate::sys::native::loader::{Bytes, build_id_among};
use crate::sys::native::other::{Mapping, read_memory};
use crate::sys::thread::Tid;
use crate::target::code_map::{UnwindTables, parse_index};
use crate::target::core_file::Segments;

const ENDIAN: NativeEndian = NativeEndian {};
const MOST_TABLE_BYTES: u64 = 256 << 20;
const MOST_NOTES: usize = 8;
const MOST_NOTE_BYTES: u64 = 64 << 10;
/// No address of a file is higher, nor any length.
const LIMIT: u64 = 1 << 47;

/// Where a module is read from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    File(&'a File),
    /// The memory of a live process, and the address of the module's first byte.
    Memory(Tid, u64),
    /// A core file, and the address of the module's first byte.
    Core(&'a Segments, u64),
}

pub(super) struct Image<'a> {
    source: Source<'a>,
    header: FileHeader64<NativeEndian>,
    segments: Vec<ProgramHeader64<NativeEndian>>,
}

/// A part of the file that is loaded.
pub(super) struct Segment {
    pub(super) addresses: Range<u64>,
    pub(super) offset: u64,
}

impl Segment {
    /// What is added to the file's addresses, if `mapping` holds a part of this segment.
    pub(super) fn bias_in(&self, mapping: &Mapping) -> Option<u64> {
        let mapped = mapping.offset..mapping.offset.checked_add(mapping.range.end - mapping.range.start)?;
        let overlaps = mapped.start < self.offset + (self.addresses.end - self.addresses.start)
            && self.offset < mapped.end;
        overlaps.then(|| {
            mapping
                .range
                .start
                .wrapping_sub(mapping.offset)
                .wrapping_add(self.offset)
                .wrapping_sub(self.addresses.start)
        })
    }
}

impl Source<'_> {
    fn read(self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= MOST_TABLE_BYTES).then_some(length as usize)?];
        match self {
            Self::File(file) => file.read_exact_at(&mut bytes, offset).ok()?,
            Self::Core(segments, start) => {
                (segments.read(start.checked_add(offset)?, &mut bytes) == bytes.len()).then_some(())?
            }
            Self::Memory(tid, start) => {
                _ = read_memory(tid, start.checked_add(offset)?, &mut bytes)
                    .ok()
                    .filter(|read| *read == length as usize)?
            }
        }
        Some(bytes)
    }

    fn records<T: Pod>(self, offset: u64, count: u16) -> Option<Vec<T>> {
        let bytes = self.read(offset, u64::from(count) * size_of::<T>() as u64)?;
        Some(object::slice_from_all_bytes(&bytes).ok()?.to_vec())
    }
}

impl<'a> Image<'a> {
    /// `None` unless it is a 64-bit ELF file.
    pub(super) fn open(source: Source<'a>) -> Option<Self> {
        let header: FileHeader64<NativeEndian> =
            source.records(0, 1)?.pop().filter(FileHeader::is_supported)?;
        let mut segments: Vec<ProgramHeader64<NativeEndian>> =
            source.records(header.e_phoff.get(ENDIAN), header.e_phnum.get(ENDIAN).min(256))?;
        segments.retain(|segment| {
            [segment.p_vaddr, segment.p_offset, segment.p_filesz]
                .iter()
                .all(|number| number.get(ENDIAN) < LIMIT)
        });
        Some(Self { source, header, segments })
    }

    fn loads(&self) -> impl Iterator<Item = &ProgramHeader64<NativeEndian>> {
        self.segments.iter().filter(|segment| segment.p_type.get(ENDIAN) == elf::PT_LOAD)
    }

    /// The address in the file at which its first byte is loaded.
    pub(super) fn first_address(&self) -> Option<u64> {
        self.loads()
            .next()
            .and_then(|first| first.p_vaddr.get(ENDIAN).checked_sub(first.p_offset.get(ENDIAN)))
    }

    /// Whether the two lay out their segments alike. It tells builds apart where there is no build id.
    pub(super) fn has_segments_of(&self, other: &Image<'_>) -> bool {
        object::bytes_of_slice(&self.segments) == object::bytes_of_slice(&other.segments)
            && self.entry_point() == other.entry_point()
    }

    /// False for a debug file, which describes the code but has left it out.
    pub(super) fn has_its_code(&self) -> bool {
        let is_left_out = |section: &SectionHeader64<NativeEndian>| {
            section.sh_type.get(ENDIAN) == elf::SHT_NOBITS
                && section.sh_flags.get(ENDIAN).contains(elf::SHF_EXECINSTR)
        };
        !self.sections().unwrap_or_default().iter().any(is_left_out)
    }

    fn sections(&self) -> Option<Vec<SectionHeader64<NativeEndian>>> {
        self.source.records(self.header.e_shoff.get(ENDIAN), self.header.e_shnum.get(ENDIAN))
    }

    pub(super) fn entry_point(&self) -> u64 {
        self.header.e_entry.get(ENDIAN)
    }

    pub(super) fn code(&self) -> Vec<Segment> {
        self.segments_where(true)
    }

    pub(super) fn data(&self) -> Vec<Segment> {
        self.segments_where(false)
    }

    fn segments_where(&self, is_code: bool) -> Vec<Segment> {
        let code = |segment: &ProgramHeader64<NativeEndian>| {
            let start = segment.p_vaddr.get(ENDIAN);
            Segment {
                addresses: start..start + segment.p_filesz.get(ENDIAN),
                offset: segment.p_offset.get(ENDIAN),
            }
        };
        self.loads()
            .filter(|segment| segment.p_flags.get(ENDIAN).contains(elf::PF_X) == is_code)
            .map(code)
            .collect()
    }

    /// The bytes from a file's `address` on, up to `most` or the end of the segment.
    fn bytes_from(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        let first = self.loads().next()?;
        let (offset, length) = self.loads().find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr.get(ENDIAN))?;
            let length = segment.p_filesz.get(ENDIAN).checked_sub(inside).filter(|length| *length > 0)?;
            Some((segment.p_offset.get(ENDIAN) + inside, length.min(most)))
        })?;
        match self.source {
            Source::File(_) => self.source.read(offset, length),
            Source::Memory(..) | Source::Core(..) => self
                .source
                .read((address + first.p_offset.get(ENDIAN)).checked_sub(first.p_vaddr.get(ENDIAN))?, length),
        }
    }

    pub(super) fn build_id(&self) -> Option<Vec<u8>> {
        self.segments
            .iter()
            .filter(|segment| segment.p_type.get(ENDIAN) == elf::PT_NOTE)
            .take(MOST_NOTES)
            .find_map(|segment| {
                let bytes = self.bytes_from(
                    segment.p_vaddr.get(ENDIAN),
                    segment.p_filesz.get(ENDIAN).min(MOST_NOTE_BYTES),
                )?;
                build_id_among(&bytes, segment.p_align.get(ENDIAN)).map(<[u8]>::to_vec)
            })
    }

    pub(super) fn unwind_tables(&self) -> Option<UnwindTables> {
        let Some(segment) =
            self.segments.iter().find(|segment| segment.p_type.get(ENDIAN) == elf::PT_GNU_EH_FRAME)
        else {
            return self.tables_without_index();
        };
        let address = segment.p_vaddr.get(ENDIAN);
        let index = (address, Bytes::Copied(self.bytes_from(address, segment.p_filesz.get(ENDIAN))?.into()));
        let start = parse_index(&index)?.0.eh_frame_ptr().direct().ok()?;
        Some(UnwindTables {
            index,
            frames: (start, Bytes::Copied(self.bytes_from(start, MOST_TABLE_BYTES)?.into())),
        })
    }

    /// GCC links a static program without `.eh_frame_hdr`, so one is made here.
    fn tables_without_index(&self) -> Option<UnwindTables> {
        let sections = self.sections()?;
        let names = sections.get(usize::from(self.header.e_shstrndx.get(ENDIAN).0))?;
        let names = self.source.read(names.sh_offset.get(ENDIAN), names.sh_size.get(ENDIAN))?;
        let section = sections.iter().find(|section| {
            names
                .get(section.sh_name.get(ENDIAN) as usize..)
                .is_some_and(|name| name.starts_with(b".eh_frame\0"))
        })?;
        let start = section.sh_addr.get(ENDIAN);
        let bytes = self.bytes_from(start, section.sh_size.get(ENDIAN))?;
        let (frames, bases) =
            (EhFrame::new(&bytes, gimli::NativeEndian), BaseAddresses::default().set_eh_frame(start));
        let (mut entries, mut rows) = (frames.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                rows.push([entry.initial_address(), entry.offset() as u64]);
            }
        }
        Some(UnwindTables::with_new_index(start, bytes, rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_gives_less_or_nothing() {
        let whole = std::fs::read("/bin/true").unwrap();
        let (file, mut random) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(17));
        let read = |bytes: &[u8]| {
            file.write_all_at(bytes, 0).unwrap();
            let image = Image::open(Source::File(&file))?;
            Some((image.code().len(), image.build_id(), image.unwind_tables().is_some()))
        };
        assert!(matches!(read(&whole), Some((1.., _, true))));
        let survivors = (0..500).filter(|_| {
            let mut bytes = whole.clone();
            (0..12).for_each(|_| bytes[random.usize(..900)] = random.choice([0, 1, 0x7f, 0xff]).unwrap());
            read(&bytes).is_some()
        });
        assert!(survivors.count() > 100);
    }
}
