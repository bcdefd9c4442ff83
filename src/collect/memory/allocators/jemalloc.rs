//! jemalloc's figures, from the records of its extents.

use super::Heaps;
use crate::layouts::allocators::jemalloc::{self, BLOCK_ALIGNMENT, RECORD_ALIGNMENT, Use};
use crate::model::resident::{AllocatorFigures, AllocatorName};

impl Heaps<'_, '_> {
    pub(super) fn jemalloc(&mut self) -> Option<AllocatorFigures> {
        let block_at = |start: u64| jemalloc::block(start, self.memory.words(start)?);
        let blocks = Vec::from_iter(self.pages.aligned(BLOCK_ALIGNMENT).into_iter().filter_map(block_at));
        let before = (!blocks.is_empty()).then(|| self.pages.clone())?;
        let (mut figures, mut has_slab) =
            (AllocatorFigures { name: AllocatorName::Jemalloc, ..Default::default() }, false);
        // The record of an extent that was merged stays as it was. So free ones get only the pages that are left.
        for is_turn_of_free in [false, true] {
            for (block, end_of_records) in &blocks {
                self.for_each_record(block.start..*end_of_records, RECORD_ALIGNMENT, |heaps, _, words| {
                    let extent = jemalloc::extent(words).filter(|(pages, _)| heaps.memory.may_be_heap(pages));
                    match extent.filter(|(_, usage)| matches!(usage, Use::Free) == is_turn_of_free) {
                        Some((pages, Use::Slab(used))) => {
                            let resident = heaps.pages.take(&pages);
                            figures.in_use_bytes += used.min(resident);
                            figures.free_bytes += resident.saturating_sub(used);
                            has_slab = true;
                        }
                        Some((pages, Use::Large)) => figures.in_use_bytes += heaps.pages.take(&pages),
                        Some((pages, Use::Free)) => figures.returnable_bytes += heaps.pages.take(&pages),
                        None => {}
                    }
                });
            }
        }
        // Another version has other bits in its records.
        if !has_slab {
            self.pages = before;
            return None;
        }
        figures.free_bytes += figures.returnable_bytes;
        figures.own_bytes = blocks.iter().map(|(block, _)| self.pages.take(block)).sum();
        Some(figures)
    }
}
