//! `task-pileup`: very many tasks wait at one line, they are getting more, and open connections do not explain them.

use std::collections::BTreeMap;

use super::describe;
use crate::analyze::diagnosis::growth;
use crate::model::descriptors::{DescriptorKind as Kind, DescriptorState as State};
use crate::model::finding::{Certainty, Facts, Place, TaskPileup};
use crate::model::order::Order;
use crate::model::tasks::{Awaited, TaskGroup, TaskState, Tasks};
use crate::model::{Descriptors, Finding, Observation, OwnCode, Primitive};

/// Fewer could be a pool of workers, and take little memory.
const MANY: u64 = 500;

pub(super) fn find(earlier: &Observation, seen: &Observation, own: &OwnCode) -> Vec<Finding> {
    let Some(tasks) = seen.tasks.as_ref().filter(|tasks| tasks.total >= MANY) else { return Vec::new() };
    let Some(before) = earlier.tasks.as_ref().filter(|before| growth::has_more_tasks(before, tasks)) else {
        return Vec::new();
    };
    let (by_place, before) = (by_place(tasks, own), by_place(before, own));
    let connections = seen.descriptors.as_ref().map(connections);
    let count = |groups: &[&TaskGroup]| groups.iter().map(|group| group.count).sum::<u64>();
    let gain = |place: &str, groups: &[&TaskGroup]| {
        growth::gain([before.get(place).map_or(0, |it| count(it)), count(groups)])
    };
    let mut piles = Vec::from_iter(by_place);
    piles.retain(|(place, groups)| {
        gain(place, groups).is_some() && is_pile(groups[0], count(groups), connections)
    });
    piles.order_by_key(|(_, groups)| std::cmp::Reverse(count(groups)));
    let finding = |(subject, groups): (String, Vec<&TaskGroup>)| {
        let facts = TaskPileup {
            place: place(groups[0], own),
            count: count(&groups),
            all_tasks: tasks.total,
            awaited: awaited(groups[0]).map(|awaited| awaited.kind.clone()),
            future: groups[0].future.clone(),
            sockets: connections,
            gain: gain(&subject, &groups).unwrap_or_default(),
            has_awaits: !groups[0].awaits.is_empty(),
        };
        Finding::new(Facts::TaskPileup(Box::new(facts)), Certainty::Inferred, subject)
    };
    piles.into_iter().map(finding).collect()
}

fn by_place<'a>(tasks: &'a Tasks, own: &OwnCode) -> BTreeMap<String, Vec<&'a TaskGroup>> {
    let mut by_place: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for group in tasks.groups.iter().filter(|group| group.state == TaskState::Waiting) {
        by_place.entry(describe::subject(&place(group, own))).or_default().push(group);
    }
    by_place
}

fn place(group: &TaskGroup, own: &OwnCode) -> Place {
    describe::place_of_task(&group.future, group.awaits.first().map(|branch| &branch.stack), own)
}

fn awaited(group: &TaskGroup) -> Option<&Awaited> {
    group.awaits.first()?.waits_on.as_ref()
}

fn connections(descriptors: &Descriptors) -> u64 {
    let sockets = [Kind::Tcp, Kind::Udp, Kind::Unix, Kind::Socket].map(|kind| descriptors.kinds.get(&kind));
    let dead = [State::CloseWait, State::Unconnected].map(|state| descriptors.states.get(&state));
    sockets.into_iter().flatten().sum::<u64>().saturating_sub(dead.into_iter().flatten().sum())
}

/// A server has a task at each of a few lines for every connection, and some that are just ending.
/// But no connection needs to wait for a lock.
fn is_pile(group: &TaskGroup, count: u64, connections: Option<u64>) -> bool {
    let awaited = awaited(group);
    let is_unexplained = match connections {
        Some(connections) => count > connections + connections / 2,
        None => awaited.is_some_and(|awaited| awaited.kind != Primitive::Socket),
    };
    count >= MANY && (is_unexplained || awaited.is_some_and(|awaited| awaited.is_lock()))
}
