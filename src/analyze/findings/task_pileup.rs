//! `task-pileup`: very many tasks wait at one line, and open connections do not explain them.

use std::collections::BTreeMap;

use super::wait_graph::Party;
use super::{Facts, words};
use crate::model::descriptors::UNCONNECTED;
use crate::model::tasks::{TaskGroup, TaskState, Tasks, kind};
use crate::model::{Descriptors, Finding, OwnCode, code, text};

/// Fewer could be a pool of workers, and take little memory.
const MANY: u64 = 500;

pub(super) fn find(facts: Facts<'_>, own: &OwnCode) -> Vec<Finding> {
    let Some(tasks) = facts.tasks.filter(|tasks| tasks.total >= MANY) else { return Vec::new() };
    let mut by_place: BTreeMap<String, Vec<&TaskGroup>> = BTreeMap::new();
    for group in tasks.groups.iter().filter(|group| group.state == TaskState::Waiting) {
        by_place.entry(party(group).place(own)).or_default().push(group);
    }
    let connections = facts.descriptors.map(connections);
    let count = |groups: &[&TaskGroup]| groups.iter().map(|group| group.count).sum::<u64>();
    let mut piles = Vec::from_iter(
        by_place.into_iter().filter(|(_, groups)| is_pile(groups[0], count(groups), connections)),
    );
    piles.sort_by_key(|(_, groups)| std::cmp::Reverse(count(groups)));
    piles
        .into_iter()
        .map(|(place, groups)| describe(place, groups[0], count(&groups), tasks, connections))
        .collect()
}

fn party(group: &TaskGroup) -> Party<'_> {
    Party::Tasks(group, group.awaits.first())
}

fn connections(descriptors: &Descriptors) -> u64 {
    let of = |counts: &BTreeMap<String, u64>, key: &str| counts.get(key).copied().unwrap_or(0);
    let sockets: u64 = ["tcp", "udp", "unix", "socket"].iter().map(|kind| of(&descriptors.kinds, kind)).sum();
    sockets.saturating_sub(of(&descriptors.states, "close_wait") + of(&descriptors.states, UNCONNECTED))
}

/// A server has a task at each of a few lines for every connection, and some that are just ending.
/// But no connection needs to wait for a lock.
fn is_pile(group: &TaskGroup, count: u64, connections: Option<u64>) -> bool {
    let awaited = group.awaits.first().and_then(|branch| branch.waits_on.as_ref());
    let is_unexplained = match connections {
        Some(connections) => count > connections + connections / 2,
        None => awaited.is_some_and(|awaited| awaited.kind != kind::SOCKET),
    };
    count >= MANY && (is_unexplained || awaited.is_some_and(|awaited| awaited.is_lock()))
}

fn describe(
    place: String,
    group: &TaskGroup,
    count: u64,
    tasks: &Tasks,
    connections: Option<u64>,
) -> Finding {
    let awaited = group.awaits.first().and_then(|branch| branch.waits_on.as_ref());
    let each = awaited.map(|_| format!(", where each {}", party(group).doing())).unwrap_or_default();
    let open =
        connections.map(|count| format!(", and the service has {}", text::counted(count, "open socket")));
    let mut evidence = vec![
        format!(
            "they are {} of all {} tasks{}",
            words::percent(count, tasks.total),
            text::count(tasks.total),
            open.unwrap_or_default()
        ),
        format!("they were spawned as {}", text::shorten(&group.future, 200)),
    ];
    evidence.extend(
        group
            .awaits
            .is_empty()
            .then(|| "a build with debug = true shows the line at which they wait".to_owned()),
    );
    Finding {
        code: code::TASK_PILEUP.into(),
        summary: format!("{} tasks wait in {place}{each}, and may be piling up", text::count(count)),
        evidence,
        advice: "if a later dump has more, see what should wake them; give the wait a timeout, or limit how many are spawned".to_owned(),
        subject: place,
    }
}
