//! What a walk through owned values must know of a type, beside its [`Layout`](super::types::Layout).

use super::types::Route;
use super::{Names, parking_lot, stdlib, tokio};

/// The crates whose structs only wrap what the user's code keeps. A lock is not called after their members.
const PLUMBING: Names = Names(&[
    "std::*",
    "hashbrown::*",
    "tokio*::*",
    "futures*::*",
    "lock_api::*",
    "parking_lot*::*",
    "dashmap::*",
    "once_cell::*",
    "deadpool*::*",
    "bb8*::*",
    "sqlx*::*",
    "flume::*",
    "crossbeam*::*",
    "slab::*",
    "indexmap::*",
    "axum*::*",
    "hyper*::*",
    "tower*::*",
    "http*::*",
    "h2::*",
    "tonic::*",
    "tracing*::*",
    "sigdump::*",
]);

/// These types lead into a runtime or a logger, which own nothing of the user's.
const RUNTIMES_OWN: Names =
    Names(&["tokio::runtime::Handle", "tokio::Runtime", "tracing::Span", "tracing_core::*"]);

/// Whether a type is a library's wrapper, a tuple or a closure.
pub(crate) fn is_plumbing(type_name: &str) -> bool {
    PLUMBING.has_type(type_name) || type_name.ends_with('}') || !type_name.contains("::")
}

pub(crate) fn is_runtimes_own(type_name: &str) -> bool {
    RUNTIMES_OWN.has_type(type_name)
}

/// Whether waiters know a lock by the address of its part that has this type.
pub(crate) fn is_lock(type_name: &str) -> bool {
    [tokio::LOCKS, stdlib::LOCKS, parking_lot::LOCKS].iter().any(|names| names.has_type(type_name))
}

/// For a socket or pipe that a runtime watches: the routes to its descriptor, and to its `Layout::Socket`.
pub(crate) fn descriptor(type_name: &str) -> Option<(Route, Route)> {
    let (names, descriptor, socket) = tokio::DESCRIPTOR;
    names.has_type(type_name).then_some((descriptor, socket))
}
