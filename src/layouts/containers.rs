//! The crates that are one container each, and need only a few lines.

use super::Names;
use super::collections::Collection;
use super::keeping::{Keeping, Keepings};
use super::types::Step::{AnyOf, Member};
use super::types::{Amount, When};

const LRU: Names = Names(&["lru::LruCache"]);
const LRU_ENTRY: Names = Names(&["lru::LruEntry"]);

/// A `SmallVec`. Its data is an enum, or a union with the feature `union`.
const SMALL_VEC: Collection = Collection::Small {
    capacity: &[Member("capacity")],
    inline: &[Member("data"), AnyOf(&[&[Member("inline")], &[Member("Inline"), Member("__0")]])],
    pointer: &[Member("data"), AnyOf(&[&[Member("heap"), Member("__0")], &[Member("Heap"), Member("ptr")]])],
    length: &[Member("data"), AnyOf(&[&[Member("heap"), Member("__1")], &[Member("Heap"), Member("len")]])],
};

pub(super) const KEEPING: Keepings = &[
    (Names(&["dashmap::DashMap"]), Keeping::Sharded),
    (Names(&["indexmap::IndexMap"]), Keeping::Length(Amount::At(&[Member("entries"), Member("len")]))),
    (Names(&["slab::Slab"]), Keeping::Length(Amount::At(&[Member("len")]))),
    (Names(&["smallvec::SmallVec"]), Keeping::Items(SMALL_VEC)),
    (Names(&["arc_swap::ArcSwapAny"]), Keeping::InsideArc),
    (
        Names(&["lazy_static::Lazy"]),
        Keeping::Items(Collection::Cell {
            is_set: When::BitsAre(&[Member("__1")], 0b11, 0),
            slot: &[Member("__0")],
        }),
    ),
    // The list that orders its entries is left out, as the map points to them all.
    (LRU, Keeping::Parts(&[&[Member("map")]])),
    (LRU, Keeping::Limit(&[Member("cap")])),
    (LRU_ENTRY, Keeping::OwnedByPointer(None)),
    (LRU_ENTRY, Keeping::Parts(&[&[Member("key"), Member("value")], &[Member("val"), Member("value")]])),
];

/// The last segments of the static that `lazy_static!` makes, after the name that the user gave.
pub(super) const LAZY_STATIC: &str = "::deref::__stability::LAZY";
