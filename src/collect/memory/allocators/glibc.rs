//! The figures of glibc's `malloc`, from its lists of free chunks.

use std::ops::Range;

use super::Heaps;
use crate::collect::memory::module_data;
use crate::layouts::allocators::glibc::{self as malloc, Arena, NEXT, PREVIOUS, SIZE};
use crate::layouts::glibc::{ARENA_BYTES, FILES};
use crate::model::resident::{AllocatorFigures, AllocatorName};
use crate::sys::native::memory::PAGE;
use crate::target::RegionKind;

const MAX_ARENAS: usize = 4096;
/// A list that changes while it is followed is begun again this often.
const TRIES: usize = 3;
/// The search for blocks that have their own mapping gives up after this many pages that begin no block.
const MAX_MISSES: usize = 8192;

/// Free resident bytes: first all of them, then the part that fills whole pages.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Free(u64, u64);

impl Heaps<'_, '_> {
    pub(super) fn glibc(&mut self) -> Option<AllocatorFigures> {
        let data = module_data::of_modules(self.memory, |module| {
            FILES.iter().any(|start| module.file_name().starts_with(start))
        });
        let first = data.iter().find_map(|range| Arena::find(range.clone(), |at| self.memory.word(at)));
        // A program whose `malloc` is another has never set up the first arena.
        let (mut arena, mut arenas) = (first?, Vec::new());
        while arenas.len() < MAX_ARENAS {
            let mut heaps = self.heaps_of(arena, arenas.is_empty());
            // The arena's top may have moved to pages that were not mapped a moment ago, so the reading is tried again.
            for _ in 0..TRIES {
                if heaps.is_empty() && !self.has_missed_an_arena {
                    self.memory.refresh();
                    heaps = self.heaps_of(arena, arenas.is_empty());
                }
            }
            self.has_missed_an_arena |= heaps.is_empty();
            arenas.push((arena, heaps));
            let next =
                self.memory.word(arena.next()).filter(|next| !data.iter().any(|range| range.contains(next)));
            let record = next.map(|next| next..next.saturating_add(malloc::ARENA_RECORD_BYTES));
            match record.and_then(|record| Arena::find(record, |at| self.memory.word(at))) {
                Some(next) if arenas.iter().all(|(known, _)| *known != next) => arena = next,
                _ => break,
            }
        }
        let mut figures = AllocatorFigures { name: AllocatorName::Glibc, ..Default::default() };
        for (arena, heaps) in arenas {
            let Free(free, returnable) = self.free_in(arena, &heaps);
            let resident: u64 = heaps.iter().map(|heap| self.pages.take(heap)).sum();
            figures.free_bytes += free.min(resident);
            figures.returnable_bytes += returnable.min(resident);
            figures.in_use_bytes += resident.saturating_sub(free);
        }
        figures.in_use_bytes += self.mapped_blocks();
        Some(figures)
    }

    fn heaps_of(&mut self, arena: Arena, is_first: bool) -> Vec<Range<u64>> {
        let Some(top) = self.memory.word(arena.top()) else { return Vec::new() };
        if is_first {
            // Until its first use, the top points into the arena itself.
            if top == arena.top() {
                return Vec::from([Range::default()]);
            }
            let end = self.size_of(top).and_then(|size| top.checked_add(size));
            let start =
                end.zip(self.memory.word(arena.system_bytes())).and_then(|(end, size)| end.checked_sub(size));
            return Vec::from_iter(start.zip(end).map(|(start, end)| start..end));
        }
        let mut heap = |start: u64| {
            let [owner, before, size] = malloc::HEAP_HEADER.map(|offset| self.memory.word(start + offset));
            let is_its =
                arena.top().wrapping_sub(owner?) < malloc::ARENA_RECORD_BYTES && size? <= ARENA_BYTES;
            is_its.then_some((start..start + size?, before?))
        };
        let newest = heap(top - top % ARENA_BYTES);
        let all = std::iter::successors(newest, |(_, before)| heap(before - before % ARENA_BYTES));
        all.take(MAX_ARENAS).map(|(range, _)| range).collect()
    }

    fn size_of(&mut self, chunk: u64) -> Option<u64> {
        let size = malloc::size_of_chunk(self.memory.word(chunk.checked_add(SIZE)?)?);
        (chunk.is_multiple_of(16) && size >= malloc::SMALLEST_CHUNK).then_some(size)
    }

    /// Adds a free chunk to `sum`. Returns its size, unless it is no chunk of these heaps.
    fn add_free(&mut self, chunk: u64, heaps: &[Range<u64>], sum: &mut Free) -> Option<u64> {
        let size = self.size_of(chunk)?;
        let end = chunk.checked_add(size)?;
        heaps.iter().find(|heap| heap.start <= chunk && end <= heap.end)?;
        if size < PAGE {
            sum.0 += size;
        } else {
            sum.0 += self.pages.bytes_in(&(chunk..end));
            sum.1 += self
                .pages
                .bytes_in(&((chunk + malloc::SMALLEST_CHUNK).next_multiple_of(PAGE)..end - end % PAGE));
        }
        Some(size)
    }

    fn free_in(&mut self, arena: Arena, heaps: &[Range<u64>]) -> Free {
        let mut sum = Free::default();
        self.memory.word(arena.top()).and_then(|top| self.add_free(top, heaps, &mut sum));
        for bin in arena.bins() {
            let mut most = Free::default();
            for _ in 0..TRIES {
                let mut found = Free::default();
                let is_whole = self.follow_bin(bin, heaps, &mut found).is_some();
                most = if is_whole || found > most { found } else { most };
                if is_whole || self.is_cut {
                    break;
                }
                self.memory.forget();
            }
            sum = Free(sum.0 + most.0, sum.1 + most.1);
        }
        for bin in arena.fast_bins() {
            self.follow_fast_bin(bin, heaps, &mut sum);
        }
        sum
    }

    /// `None` if the list has changed meanwhile.
    fn follow_bin(&mut self, bin: u64, heaps: &[Range<u64>], sum: &mut Free) -> Option<()> {
        let mut previous = bin;
        loop {
            let chunk = self.memory.word(previous + NEXT)?;
            if chunk == bin {
                return Some(());
            }
            (self.memory.word(chunk.checked_add(PREVIOUS)?)? == previous && self.has_time()).then_some(())?;
            self.add_free(chunk, heaps, sum)?;
            previous = chunk;
        }
    }

    /// Adds up a fast bin, whose chunks are all of one size and link only forwards.
    fn follow_fast_bin(&mut self, bin: u64, heaps: &[Range<u64>], sum: &mut Free) -> Option<()> {
        let mut chunk = self.memory.word(bin)?;
        let size = self.size_of(chunk).filter(|size| *size <= malloc::LARGEST_FAST_CHUNK)?;
        // A change could make a circle. To see one, a chunk is remembered at each power of two.
        let mut remembered = chunk;
        for count in 1_u64.. {
            self.add_free(chunk, heaps, sum).filter(|_| self.has_time())?;
            let links = malloc::fast_links(chunk, self.memory.word(chunk + NEXT)?);
            chunk =
                links.into_iter().find(|next| *next != remembered && self.size_of(*next) == Some(size))?;
            remembered = if count.is_power_of_two() { chunk } else { remembered };
        }
        None
    }

    /// The resident bytes of the large blocks that have mappings of their own. The kernel joins neighbouring mappings.
    fn mapped_blocks(&mut self) -> u64 {
        let (mut bytes, mut misses) = (0, 0);
        for mut rest in [RegionKind::Heap, RegionKind::Stack].map(|kind| self.regions(kind)).concat() {
            while let Some(page) = self.pages.first_in(&rest) {
                crate::sys::pace::rest();
                let header = self.memory.target.array::<16>(page).map(|header| {
                    std::array::from_fn(|index| u64::from_ne_bytes(header.as_chunks().0[index]))
                });
                match header.and_then(malloc::mapped_chunk).filter(|size| *size <= rest.end - page) {
                    Some(size) => {
                        bytes += self.pages.take(&(page..page + size));
                        rest.start = page + size;
                    }
                    None if misses < MAX_MISSES => (misses, rest.start) = (misses + 1, page + PAGE),
                    None => break,
                }
            }
        }
        bytes
    }
}
