//! `tracing`, version 0.1.

use super::Names;
use super::keeping::{Keeping, Keepings};
use super::types::Step::Member;
use super::types::{Amount, Route};

pub(crate) const SPAN: Names = Names(&["tracing::Span"]);
pub(crate) const SPAN_ID: Route = &[Member("inner"), Member("id")];

/// Futures that only wrap their first generic argument.
pub(crate) const WRAPPERS: Names = Names(&["tracing*::Instrumented", "tracing*::WithDispatch"]);

pub(crate) const ANY: Names = Names(&["tracing::*"]);

/// A span's fields are kept by the subscriber, in a pool whose slots are reused.
pub(super) const KEEPING: Keepings = &[
    (Names(&["tracing_core::Dispatch"]), Keeping::Borrower),
    (Names(&["sharded_slab::Track"]), Keeping::OwnedByPointer(None)),
    (Names(&["sharded_slab::Pool"]), Keeping::Length(Amount::Unknown)),
];
