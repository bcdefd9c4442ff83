//! Where tasks wait in the user's code. It helps where no finding fits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::order::Order;
use crate::model::tasks::{TaskState, Tasks};
use crate::model::{OwnCode, WaitKind};

#[derive(Default, Serialize)]
pub(crate) struct TaskWait {
    /// The function and its line.
    pub(crate) place: String,
    pub(crate) tasks: u64,
    /// How many of them wait for a lock, pool, channel, reply or peer that did not move for the whole watch.
    pub(crate) stood_still: u64,
    /// Where the build has no types, how many have the same bytes at its end as at its start. A simple loop may too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unchanged: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<WaitKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<String>,
}

/// Groups that stood still come first, and then the largest groups. A core file does not tell who has stood still.
pub(super) fn of(tasks: &Tasks, of_core: bool, own: &OwnCode) -> Vec<TaskWait> {
    let mut by_place: BTreeMap<String, TaskWait> = BTreeMap::new();
    for group in tasks.groups.iter().filter(|group| group.state == TaskState::Waiting) {
        // Without types, the user's code may be inside any task, as a handler is in a web framework's.
        let by_type = || tasks.lacks_types().then(|| group.future.clone());
        let Some(place) = group.own_place(own).or_else(by_type) else { continue };
        let row = by_place.entry(place.clone()).or_insert_with(|| TaskWait { place, ..TaskWait::default() });
        row.tasks += group.count;
        row.unchanged = row.unchanged.into_iter().chain(group.unchanged).reduce(u64::saturating_add);
        row.kind = row.kind.take().or_else(|| Some(group.awaits.first()?.waits_on.as_ref()?.kind.clone()));
    }
    for actor in tasks.stuck.actors.iter().filter(|actor| actor.kind.is_task() && !of_core) {
        let mut stuck_waits = actor.waits.iter().filter_map(|wait| {
            let resource = tasks.stuck.resources.get(wait.resource?)?;
            Some((own.innermost(wait.stack.symbols())?.place(), resource))
        });
        let Some((place, resource)) = stuck_waits.find(|(place, _)| by_place.contains_key(place)) else {
            continue;
        };
        by_place.entry(place).and_modify(|row| {
            row.stood_still = (row.stood_still + actor.count).min(row.tasks);
            row.peer = resource.peer.as_ref().map(|peer| peer.address.clone()).or(row.peer.take());
        });
    }
    let mut rows = Vec::from_iter(by_place.into_values());
    rows.order_by_key(|row| Reverse((row.stood_still, row.unchanged, row.tasks)));
    rows
}
