//! The `futures` crates, version 0.3.

use super::Names;
use super::types::Step::{Member, Pointee};
use super::types::{Layout, Types};

pub(super) const STREAM: Names = Names(&["futures_core::Stream"]);

pub(super) const TYPES: Types = &[(
    Names(&["futures_util::FuturesUnordered"]),
    Layout::List {
        waker: None,
        first: &[Member("head_all"), Pointee],
        next: &[Member("next_all"), Pointee],
        future: &[Member("future")],
    },
)];
