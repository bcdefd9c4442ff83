//! Who waits for which lock, and who holds it: threads and tasks alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::describe;
use crate::model::finding::{Doing, Lock, Party, Place, Who};
use crate::model::snapshot::Thread;
use crate::model::tasks::{Await, STUCK_AFTER, TaskGroup, TaskState, Tasks};
use crate::model::{Address, Observation, OwnCode, Symbol, WaitKind};

/// One thread, or tasks that are alike.
#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Thread(&'a Thread),
    /// With the await that matters here.
    Tasks(&'a TaskGroup, Option<&'a Await>),
}

/// A lock that is waited for.
pub(super) struct LockQueue<'a> {
    pub(super) kind: &'a WaitKind,
    pub(super) address: Option<Address>,
    /// Who has waited longest comes first.
    pub(super) waiters: Vec<Node<'a>>,
    pub(super) holders: Vec<Node<'a>>,
    /// The holders are known, and not only suspected.
    pub(super) is_exact: bool,
    /// The longest that a waiter is known to have waited.
    pub(super) waited: Duration,
}

/// The locks that are waited for, the longest wait first.
pub(super) fn locks(seen: &Observation) -> Vec<LockQueue<'_>> {
    let of_threads = seen.threads().iter().filter_map(|thread| {
        let lock = thread.lock.as_ref()?;
        Some((&lock.kind, lock.address, Node::Thread(thread), thread.waited()))
    });
    let of_tasks = seen.tasks.iter().flat_map(async_waits).map(|(group, branch, kind, address)| {
        let waited = if seen.stuck_locks.contains(&address) { STUCK_AFTER } else { Duration::ZERO };
        (kind, Some(address), Node::Tasks(group, Some(branch)), waited)
    });
    let mut waits = Vec::from_iter(of_threads.chain(of_tasks));
    waits.sort_by_key(|(.., waited)| Reverse(*waited));

    let (mut locks, mut indices) = (Vec::new(), BTreeMap::new());
    for (kind, address, node, waited) in waits {
        // Locks without an address are told apart by their kind alone.
        let index = *indices.entry(address.ok_or(kind)).or_insert_with(|| {
            let (waiters, holders) = Default::default();
            locks.push(LockQueue { kind, address, waiters, holders, is_exact: false, waited });
            locks.len() - 1
        });
        locks[index].waiters.push(node);
    }

    let by_tasks = seen.tasks.iter().flat_map(Tasks::all).flat_map(|group| {
        let node = Node::Tasks(group, group.awaits.first());
        group.holds.iter().map(move |guard| (guard.address, node, !guard.maybe))
    });
    let by_threads = [true, false].into_iter().flat_map(|is_exact| {
        seen.threads().iter().flat_map(move |thread| {
            let held = if is_exact { &thread.holds } else { &thread.may_hold };
            held.iter().map(move |lock| (lock.address, Node::Thread(thread), is_exact))
        })
    });
    for (address, node, is_exact) in by_tasks.chain(by_threads) {
        let Some(&index) = address.and_then(|address| indices.get(&Ok(address))) else { continue };
        let lock = &mut locks[index];
        if is_exact && !lock.is_exact {
            lock.holders.clear();
        }
        if is_exact || !lock.is_exact {
            lock.holders.push(node);
            lock.is_exact = is_exact;
        }
    }
    // A thread that runs says least, and one that has waited longest most.
    for lock in &mut locks {
        lock.holders.sort_by_key(|holder| Reverse(holder.thread().map(Thread::waited)));
    }
    locks
}

/// Each await of an async lock, with the lock's kind and address.
pub(super) fn async_waits(tasks: &Tasks) -> impl Iterator<Item = (&TaskGroup, &Await, &WaitKind, Address)> {
    tasks.all().filter(|group| group.state == TaskState::Waiting).flat_map(|group| {
        group.awaits.iter().filter_map(move |branch| {
            let lock = branch.waits_on.as_ref().filter(|awaited| awaited.is_lock())?;
            Some((group, branch, &lock.kind, lock.address?))
        })
    })
}

impl LockQueue<'_> {
    pub(super) fn lock(&self) -> Lock {
        Lock { kind: self.kind.clone(), address: self.address, has_known_holders: self.is_exact }
    }

    pub(super) fn waiting(&self) -> u64 {
        let count = |waiter: &Node<'_>| if let Node::Tasks(group, _) = waiter { group.count } else { 1 };
        self.waiters.iter().map(count).fold(0, u64::saturating_add)
    }

    pub(super) fn is_async(&self) -> bool {
        self.waiters.iter().all(|waiter| waiter.thread().is_none())
    }
}

impl<'a> Node<'a> {
    pub(super) fn thread(self) -> Option<&'a Thread> {
        if let Self::Thread(thread) = self { Some(thread) } else { None }
    }

    /// The same for the same thread or group.
    pub(super) fn id(self) -> usize {
        match self {
            Self::Thread(thread) => std::ptr::from_ref(thread).addr(),
            Self::Tasks(group, _) => std::ptr::from_ref(group).addr(),
        }
    }

    pub(super) fn leading(self, own: &OwnCode) -> Vec<&'a Symbol> {
        let stack = match self {
            Self::Thread(thread) => thread.stack.as_ref(),
            Self::Tasks(_, branch) => branch.map(|branch| &branch.stack),
        };
        describe::leading(stack.into_iter().flat_map(|stack| stack.symbols()), own)
    }

    pub(super) fn place(self, own: &OwnCode) -> Place {
        match (self, self.leading(own)) {
            (Self::Tasks(group, _), leading) if leading.is_empty() => {
                Place { symbol: Some(Symbol::bare(&group.future)), caller: None }
            }
            (_, leading) => describe::place(&leading),
        }
    }

    /// What a finding keeps of it.
    pub(super) fn party(self, own: &OwnCode) -> Party {
        let (who, doing, waited) = match self {
            Self::Thread(thread) => (describe::who(thread), describe::doing(thread), thread.waited()),
            Self::Tasks(group, branch) => {
                let doing = match group.state {
                    TaskState::Running => Doing::Runs,
                    TaskState::Ready => Doing::WaitsForWorker,
                    TaskState::Waiting => {
                        Doing::Awaits(branch.and_then(|branch| Some(branch.waits_on.as_ref()?.kind.clone())))
                    }
                };
                let TaskGroup { count, ids, future, .. } = group;
                (
                    Who::Tasks { count: *count, ids: ids.clone(), future: future.clone() },
                    doing,
                    Duration::ZERO,
                )
            }
        };
        Party { who, place: self.place(own), doing, waited }
    }
}
