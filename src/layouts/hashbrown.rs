//! hashbrown, which is also std's `HashMap` and `HashSet`. See <https://github.com/rust-lang/hashbrown/tree/master/src/raw>.
//!
//! A table has a control byte for each bucket. The buckets lie before those bytes, in reverse order.

use super::Names;
use super::collections::{Collection, Collections};
use super::types::Route;
use super::types::Step::Member;

pub(super) const COLLECTIONS: Collections = &[(Names(&["hashbrown::RawTable"]), Collection::HashTable)];

/// The address of the control bytes, the number of buckets less one, and the number of items.
pub(crate) const TABLE: [Route; 3] = [&[Member("ctrl")], &[Member("bucket_mask")], &[Member("items")]];

/// Takes eight control bytes, and sets the highest bit of each byte whose bucket is full.
pub(crate) fn full_among(control_bytes: u64) -> u64 {
    !control_bytes & 0x8080_8080_8080_8080
}
