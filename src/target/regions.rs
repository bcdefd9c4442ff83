//! A process's memory as the kernel lists it: what is mapped, and which pages are in use.

use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;

use crate::layouts::glibc;
use crate::model::Budget;
use crate::sys::maps::{self, Map};
use crate::sys::pace;
use crate::sys::process::{self, Process};

/// Bits of a page's word in `pagemap`: <https://docs.kernel.org/admin-guide/mm/pagemap.html>.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const GUARD: u64 = 1 << 58;

/// A guard below a stack is no longer than this.
const GUARD_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) range: Range<u64>,
    pub(crate) kind: RegionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RegionKind {
    Heap,
    /// The region lies above a guard, as a stack does. The kernel may have joined some heap to its top.
    Stack,
    File,
    /// Searching it could take much memory, as [nothing tells which pages are in use](super::without_pagemap).
    Sparse {
        may_hold_heap: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Residence {
    InMemory,
    /// The page is swapped out, or is being moved for a moment.
    Swapped,
}

/// The regions of a process, in the order of their addresses. No two overlap.
pub(super) fn read(of: Process) -> io::Result<Vec<Region>> {
    let most = Budget::of(process::memory_headroom()).mappings();
    let (pagemap, has_swapped) = (File::open(of.file("pagemap")), has_swapped(of));
    let is_missing = pagemap.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let is_guard_page = |address: u64| {
        let mut word = [0; 8];
        let read =
            pagemap.as_ref().map(|file| file.read_exact_at(&mut word, address / process::page_size() * 8));
        // Before Linux 6.15 a guard page reads only as swapped out.
        let marks = if has_swapped { GUARD } else { GUARD | SWAPPED };
        read.is_ok_and(|read| read.is_ok()) && u64::from_ne_bytes(word) & marks != 0
    };
    let mut list = List::default();
    let too_many = maps::for_each(of, |map| {
        pace::rest();
        list.add(&map, is_guard_page);
        if list.regions.len() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    match too_many {
        Some(()) => Err(io::Error::new(io::ErrorKind::OutOfMemory, "memory is short for so many mappings")),
        None if is_missing => {
            super::without_pagemap::mark_sparse(of, &mut list.regions).map(|()| list.regions)
        }
        None => Ok(list.regions),
    }
}

pub(super) fn has_swapped(of: Process) -> bool {
    process::sizes(&of.file("status")).get("VmSwap").is_some_and(|bytes| *bytes > 0)
}

#[derive(Default)]
struct List {
    regions: Vec<Region>,
    /// The last mapping, if it may be a guard.
    guard: Option<Range<u64>>,
}

/// Whether a mapping at `start` is a stack, by the mapping below it that cannot be used.
pub(super) fn follows_guard(below: &Range<u64>, start: u64) -> bool {
    below.end == start && below.end - below.start <= GUARD_BYTES && !start.is_multiple_of(glibc::ARENA_BYTES)
}

impl List {
    fn add(&mut self, map: &Map<'_>, is_guard_page: impl Fn(u64) -> bool) {
        let range = &map.range;
        let follows_guard = self.guard.take().is_some_and(|below| follows_guard(&below, range.start));
        if !(map.rights.starts_with('r') && map.rights.ends_with('p')) {
            self.guard = Some(range.clone());
            return;
        }
        let kind = match map.name {
            [b'/', path @ ..] if !path.starts_with(b"anon_hugepage") => RegionKind::File,
            _ if !map.rights.contains('w') => return,
            b"[stack]" => RegionKind::Stack,
            // Newer glibc marks the guard inside the stack's own mapping, with `MADV_GUARD_INSTALL`.
            _ if follows_guard || is_guard_page(range.start) => RegionKind::Stack,
            _ => RegionKind::Heap,
        };
        // A mapping that grows while the list is read is listed again, from its start.
        let start = self.regions.last().map_or(0, |last| last.range.end).max(range.start);
        self.regions.extend((start < range.end).then_some(Region { range: start..range.end, kind }));
    }
}

/// `range` is whole pages, and takes a word of memory for each. Without a `pagemap`, all of it counts as in use.
pub(super) fn residence(of: Process, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Residence)>> {
    let pagemap = match File::open(of.file("pagemap")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(vec![(range, Residence::InMemory)]);
        }
        opened => opened?,
    };
    let page = process::page_size();
    let mut words = vec![0; ((range.end - range.start).div_ceil(page) * 8) as usize];
    pagemap.read_exact_at(&mut words, range.start / page * 8)?;
    let mut used: Vec<(Range<u64>, Residence)> = Vec::new();
    for (word, start) in words.as_chunks().0.iter().zip((range.start..).step_by(page as usize)) {
        let residence = match u64::from_ne_bytes(*word) {
            word if word & PRESENT != 0 => Residence::InMemory,
            word if word & (SWAPPED | GUARD) == SWAPPED => Residence::Swapped,
            _ => continue,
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
        let mut list = List::default();
        for line in lines.map(|line| format!("{line} 00000000 00:00 0 \n")) {
            list.add(&Map::parse(line.as_bytes()).unwrap(), |_| false);
        }
        let ranges = Vec::from_iter(list.regions.into_iter().map(|region| region.range));
        assert_eq!(ranges, [0x4000..0x6000, 0x6000..0x9000, 0xf000..0x10000]);
    }

    #[test]
    #[ignore = "needs Linux 6.15"]
    #[allow(unsafe_code)]
    fn a_stack_whose_guard_is_inside_its_mapping_is_a_stack() {
        const MADV_GUARD_INSTALL: i32 = 102;
        let (page, flags) = (process::page_size() as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: all calls are on a new mapping, which nothing else uses.
        let start = unsafe {
            // Read-only ends keep the stack apart from its neighbours, and are not taken for guards.
            let all = libc::mmap(std::ptr::null_mut(), 18 * page, libc::PROT_READ, flags, -1, 0);
            let stack = all.byte_add(page);
            assert_eq!(libc::mprotect(stack, 16 * page, libc::PROT_READ | libc::PROT_WRITE), 0);
            assert_eq!(libc::madvise(stack, page, MADV_GUARD_INSTALL), 0);
            stack.addr() as u64
        };
        let stack =
            read(Process::THIS).unwrap().into_iter().find(|region| region.range.start == start).unwrap();
        assert!(stack.kind == RegionKind::Stack);
        assert!(residence(Process::THIS, stack.range).unwrap().is_empty());
    }
}
