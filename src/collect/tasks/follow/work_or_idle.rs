//! Telling the waits that hold up work from the idle waits for the next piece of work.
//!
//! | A wait for | Counts |
//! |---|---|
//! | A lock, a permit, a pool, room in a channel or a socket | Always, but for a mutex round a shared receiver |
//! | Data on a socket | In a request, with an object of a pool, or where the service has called the peer and has sent last |
//! | A message, a notification or a signal | In a request |
//! | A timer, a reply, a task's end or an unknown future | If the task is at work, and waits for nothing of the two rows above |
//!
//! A timer beside another wait is a timeout, and never counts. A task is at work if it is in a request, has labels or
//! holds a lock, or if tasks are seen to come to its place and go. A loop that only sleeps and a wait for a shutdown are not.

use foldhash::{HashMap, HashSet};

use super::places::{Branch, Place};
use super::{Follower, Sweep};
use crate::collect::peers;
use crate::collect::tasks::stuck::is_service;
use crate::layouts::tokio;
use crate::layouts::types::{Layout, Role};
use crate::model::{Access, OwnCode, Primitive};
use crate::values::{Known, Owned, Values};

/// The kernel is asked at most this many times about the sockets that are read at one place.
const MAX_QUESTIONS: u8 = 4;
const READS: Role = Role::to(Primitive::Socket, Access::Read);

/// What has been learnt of the places, by their numbers.
#[derive(Default)]
pub(super) struct Evidence {
    at_work: HashSet<u32>,
    /// An answer was due on a socket that was read there.
    calls: HashSet<u32>,
    questions: HashMap<u32, u8>,
}

fn is_for_work(role: Role) -> bool {
    use Primitive::{Broadcast, Notify, Signal, Watch};
    role.kind.is_queue() && !is_service(role) || matches!(role.kind, Broadcast | Notify | Signal | Watch)
}

/// Where the direction is not known, it is mostly a wait for the next connection or datagram.
fn may_read(role: Role) -> bool {
    role.kind == Primitive::Socket && role.to != Some(Access::Write)
}

fn is_timer(branch: &Branch) -> bool {
    branch.role().is_some_and(|role| role.kind == Primitive::Timer)
}

impl Evidence {
    pub(super) fn add_work(&mut self, place: u32) {
        self.at_work.insert(place);
    }

    pub(super) fn add(&mut self, sweep: &Sweep, follower: &mut Follower<'_, '_>, own: &OwnCode) {
        self.at_work.extend(&sweep.left);
        let places = follower.places.values();
        self.at_work
            .extend(sweep.repeated.iter().filter(|at| !places[**at as usize].branches.iter().any(is_timer)));
        // A client library's own task waits for the answer too, but its caller is the one that counts.
        let is_open = |place: u32, follower: &Follower<'_, '_>| {
            let mut reads = follower.places.values()[place as usize]
                .branches
                .iter()
                .filter(|it| it.role() == Some(READS));
            reads.any(|it| {
                !it.is_in_request && own.innermost(follower.walker.stack(it.chain).symbols()).is_some()
            })
        };
        let mut asked = Vec::new();
        for &(place, task, socket) in &sweep.reads {
            let questions = self.questions.entry(place).or_default();
            if *questions < MAX_QUESTIONS && asked.iter().filter(|(other, _)| *other == place).count() < 8 {
                match is_open(place, follower) {
                    true => asked.extend(descriptor_of(task, socket, follower).map(|number| (place, number))),
                    false => *questions = MAX_QUESTIONS,
                }
            }
        }
        let Some(live) = follower.memory.target.live().filter(|_| !asked.is_empty()) else { return };
        let waiting = peers::silent(live, std::time::Duration::ZERO, true).by_descriptor;
        for place in HashSet::from_iter(asked.iter().map(|(place, _)| *place)) {
            let sockets =
                asked.iter().filter(|(other, _)| *other == place).filter_map(|(_, it)| waiting.get(it));
            let is_call =
                sockets.into_iter().any(|it| it.peer.is_called && it.says_nothing && it.may_have_sent_last);
            self.calls.extend(is_call.then_some(place));
            *self.questions.entry(place).or_default() += if is_call { MAX_QUESTIONS } else { 1 };
        }
    }

    /// The waits that count at the place with this number, by all that is known now.
    pub(super) fn counted<'p>(&self, number: u32, follower: &'p Follower<'_, '_>) -> Vec<&'p Branch> {
        let places = follower.places.values();
        let place = &places[number as usize];
        let ticks = |branch: &Branch| {
            follower.walker.stack(branch.chain).symbols().any(|it| tokio::TICKS.has_symbol(it))
        };
        // Workers that take turns at waiting for the next job.
        let shares_a_receiver = |other: &Place| {
            let brings_jobs = |it: &Branch| {
                it.role().is_some_and(|role| may_read(role) || role.kind.is_queue() && is_for_work(role))
            };
            other.of_type == place.of_type
                && other.held.iter().any(|kind| kind.is_mutex())
                && other.branches.iter().any(|it| !it.is_in_request && (brings_jobs(it) || ticks(it)))
        };
        let is_calling = self.calls.contains(&number) || place.held.iter().any(|kind| kind.is_pool());
        let is_sure = |branch: &&Branch| match branch.role() {
            Some(role) if may_read(role) => branch.is_in_request || is_calling,
            Some(role) if role.kind.is_mutex() && !branch.is_in_request => {
                let is_idle =
                    |(other, at): (&Place, u32)| shares_a_receiver(other) && !self.calls.contains(&at);
                !places.iter().zip(0..).any(is_idle)
            }
            Some(role) if is_for_work(role) => branch.is_in_request,
            Some(role) if role.kind.is_reply() || role.kind == Primitive::Task => branch.is_in_request,
            Some(role) => is_service(role) || role.kind == Primitive::Socket,
            None => branch.is_in_request,
        };
        // While it serves a request, a connection reads only to notice that its client has left.
        let has_request = place.branches.iter().any(|branch| branch.is_in_request);
        let sure = Vec::from_iter(
            place.branches.iter().filter(|it| it.is_in_request == has_request).filter(is_sure),
        );
        if !sure.is_empty() {
            return sure;
        }
        let in_request =
            Vec::from_iter(place.branches.iter().filter(|branch| branch.is_in_request && !ticks(branch)));
        let is_idle = |it: &Branch| {
            ticks(it)
                || it.role().is_some_and(|role| may_read(role) || role.kind.is_mutex() || is_for_work(role))
        };
        let is_at_work =
            self.at_work.contains(&number) || place.held.iter().any(|kind| *kind != Primitive::Semaphore);
        if !in_request.is_empty() || !is_at_work || place.branches.iter().any(is_idle) {
            return in_request;
        }
        let is_any_other = !place.branches.iter().all(is_timer);
        place.branches.iter().filter(|branch| !(is_any_other && is_timer(branch))).collect()
    }
}

/// The descriptor of a task's socket, of which the runtime has its record at `socket`.
fn descriptor_of(task: u64, socket: u64, follower: &mut Follower<'_, '_>) -> Option<u64> {
    let (future, ..) = follower.load_future(follower.table.find(task)?)?;
    let mut owned = Owned::new(follower.bias, follower.budget.tasks() / 16);
    let values = &mut Values { memory: &mut follower.memory, types: follower.types };
    owned.begin(future);
    while let Some((part, known)) = owned.next(values) {
        if let Known::Descriptor(descriptor, route) = known
            && let Some(registration) = values.reach(part.value, route)
            && let Some(Layout::Socket { shared, .. }) =
                Layout::of(&values.types.get(registration.of_type).name)
            && values.reach(registration, shared).is_some_and(|record| record.address == socket)
        {
            return values.number(part.value, descriptor);
        }
    }
    None
}
