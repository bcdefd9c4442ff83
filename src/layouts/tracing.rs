//! `tracing`, version 0.1.

use super::Names;
use super::types::Route;
use super::types::Step::Member;

pub(crate) const SPAN: Names = Names(&["tracing::Span"]);
pub(crate) const SPAN_ID: Route = &[Member("inner"), Member("id")];

/// Futures that only wrap their first generic argument.
pub(crate) const WRAPPERS: Names = Names(&["tracing*::Instrumented", "tracing*::WithDispatch"]);

pub(crate) const ANY: Names = Names(&["tracing::*"]);
