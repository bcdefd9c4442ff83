//! `deadlock`: threads or tasks that wait for each other.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::describe;
use super::wait_graph::{LockQueue, Node};
use crate::model::finding::{Certainty, Deadlock, Facts, WaitStep};
use crate::model::snapshot::Thread;
use crate::model::tasks::{TaskState, Tasks};
use crate::model::{Address, Finding, Observation, OwnCode, Primitive, Tid};

/// Where holders are only suspected, all in a circle must have waited so long. Busy threads that share
/// two locks have the addresses of both.
const SUSPECTED_AFTER: Duration = Duration::from_secs(1);
/// Circles are looked for from so many parties.
const MOST_STARTS: usize = 200;

/// One party waits for another.
#[derive(Clone, Copy)]
struct Step<'a> {
    waiter: Node<'a>,
    /// `None` where it awaits the other's end, or is run by it.
    lock: Option<&'a LockQueue<'a>>,
    other: Node<'a>,
}

/// The findings, and the addresses of the locks that they explain.
pub(super) fn find<'a>(
    seen: &'a Observation,
    locks: &'a [LockQueue<'a>],
    own: &OwnCode,
) -> (Vec<Finding>, BTreeSet<Option<Address>>) {
    let steps = steps(seen, locks);
    let mut from: HashMap<usize, Vec<Step<'a>>> = HashMap::new();
    steps.iter().for_each(|step| from.entry(step.waiter.id()).or_default().push(*step));
    let (mut findings, mut explained) = (Vec::new(), BTreeSet::new());
    // Only a party that someone waits for can be in a circle.
    let awaited = BTreeSet::from_iter(steps.iter().map(|step| step.other.id()));
    for start in steps
        .iter()
        .filter(|step| step.lock.is_some() && awaited.contains(&step.waiter.id()))
        .take(MOST_STARTS)
    {
        let Some(circle) = shortest_circle(*start, &from) else { continue };
        let addresses = || circle.iter().filter_map(|step| Some(step.lock?.address));
        if addresses().all(|address| !explained.contains(&address)) {
            explained.extend(addresses());
            findings.push(finding(&circle, own));
        }
    }
    (findings, explained)
}

fn steps<'a>(seen: &'a Observation, locks: &'a [LockQueue<'a>]) -> Vec<Step<'a>> {
    let waiting = BTreeSet::from_iter(locks.iter().flat_map(|lock| &lock.waiters).map(|waiter| waiter.id()));
    let mut steps = Vec::new();
    // Tasks are not read at one moment, so a circle of them counts only if its locks stand still.
    for lock in locks.iter().filter(|lock| !lock.is_async() || !lock.waited.is_zero()) {
        // Any one permit that comes back ends the wait for a semaphore.
        if *lock.kind == Primitive::Semaphore
            && !lock.holders.iter().all(|holder| waiting.contains(&holder.id()))
        {
            continue;
        }
        let has_waited = |party: &&Node<'_>| {
            lock.is_exact || party.thread().is_none_or(|thread| thread.waited() >= SUSPECTED_AFTER)
        };
        for &waiter in lock.waiters.iter().filter(has_waited) {
            steps.extend(lock.holders.iter().map(|&other| Step { waiter, lock: Some(lock), other }));
        }
    }
    let groups = || seen.tasks.iter().flat_map(Tasks::all).filter(|_| !locks.is_empty());
    let by_id =
        HashMap::<u64, _>::from_iter(groups().flat_map(|group| group.ids.iter().map(move |id| (*id, group))));
    for group in groups().filter(|group| group.count == 1) {
        for branch in group.awaits.iter().filter(|_| group.state == TaskState::Waiting) {
            let joined = branch.waits_on.as_ref().and_then(|awaited| by_id.get(&awaited.task?));
            let (waiter, other) =
                (Node::Tasks(group, Some(branch)), joined.map(|other| Node::Tasks(other, None)));
            steps.extend(other.map(|other| Step { waiter, lock: None, other }));
        }
        let is_blocked_runner = |thread: &&_| runs(thread, &group.threads);
        let runner =
            seen.threads().iter().filter(|_| group.state == TaskState::Running).find(is_blocked_runner);
        let waiter = Node::Tasks(group, group.awaits.first());
        steps.extend(runner.map(|thread| Step { waiter, lock: None, other: Node::Thread(thread) }));
    }
    steps
}

fn runs(thread: &Thread, runners: &[Tid]) -> bool {
    runners.contains(&thread.tid) && thread.waited() >= SUSPECTED_AFTER
}

/// The fewest steps that lead from `start` back to its waiter.
fn shortest_circle<'a>(start: Step<'a>, from: &HashMap<usize, Vec<Step<'a>>>) -> Option<Vec<Step<'a>>> {
    let (mut reached_by, mut queue) = (HashMap::new(), VecDeque::from([start]));
    while let Some(step) = queue.pop_front() {
        if reached_by.contains_key(&step.other.id()) {
            continue;
        }
        reached_by.insert(step.other.id(), step);
        if step.other.id() == start.waiter.id() {
            let before = |step: &Step<'a>| {
                reached_by.get(&step.waiter.id()).copied().filter(|_| step.waiter.id() != start.waiter.id())
            };
            let mut circle = Vec::from_iter(std::iter::successors(Some(step), before));
            circle.reverse();
            return Some(circle);
        }
        queue.extend(from.get(&step.other.id()).into_iter().flatten());
    }
    None
}

/// Whether the step is a fact, and nothing else in the waiter's own code can end its wait.
fn is_certain(step: &Step<'_>, own: &OwnCode) -> bool {
    let has_other_way = match step.waiter {
        Node::Tasks(group, Some(branch)) => {
            group.awaits.iter().any(|other| other != branch && own.innermost(other.stack.symbols()).is_some())
        }
        _ => false,
    };
    // Anyone can add permits to a semaphore.
    !has_other_way && step.lock.is_none_or(|lock| lock.is_exact && *lock.kind != Primitive::Semaphore)
}

fn finding(steps: &[Step<'_>], own: &OwnCode) -> Finding {
    let circle = Vec::from_iter(steps.iter().map(|step| WaitStep {
        waiter: step.waiter.party(own),
        lock: step.lock.map(LockQueue::lock),
        other: step.other.party(own),
    }));
    let mut places = Vec::from_iter(circle.iter().map(|step| describe::subject(&step.waiter.place)));
    places.dedup();
    places.sort();
    let others_waiting = steps.iter().filter_map(|step| Some(step.lock?.waiting().saturating_sub(1)));
    let facts = Deadlock { circle, behind: others_waiting.fold(0, u64::saturating_add) };
    let certainty = Certainty::certain_if(steps.iter().all(|step| is_certain(step, own)));
    Finding::new(Facts::Deadlock(facts), certainty, places.join(", "))
}
