//! Where a collection has its items. Their type is its first generic argument.

use super::types::{Route, When};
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
    /// The routes `next` and `item` begin at an entry.
    List { first: Route, next: Route, item: Route },
    /// A list of arrays, which has the items with the numbers `from..to`. The last three routes begin at a block, and
    /// `start` is the number of its first slot.
    Blocks { first: Route, from: Route, to: Route, next: Route, start: Route, slots: Route },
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
