//! The threads' part of the [wait graph](super::wait_graph).

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::wait_graph::{Holder, Node, Queue};
use crate::analyze::activity::Activity;
use crate::analyze::thread_types::is_blocked_in_rayon;
use crate::layouts::{Names, glibc, rayon, tokio};
use crate::model::order::{Order, map_of, set_of};
use crate::model::progress::STUCK_AFTER;
use crate::model::snapshot::Thread;
use crate::model::stuck::{Belief, Resource};
use crate::model::{OwnCode, Primitive, Tid};

/// At most this many peers get a queue.
const MOST_PEERS: usize = 128;

struct Builder<'q, 'a> {
    queues: &'q mut Vec<Queue<'a>>,
    threads: &'a [Thread],
    waits_at: HashMap<Tid, usize>,
}

/// Returns the index of the queue that each thread waits in.
pub(super) fn add<'a>(
    queues: &mut Vec<Queue<'a>>,
    threads: &'a [Thread],
    own: &OwnCode,
) -> HashMap<Tid, usize> {
    let mut builder = Builder { queues, threads, waits_at: HashMap::new() };
    builder.add_locks();
    builder.add_channels();
    builder.add_peers();
    builder.add_joins();
    builder.add_blocking_pool();
    builder.add_rayon_pools(own);
    builder.waits_at
}

fn is_in(thread: &Thread, names: Names) -> bool {
    thread.symbols().any(|symbol| names.has_symbol(symbol))
}

impl<'a> Builder<'_, 'a> {
    /// Returns its index.
    fn add_queue(&mut self, resource: Resource) -> usize {
        self.queues.push(Queue::new(resource, Duration::ZERO));
        self.queues.len() - 1
    }

    fn add_waiter(&mut self, index: usize, thread: &'a Thread) {
        let queue = &mut self.queues[index];
        queue.waited = queue.waited.max(thread.waited());
        queue.waiters.push(Node::Thread(thread));
        self.waits_at.insert(thread.tid, index);
    }

    fn add_holders(&mut self, index: usize, threads: impl IntoIterator<Item = &'a Thread>, belief: Belief) {
        let holder = |thread| Holder { node: Node::Thread(thread), hold: None, belief };
        self.queues[index].holders.extend(threads.into_iter().map(holder));
    }

    fn add_locks(&mut self) {
        let known = self.queues.iter().enumerate();
        let mut indices =
            map_of(known.filter_map(|(index, queue)| Some((Ok(queue.resource.address?), index))));
        let mut waiters =
            Vec::from_iter(self.threads.iter().filter_map(|thread| Some((thread, thread.lock.as_ref()?))));
        waiters.order_by_key(|(thread, _)| Reverse(thread.waited()));
        for (thread, lock) in waiters {
            // Locks without an address are told apart by their kind alone.
            let index = *indices
                .entry(lock.address.ok_or(&lock.kind))
                .or_insert_with(|| self.add_queue(Resource { address: lock.address, ..Resource::default() }));
            let queue = &mut self.queues[index];
            if queue.waiters.is_empty() {
                (queue.resource.kind, queue.waited) = (lock.kind.clone(), Duration::ZERO);
            }
            self.add_waiter(index, thread);
        }
        for thread in self.threads {
            for (locks, belief) in [(&thread.holds, Belief::Certain), (&thread.may_hold, Belief::Doubtful)] {
                for index in locks.iter().filter_map(|lock| indices.get(&Ok(lock.address?))) {
                    self.add_holders(*index, [thread], belief);
                }
            }
        }
    }

    /// The channels that threads wait to send to are told apart by the type of their messages alone.
    fn add_channels(&mut self) {
        let threads = self.threads;
        for channel in set_of(threads.iter().filter_map(|thread| thread.sends_to)) {
            let index = self.add_queue(Resource::of(Primitive::BlockingChannel));
            let senders = threads.iter().filter(|thread| thread.sends_to == Some(channel));
            senders.for_each(|thread| self.add_waiter(index, thread));
            // The main thread has made most channels, and still has the variables that it has moved their ends out of.
            let receivers = threads.iter().filter(|thread| thread.may_receive.contains(&channel));
            let (main, others): (Vec<_>, Vec<_>) = receivers.partition(|thread| is_in(thread, glibc::ENTRY));
            self.add_holders(index, if others.is_empty() { main } else { others }, Belief::Doubtful);
        }
    }

    fn add_peers(&mut self) {
        let with_peer = |index: &usize| self.queues[*index].resource.peer.is_some();
        let mut indices = Vec::from_iter((0..self.queues.len()).filter(with_peer));
        for (thread, peer) in self.threads.iter().filter_map(|thread| Some((thread, thread.peer.as_deref()?)))
        {
            let known = indices.iter().find_map(|index| {
                let known =
                    self.queues[*index].resource.peer.as_mut().filter(|known| known.is_same_as(peer))?;
                known.add(peer);
                Some(*index)
            });
            let index = match known {
                Some(index) => index,
                None if indices.len() >= MOST_PEERS => continue,
                None => {
                    self.add_queue(Resource { peer: Some(peer.clone()), ..Resource::of(Primitive::Socket) })
                }
            };
            indices.extend(known.is_none().then_some(index));
            self.add_waiter(index, thread);
        }
    }

    /// A join matters only if somebody waits for the thread that joins.
    fn add_joins(&mut self) {
        let threads = self.threads;
        // The main thread has most likely moved its receivers to the threads that it joins.
        let receives = |thread: &Thread| !thread.may_receive.is_empty() && !is_in(thread, glibc::ENTRY);
        for thread in threads.iter().filter(|thread| thread.is_holder() || receives(thread)) {
            let Some(joined) = threads.iter().find(|other| Some(other.tid) == thread.joins) else { continue };
            let index = self.add_queue(Resource::of(Primitive::Thread));
            self.add_waiter(index, thread);
            self.add_holders(index, [joined], Belief::Certain);
        }
    }

    fn add_blocking_pool(&mut self) {
        let runs_a_job = |thread: &&Thread| {
            is_in(thread, tokio::BLOCKING_POOL)
                && is_in(thread, tokio::HARNESS)
                && !is_in(thread, tokio::WORKER_LOOP)
        };
        if let Some(index) =
            self.queues.iter().position(|queue| queue.resource.kind == Primitive::BlockingPool)
        {
            self.add_holders(index, self.threads.iter().filter(runs_a_job), Belief::Certain);
        }
    }

    /// A pool stands still if each of its workers has been blocked inside a job, and none waits for work from a channel.
    /// Its queue is not read, and one thread that waits for the pool may only wait for its own slow job. So it counts
    /// if several wait for it, or one that holds something; or if all workers wait for other threads, which may be
    /// its own jobs.
    fn add_rayon_pools(&mut self, own: &OwnCode) {
        let threads = self.threads;
        let waits_for_work =
            |worker: &Thread| Activity::of(worker.symbols(), own).is_in_channel && !worker.awaits_reply;
        let has_waited = |thread: &&Thread| thread.waited() >= STUCK_AFTER;
        // The workers of one pool have one name, but for a number.
        let mut pools = BTreeMap::<_, Vec<&Thread>>::new();
        for worker in threads.iter().filter(|thread| is_in(thread, rayon::WORKER_LOOP)) {
            let name = worker.name.as_deref().unwrap_or_default();
            pools.entry(name.trim_end_matches(|it: char| it.is_ascii_digit())).or_default().push(worker);
        }
        let is_only_pool = pools.len() == 1;
        for workers in pools.into_values() {
            if !workers.iter().all(|worker| is_blocked_in_rayon(worker) && !waits_for_work(worker)) {
                continue;
            }
            // With several pools, it is not known which one a thread waits for.
            let waiters =
                threads.iter().filter(|thread| is_only_pool && is_in(thread, rayon::WAITS_FOR_POOL));
            let waiters = Vec::from_iter(waiters.filter(has_waited));
            let is_needed = waiters.len() > 1 || waiters.iter().any(|thread| thread.is_holder());
            if !is_needed && workers.iter().any(|worker| worker.waits_in.as_deref() != Some("futex")) {
                continue;
            }
            let index = self.add_queue(Resource::of(Primitive::Rayon));
            waiters.into_iter().for_each(|thread| self.add_waiter(index, thread));
            self.queues[index].waited =
                workers.iter().map(|worker| worker.waited()).min().unwrap_or_default();
            self.add_holders(index, workers, Belief::Certain);
        }
    }
}
