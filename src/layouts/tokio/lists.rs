//! The lists in which a runtime or a local set has its tasks.
//!
//! A new task is put at the head of a list, and is linked both ways through its cell's trailer. From version 1.35 on, a
//! runtime spreads its tasks over several lists.

use crate::layouts::types::Route;
use crate::layouts::types::Step::{AnyOf, Member, Pointee};

/// The route from a cell to the record of all tasks of its runtime or local set.
pub(crate) const OWNER: Route = &[
    Member("core"),
    Member("scheduler"),
    Pointee,
    AnyOf(&[&[Member("local_state")], &[Member("shared")]]),
    Member("owned"),
];
/// The routes from that record to its id, which each of its tasks has in its header, and to the slice of its lists, if
/// it has several.
pub(crate) const OWNERS_ID: Route = &[Member("id")];
pub(crate) const LISTS: Route = &[Member("lists")];
/// The routes from a list, or a record that has only one list, to its newest and its oldest task.
pub(crate) const ENDS: [Route; 2] = [&[Member("head")], &[Member("tail")]];
/// The routes from a cell to the next newer and the next older task.
pub(crate) const LINKS: [Route; 2] = [
    &[Member("trailer"), Member("owned"), Member("prev")],
    &[Member("trailer"), Member("owned"), Member("next")],
];
/// Where a cell has its owner's id.
pub(crate) const OWNER_IN_CELL: u64 = 24;
