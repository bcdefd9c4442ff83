//! Where the variables of a module lie, by its headers in memory.

use std::ops::Range;

use object::elf;

use crate::values::Memory;

/// A module's header lies at the start of one of the last few mappings up to its code.
const MAPPINGS: usize = 4;
const MAX_SEGMENTS: u64 = 64;
/// Where the ELF header has the offset of the program headers, where it has their number, and the size of one program
/// header.
const SEGMENTS: (u64, u64, u64) = (32, 56, 56);

/// The writable segments of each loaded module for which `is_wanted` holds.
pub(super) fn of_modules(
    memory: &mut Memory<'_>,
    is_wanted: impl Fn(&crate::model::Module) -> bool,
) -> Vec<Range<u64>> {
    let (code, table) = (memory.target.code(), memory.target.frame_table());
    let wanted = (1..).zip(&table.modules).filter(|(_, module)| is_wanted(module));
    let loaded = wanted.filter_map(|(number, _)| code.numbered(number));
    loaded.filter_map(|loaded| writable(memory, loaded.code.start, loaded.bias)).flatten().collect()
}

fn writable(memory: &mut Memory<'_>, code: u64, bias: u64) -> Option<Vec<Range<u64>>> {
    let before = &memory.regions[..memory.regions.partition_point(|region| region.range.start <= code)];
    let starts = Vec::from_iter(before.iter().rev().take(MAPPINGS).map(|region| region.range.start));
    let magic = u64::from(u32::from_le_bytes(elf::ELFMAG));
    let header = starts.into_iter().find(|start| memory.number(*start, 4) == Some(magic))?;
    let first = header.wrapping_add(memory.word(header + SEGMENTS.0)?);
    let count = memory.number(header + SEGMENTS.1, 2)?.min(MAX_SEGMENTS);
    let segment = |index: u64| {
        let [kind_and_flags, _, address, _, _, size] =
            memory.words(first.wrapping_add(index * SEGMENTS.2))?;
        let is_writable =
            kind_and_flags as u32 == elf::PT_LOAD.0 && (kind_and_flags >> 32) as u32 & elf::PF_W.0 != 0;
        let start = address.wrapping_add(bias).checked_next_multiple_of(8)?;
        is_writable.then_some(start..address.wrapping_add(bias).checked_add(size)?)
    };
    Some((0..count).filter_map(segment).collect())
}
