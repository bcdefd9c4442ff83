//! glibc's `malloc`. See <https://sourceware.org/glibc/wiki/MallocInternals>.
//!
//! An *arena* has lists of free chunks, called bins, and one free chunk at the top of its heap. The first arena is a
//! variable of the library. Each other lies at the start of its first heap, and all are linked in a ring.

use std::ops::Range;

/// Each bin is two words, which point to the first and the last chunk as if the bin were one.
const BINS: u64 = 127;
/// A chunk has the size of the one before it, its own size with flags, and if it is free two links.
pub(crate) const SIZE: u64 = 8;
pub(crate) const NEXT: u64 = 16;
pub(crate) const PREVIOUS: u64 = 24;
pub(crate) const SMALLEST_CHUNK: u64 = 32;
/// No chunk in a fast bin is larger.
pub(crate) const LARGEST_FAST_CHUNK: u64 = 176;
/// An arena's record is shorter than this.
pub(crate) const ARENA_RECORD_BYTES: u64 = 2400;
/// The header of a heap has its arena, the heap before it, and its size.
pub(crate) const HEAP_HEADER: [u64; 3] = [0, 8, 16];

const FLAGS: u64 = 0b111;
const IS_MAPPED: u64 = 0b010;

/// An arena, known by where its bins begin. The members before them differ between versions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Arena {
    bins: u64,
}

impl Arena {
    /// The last bins are for sizes that no chunk has, so they are empty and point to themselves.
    pub(crate) fn find(within: Range<u64>, mut word_at: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let mut is_empty_bin = |bin: u64| {
            let itself = Some(bin.wrapping_sub(NEXT));
            word_at(bin) == itself && word_at(bin + 8) == itself
        };
        let last = within.step_by(8).find(|bin| {
            is_empty_bin(*bin)
                && !(1..BINS).any(|later| is_empty_bin(bin + 16 * later))
                && (1..BINS).any(|earlier| is_empty_bin(bin.wrapping_sub(16 * earlier)))
        })?;
        Some(Self { bins: last.checked_sub(16 * (BINS - 1))? })
    }

    /// The addresses that the ends of each bin's list point to, the bins of large chunks first.
    pub(crate) fn bins(self) -> impl Iterator<Item = u64> {
        // The first has chunks of any size.
        [0].into_iter().chain((1..BINS).rev()).map(move |index| self.bins + 16 * index - NEXT)
    }

    /// Where the pointers to the first chunks of the fast bins are, in the versions that have them.
    pub(crate) fn fast_bins(self) -> impl Iterator<Item = u64> {
        (1..=10).map(move |index| self.top().wrapping_sub(8 * index))
    }

    /// Where the pointer to the top chunk is.
    pub(crate) fn top(self) -> u64 {
        self.bins.wrapping_sub(16)
    }

    /// Where the pointer to the next arena is.
    pub(crate) fn next(self) -> u64 {
        self.bins + 16 * BINS + 16
    }

    /// Where the size of its heaps is.
    pub(crate) fn system_bytes(self) -> u64 {
        self.next() + 24
    }
}

pub(crate) fn size_of_chunk(word: u64) -> u64 {
    word & !FLAGS
}

/// The size of the block that has a mapping of its own and begins with these words, if there is one.
pub(crate) fn mapped_chunk([before, size]: [u64; 2]) -> Option<u64> {
    (before == 0 && size % 4096 == IS_MAPPED && size > 4096).then_some(size_of_chunk(size))
}

/// What the link of a chunk in a fast bin may mean. Since glibc 2.32 it is mixed with its own address.
pub(crate) fn fast_links(chunk: u64, word: u64) -> [u64; 2] {
    [word ^ (chunk + NEXT) >> 12, word]
}
