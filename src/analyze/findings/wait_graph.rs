//! Who waits for which lock, and who holds it: threads and tasks alike.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Facts, words};
use crate::analyze::own::short_name;
use crate::model::snapshot::Thread;
use crate::model::tasks::{Await, STUCK_AFTER, TaskGroup, TaskState, Tasks};
use crate::model::{OwnCode, Symbol, parse_address, text};

/// One thread, or tasks that are alike.
#[derive(Clone, Copy)]
pub(super) enum Party<'a> {
    Thread(&'a Thread),
    /// With the await that matters here.
    Tasks(&'a TaskGroup, Option<&'a Await>),
}

pub(super) struct Lock<'a> {
    pub(super) kind: &'a str,
    pub(super) address: &'a str,
    /// Who has waited longest comes first.
    pub(super) waiters: Vec<Party<'a>>,
    pub(super) holders: Vec<Party<'a>>,
    /// The holders are known, and not only suspected.
    pub(super) is_exact: bool,
    /// The longest that a waiter is known to have waited.
    pub(super) waited: Duration,
}

/// The locks that are waited for, the longest wait first.
pub(super) fn locks<'a>(facts: Facts<'a>) -> Vec<Lock<'a>> {
    let groups = || facts.tasks.into_iter().flat_map(Tasks::all);
    let of_threads = facts.threads.iter().filter_map(|thread| {
        let lock = thread.lock.as_ref()?;
        Some((
            &*lock.kind,
            lock.address.as_deref().unwrap_or_default(),
            Party::Thread(thread),
            thread.waited(),
        ))
    });
    let of_tasks = facts.tasks.into_iter().flat_map(async_waits).map(|(group, branch, kind, address)| {
        let is_stuck = facts.stuck.zip(parse_address(address)).is_some_and(|(stuck, at)| stuck.contains(&at));
        (
            kind,
            address,
            Party::Tasks(group, Some(branch)),
            if is_stuck { STUCK_AFTER } else { Duration::ZERO },
        )
    });
    let mut waits = Vec::from_iter(of_threads.chain(of_tasks));
    waits.sort_by_key(|(.., waited)| std::cmp::Reverse(*waited));
    let (mut locks, mut places) = (Vec::new(), BTreeMap::new());
    for (kind, address, party, waited) in waits {
        // Locks without an address are told apart by their kind alone.
        let place = *places.entry(if address.is_empty() { kind } else { address }).or_insert_with(|| {
            locks.push(Lock {
                kind,
                address,
                waiters: Vec::new(),
                holders: Vec::new(),
                is_exact: false,
                waited,
            });
            locks.len() - 1
        });
        locks[place].waiters.push(party);
    }
    let by_tasks = groups().flat_map(|group| {
        group
            .holds
            .iter()
            .map(move |guard| (&guard.address, Party::Tasks(group, group.awaits.first()), !guard.maybe))
    });
    let by_threads = [true, false].into_iter().flat_map(|is_exact| {
        facts.threads.iter().flat_map(move |thread| {
            let held = if is_exact { &thread.holds } else { &thread.may_hold };
            held.iter().map(move |lock| (&lock.address, Party::Thread(thread), is_exact))
        })
    });
    for (address, party, is_exact) in by_tasks.chain(by_threads) {
        let Some(&place) = address.as_deref().and_then(|address| places.get(address)) else { continue };
        let lock = &mut locks[place];
        if is_exact && !lock.is_exact {
            lock.holders.clear();
        }
        if is_exact || !lock.is_exact {
            lock.holders.push(party);
            lock.is_exact = is_exact;
        }
    }
    // A thread that runs says least, and one that has waited longest most.
    locks.iter_mut().for_each(|lock| {
        lock.holders.sort_by_key(|holder| std::cmp::Reverse(holder.thread().map(Thread::waited)))
    });
    locks
}

/// Each await of an async lock, with the lock's kind and address.
pub(super) fn async_waits(tasks: &Tasks) -> impl Iterator<Item = (&TaskGroup, &Await, &str, &str)> {
    tasks.all().filter(|group| group.state == TaskState::Waiting).flat_map(|group| {
        group.awaits.iter().filter_map(move |branch| {
            let lock = branch.waits_on.as_ref().filter(|awaited| awaited.is_lock())?;
            Some((group, branch, &*lock.kind, lock.address.as_deref()?))
        })
    })
}

impl Lock<'_> {
    /// `the std::sync::Mutex at 0x55d0`.
    pub(super) fn name(&self) -> String {
        let at = if self.address.is_empty() { "" } else { " at " };
        format!("the {}{at}{}", self.kind, self.address)
    }

    pub(super) fn waiting(&self) -> u64 {
        self.waiters.iter().map(|waiter| waiter.count()).sum()
    }

    pub(super) fn is_async(&self) -> bool {
        self.waiters.iter().all(|waiter| waiter.thread().is_none())
    }
}

impl<'a> Party<'a> {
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

    pub(super) fn count(self) -> u64 {
        if let Self::Tasks(group, _) = self { group.count } else { 1 }
    }

    pub(super) fn noun(self) -> &'static str {
        if self.thread().is_some() { "thread" } else { "task" }
    }

    /// `worker (4121)`, or `task 41` for each that has an id.
    pub(super) fn names(self) -> Vec<String> {
        match self {
            Self::Thread(thread) => vec![words::thread(thread)],
            Self::Tasks(group, _) if group.ids.is_empty() => vec![short_name(&group.future)],
            Self::Tasks(group, _) => group.ids.iter().map(|id| format!("task {id}")).collect(),
        }
    }

    pub(super) fn name(self) -> String {
        words::some_of(self.names(), self.count())
    }

    pub(super) fn leading(self, own: &OwnCode) -> Vec<&'a Symbol> {
        let stack = match self {
            Self::Thread(thread) => thread.stack.as_ref(),
            Self::Tasks(_, branch) => branch.map(|branch| &branch.stack),
        };
        words::leading(stack.into_iter().flat_map(|stack| stack.symbols()), own)
    }

    pub(super) fn place(self, own: &OwnCode) -> String {
        match (self, self.leading(own)) {
            (Self::Tasks(group, _), leading) if leading.is_empty() => {
                text::shorten(&group.future, 200).into_owned()
            }
            (_, leading) => words::place(&leading),
        }
    }

    /// `sleeps`, `awaits a socket`.
    pub(super) fn doing(self) -> String {
        match self {
            Self::Thread(thread) => words::doing(thread),
            Self::Tasks(group, _) if group.state == TaskState::Running => "runs".to_owned(),
            Self::Tasks(group, _) if group.state == TaskState::Ready => "waits for a free worker".to_owned(),
            Self::Tasks(_, branch) => match branch.and_then(|branch| branch.waits_on.as_ref()) {
                Some(awaited) => format!("awaits a {}", short_name(&awaited.kind)),
                None => "awaits".to_owned(),
            },
        }
    }
}
