//! Where in a core file the memory and the notes lie.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};

use super::segments::Segment;
use crate::sys::native::memory::PAGE;

const ENDIAN: NativeEndian = NativeEndian {};
pub(super) const START_BYTES: usize = 18;
/// Sixteen times as many mappings as Linux allows by default.
const MAX_SEGMENTS: u64 = 1 << 20;
/// `e_phnum` has this value where the number is too large for it. The first section's header then has the number.
const MANY_SEGMENTS: u16 = 0xffff;
/// No process has memory at or above this address, and no file is this long.
pub(super) const LIMIT: u64 = 1 << 56;

pub(super) struct Headers {
    /// The segments, in order of address. No two overlap.
    pub(super) loads: Vec<Segment>,
    /// Parts of the file.
    pub(super) notes: Vec<Range<u64>>,
}

/// Whether these bytes begin a core file, of any processor.
pub(super) fn is_core(start: &[u8]) -> bool {
    start.starts_with(&elf::ELFMAG) && matches!(start.get(16..START_BYTES), Some([4, 0] | [0, 4]))
}

fn record<T: object::Pod>(file: &File, offset: u64) -> Option<T> {
    let mut words = [0_u64; 8];
    let bytes = object::bytes_of_slice_mut(&mut words).get_mut(..size_of::<T>())?;
    file.read_exact_at(bytes, offset).ok()?;
    object::from_bytes(bytes).ok().map(|(record, _)| *record)
}

/// An error completes a sentence that starts with the file.
pub(super) fn read(file: &File) -> Result<Headers, String> {
    const CUT: &str = "is cut off or damaged within its headers; look at `ulimit -c`, or copy it again";
    let header: FileHeader64<NativeEndian> = record(file, 0).ok_or(CUT)?;
    let machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    if header.e_machine.get(ENDIAN) != machine || header.e_ident.class != elf::ELFCLASS64 {
        return Err(format!(
            "is not of a 64-bit {} process; read it on a machine with the same processor",
            std::env::consts::ARCH
        ));
    }
    let count = match header.e_phnum.get(ENDIAN) {
        MANY_SEGMENTS => {
            let first = record::<SectionHeader64<NativeEndian>>(file, header.e_shoff.get(ENDIAN));
            first.map_or(MANY_SEGMENTS.into(), |first| first.sh_info.get(ENDIAN).into())
        }
        count => u64::from(count),
    };
    let length = file.metadata().map_err(|error| format!("cannot be read: {error}"))?.len();
    let (mut loads, mut notes) = (Vec::new(), Vec::new());
    for index in 0..count.min(MAX_SEGMENTS) {
        let at =
            header.e_phoff.get(ENDIAN).checked_add(index * size_of::<ProgramHeader64<NativeEndian>>() as u64);
        let segment: ProgramHeader64<NativeEndian> = at.and_then(|at| record(file, at)).ok_or(CUT)?;
        let [address, size, offset, promised] =
            [segment.p_vaddr, segment.p_memsz, segment.p_offset, segment.p_filesz].map(|it| it.get(ENDIAN));
        if [address, size, offset, promised].iter().any(|number| *number >= LIMIT) {
            continue;
        }
        match segment.p_type.get(ENDIAN) {
            elf::PT_NOTE => notes.push(offset..offset + promised),
            elf::PT_LOAD if size > 0 && address % PAGE == 0 && size % PAGE == 0 => loads.push(Segment {
                range: address..address + size,
                offset,
                promised: promised.min(size),
                stored: promised.min(size).min(length.saturating_sub(offset)),
                is_writable: segment.p_flags.get(ENDIAN).contains(elf::PF_W),
            }),
            _ => {}
        }
    }
    loads.sort_by_key(|segment| segment.range.start);
    loads.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    // Segments that shared their bytes would make a small file take long to search.
    let mut left = length;
    loads.retain(|segment| left.checked_sub(segment.stored).map(|rest| left = rest).is_some());
    Ok(Headers { loads, notes })
}
