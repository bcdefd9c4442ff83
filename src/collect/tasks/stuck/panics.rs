//! Which panic has ended the task that used a receiver.
//!
//! Unwinding drops what a task owns, but a receiver that it only had locked stays behind. The panic's stack
//! still tells which variables were in scope, and so their types.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::holders::{Holders, is_holding};
use crate::collect::panics;
use crate::collect::tasks::task_types::TaskTypes;
use crate::layouts::stdlib;
use crate::layouts::types::Layout;
use crate::model::stuck::Resource;
use crate::symbols::types::{Form, TypeId, Types};

/// No more types are looked at for one panic.
const MAX_TYPES: usize = 4096;

pub(super) fn mark_users(
    resources: &mut [Resource],
    holders: &Holders,
    module: &TaskTypes<'_>,
    types: &mut Types<'_>,
) {
    let panics = panics::all();
    for resource in
        resources.iter_mut().filter(|resource| resource.kind.is(crate::model::Primitive::is_queue))
    {
        let claims = resource.address.map_or(&[][..], |address| holders.claims(address.0));
        let Some(receiver) = claims.iter().find(|claim| is_holding(claim.role) && claim.owner.is_none())
        else {
            continue;
        };
        let distances = panics.iter().filter_map(|panic| {
            let code = panic.addresses().into_iter().filter_map(|address| module.in_file(address));
            let variables = Vec::from_iter(code.flat_map(|address| types.types_in_scope(address)));
            Some((distance(variables, receiver.of_type, types)?, &panic.location))
        });
        resource.used_at_panic =
            distances.min_by_key(|(distance, _)| *distance).map(|(_, location)| location.clone());
    }
}

/// How many members and pointers lie between one of these types and `sought`. What an `Arc` shares with all other
/// tasks tells nothing, unless a guard has it.
fn distance(from: Vec<TypeId>, sought: TypeId, types: &mut Types<'_>) -> Option<usize> {
    let (sought, mut seen) = (types.get(sought), HashSet::default());
    let mut unread = VecDeque::from_iter(from.into_iter().map(|id| (id, 0, false)));
    while let Some((id, distance, is_in_guard)) = unread.pop_front().filter(|_| seen.len() < MAX_TYPES) {
        let of_type = types.get(id);
        if (&of_type.name, of_type.full_name_hash) == (&sought.name, sought.full_name_hash) {
            return Some(distance);
        } else if !seen.insert(id) || stdlib::COUNTED.has_type(&of_type.name) && !is_in_guard {
            continue;
        }
        let pointee = if let Form::Pointer(pointee) = of_type.form { Some(pointee) } else { None };
        let parts =
            of_type.members().iter().chain(of_type.variants().iter().map(|variant| &variant.contents));
        let is_guard = matches!(Layout::of(&of_type.name), Some(Layout::Guard { .. }));
        unread.extend(parts.map(|part| part.of_type).chain(pointee).map(|id| (id, distance + 1, is_guard)));
    }
    None
}
