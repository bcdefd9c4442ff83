//! jemalloc 5.3 and 5.4, with pages of 4 KiB. See `edata.h` and `base.c` in <https://github.com/jemalloc/jemalloc>.
//!
//! It has a record for each *extent*, which is a run of pages. The records lie in blocks of their own.

use std::ops::Range;

pub(crate) const BLOCK_ALIGNMENT: u64 = 2 << 20;
pub(crate) const RECORD_ALIGNMENT: usize = 128;

const PAGE: u64 = 4096;
/// The number of the first size that is too large for a slab, and the number that no size has.
const FIRST_LARGE: u64 = 36;
const NO_SIZE: u64 = 232;

/// For a block of records that begins with these words: all of it, and the end of the part that is in use.
pub(crate) fn block(start: u64, [size, _, _, unused, unused_bytes]: [u64; 5]) -> Option<(Range<u64>, u64)> {
    let end = start.checked_add(size)?;
    (size >= BLOCK_ALIGNMENT && unused > start && unused.checked_add(unused_bytes)? == end)
        .then_some((start..end, unused))
}

pub(crate) enum Use {
    /// A slab of small blocks of one size, in which this many bytes are taken.
    Slab(u64),
    Large,
    Free,
}

/// The extent of a record that begins with these words. `None` for anything else.
pub(crate) fn extent([bits, address, size]: [u64; 3]) -> Option<(Range<u64>, Use)> {
    let field = |shift: u32, width: u32| bits >> shift & ((1 << width) - 1);
    let (is_slab, state, class, free_blocks) = (field(12, 1) == 1, field(17, 3), field(20, 8), field(28, 10));
    let (start, size) = (address & !(PAGE - 1), size & !(PAGE - 1));
    let end = start.checked_add(size).filter(|_| size > 0 && start > 0)?;
    let usage = match (state, class) {
        (0, ..FIRST_LARGE) if is_slab && size % size_of_class(class) == 0 => {
            Use::Slab(size.checked_sub(free_blocks * size_of_class(class))?)
        }
        (0, FIRST_LARGE..160)
            if !is_slab && (size - PAGE..=size.saturating_mul(2)).contains(&size_of_class(class)) =>
        {
            Use::Large
        }
        (1..=4, NO_SIZE) => Use::Free,
        _ => return None,
    };
    Some((start..end, usage))
}

fn size_of_class(class: u64) -> u64 {
    match class {
        0 => 8,
        1..=4 => 16 * class,
        _ => (16 << ((class - 5) / 4)) * (5 + (class - 5) % 4),
    }
}
