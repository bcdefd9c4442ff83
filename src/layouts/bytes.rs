//! `bytes`, version 1. See <https://github.com/tokio-rs/bytes/tree/master/src>.
//!
//! A slice points into a buffer, all of which stays allocated for as long as any slice does.

use std::ops::Range;

use super::Names;
use super::keeping::{Keeping, Keepings};
use super::types::Route;
use super::types::Step::Member;

pub(super) const KEEPING: Keepings =
    &[(Names(&["bytes::Bytes"]), Keeping::Bytes), (Names(&["bytes::BytesMut"]), Keeping::BytesMut)];

/// The start of a slice, its length, and the word that leads to its buffer.
pub(crate) const SLICE: [Route; 3] = [&[Member("ptr")], &[Member("len")], &[Member("data")]];
/// The room of a `BytesMut`, from the start of its slice on.
pub(crate) const CAPACITY: Route = &[Member("cap")];

/// In `data`, this bit says that the slice is the only owner of a plain vector.
const IS_UNSHARED: u64 = 1;

pub(crate) struct Buffer {
    pub(crate) range: Range<u64>,
    pub(crate) owners: u64,
}

/// `capacity` is given for a `BytesMut`. Returns `None` for a constant.
pub(crate) fn buffer(
    [start, length, data]: [u64; 3],
    capacity: Option<u64>,
    mut word_at: impl FnMut(u64) -> Option<u64>,
) -> Option<Buffer> {
    let end = start.checked_add(capacity.unwrap_or(length)).filter(|_| data != 0)?;
    if data & IS_UNSHARED != 0 {
        // A `BytesMut` stores how far it has advanced, and a `Bytes` where it began.
        let first = if capacity.is_some() { start.checked_sub(data >> 5)? } else { data & !IS_UNSHARED };
        return (first <= start).then_some(Buffer { range: first..end, owners: 1 });
    }
    let mut word = |index: u64| word_at(data.wrapping_add(8 * index));
    // The header has the buffer, its size and its owners; or else a vector, a spare word and the owners.
    let shared = [[0, 1, 2], [1, 0, 4]].into_iter().find_map(|indexes| {
        let [first, size, owners] = indexes.map(&mut word);
        let range = first?..first?.checked_add(size?)?;
        (range.start <= start && end <= range.end && range.start > 1 << 16 && size? < 1 << 40)
            .then_some(Buffer { range, owners: owners? })
    });
    // `Bytes::from_owner` hides all but the slice itself.
    shared.or(Some(Buffer { range: start..end, owners: 1 }))
}
