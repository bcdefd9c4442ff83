//! moka 0.12. See <https://github.com/moka-rs/moka/tree/main/src/cht>.
//!
//! Each entry is reached through the hash table. The queues that order the entries point to the same nodes.

use super::Names;
use super::keeping::{Keeping, Keepings};
use super::types::Amount;
use super::types::Step::{Member, Pointee};

const CACHE: Names = Names(&["moka::Cache"]);
const TABLE: Names = Names(&["moka::BucketArray"]);
const BUCKET: Names = Names(&["moka::cht::Bucket"]);
const NODE: Names = Names(&["moka::DeqNode"]);
const TOMBSTONE: u64 = 0b010;

pub(super) const KEEPING: Keepings = &[
    (
        CACHE,
        Keeping::Length(Amount::At(&[
            Member("base"),
            Member("inner"),
            Pointee,
            Member("cache"),
            Member("len"),
        ])),
    ),
    (
        CACHE,
        Keeping::Limit(&[
            Member("base"),
            Member("inner"),
            Pointee,
            Member("max_capacity"),
            Member("Some"),
            Member("__0"),
        ]),
    ),
    (Names(&["crossbeam_epoch::Atomic"]), Keeping::TaggedPointer(TOMBSTONE)),
    (TABLE, Keeping::OwnedByPointer(None)),
    (TABLE, Keeping::Parts(&[&[Member("buckets")]])),
    (BUCKET, Keeping::OwnedByPointer(None)),
    (BUCKET, Keeping::Parts(&[&[Member("key")], &[Member("maybe_value"), Member("value")]])),
    (Names(&["moka::ArcData"]), Keeping::OwnedByPointer(Some(&[Member("ref_count")]))),
    (NODE, Keeping::OwnedByPointer(None)),
    (NODE, Keeping::Parts(&[])),
    (Names(&["moka::Deque"]), Keeping::Parts(&[])),
];
