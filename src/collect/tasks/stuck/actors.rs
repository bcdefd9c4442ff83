//! What one task waits for and holds, of the resources that stand still.

use foldhash::HashSet;

use super::graph::{ActorKey, Graph, HoldKey, Key, WaitKey};
use super::holders::{Claim, Holders, SocketWait, is_holding};
use super::{BLOCKING_POOL, Root, Roots, is_service};
use crate::collect::tasks::leaves::{Subject, WaitOrGuard};
use crate::collect::tasks::walk::{Walked, Walker};
use crate::layouts::hyper;
use crate::layouts::types::Role;
use crate::model::order::Order;
use crate::model::stuck::{Keeper, Peer};
use crate::model::tasks::TaskState;
use crate::model::{Access, Primitive};

/// For one task, the most different waits that are kept, and the most awaited tasks that are followed.
const MAX_WAITS: usize = 64;
/// In total, at most this many tasks are followed only because a holder awaits them.
const MAX_JOINED: usize = 4096;

pub(super) struct Actors<'h> {
    holders: &'h Holders,
    /// The cells of the tasks that a holder awaits.
    joined: HashSet<u64>,
    /// The addresses of the resources that were seen to move, in order.
    moved: Vec<u64>,
    pub(super) graph: Graph,
}

/// One wait of a task, before equal waits are merged.
struct Branch {
    key: WaitKey,
    /// The index of its frame in the walk. `None` for a socket that the walk did not come to.
    frame: Option<usize>,
    address: Option<u64>,
}

impl<'h> Actors<'h> {
    pub(super) fn new(holders: &'h Holders, watched: &[u64], bytes: usize) -> Self {
        let mut moved = Vec::from_iter(watched.iter().copied().filter(|it| !holders.still.contains(it)));
        moved.sort_unstable();
        Self { holders, moved, joined: HashSet::default(), graph: Graph::new(bytes) }
    }

    /// The roots that hold something.
    pub(super) fn owners(&self) -> Vec<u64> {
        self.holders.held_by.keys().copied().collect()
    }

    pub(super) fn is_more_than_a_waiter(&self, root: u64) -> bool {
        self.holders.held_by.contains_key(&root)
            || self.holders.sockets.contains_key(&root)
            || self.joined.contains(&root)
    }

    /// Takes note of the tasks that a holder awaits, and returns the cells of the ones that were not yet known.
    pub(super) fn add_joined(&mut self, walked: &Walked) -> Vec<u64> {
        let joins = walked
            .waits_and_guards
            .iter()
            .filter(|(_, wait_or_guard)| wait_or_guard.role() == Some(Role::of(Primitive::Task)));
        let cells = joins.filter_map(|(_, wait_or_guard)| wait_or_guard.key).take(MAX_WAITS);
        cells.filter(|cell| self.joined.len() < MAX_JOINED && self.joined.insert(*cell)).collect()
    }

    /// `walked` must be the walker's latest walk.
    pub(super) fn add(&mut self, root: &Root, walked: &Walked, walker: &Walker, roots: &Roots) {
        let claims = self.claims_of(root.address);
        let is_awaited = self.joined.contains(&root.address);
        let is_needed = is_awaited || !claims.is_empty();
        let branches = match root.state {
            // A running task has left the await that its memory still shows. That await is still the best place to name
            // for a task that keeps coming back to it.
            TaskState::Running => Vec::new(),
            _ => self.branches(root, walked, &claims, is_needed, roots),
        };
        if !is_needed && branches.iter().all(|branch| branch.key.resource.is_none()) {
            return;
        }
        let mut waits = Vec::from_iter(branches.iter().map(|branch| branch.key.clone()));
        waits.order_by_key(|wait| (wait.resource.is_none(), wait.clone()));
        waits.dedup();
        waits.truncate(MAX_WAITS);

        let is_understood = root.state == TaskState::Waiting
            && !walked.is_cut
            && branches.iter().all(|branch| matches!(branch.key.subject, Subject::Known(_)));
        let mut holds = Vec::new();
        for (address, claim) in claims {
            let is_polled = !is_understood || claim.frame.is_none_or(|frame| walker.is_polled(frame));
            let is_inside = |branch: &&Branch| {
                branch
                    .frame
                    .zip(claim.frame)
                    .is_none_or(|(at, holder)| walker.frames_round(at).any(|it| it == holder))
            };
            let mut inside = Vec::from_iter(branches.iter().filter(is_inside));
            if inside.iter().all(|branch| branch.frame.is_none()) {
                inside = branches.iter().collect();
            }
            let is_guarded = |branch: &&Branch| {
                branch.key.resource.is_none()
                    && branch.address.is_some_and(|it| self.holders.guarded.contains(&(address, it)))
            };
            let is_queued = |branch: &&Branch| {
                matches!(branch.key.subject, Subject::Known(role) if is_service(role) && !role.kind.is_reply())
                    && branch.address.is_some_and(|queue| self.moved.binary_search(&queue).is_ok())
            };
            let is_in_moving_queue =
                inside.iter().any(is_queued) && inside.iter().all(|branch| branch.key.resource.is_none());
            let keeper = match is_polled {
                true if inside.iter().any(is_guarded) => Keeper::UsesWhatIsGuarded,
                true if is_in_moving_queue => Keeper::InMovingQueue,
                true => Keeper::Polled,
                false if claim.is_given => Keeper::GivenButNotPolled,
                false => Keeper::NotPolled,
            };
            let is_reply = claim.role.kind.is_reply() || !is_holding(claim.role);
            let key = if is_reply { Key::Replies(root.address, claim.frame) } else { Key::At(address) };
            holds.push(HoldKey {
                resource: self.graph.resource(key, claim.role.kind),
                chain: claim.chain,
                belief: self.holders.belief(
                    address,
                    claim,
                    claim.frame.is_some_and(|frame| walker.is_polled(frame)),
                ),
                keeper,
                waits: (0..waits.len())
                    .filter(|at| inside.iter().any(|branch| branch.key == waits[*at]))
                    .collect(),
            });
        }
        if is_awaited {
            let resource = self.graph.resource(Key::End(root.address), Primitive::Task);
            holds.push(HoldKey::of_whole_task(resource, waits.len()));
        }
        holds.order();
        holds.dedup();
        let name = walked.function.clone().unwrap_or_else(|| root.name.clone());
        let is_restless = roots.restless.contains(&root.address.wrapping_add(1));
        let (kind, state, thread) = (root.kind, root.state, root.thread.filter(|_| !is_restless));
        let last_awaits =
            walked.waits_and_guards.iter().filter(|(_, wait_or_guard)| is_restless && !wait_or_guard.is_held);
        let last_await = last_awaits.map(|(chain, _)| walker.stack(*chain)).max_by_key(|stack| stack.0.len());
        let running_at =
            thread.and(roots.running.get(&root.address)).map(|(_, stack)| stack.clone()).or(last_await);
        self.graph.add_actor(ActorKey { kind, state, name, thread, running_at, waits, holds }, root.id);
    }

    fn claims_of(&self, root: u64) -> Vec<(u64, &'h Claim)> {
        let holders = self.holders;
        let mut resources = holders.held_by.get(&root).cloned().unwrap_or_default();
        resources.order();
        resources.dedup();
        let matters = |(address, claim): &(u64, &Claim)| match is_holding(claim.role) {
            // A reply that lies in a queue is that queue's matter.
            true => {
                holders.still.contains(address) && !(claim.role.kind.is_reply() && claim.in_channel.is_some())
            }
            false => self.sole_feeder(*address).is_some(),
        };
        let all = resources
            .into_iter()
            .flat_map(|address| holders.claims(address).iter().map(move |claim| (address, claim)));
        all.filter(|(_, claim)| claim.owner == Some(root)).filter(matters).collect()
    }

    /// The sender of a channel, if one task has all of its senders and waits for a silent peer. Clients such as
    /// tokio-postgres pass an answer from the task of the connection to the caller in this way.
    fn sole_feeder(&self, channel: u64) -> Option<&'h Claim> {
        let mut senders = self.holders.claims(channel).iter().filter(|claim| !is_holding(claim.role));
        let first = senders.next()?;
        (self.holders.sockets.contains_key(&first.owner?) && senders.all(|other| other.owner == first.owner))
            .then_some(first)
    }

    fn branches(
        &mut self,
        root: &Root,
        walked: &Walked,
        claims: &[(u64, &Claim)],
        is_needed: bool,
        roots: &Roots,
    ) -> Vec<Branch> {
        let mut branches = Vec::new();
        for (chain, wait_or_guard) in
            walked.waits_and_guards.iter().filter(|(_, wait_or_guard)| !wait_or_guard.is_held)
        {
            let resource = self
                .key_of(wait_or_guard, is_needed, roots)
                .map(|(key, kind)| self.graph.resource(key, kind));
            let is_for_room = resource.is_some() && wait_or_guard.queued.is_some();
            self.graph.channels.extend(wait_or_guard.key.zip(wait_or_guard.shared).filter(|_| is_for_room));
            let key = WaitKey { resource, subject: wait_or_guard.subject.clone(), chain: *chain };
            branches.push(Branch { key, frame: Some(wait_or_guard.frame), address: wait_or_guard.key });
        }
        for socket in self.holders.sockets.get(&root.address).into_iter().flatten() {
            let Some(resource) = self.peer_of(root, socket, claims, walked) else { continue };
            let subject = Subject::Known(Role::to(Primitive::Socket, socket.to));
            let is_it = |branch: &Branch| branch.address == Some(socket.key);
            // A future that is not understood, in a task whose socket is waited for, is the one that waits.
            let is_unknown = |branch: &Branch| !matches!(branch.key.subject, Subject::Known(_));
            match branches.iter().position(is_it).or_else(|| branches.iter().position(is_unknown)) {
                Some(at) => (branches[at].key.resource, branches[at].key.subject) = (Some(resource), subject),
                None => {
                    let key = WaitKey { resource: Some(resource), subject, chain: None };
                    branches.push(Branch { key, frame: None, address: Some(socket.key) });
                }
            }
        }
        branches
    }

    /// `is_needed` says that somebody waits for the task that has this wait.
    fn key_of(&self, wait: &WaitOrGuard, is_needed: bool, roots: &Roots) -> Option<(Key, Primitive)> {
        let (role, address, still) = (wait.role()?, wait.key?, &self.holders.still);
        if role.kind == Primitive::Task && roots.queued.contains(&address.wrapping_add(1)) {
            return still
                .contains(&BLOCKING_POOL)
                .then_some((Key::At(BLOCKING_POOL), Primitive::BlockingPool));
        } else if role.kind == Primitive::Task {
            return (is_needed && self.joined.contains(&address)).then_some((Key::End(address), role.kind));
        } else if !is_service(role) {
            let sender = self.sole_feeder(address)?;
            (is_needed || roots.is_amid_message(sender.owner?)).then_some(())?;
            return Some((Key::Replies(sender.owner?, sender.frame), role.kind));
        }
        still.contains(&address).then_some(())?;
        if !role.kind.is_reply() {
            return Some((Key::At(address), role.kind));
        }
        let senders = self.holders.claims(address).iter();
        let sender = senders
            .min_by_key(|claim| (claim.in_channel.is_none(), self.holders.belief(address, claim, true)))?;
        match (sender.in_channel, sender.owner) {
            (Some(channel), _) => {
                let receiver = self.holders.claims(channel).first().filter(|_| still.contains(&channel))?;
                Some((Key::At(channel), receiver.role.kind))
            }
            (None, Some(owner)) => Some((Key::Replies(owner, sender.frame), role.kind)),
            (None, None) => Some((Key::RepliesIn(sender.field.clone()?), role.kind)),
        }
    }

    /// An answer is due on a connection that the service has made, if it has sent last, somebody awaits a reply, or a
    /// message has broken off. `claims` belong to the task that waits for the socket.
    fn peer_of(
        &mut self,
        root: &Root,
        socket: &SocketWait,
        claims: &[(u64, &Claim)],
        walked: &Walked,
    ) -> Option<usize> {
        let silent = self.holders.silent.get(&socket.descriptor)?;
        let is_needed =
            claims.iter().any(|(_, claim)| claim.role.kind.is_reply() || silent.may_have_sent_last);
        let mut waits = walked
            .waits_and_guards
            .iter()
            .filter(|(_, wait_or_guard)| !wait_or_guard.is_held)
            .map(|(_, wait_or_guard)| wait_or_guard);
        let is_amid_message = waits.clone().any(|wait| wait.role() == Some(hyper::AMID_BODY));
        let mut peer = Peer { is_amid_message, ..silent.keeping(socket.to, is_needed || is_amid_message)? };
        if let Some(child) = &mut peer.child {
            // A task that cannot pass on what it has read leaves the child blocked too.
            let sockets = self.holders.sockets.get(&root.address).map_or(&[][..], Vec::as_slice);
            let is_for_child = |key: u64| {
                let mut own = sockets.iter().filter(|socket| socket.key == key);
                own.any(|it| {
                    self.holders.silent.get(&it.descriptor).is_some_and(|it| it.peer.child.is_some())
                })
            };
            let is_backed_up = waits.any(|wait| {
                let passes_on = |role: Role| is_service(role) || role.to == Some(Access::Write);
                wait.role().is_some_and(passes_on) && !wait.key.is_some_and(is_for_child)
            });
            child.is_left_unread = !is_backed_up && self.holders.has_full_pipe(root.address, &peer.address);
        }
        Some(self.graph.peer(peer))
    }
}
