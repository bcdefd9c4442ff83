//! mimalloc's figures, from the records of its pages.

use std::collections::BTreeSet;

use super::Heaps;
use crate::layouts::allocators::mimalloc::{
    self, ALL_RECORDS_BYTES, RECORD_BYTES, RECORDS_ALIGNMENT, SLICE_BYTES,
};
use crate::model::resident::{AllocatorFigures, AllocatorName};

impl Heaps<'_, '_> {
    pub(super) fn mimalloc(&mut self) -> Option<AllocatorFigures> {
        let mut figures = AllocatorFigures { name: AllocatorName::Mimalloc, ..Default::default() };
        let (mut arenas, mut with_records) = (BTreeSet::new(), BTreeSet::new());
        let regions = self.regions(crate::target::RegionKind::Heap);
        let starts = regions.iter().flat_map(|region| {
            (region.start.next_multiple_of(RECORDS_ALIGNMENT)..region.end).step_by(RECORDS_ALIGNMENT as usize)
        });
        for start in starts {
            self.for_each_record(start..start + ALL_RECORDS_BYTES, RECORD_BYTES, |heaps, address, words| {
                if let Some(page) = mimalloc::page(address, words) {
                    let resident = heaps.pages.take(&page.blocks);
                    figures.in_use_bytes += page.used_bytes.min(resident);
                    figures.free_bytes += resident.saturating_sub(page.used_bytes);
                    arenas.extend(page.arena);
                    with_records.insert(start);
                }
            });
        }
        figures.own_bytes =
            with_records.iter().map(|start| self.pages.take(&(*start..start + ALL_RECORDS_BYTES))).sum();
        for arena in arenas {
            let [start, slices] = mimalloc::ARENA.map(|offset| self.memory.word(arena.wrapping_add(offset)));
            let range = start.zip(slices).and_then(|(start, slices)| {
                Some(start..start.checked_add(slices.checked_mul(SLICE_BYTES)?)?)
            });
            if let Some(range) =
                range.filter(|range| range.start % RECORDS_ALIGNMENT == 0 && range.contains(&arena))
            {
                figures.returnable_bytes += self.pages.take(&range);
            }
        }
        figures.free_bytes += figures.returnable_bytes;
        (!with_records.is_empty()).then_some(figures)
    }
}
