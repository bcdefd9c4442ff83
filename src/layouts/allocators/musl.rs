//! musl's `malloc`, since its version 1.2.1. See <https://git.musl-libc.org/cgit/musl/tree/src/malloc/mallocng/meta.h>.
//!
//! A *group* has up to 32 slots of one size. It is a mapping of its own, or lies in a slot of a larger group. Its record is kept
//! apart from it, in a page of such records, and those pages are linked in a list.

use std::ops::Range;

const PAGE: u64 = 4096;
const UNIT: u64 = 16;
/// This many bytes of a slot are the header of the next slot.
const HEADER_BYTES: u64 = 4;
/// The sizes of slots, in units.
const CLASSES: [u64; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146, 170, 204,
    255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460,
    6552, 8191,
];
const RECORD_BYTES: u64 = 40;
const RECORDS_IN_A_PAGE: u64 = 101;

/// The next page of records, or zero, if a page that begins with these words is one.
pub(crate) fn page_after([secret, next, records]: [u64; 3]) -> Option<u64> {
    (secret != 0 && next % PAGE == 0 && records == RECORDS_IN_A_PAGE).then_some(next)
}

pub(crate) fn records_in(page: u64) -> impl Iterator<Item = u64> {
    (0..RECORDS_IN_A_PAGE).map(move |index| page + 24 + index * RECORD_BYTES)
}

pub(crate) struct Group {
    /// Empty for one that lies in another group.
    pub(crate) mapping: Range<u64>,
    first_slot: u64,
    slot_bytes: u64,
    /// A bit for each slot.
    free: u32,
}

impl Group {
    /// `None` for a record that is not in use.
    pub(crate) fn of([_, _, start, masks, rest]: [u64; 5]) -> Option<Self> {
        let (last_slot, class, mapped_bytes) = (rest & 31, rest >> 6 & 63, rest >> 12 << 12);
        let is_one_block = last_slot == 0 && mapped_bytes > 0;
        let slot_bytes = if is_one_block { mapped_bytes - UNIT } else { CLASSES.get(class as usize)? * UNIT };
        (start != 0 && start % UNIT == 0 && start.max(mapped_bytes) < 1 << 56).then(|| Self {
            mapping: start..start + mapped_bytes,
            first_slot: start + UNIT,
            slot_bytes,
            free: (masks | masks >> 32) as u32 & u32::MAX >> (31 - last_slot),
        })
    }

    pub(crate) fn free_slots(&self) -> impl Iterator<Item = Range<u64>> {
        let slot = |index: u64| self.first_slot + index * self.slot_bytes;
        (0..32).filter(|index| self.free >> index & 1 == 1).map(move |index| slot(index)..slot(index + 1))
    }
}

/// The room that musl's allocator takes for a request of `bytes`.
pub(super) fn room_for(bytes: u64) -> u64 {
    let needed = bytes.saturating_add(HEADER_BYTES);
    let slot = CLASSES.iter().map(|units| units * UNIT).find(|slot| *slot >= needed);
    slot.or_else(|| needed.checked_add(UNIT)?.checked_next_multiple_of(PAGE)).unwrap_or(bytes)
}
