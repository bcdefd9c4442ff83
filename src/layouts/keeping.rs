//! What a type keeps on the heap, where its members alone do not tell: behind raw pointers, in unions, or in a
//! value that it shares with others. A type may have several entries, and needs none if it is made of known parts.

use super::collections::Collection;
use super::types::{Amount, Route};
use super::{Names, bytes, channels, containers, flume, futures, moka, stdlib, tokio, tracing};

#[derive(Clone, Copy)]
pub(crate) enum Keeping {
    /// Only these parts own anything.
    Parts(&'static [Route]),
    Items(Collection),
    /// A raw pointer to a value of this type owns it. The route leads to the number of such pointers, if they share it.
    OwnedByPointer(Option<Route>),
    /// One word, which points to a value of its first generic argument. If it has this bit, the value is gone.
    TaggedPointer(u64),
    /// The type's first pointer is to the value inside an `Arc`, of which it is one owner.
    InsideArc,
    /// The counts and the room of an `Arc` stay allocated for as long as it does.
    Weak,
    /// A task that has finished stays until this is dropped. The route leads to the task's cell.
    JoinHandle(Route),
    Bytes,
    BytesMut,
    /// The type shares a value with the true owner, as a sender shares a queue. It is charged only for what nothing
    /// else reaches.
    Borrower,
    /// The type is the true owner of the next shared value inside it.
    Receiver,
    /// The type's first array holds collections, whose items count as the type's own.
    Sharded,
    /// The type has this many items, whatever the collections inside it have.
    Length(Amount),
    /// The type drops items once it has reached this size.
    Limit(Route),
}

/// One library's types.
pub(super) type Keepings = &'static [(Names, Keeping)];

const LIBRARIES: [Keepings; 9] = [
    stdlib::KEEPING,
    tokio::KEEPING,
    futures::KEEPING,
    channels::KEEPING,
    flume::KEEPING,
    bytes::KEEPING,
    moka::KEEPING,
    containers::KEEPING,
    tracing::KEEPING,
];

/// The crates whose members are the inside of a collection, a lock or a channel. Memory is not called after them.
const CONTAINERS: Names = Names(&[
    "std::*",
    "arc_swap::*",
    "bytes::*",
    "crossbeam*::*",
    "dashmap::*",
    "flume::*",
    "futures*::*",
    "hashbrown::*",
    "indexmap::*",
    "lazy_static::*",
    "lock_api::*",
    "lru::*",
    "moka::*",
    "once_cell::*",
    "parking_lot*::*",
    "serde_json::*",
    "sharded_slab::*",
    "sigdump::*",
    "slab::*",
    "smallvec::*",
    "tagptr::*",
    "tokio::*",
    "tokio_stream::*",
    "tracing::*",
    "tracing_core::*",
]);

/// These collections get a frame of their own when they are items of another collection.
const NAMED_COLLECTIONS: Names = Names(&[
    "std::Vec",
    "std::VecDeque",
    "std::BinaryHeap",
    "std::HashMap",
    "std::HashSet",
    "std::BTreeMap",
    "std::BTreeSet",
    "hashbrown::HashMap",
    "hashbrown::HashSet",
    "indexmap::IndexMap",
    "indexmap::IndexSet",
    "dashmap::DashMap",
]);

impl Keeping {
    pub(crate) fn of(type_name: &str) -> impl Iterator<Item = &'static Self> {
        let all = LIBRARIES.into_iter().flatten();
        all.filter(move |(names, _)| names.has_type(type_name)).map(|(_, keeping)| keeping)
    }
}

/// Whether the members of a type, or the variables of a function, tell a reader nothing. A tuple's do not.
pub(crate) fn is_container(name: &str) -> bool {
    CONTAINERS.has_type(name) || name.starts_with(['(', '&', '*', '[']) || !name.contains("::")
}

/// Whether this is a function of Rust, and of the user's or of a library that is more than a container.
pub(crate) fn has_telling_variables(function: &str) -> bool {
    !is_container(&super::path::plain(function))
}

pub(crate) fn is_named_collection(type_name: &str) -> bool {
    NAMED_COLLECTIONS.has_type(type_name)
}

/// `HashMap<u64, Event>`, from a name with all paths, allocators and hashers.
pub(crate) fn short_type_name(full_name: &str) -> String {
    const DEFAULTS: [&str; 5] =
        [", Global", ", RandomState", ", DefaultHashBuilder", "RawMutex, ", "RawRwLock, "];
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:{}#".contains(letter);
    let words = full_name.split_inclusive(|letter| !is_in_path(letter));
    let short = String::from_iter(words.map(|word| word.rsplit("::").next().unwrap_or(word)));
    // The second argument of a `LazyLock` only repeats the first.
    let short = match short.split_once(", fn() -> ") {
        Some((first, _)) if first.starts_with("Lazy") => format!("{first}>"),
        _ => short,
    };
    DEFAULTS.iter().fold(short, |name, default| name.replace(default, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_reads_as_in_the_source() {
        let full = "HashMap<(u64, alloc::string::String), alloc::vec::Vec<shop::api::Event, alloc::alloc::Global>, \
                    std::hash::random::RandomState, alloc::alloc::Global>";
        assert_eq!(short_type_name(full), "HashMap<(u64, String), Vec<Event>>");
    }
}
