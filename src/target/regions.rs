//! A process's memory as the kernel lists it: what is mapped, and which pages are in use.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

use crate::sys::process::{self, Process};

/// A guard below a stack is no longer than this.
const GUARD_BYTES: u64 = 1 << 20;
/// glibc's arenas begin at a multiple of this, and may follow the unused end of another.
const ARENA_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) range: Range<u64>,
    pub(crate) kind: RegionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RegionKind {
    Heap,
    /// It lies above a guard, as a stack does. The kernel may have joined some heap to its top.
    Stack,
    File,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Residence {
    InMemory,
    /// Or being moved, for a moment.
    Swapped,
}

/// In the order of their addresses. No two overlap.
pub(super) fn read(of: Process) -> io::Result<Vec<Region>> {
    let maps = MemoryMaps::from_buf_read(process::read_text(of.file("maps"))?.as_bytes());
    maps.map(from_maps).map_err(|_| io::Error::other("the list of its mappings cannot be read"))
}

pub(super) fn has_swapped(of: Process) -> bool {
    process::sizes(&of.file("status")).get("VmSwap").is_some_and(|bytes| *bytes > 0)
}

fn from_maps(maps: MemoryMaps) -> Vec<Region> {
    let (mut regions, mut guard_end) = (Vec::<Region>::new(), None);
    for map in maps {
        let range = map.address.0..map.address.1;
        let is_guarded = guard_end.take() == Some(range.start) && range.start % ARENA_BYTES != 0;
        if !map.perms.contains(MMPermissions::READ | MMPermissions::PRIVATE) {
            guard_end = (range.end - range.start <= GUARD_BYTES).then_some(range.end);
            continue;
        }
        let kind = match &map.pathname {
            MMapPath::Path(path) if !path.to_string_lossy().starts_with("/anon_hugepage") => RegionKind::File,
            _ if !map.perms.contains(MMPermissions::WRITE) => continue,
            MMapPath::Stack => RegionKind::Stack,
            _ if is_guarded => RegionKind::Stack,
            _ => RegionKind::Heap,
        };
        // A mapping that grows while the list is read is listed again, from its start.
        let start = regions.last().map_or(0, |last| last.range.end).max(range.start);
        regions.extend((start < range.end).then_some(Region { range: start..range.end, kind }));
    }
    regions
}

/// `range` is whole pages, and takes a word of memory for each.
pub(super) fn residence(pagemap: &File, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
    let page = process::page_size();
    let mut words = vec![0; ((range.end - range.start).div_ceil(page) * 8) as usize];
    pagemap.read_exact_at(&mut words, range.start / page * 8)?;
    let mut used: Vec<(Range<u64>, Residence)> = Vec::new();
    for (word, start) in words.as_chunks().0.iter().zip((range.start..).step_by(page as usize)) {
        let residence = match u64::from_ne_bytes(*word) >> 62 {
            0 => continue,
            1 => Residence::Swapped,
            _ => Residence::InMemory,
        };
        match used.last_mut() {
            Some((last, alike)) if last.end == start && *alike == residence => last.end += page,
            _ => used.push((start..start + page, residence)),
        }
    }
    Ok(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_that_is_listed_again_counts_once() {
        let lines =
            ["4000-6000 rw-p", "4000-6000 rw-p", "4000-9000 rw-p", "9000-f000 ---p", "f000-10000 rw-p"];
        let text = lines.map(|line| format!("{line} 00000000 00:00 0 \n")).concat();
        let regions = from_maps(MemoryMaps::from_buf_read(text.as_bytes()).unwrap());
        let ranges = Vec::from_iter(regions.into_iter().map(|region| region.range));
        assert_eq!(ranges, [0x4000..0x6000, 0x6000..0x9000, 0xf000..0x10000]);
    }
}
