//! Numbering the resources and grouping the tasks, in bounded memory.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::BLOCKING_POOL;
use super::holders::{Holders, is_holding};
use crate::collect::lock_types::number_of;
use crate::collect::tasks::groups::MAX_IDS;
use crate::collect::tasks::leaves::Subject;
use crate::collect::tasks::walk::{Chain, FrameId, Walker};
use crate::layouts::types::Shared;
use crate::model::order::Order;
use crate::model::snapshot::NamedStack;
use crate::model::stuck::{Actor, Belief, Hold, Keeper, Peer, Resource, Wait};
use crate::model::tasks::{TaskKind, TaskState};
use crate::model::{Address, Primitive, Tid};
use crate::values::{Value, Values};

/// What a group of tasks takes, with its waits and its share of the resources.
const ACTOR_BYTES: usize = 512;
/// At most this many resources are stored, the ones with the most waiters, together with all that their holders wait
/// for.
pub(super) const MOST_STORED: usize = 128;
/// But no more than this in all.
const MAX_STORED: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// A lock, a pool or a channel.
    At(u64),
    /// The replies whose senders one future has: its root, and its frame.
    Replies(u64, Option<FrameId>),
    /// The replies whose senders lie in this field.
    RepliesIn(String),
    /// The end of the task with this cell.
    End(u64),
    /// A peer, and whether tasks wait to write to it.
    Peer(String, bool),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ActorKey {
    pub(super) kind: TaskKind,
    pub(super) state: TaskState,
    pub(super) name: Rc<str>,
    pub(super) thread: Option<Tid>,
    pub(super) running_at: Option<NamedStack>,
    pub(super) waits: Vec<WaitKey>,
    pub(super) holds: Vec<HoldKey>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct WaitKey {
    pub(super) resource: Option<usize>,
    pub(super) subject: Subject,
    pub(super) chain: Chain,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct HoldKey {
    pub(super) resource: usize,
    pub(super) belief: Belief,
    pub(super) keeper: Keeper,
    pub(super) chain: Chain,
    pub(super) waits: Vec<usize>,
}

impl HoldKey {
    /// The hold that a task has on the tasks that await its end. It lasts until all of its `waits` are over.
    pub(super) fn of_whole_task(resource: usize, waits: usize) -> Self {
        Self {
            resource,
            belief: Belief::Certain,
            keeper: Keeper::Polled,
            chain: None,
            waits: (0..waits).collect(),
        }
    }
}

#[derive(Default)]
pub(super) struct Graph {
    most_actors: usize,
    numbers: HashMap<Key, usize>,
    resources: Vec<(Key, Primitive)>,
    /// The peers, by the number of their resource.
    peers: HashMap<usize, Peer>,
    /// By address: the channels that senders wait for.
    pub(super) channels: HashMap<u64, (Value, &'static Shared)>,
    /// Each with its count and its first ids.
    actors: HashMap<ActorKey, (u64, Vec<u64>)>,
}

impl Graph {
    pub(super) fn new(bytes: usize) -> Self {
        Self { most_actors: bytes / ACTOR_BYTES, ..Self::default() }
    }

    /// Whether some tasks were left out for lack of room.
    pub(super) fn is_full(&self) -> bool {
        self.actors.len() >= self.most_actors
    }

    pub(super) fn resource(&mut self, key: Key, kind: Primitive) -> usize {
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            self.resources.push((key.clone(), kind));
            self.resources.len() - 1
        });
        // Pools, locks and channels are built on a semaphore, and some of their users see only that.
        if self.resources[number].1 == Primitive::Semaphore {
            self.resources[number].1 = kind;
        }
        number
    }

    pub(super) fn peer(&mut self, peer: Peer) -> usize {
        let number = self.resource(Key::Peer(peer.address.clone(), peer.takes_nothing), Primitive::Socket);
        self.peers.entry(number).and_modify(|known| known.add(&peer)).or_insert(peer);
        number
    }

    pub(super) fn add_actor(&mut self, key: ActorKey, id: Option<u64>) {
        if self.actors.len() < self.most_actors || self.actors.contains_key(&key) {
            let (count, ids) = self.actors.entry(key).or_default();
            *count += 1;
            id.inspect(|id| ids.insert(ids.partition_point(|lower| lower < id), *id));
            ids.truncate(MAX_IDS);
        }
    }

    /// `queued_jobs` wait for a thread of the blocking pool.
    pub(super) fn finish(
        mut self,
        holders: &Holders,
        queued_jobs: u64,
        walker: &Walker,
        values: &mut Values<'_, '_, '_>,
    ) -> (Vec<Resource>, Vec<Actor>) {
        if holders.still.contains(&BLOCKING_POOL) && queued_jobs > 0 {
            self.resource(Key::At(BLOCKING_POOL), Primitive::BlockingPool);
        }
        let stored = self.stored();
        let numbers = HashMap::from_iter(stored.iter().enumerate().map(|(new, old)| (*old, new)));
        let resources = Vec::from_iter(stored.iter().map(|number| {
            let (key, kind) = &self.resources[*number];
            let bare =
                Resource { kind: (*kind).into(), peer: self.peers.remove(number), ..Resource::default() };
            match key {
                Key::At(BLOCKING_POOL) => Resource { length: Some(queued_jobs), ..bare },
                Key::At(address) => {
                    let figures = holders.figures.get(address).or(self.channels.get(address));
                    describe(bare, (*address, figures), holders, values)
                }
                Key::RepliesIn(field) => Resource { kept_in: Some(field.clone()), ..bare },
                _ => bare,
            }
        }));
        let mut actors = Vec::from_iter(
            self.actors.into_iter().filter_map(|(key, members)| actor(key, members, &numbers, walker)),
        );
        actors.order_by_key(|actor| (Reverse(actor.count), actor.ids.first().copied()));
        (resources, actors)
    }

    /// The addresses of the locks, pools and channels that would be stored now.
    pub(super) fn stored_addresses(&self) -> HashSet<u64> {
        let address = |number: usize| {
            if let Key::At(address) = self.resources[number].0 { Some(address) } else { None }
        };
        self.stored().into_iter().filter_map(address).collect()
    }

    /// The numbers of the resources that are worth storing.
    fn stored(&self) -> Vec<usize> {
        let (mut waiting, mut next) = (vec![0; self.resources.len()], vec![Vec::new(); self.resources.len()]);
        for (key, (count, _)) in &self.actors {
            let waited_for = || key.waits.iter().filter_map(|wait| wait.resource);
            waited_for().for_each(|resource| waiting[resource] += count);
            key.holds.iter().for_each(|hold| next[hold.resource].extend(waited_for()));
        }
        // Threads may be the ones that wait for a lock. Nobody else counts without a waiter.
        let is_place = |number: &usize| matches!(self.resources[*number].0, Key::At(_));
        let mut stored =
            Vec::from_iter((0..waiting.len()).filter(|number| waiting[*number] > 0 || is_place(number)));
        stored.order_by_key(|number| (waiting[*number] > 0 && !is_place(number), Reverse(waiting[*number])));
        let (places, others) = stored.split_at(stored.partition_point(is_place));
        let mut stored =
            Vec::from_iter(places.iter().take(MOST_STORED).chain(others.iter().take(MOST_STORED)).copied());
        let mut at = 0;
        while let Some(number) = stored.get(at).filter(|_| stored.len() < MAX_STORED) {
            for further in std::mem::take(&mut next[*number]) {
                stored.extend((stored.len() < MAX_STORED && !stored.contains(&further)).then_some(further));
            }
            at += 1;
        }
        stored
    }
}

fn describe(
    bare: Resource,
    (address, figures): (u64, Option<&(Value, &Shared)>),
    holders: &Holders,
    values: &mut Values<'_, '_, '_>,
) -> Resource {
    let of_channel = figures.filter(|_| bare.kind.is(Primitive::is_queue));
    let messages =
        of_channel.and_then(|(value, _)| values.types.get(value.of_type).generics.first().copied());
    let mut claims = holders.claims(address).iter().filter(|claim| is_holding(claim.role));
    Resource {
        address: Some(Address(address)),
        name: holders.names.get(&address).cloned(),
        length: figures.and_then(|(value, shared)| values.amount(*value, shared.length)),
        capacity: figures.and_then(|(value, shared)| values.amount(*value, shared.capacity)),
        kept_in: claims.find_map(|claim| claim.field.clone()),
        messages: messages.map(|id| number_of(&values.types.get(id))),
        ..bare
    }
}

/// `None` if it has nothing to do with the resources that are stored, which have new `numbers`.
fn actor(
    key: ActorKey,
    (count, ids): (u64, Vec<u64>),
    numbers: &HashMap<usize, usize>,
    walker: &Walker,
) -> Option<Actor> {
    let stored = |resource: Option<usize>| numbers.get(&resource?).copied();
    let mut all =
        key.waits.iter().map(|wait| wait.resource).chain(key.holds.iter().map(|hold| Some(hold.resource)));
    all.find_map(stored)?;
    let waits = key.waits.into_iter().map(|WaitKey { resource, subject, chain }| {
        let (kind, to) = subject.in_dump();
        Wait { stack: walker.stack(chain), kind, to, resource: stored(resource) }
    });
    let running_at = key.running_at.map(|stack| Wait { stack, kind: None, to: None, resource: None });
    let holds = key.holds.into_iter().filter_map(|HoldKey { resource, belief, keeper, chain, waits }| {
        Some(Hold { resource: stored(Some(resource))?, stack: walker.stack(chain), belief, keeper, waits })
    });
    let (waits, holds, future) = (waits.chain(running_at).collect(), holds.collect(), key.name.to_string());
    Some(Actor { count, kind: key.kind, state: key.state, future, ids, thread: key.thread, waits, holds })
}
