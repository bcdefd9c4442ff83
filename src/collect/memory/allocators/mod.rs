//! What each allocator has in use and keeps free, read from its records in memory.
//!
//! Asking the allocator would take its locks, and glibc holds them for most of a second on a fragmented heap. Each
//! reader takes its pages from the list of resident ones, so none is counted twice.

mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;

use std::ops::Range;

use crate::model::note::KeeperNote;
use crate::model::order::Order;
use crate::model::resident::MemoryReading;
use crate::sys::native::memory::PAGE;
use crate::sys::pace;
use crate::sys::time_limit::TimeLimit;
use crate::target::RegionKind;
use crate::values::{Memory, ResidentPages};

struct Heaps<'h, 'm> {
    memory: &'h mut Memory<'m>,
    /// The pages that nobody has yet been found to have.
    pages: ResidentPages,
    deadline: TimeLimit,
    steps: u64,
    is_cut: bool,
    has_missed_an_arena: bool,
}

pub(super) fn read(
    memory: &mut Memory<'_>,
    pages: ResidentPages,
    deadline: TimeLimit,
    reading: &mut MemoryReading,
) {
    memory.refresh();
    let mut heaps = Heaps { memory, pages, deadline, steps: 0, is_cut: false, has_missed_an_arena: false };
    reading
        .allocators
        .extend([heaps.jemalloc(), heaps.mimalloc(), heaps.glibc(), heaps.musl()].into_iter().flatten());
    reading.allocators.order_by_key(|figures| std::cmp::Reverse(figures.in_use_bytes));
    reading.stack_bytes = heaps.regions(RegionKind::Stack).iter().map(|stack| heaps.pages.take(stack)).sum();
    reading.has_all_allocators = !heaps.is_cut && !heaps.has_missed_an_arena;
    reading.notes.extend(heaps.has_missed_an_arena.then(|| KeeperNote::AllocatorsUnread.into()));
    reading.notes.extend(heaps.is_cut.then(|| KeeperNote::FreeBlocksCut.into()));
}

impl Heaps<'_, '_> {
    /// To be called for each step of a long loop.
    fn has_time(&mut self) -> bool {
        self.steps += 1;
        if self.steps.is_multiple_of(256) {
            pace::rest();
            self.is_cut |= self.deadline.is_over();
        }
        !self.is_cut
    }

    fn regions(&self, kind: RegionKind) -> Vec<Range<u64>> {
        let regions = self.memory.regions.iter().filter(|region| region.kind == kind);
        regions.map(|region| region.range.clone()).collect()
    }

    /// The first words of each record in the resident pages of `range`, with its address.
    fn for_each_record<const WORDS: usize>(
        &mut self,
        mut range: Range<u64>,
        record_bytes: usize,
        mut each: impl FnMut(&mut Self, u64, [u64; WORDS]),
    ) {
        while let Some(page) = self.pages.first_in(&range).filter(|_| self.has_time()) {
            for address in (page..range.end.min(page + PAGE)).step_by(record_bytes) {
                if let Some(words) = self.memory.words(address) {
                    each(self, address, words);
                }
            }
            range.start = page + PAGE;
        }
    }
}
