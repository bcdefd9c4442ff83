//! Who waits for what, who holds that, and what the holders wait for in turn: threads and tasks alike.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::{describe, thread_queues};
use crate::model::finding::{Behind, Doing, Lock, Party, Place, Who};
use crate::model::order::Order;
use crate::model::snapshot::Thread;
use crate::model::stuck::{Actor, Belief, Hold, Keeper, Resource, Stuck, Wait};
use crate::model::tasks::TaskState;
use crate::model::{Observation, OwnCode, Primitive, Symbol, Tid};

/// One thread, or tasks that are alike.
#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Thread(&'a Thread),
    /// A group of tasks, and which of their waits matters here.
    Tasks(&'a Actor, Option<&'a Wait>),
}

#[derive(Clone, Copy)]
pub(super) struct Holder<'a> {
    pub(super) node: Node<'a>,
    /// Only a task has one.
    pub(super) hold: Option<&'a Hold>,
    pub(super) belief: Belief,
}

/// One of a resource's holders waits for another resource.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    /// The index of the holder that this step goes through.
    pub(super) holder: usize,
    /// The holder in that wait, or the thread that runs it.
    pub(super) waiter: Node<'a>,
    /// The index of the other resource's queue.
    pub(super) to: usize,
}

/// A resource, and who has to do with it.
pub(super) struct Queue<'a> {
    pub(super) resource: Resource,
    /// Who has waited longest comes first, or else the largest group in the user's code.
    pub(super) waiters: Vec<Node<'a>>,
    pub(super) holders: Vec<Holder<'a>>,
    pub(super) steps: Vec<Step<'a>>,
    /// The longest that a waiter is known to have waited.
    pub(super) waited: Duration,
}

/// A queue for each resource that is waited for.
pub(super) fn queues<'a>(seen: &'a Observation, own: &OwnCode) -> Vec<Queue<'a>> {
    let stuck = seen.tasks.as_ref().map(|tasks| &tasks.stuck);
    let mut queues = stuck.map(|stuck| of_tasks(stuck, own)).unwrap_or_default();
    let waits_at = thread_queues::add(&mut queues, seen.threads(), own);
    for (index, queue) in queues.iter_mut().enumerate() {
        queue.holders.iter_mut().for_each(|holder| holder.follow_to_thread(seen.threads()));
        queue.keep_likeliest_holders(index);
        let steps = queue.holders.iter().enumerate().flat_map(|(holder, it)| {
            it.waits(&waits_at).into_iter().map(move |(waiter, to)| Step { holder, waiter, to })
        });
        queue.steps = steps.collect();
    }
    // Someone may have edited the file.
    let count = queues.len();
    queues.iter_mut().for_each(|queue| queue.steps.retain(|step| step.to < count));
    queues
}

fn of_tasks<'a>(stuck: &'a Stuck, own: &OwnCode) -> Vec<Queue<'a>> {
    let waited = Duration::try_from_secs_f64(stuck.watched_seconds).unwrap_or_default();
    let age = |resource: &Resource| waited.max(Duration::from_secs(resource.still_seconds.unwrap_or(0)));
    let mut queues = Vec::from_iter(stuck.resources.iter().map(|it| Queue::new(it.clone(), age(it))));
    for actor in &stuck.actors {
        // A task that is ready has been woken, perhaps by the very thing that it waited for.
        for (at, wait) in actor.waits.iter().enumerate().filter(|_| actor.state == TaskState::Waiting) {
            let is_first = actor.waits[..at].iter().all(|earlier| earlier.resource != wait.resource);
            let queue = wait.resource.filter(|_| is_first).and_then(|index| queues.get_mut(index));
            queue.into_iter().for_each(|queue| queue.waiters.push(Node::Tasks(actor, Some(wait))));
        }
        for hold in &actor.holds {
            let waits = hold.waits.iter().filter_map(|at| actor.waits.get(*at));
            let telling = waits.min_by_key(|wait| (wait.rank(own), wait.resource.is_none()));
            let node = Node::Tasks(
                actor,
                telling.or(actor.waits.last().filter(|_| actor.state == TaskState::Running)),
            );
            let holder = Holder { node, hold: Some(hold), belief: hold.belief };
            queues.get_mut(hold.resource).into_iter().for_each(|queue| queue.holders.push(holder));
        }
    }
    queues
        .iter_mut()
        .for_each(|queue| queue.waiters.order_by_cached_key(|waiter| !waiter.is_in_own_code(own)));
    queues
}

impl Wait {
    /// Lower for a wait that tells more. Timeouts and waits for a shutdown stand beside most others.
    pub(super) fn rank(&self, own: &OwnCode) -> impl Ord + use<> {
        let is_beside = |kind| matches!(kind, Primitive::Timer | Primitive::Watch | Primitive::Signal);
        let depth = self.stack.symbols().filter(|symbol| own.innermost([*symbol]).is_some()).count();
        (Reverse(depth), self.kind.as_ref().is_some_and(|kind| kind.is(is_beside)))
    }
}

impl<'a> Queue<'a> {
    pub(super) fn new(resource: Resource, waited: Duration) -> Self {
        Self { resource, waiters: Vec::new(), holders: Vec::new(), steps: Vec::new(), waited }
    }

    /// `index` is its own.
    fn keep_likeliest_holders(&mut self, index: usize) {
        // If several tasks seem to hold one mutex, a task that also waits for it has most likely released it already.
        let waits_for_it = |holder: &Holder<'_>| matches!(holder.node, Node::Tasks(actor, _) if actor.waits.iter().any(|wait| wait.resource == Some(index)));
        // A channel that has given its room to a future which is not polled is not stuck on its receiver.
        let is_channel = self.resource.kind.is(Primitive::is_queue);
        let has_the_room = |holder: &Holder<'_>| is_channel && holder.keeper() == Keeper::GivenButNotPolled;
        let is_mutex = self.resource.kind.is(Primitive::is_mutex);
        let rank =
            |holder: &Holder<'_>| (!has_the_room(holder), holder.belief, is_mutex && waits_for_it(holder));
        // The places of a pool are taken, whether or not a dropped variable lies beside them.
        if !self.resource.kind.is(Primitive::is_counted) {
            let best = self.holders.iter().map(rank).min();
            self.holders.retain(|holder| Some(rank(holder)) == best);
        }
        // A thread that runs says least, and one that has waited longest most.
        self.holders
            .order_by_key(|holder| (holder.belief, Reverse(holder.node.thread().map(Thread::waited))));
    }

    /// Whether its holders are known, and not only suspected.
    pub(super) fn is_exact(&self) -> bool {
        self.holders.first().is_some_and(|holder| holder.belief == Belief::Certain)
    }

    pub(super) fn are_all_exact(&self) -> bool {
        self.holders.iter().all(|holder| holder.belief == Belief::Certain)
    }

    pub(super) fn lock(&self) -> Lock {
        Lock { resource: self.resource.clone(), has_known_holders: self.is_exact() }
    }

    pub(super) fn waiting(&self) -> u64 {
        self.waiters.iter().map(|waiter| waiter.count()).fold(0, u64::saturating_add)
    }

    pub(super) fn holding(&self) -> u64 {
        self.holders.iter().map(|holder| holder.node.count()).fold(0, u64::saturating_add)
    }

    pub(super) fn is_async(&self) -> bool {
        self.waiters.iter().all(|waiter| waiter.thread().is_none())
    }

    /// Whether the resource is a reply, or the end of a task or a thread. Healthy services wait for these for ever, so
    /// such a wait only matters as a link to something else that is stuck.
    pub(super) fn is_only_a_link(&self) -> bool {
        let Resource { kind, address, peer, .. } = &self.resource;
        kind.is(Primitive::is_end)
            || address.is_none() && peer.is_none() && self.is_async() && !kind.is(Primitive::has_workers)
    }

    /// What a finding about another resource keeps of it.
    pub(super) fn behind(&self, distance: usize, own: &OwnCode) -> Option<Behind> {
        let held_in = self.holders.first().map(|holder| holder.held_in(own)).unwrap_or_default();
        let (first, count) = (self.waiters.first()?.party(own), self.waiting());
        Some(Behind { lock: self.lock(), first, count, held_in, holders: self.holding(), distance })
    }
}

impl<'a> Holder<'a> {
    /// Replaces a running task with its thread, whose stack shows what the task does.
    fn follow_to_thread(&mut self, threads: &'a [Thread]) {
        if let Node::Tasks(Actor { state: TaskState::Running, thread: Some(tid), .. }, _) = self.node
            && let Some(thread) = threads.iter().find(|thread| thread.tid == *tid)
        {
            (self.node, self.hold) = (Node::Thread(thread), None);
        }
    }

    /// Each wait that keeps it from letting go, with the index of the queue.
    fn waits(&self, waits_at: &HashMap<Tid, usize>) -> Vec<(Node<'a>, usize)> {
        let of_thread = |thread: &'a Thread| Some((Node::Thread(thread), *waits_at.get(&thread.tid)?));
        match (self.node, self.hold) {
            (Node::Tasks(actor, _), Some(hold)) if actor.state == TaskState::Waiting => {
                let waits = hold.waits.iter().filter_map(|at| actor.waits.get(*at));
                waits.filter_map(|wait| Some((Node::Tasks(actor, Some(wait)), wait.resource?))).collect()
            }
            (Node::Tasks(..), _) => Vec::new(),
            (Node::Thread(thread), _) => Vec::from_iter(of_thread(thread)),
        }
    }

    pub(super) fn keeper(&self) -> Keeper {
        self.hold.map_or(Keeper::Polled, |hold| hold.keeper)
    }

    /// A task is known to have its guard in one function, which need not be its innermost.
    pub(super) fn held_in(&self, own: &OwnCode) -> Place {
        let is_at_its_await =
            !matches!(self.node, Node::Tasks(actor, _) if actor.state == TaskState::Running);
        let of_guard =
            self.hold.filter(|_| is_at_its_await).and_then(|hold| own.innermost(hold.stack.symbols()));
        match (self.node, of_guard) {
            (_, Some(symbol)) => Place { symbol: Some(symbol.clone()), caller: None },
            (Node::Tasks(..), None) => Place { caller: None, ..self.node.place(own) },
            (Node::Thread(_), None) => self.node.place(own),
        }
    }
}

impl<'a> Node<'a> {
    pub(super) fn thread(self) -> Option<&'a Thread> {
        if let Self::Thread(thread) = self { Some(thread) } else { None }
    }

    pub(super) fn count(self) -> u64 {
        if let Self::Tasks(actor, _) = self { actor.count } else { 1 }
    }

    pub(super) fn leading(self, own: &OwnCode) -> Vec<&'a Symbol> {
        let stack = match self {
            Self::Thread(thread) => thread.stack.as_ref(),
            Self::Tasks(_, wait) => wait.map(|wait| &wait.stack),
        };
        describe::leading(stack.into_iter().flat_map(|stack| stack.symbols()), own)
    }

    pub(super) fn is_in_own_code(self, own: &OwnCode) -> bool {
        own.innermost(self.leading(own)).is_some()
    }

    pub(super) fn place(self, own: &OwnCode) -> Place {
        match self {
            Self::Tasks(actor, wait) => {
                describe::place_of_task(&actor.future, wait.map(|wait| &wait.stack), own)
            }
            Self::Thread(_) => describe::place(&self.leading(own)),
        }
    }

    /// What a finding keeps of it.
    pub(super) fn party(self, own: &OwnCode) -> Party {
        let (who, doing, waited) = match self {
            Self::Thread(thread) => (describe::who(thread), describe::doing(thread), thread.waited()),
            Self::Tasks(Actor { count, ids, future, state, .. }, wait) => {
                let doing = match state {
                    TaskState::Running => Doing::Runs,
                    TaskState::Ready => Doing::WaitsForWorker,
                    TaskState::Waiting => Doing::Awaits(wait.and_then(|wait| wait.kind.clone())),
                };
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
