//! Gathering tasks that are alike, in bounded memory.

use std::rc::Rc;

use foldhash::HashMap;

use super::labels::GroupLabels;
use super::leaves::{Subject, WaitOrGuard};
use super::walk::{Chain, Walker};
use crate::layouts::tokio;
use crate::model::order::Order;
use crate::model::snapshot::NamedStack;
use crate::model::tasks::{Await, Awaited, Guard, TaskGroup, TaskKind, TaskState};
use crate::model::{Labels, Tid};
use crate::probe::labels::LabelSet;

/// A group lists the ids of at most this many of its tasks.
pub(super) const MAX_IDS: usize = 8;
/// Past this many groups, or the limit on locks in one task, tasks are no longer told apart by their locks.
const MAX_GROUPS_BY_LOCK: usize = 2048;
const MAX_LOCKS_A_TASK: usize = 64;
/// The permits of at most this many locks are added up.
const MAX_LOCKS: usize = 1 << 14;
/// What a group and each of its items take, here and once they have names.
const GROUP_BYTES: usize = 512;
const ITEM_BYTES: usize = 1024;

/// One task, as it was read.
pub(super) struct Task {
    pub(super) kind: TaskKind,
    pub(super) state: TaskState,
    /// What it is called, and the name of its type in full.
    pub(super) future: (Rc<str>, Rc<str>),
    pub(super) id: Option<u64>,
    pub(super) thread: Option<Tid>,
    /// Where its thread is, while it runs.
    pub(super) running_at: Option<NamedStack>,
    pub(super) labels: LabelSet,
    pub(super) has_no_waker: bool,
    pub(super) is_unchanged: bool,
    pub(super) waits_and_guards: Vec<(Chain, WaitOrGuard)>,
}

impl Task {
    pub(super) fn new(kind: TaskKind, state: TaskState, name: &Rc<str>, full_name: &Rc<str>) -> Self {
        let future = (Rc::clone(name), Rc::clone(full_name));
        Self {
            kind,
            state,
            future,
            id: None,
            thread: None,
            running_at: None,
            labels: LabelSet::default(),
            has_no_waker: false,
            is_unchanged: false,
            waits_and_guards: Vec::new(),
        }
    }
}

/// What tasks of one group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: TaskKind,
    state: TaskState,
    future: (Rc<str>, Rc<str>),
    running_at: Option<NamedStack>,
    has_no_waker: bool,
    labels: Labels,
    items: Vec<Item>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Item {
    is_held: bool,
    chain: Chain,
    subject: Subject,
    /// A lock that someone waits for.
    lock: Option<u64>,
}

/// The details of a wait or guard that may differ between the tasks of one group.
#[derive(Clone, Copy)]
struct Details {
    count: u64,
    address: Option<u64>,
    task: Option<u64>,
    ends: Option<i64>,
    queued: Option<u64>,
}

impl Details {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.address = self.address.filter(|_| self.address == other.address);
        self.task = self.task.filter(|_| self.task == other.task);
        self.queued = self.queued.max(other.queued);
        self.ends = self.ends.into_iter().chain(other.ends).min();
    }
}

#[derive(Default)]
struct Members {
    count: u64,
    unchanged: u64,
    ids: Vec<u64>,
    threads: Vec<Tid>,
    details: Vec<Details>,
}

#[derive(Default)]
pub(super) struct Groups {
    groups: HashMap<Key, Members>,
    /// For each lock, how many permits the tasks seem to have, and how many the lock has given out.
    permits: HashMap<u64, (u64, u64)>,
    labels: GroupLabels,
    bytes_left: usize,
    /// How many tasks lost their awaits for lack of memory.
    pub(super) without_awaits: u64,
}

impl Groups {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes_left: bytes, ..Self::default() }
    }

    pub(super) fn add(&mut self, task: Task) {
        let (items, mut details) = self.items(task.waits_and_guards).into_iter().unzip();
        let Task { kind, state, future, running_at, has_no_waker, .. } = task;
        let mut key = Key {
            kind,
            state,
            future,
            running_at,
            has_no_waker,
            labels: self.labels.admit(task.labels),
            items,
        };
        if !self.groups.contains_key(&key) {
            let bytes = GROUP_BYTES + key.items.len() * ITEM_BYTES;
            match self.bytes_left.checked_sub(bytes) {
                Some(left) => self.bytes_left = left,
                None => {
                    self.without_awaits += u64::from(!key.items.is_empty() || key.running_at.is_some());
                    (key.items, key.running_at, key.labels, details) = Default::default();
                }
            }
        }
        let members = self.groups.entry(key).or_default();
        members.count += 1;
        members.unchanged += u64::from(task.is_unchanged);
        if members.count == 1 {
            members.details = details;
        } else {
            members.details.iter_mut().zip(details).for_each(|(all, one)| all.add(one));
        }
        if let Some(id) = task.id {
            members.ids.insert(members.ids.partition_point(|lower| *lower < id), id);
            members.ids.truncate(MAX_IDS);
        }
        members.threads.extend(task.thread.filter(|_| members.threads.len() < MAX_IDS));
    }

    /// A task's waits and guards in a fixed order. Equal ones are merged.
    fn items(&mut self, waits_and_guards: Vec<(Chain, WaitOrGuard)>) -> Vec<(Item, Details)> {
        let (mut items, mut held, mut locks) =
            (Vec::with_capacity(waits_and_guards.len()), Vec::new(), Vec::new());
        for (chain, WaitOrGuard { subject, is_held, address, task, ends, lock, queued, is_doubtful, .. }) in
            waits_and_guards
        {
            let has_backlog = queued > Some(0) && !is_doubtful;
            // A guard that was moved is found both where it was and where it is.
            if is_held && (lock.is_none() && !has_backlog || held.contains(&address)) {
                continue;
            }
            held.extend((is_held && held.len() < MAX_LOCKS_A_TASK).then_some(address));
            if let Some((address, permits)) = address.zip(lock)
                && let Some(given_out) = permits.given_out
                && (self.permits.len() < MAX_LOCKS
                    || permits.has_waiters && self.groups.len() < MAX_GROUPS_BY_LOCK)
            {
                let (claimed, _) = self.permits.entry(address).or_insert((0, given_out));
                *claimed = claimed.saturating_add(permits.claimed);
            }
            let mut lock = address.filter(|_| {
                lock.is_some_and(|lock| lock.has_waiters) && self.groups.len() < MAX_GROUPS_BY_LOCK
            });
            if lock.is_some() && !locks.contains(&lock) {
                lock = lock.filter(|_| locks.len() < MAX_LOCKS_A_TASK);
                locks.extend(lock.map(Some));
            }
            items.push((
                Item { is_held, chain, subject, lock },
                Details { count: 1, address, task, ends, queued },
            ));
        }
        items.order_by(|one, other| one.0.cmp(&other.0));
        items.dedup_by(|later, first| (later.0 == first.0).then(|| first.1.add(later.1)).is_some());
        items
    }

    /// `now` is in milliseconds on the monotonic clock. A core file does not have it.
    pub(super) fn finish(self, walker: &Walker, now: Option<i64>) -> Vec<TaskGroup> {
        let group = |(key, members): (Key, Members)| {
            let is_running = key.state == TaskState::Running;
            let mut group = TaskGroup {
                count: members.count,
                unchanged: Some(members.unchanged).filter(|count| *count > 0),
                kind: key.kind,
                state: key.state,
                has_no_waker: key.has_no_waker,
                future: key.future.0.to_string(),
                ids: members.ids,
                threads: members.threads,
                labels: key.labels.to_map(),
                awaits: Vec::from_iter(key.running_at.map(|stack| Await {
                    stack,
                    waits_on: None,
                    count: None,
                })),
                ..TaskGroup::default()
            };
            for (item, details) in key.items.into_iter().zip(members.details) {
                let (stack, address) = (walker.stack(item.chain), details.address.map(crate::model::Address));
                let (kind, to) = match item.subject {
                    Subject::Other(_) if key.state != TaskState::Waiting => (None, None),
                    subject => subject.in_dump(),
                };
                let queued = details.queued;
                if item.is_held {
                    let permits = details.address.and_then(|address| self.permits.get(&address));
                    group.holds.push(Guard {
                        kind: kind.unwrap_or_default(),
                        address,
                        to,
                        queued,
                        function: stack
                            .symbols()
                            .find(|symbol| !tokio::ANY.has_symbol(symbol))
                            .map(|symbol| symbol.function.clone()),
                        maybe: is_running || permits.is_some_and(|(claimed, given_out)| claimed > given_out),
                    });
                } else {
                    let ends_in_ms = details.ends.zip(now).map(|(ends, now)| ends.saturating_sub(now));
                    let waits_on = kind.map(|kind| Awaited {
                        kind,
                        address,
                        to,
                        task: details.task,
                        ends_in_ms,
                        queued,
                    });
                    group.awaits.push(Await {
                        stack,
                        waits_on,
                        count: Some(details.count).filter(|count| *count != members.count),
                    });
                }
            }
            group
        };
        self.groups.into_iter().map(group).collect()
    }
}
