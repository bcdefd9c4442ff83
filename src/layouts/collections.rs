//! Where a collection has its items. Their type is its first generic argument.

use super::types::{Amount, Route, When};
use super::{Names, hashbrown, stdlib, tokio};

#[derive(Clone, Copy)]
pub(crate) enum Collection {
    /// An array behind its first pointer. The items begin at the index `first`, and wrap round at its capacity.
    Ring { first: Option<Route>, length: Route, capacity: Route },
    /// Room for one item, which is set once.
    Cell { is_set: When, slot: Route },
    /// See [`hashbrown`].
    HashTable,
    /// A B-tree, whose values have the second generic argument as their type. The last three routes begin at a node.
    Tree { root: Route, height: Route, length: Route, keys: Route, values: Route },
    /// The routes `next` and `item` begin at an entry. `length` also counts the entries of the list that begins at
    /// `others`, whose items own nothing.
    List { first: Route, next: Route, item: Route, length: Amount, others: Option<Route> },
    /// A list of arrays, which has the items with the numbers `from..to`. `next` and `slots` begin at a block, and
    /// `in_slot` leads from a slot to its item.
    Blocks {
        first: Route,
        from: Route,
        to: Route,
        next: Route,
        numbering: Numbering,
        slots: Route,
        in_slot: Route,
    },
    /// A ring in a boxed slice. Above its index, each end counts its laps. If it `can_close`, a bit for that comes first.
    Stamped { can_close: bool, head: Route, tail: Route, slots: Route, in_slot: Route },
    /// A collection whose generic argument is an array. Up to that array's length, the items are `inline` and
    /// `capacity` is their number.
    Small { capacity: Route, inline: Route, pointer: Route, length: Route },
}

/// How the items of [`Collection::Blocks`] are numbered.
#[derive(Clone, Copy)]
pub(crate) enum Numbering {
    /// The route leads from a block to the number of its first slot.
    FromStart(Route),
    /// The lowest bit is a flag, and one number is skipped at the end of each block.
    InLaps,
}

/// One library's collections.
pub(super) type Collections = &'static [(Names, Collection)];

impl Collection {
    pub(crate) fn of(type_name: &str) -> Option<&'static Self> {
        let mut all =
            [stdlib::COLLECTION_TYPES, hashbrown::COLLECTIONS, tokio::COLLECTIONS].into_iter().flatten();
        all.find(|(names, _)| names.has_type(type_name)).map(|(_, layout)| layout)
    }

    /// How many of its generic arguments are types of items.
    pub(crate) fn item_types(&self) -> usize {
        if matches!(self, Self::Tree { .. }) { 2 } else { 1 }
    }
}
