//! The memory of a core file. What the process had not changed is left out of it, and is read from the modules' files.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{SeekFrom, seek};

use crate::sys::native::memory::PAGE;
use crate::target::regions::follows_guard;
use crate::target::{Region, RegionKind};

/// One mapping of the process.
pub(super) struct Segment {
    pub(super) range: Range<u64>,
    pub(super) offset: u64,
    /// How many of the segment's first bytes the kernel meant to write, and how many of them the file has.
    pub(super) promised: u64,
    pub(super) stored: u64,
    pub(super) is_writable: bool,
}

pub(in crate::target) struct Segments {
    file: File,
    /// The segments, in order of address. No two overlap.
    all: Vec<Segment>,
    /// For each loaded part of a module, by its first address: its end, its file and its offset in the file.
    of_modules: BTreeMap<u64, (u64, Arc<File>, u64)>,
}

impl Segments {
    pub(super) fn new(file: File, all: Vec<Segment>) -> Self {
        Self { file, all, of_modules: BTreeMap::new() }
    }

    pub(super) fn add_part_of_module(&mut self, range: Range<u64>, file: &Arc<File>, offset: u64) {
        self.of_modules.insert(range.start, (range.end, Arc::clone(file), offset));
    }

    pub(super) fn starts(&self) -> impl Iterator<Item = u64> {
        self.all.iter().map(|segment| segment.range.start)
    }

    /// How much the file lacks, as it was cut off.
    pub(super) fn missing_bytes(&self) -> u64 {
        self.all.iter().map(|segment| segment.promised - segment.stored).fold(0, u64::saturating_add)
    }

    /// The segments that end above `address`.
    fn from(&self, address: u64) -> &[Segment] {
        &self.all[self.all.partition_point(|segment| segment.range.end <= address)..]
    }

    /// Returns how many bytes were copied.
    pub(in crate::target) fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut copied = 0;
        while let Some((file, offset, length)) =
            address.checked_add(copied as u64).filter(|_| copied < into.len()).and_then(|at| self.find(at))
        {
            let rest = &mut into[copied..];
            let length = length.min(rest.len() as u64) as usize;
            match file.read_at(&mut rest[..length], offset) {
                Ok(0) | Err(_) => break,
                Ok(read) => copied += read,
            }
        }
        copied
    }

    /// The file and the offset of the byte at `address`, and how many bytes follow there.
    fn find(&self, address: u64) -> Option<(&File, u64, u64)> {
        let mut next = self.from(address).iter();
        if let Some(segment) = next.clone().next().filter(|segment| segment.range.contains(&address)) {
            let inside = address - segment.range.start;
            if inside < segment.stored {
                return Some((&self.file, segment.offset + inside, segment.stored - inside));
            }
            // What is cut off may differ from the module's file.
            (inside >= segment.promised).then_some(())?;
        }
        let (start, (end, file, offset)) = self.of_modules.range(..=address).next_back()?;
        let following = next.find(|segment| segment.range.start > address);
        let end = following.map_or(*end, |segment| segment.range.start.min(*end));
        (address < end).then(|| (&**file, offset + (address - start), end - address))
    }

    /// The pages of `range` that the file has. The kernel leaves holes for pages that were never used.
    pub(super) fn stored_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        for segment in self.from(range.start).iter().take_while(|segment| segment.range.start < range.end) {
            let Segment { range: Range { start, .. }, offset, stored, .. } = *segment;
            let (mut at, end) = (range.start.saturating_sub(start), stored.min(range.end - start));
            while at < end {
                let data = match seek(&self.file, SeekFrom::Data(offset + at)) {
                    Err(rustix::io::Errno::NXIO) => break,
                    data => data.map_or(at, |data| data.saturating_sub(offset).max(at)),
                };
                let hole = seek(&self.file, SeekFrom::Hole(offset + data));
                at = hole.map_or(end, |hole| {
                    hole.saturating_sub(offset).max(data + 1).next_multiple_of(PAGE).min(end)
                });
                found.extend((data < at).then_some(start + data - data % PAGE..start + at));
            }
        }
        found
    }

    /// `files` are the mappings of files, and each of `in_stacks` is an address in a stack.
    pub(super) fn regions(&self, mut files: Vec<Range<u64>>, mut in_stacks: Vec<u64>) -> Vec<Region> {
        files.sort_by_key(|range| range.start);
        files.dedup_by(|later, earlier| later.start < earlier.end);
        in_stacks.sort_unstable();
        let is_of_file = |range: &Range<u64>| {
            files
                .get(files.partition_point(|file| file.end <= range.start))
                .is_some_and(|it| it.start < range.end)
        };
        let mut regions = Vec::new();
        for (index, Segment { range, stored, .. }) in
            self.all.iter().enumerate().filter(|(_, it)| it.is_writable)
        {
            let below =
                self.all[..index].last().filter(|below| !below.is_writable && !is_of_file(&below.range));
            let next_in_stack = in_stacks.get(in_stacks.partition_point(|address| *address < range.start));
            let is_stack = below.is_some_and(|below| follows_guard(&below.range, range.start))
                || next_in_stack.is_some_and(|address| range.contains(address));
            let kind = if is_stack { RegionKind::Stack } else { RegionKind::Heap };
            let range = range.start..range.start + stored - stored % PAGE;
            regions.extend((!range.is_empty() && !is_of_file(&range)).then_some(Region { range, kind }));
        }
        regions.extend(files.into_iter().map(|range| Region { range, kind: RegionKind::File }));
        regions.sort_by_key(|region| region.range.start);
        regions
    }
}
