//! Choosing the words by which each awaited lock, pool or channel is seen to move.

use foldhash::{HashMap, HashSet};

use super::{BLOCKING_POOL, Roots};
use crate::collect::tasks::leaves::WaitOrGuard;
use crate::collect::tasks::walk::{Walked, Walker};
use crate::layouts::hyper;
use crate::layouts::tokio::cell;
use crate::layouts::types::{Progress, Role, Shared};
use crate::model::Access;
use crate::model::progress::{MovesWith, Signs, SignsOf, Word};
use crate::values::{Memory, Value, Values};

/// What one resource takes here, with the words of a holder.
const RESOURCE_BYTES: usize = 320;
/// No more words of one resource's holders are watched.
const MAX_HOLDER_WORDS: usize = 256;

#[derive(Default)]
pub(in crate::collect::tasks) struct Gatherer {
    by_address: HashMap<u64, Candidate>,
    /// Replies are many, and may take only a part of the room.
    replies: usize,
    most: usize,
    /// The channels that a task waits to receive from.
    listened_to: HashSet<u64>,
    /// As in [`Roots`].
    amid_message: HashSet<u64>,
    sole_waits: Vec<(u64, u64)>,
    newest_task: u64,
}

#[derive(Default)]
struct Candidate {
    signs: SignsOf,
    /// The resource's own words tell for sure whether it has served anybody.
    is_exact: bool,
    /// Several wait, each at an address of its own, so the oldest is another one after each turn.
    has_queue: bool,
    /// How many of the resource's places the watched holders have, and how many are taken in all.
    claimed: u64,
    taken: Option<u64>,
    /// One of its holders waits in no other queue.
    has_free_holder: bool,
}

/// Whether a task that waits in this role waits to be served. Any other waits for work, and may do so for good.
pub(in crate::collect::tasks) fn is_service(Role { kind, to }: Role) -> bool {
    kind.is_acquired_by_tasks() || kind.is_reply() || kind.is_queue() && to == Some(Access::Send)
}

impl Gatherer {
    pub(in crate::collect::tasks) fn new(bytes: usize) -> Self {
        Self { most: bytes / RESOURCE_BYTES, ..Self::default() }
    }

    pub(in crate::collect::tasks) fn add_task(&mut self, id: u64) {
        self.newest_task = self.newest_task.max(id);
    }

    /// `walked` must be the walker's latest walk. `task` has the addresses of its task's cell and id.
    pub(in crate::collect::tasks) fn add(
        &mut self,
        walked: &Walked,
        task: Option<(u64, u64)>,
        walker: &Walker,
        values: &mut Values<'_, '_, '_>,
    ) {
        let mut waits =
            walked.waits_and_guards.iter().filter(|(_, it)| !it.is_held && it.role().is_some_and(is_service));
        if let (Some((_, wait)), None, Some((cell, _))) = (waits.next(), waits.next(), task)
            && wait.role().is_some_and(|role| role.kind.is_acquired_by_tasks())
            && self.sole_waits.len() < self.most * RESOURCE_BYTES / size_of::<[u64; 4]>()
        {
            self.sole_waits.extend(wait.key.map(|lock| (cell + 1, lock)));
        }
        for (_, wait_or_guard) in &walked.waits_and_guards {
            let (Some(role), Some(address), Some(shared)) =
                (wait_or_guard.role(), wait_or_guard.key, wait_or_guard.shared)
            else {
                continue;
            };
            if role == hyper::AMID_BODY && self.amid_message.len() < self.most {
                self.amid_message.extend(task.map(|(cell, _)| cell + 1));
            }
            let is_receiver = role.kind.is_queue() && role.to == Some(Access::Receive);
            if is_receiver && !wait_or_guard.is_held && self.listened_to.len() < self.most {
                self.listened_to.insert(address);
            }
            let matters = match wait_or_guard.is_held {
                true if is_receiver => wait_or_guard.queued > Some(0),
                true => {
                    role.kind.is_acquired_by_tasks() && wait_or_guard.lock.is_none_or(|lock| lock.has_waiters)
                }
                false => is_service(role),
            };
            let Some(candidate) = matters.then(|| self.candidate(address, role)).flatten() else { continue };
            candidate.signs.is_awaited |= !wait_or_guard.is_held;
            candidate.read_own_words(shared, values);
            if wait_or_guard.is_held && candidate.signs.behind.len() < MAX_HOLDER_WORDS {
                let queue = queue_of_holder(wait_or_guard, walked, walker).filter(|queue| *queue != address);
                candidate.has_free_holder |= queue.is_none();
                candidate.signs.behind.extend(queue);
            }
            let of_task = task.into_iter().flat_map(|(cell, id)| [(cell, cell::COMPLETE), (id, u64::MAX)]);
            if role.kind.is_reply() && candidate.signs.queue.len() < MAX_HOLDER_WORDS {
                candidate.signs.queue.extend(words(of_task, values.memory));
            } else if wait_or_guard.is_held
                && !is_receiver
                && !wait_or_guard.is_doubtful
                && candidate.signs.holders.len() < MAX_HOLDER_WORDS
            {
                let of_future = places_of_holder(wait_or_guard, walked, walker);
                candidate.signs.holders.extend(words(of_task.chain(of_future), values.memory));
                candidate.claimed += wait_or_guard.lock.map_or(1, |lock| lock.claimed);
                let taken = wait_or_guard
                    .lock
                    .map_or_else(|| values.amount(shared.0, shared.1.capacity), |lock| lock.given_out);
                candidate.taken = taken.or(candidate.taken);
            }
        }
    }

    /// For a task that runs, only the channels that it receives from are watched.
    pub(in crate::collect::tasks) fn add_receivers(
        &mut self,
        walked: &Walked,
        values: &mut Values<'_, '_, '_>,
    ) {
        for (_, wait_or_guard) in walked
            .waits_and_guards
            .iter()
            .filter(|(_, wait_or_guard)| wait_or_guard.is_held && wait_or_guard.queued > Some(0))
        {
            if let (Some(role), Some(address), Some(shared)) =
                (wait_or_guard.role(), wait_or_guard.key, wait_or_guard.shared)
                && let Some(candidate) = self.candidate(address, role)
            {
                candidate.read_own_words(shared, values);
            }
        }
    }

    /// The queue of `spawn_blocking` moves when one of these jobs gets a thread. Each is its cell and the offset of its id.
    pub(in crate::collect::tasks) fn add_queued_jobs(
        &mut self,
        jobs: &[(u64, u64)],
        memory: &mut Memory<'_>,
    ) {
        let states = words(jobs.iter().map(|(cell, _)| (*cell, cell::HAS_BEGUN)), memory);
        // One may have got a thread since it was found, and its words would then never change again.
        if states.is_empty() || states.iter().any(|word| !word.flipped & word.mask != 0) {
            return;
        }
        let mut queue = words(jobs.iter().map(|(cell, id_offset)| (cell + id_offset, u64::MAX)), memory);
        queue.extend(states);
        let signs = SignsOf { address: BLOCKING_POOL, is_awaited: true, queue, ..SignsOf::default() };
        self.by_address.insert(BLOCKING_POOL, Candidate { signs, is_exact: true, ..Candidate::default() });
    }

    pub(in crate::collect::tasks) fn finish(self, roots: &mut Roots) -> Signs {
        (roots.listened_to, roots.amid_message) = (self.listened_to, self.amid_message);
        roots.sole_waits = self.sole_waits;
        let of = self.by_address.into_values().map(Candidate::finish).filter(|signs| !signs.queue.is_empty());
        let mut of = Vec::from_iter(of);
        // A queue that is not watched cannot be seen to move.
        let watched = HashSet::from_iter(of.iter().map(|signs| signs.address));
        of.iter_mut()
            .filter(|it| !it.behind.iter().all(|it| watched.contains(it)))
            .for_each(|it| it.behind.clear());
        Signs {
            of,
            at_first: watched.into_iter().collect(),
            newest_task: self.newest_task,
            ..Signs::default()
        }
    }

    fn candidate(&mut self, address: u64, role: Role) -> Option<&mut Candidate> {
        if !self.by_address.contains_key(&address) {
            self.replies += usize::from(role.kind.is_reply());
            let has_room =
                self.by_address.len() < self.most && (!role.kind.is_reply() || self.replies < self.most / 4);
            has_room.then_some(())?;
        }
        let signs = SignsOf { address, is_reply: role.kind.is_reply(), ..SignsOf::default() };
        let new = || Candidate { signs, ..Candidate::default() };
        Some(self.by_address.entry(address).or_insert_with(new))
    }
}

impl Candidate {
    fn read_own_words(&mut self, (value, shared): (Value, &Shared), values: &mut Values<'_, '_, '_>) {
        let is_exact = matches!(shared.progress, Progress::Position(_));
        if !self.signs.queue.is_empty() && (self.is_exact || !is_exact) {
            return;
        }
        let routes = match &shared.progress {
            Progress::Position(route) => std::slice::from_ref(route),
            Progress::Waiters { oldest, newest } => {
                self.has_queue = values.number(value, oldest) != values.number(value, newest);
                std::slice::from_ref(oldest)
            }
            Progress::Hints(routes) => routes,
        };
        let place = |route: &&[_]| {
            let number = values.reach(value, route)?;
            let bits = 8 * values.types.get(number.of_type).size.clamp(1, 8);
            Some((number.address, u64::MAX >> (64 - bits)))
        };
        let places = Vec::from_iter(routes.iter().filter_map(place));
        (self.signs.queue, self.is_exact) = (words(places.into_iter(), values.memory), is_exact);
    }

    fn finish(self) -> SignsOf {
        let moves_with = match (self.has_queue, self.taken == Some(self.claimed)) {
            _ if self.is_exact || self.signs.holders.is_empty() => MovesWith::Queue,
            (true, true) => MovesWith::Both,
            (true, false) => MovesWith::Queue,
            (false, true) => MovesWith::Holders,
            (false, false) => MovesWith::Either,
        };
        let holders = if moves_with == MovesWith::Queue { Vec::new() } else { self.signs.holders };
        let behind = if self.has_free_holder { Vec::new() } else { self.signs.behind };
        SignsOf { moves_with, holders, behind, ..self.signs }
    }
}

/// The lock, pool or channel at which the function that has a guard waits for its turn.
fn queue_of_holder(guard: &WaitOrGuard, walked: &Walked, walker: &Walker) -> Option<u64> {
    let holder = walker.frames_round(guard.frame).next();
    let is_queue = |wait: &&WaitOrGuard| {
        let is_for_turn = wait.role().is_some_and(|role| is_service(role) && !role.kind.is_reply());
        !wait.is_held && is_for_turn && walker.frames_round(wait.frame).any(|frame| Some(frame) == holder)
    };
    walked
        .waits_and_guards
        .iter()
        .map(|(_, wait_or_guard)| wait_or_guard)
        .take(MAX_HOLDER_WORDS)
        .find(is_queue)?
        .key
}

/// What changes when the function that has a guard goes on: its await, or the timers that it waits for.
fn places_of_holder(guard: &WaitOrGuard, walked: &Walked, walker: &Walker) -> Vec<(u64, u64)> {
    let holder = walker.frames_round(guard.frame).next();
    let is_inside = |wait: &&WaitOrGuard| walker.frames_round(wait.frame).any(|frame| Some(frame) == holder);
    let timers = walked
        .waits_and_guards
        .iter()
        .map(|(_, wait_or_guard)| wait_or_guard)
        .filter(|wait_or_guard| wait_or_guard.deadline_at.is_some());
    let deadlines = timers
        .take(MAX_HOLDER_WORDS)
        .filter(is_inside)
        .filter_map(|timer| Some((timer.deadline_at?, u32::MAX.into())));
    walker.tag_at(guard.frame).map(|tag| (tag, u8::MAX.into())).into_iter().chain(deadlines).collect()
}

/// Each place is an address and the bits that count of the number there.
fn words(places: impl Iterator<Item = (u64, u64)>, memory: &mut Memory<'_>) -> Vec<Word> {
    let word = |(address, mask): (u64, u64)| {
        let (address, mask) = (address & !7, mask << (8 * (address & 7)));
        Some(Word { address, mask, flipped: !memory.word(address)? })
    };
    places.filter_map(word).collect()
}
