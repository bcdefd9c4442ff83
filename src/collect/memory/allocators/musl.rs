//! The figures of musl's `malloc`, from its records of groups.

use std::collections::BTreeSet;

use super::Heaps;
use crate::layouts::allocators::musl::{self, Group};
use crate::model::resident::{AllocatorFigures, AllocatorName};
use crate::sys::native::memory::PAGE;
use crate::target::RegionKind;

impl Heaps<'_, '_> {
    pub(super) fn musl(&mut self) -> Option<AllocatorFigures> {
        let pages = self.pages_of_records();
        let mut figures = AllocatorFigures { name: AllocatorName::Musl, ..Default::default() };
        // A group may lie in another, so all that is free is counted before any page is taken.
        self.for_each_group(&pages, |heaps, group| {
            for slot in group.free_slots() {
                figures.free_bytes += heaps.pages.bytes_in(&slot);
                figures.returnable_bytes +=
                    heaps.pages.bytes_in(&(slot.start.next_multiple_of(PAGE)..slot.end / PAGE * PAGE));
            }
        });
        let mut resident = 0;
        self.for_each_group(&pages, |heaps, group| {
            resident += if group.mapping.is_empty() { 0 } else { heaps.pages.take(&group.mapping) };
        });
        figures.own_bytes = pages.iter().map(|page| self.pages.take(&(*page..page + PAGE))).sum();
        figures.free_bytes = figures.free_bytes.min(resident);
        figures.returnable_bytes = figures.returnable_bytes.min(figures.free_bytes);
        (resident > 0).then_some(AllocatorFigures { in_use_bytes: resident - figures.free_bytes, ..figures })
    }

    /// The first of them follows a guard, and so begins a region.
    fn pages_of_records(&mut self) -> BTreeSet<u64> {
        let mut pages = BTreeSet::new();
        for region in [RegionKind::Heap, RegionKind::Stack].map(|kind| self.regions(kind)).concat() {
            let mut page = region.start;
            while self.pages.bytes_in(&(page..page.saturating_add(1))) > 0 && self.has_time() {
                match self.memory.words(page).and_then(musl::page_after) {
                    Some(next) if pages.insert(page) => page = next,
                    _ => break,
                }
            }
        }
        pages
    }

    fn for_each_group(&mut self, pages: &BTreeSet<u64>, mut each: impl FnMut(&mut Self, Group)) {
        for record in pages.iter().flat_map(|page| musl::records_in(*page)) {
            if !self.has_time() {
                return;
            } else if let Some(group) = self.memory.words(record).and_then(Group::of) {
                each(self, group);
            }
        }
    }
}
