//! mimalloc 3.7. See `mi_page_t` and `mi_arena_t` in <https://github.com/microsoft/mimalloc/tree/dev3/include/mimalloc>.
//!
//! Its memory is in *arenas*, and its blocks are in *pages* of 64 KiB or more. Every 256 MiB of an arena begin with
//! the records of their pages.

use std::ops::Range;

pub(crate) const RECORDS_ALIGNMENT: u64 = 256 << 20;
pub(crate) const RECORD_BYTES: usize = 128;
pub(crate) const ALL_RECORDS_BYTES: u64 = RECORDS_ALIGNMENT / SLICE_BYTES * RECORD_BYTES as u64;
/// Where an arena has its start, and its length in slices.
pub(crate) const ARENA: [u64; 2] = [40, 48];
pub(crate) const SLICE_BYTES: u64 = 64 << 10;

const IS_IN_ARENA: u64 = 4;

pub(crate) struct Page {
    pub(crate) blocks: Range<u64>,
    pub(crate) used_bytes: u64,
    pub(crate) arena: Option<u64>,
}

/// `None` unless these are the words of the record of a page, which lies at `address`.
pub(crate) fn page(address: u64, words: [u64; 16]) -> Option<Page> {
    let [_, start, _, _, block_bytes, used, itself, counts, .., arena, _, kind] = words;
    let (used, reserved) = (used & 0xffff, counts >> 16 & 0xffff);
    let end = start.checked_add(block_bytes.checked_mul(reserved)?)?;
    (itself == address && start.wrapping_sub(address) < RECORDS_ALIGNMENT && end > start && used <= reserved)
        .then(|| Page {
            blocks: start..end,
            used_bytes: used * block_bytes,
            arena: (kind & 0xff == IS_IN_ARENA).then_some(arena),
        })
}
