//! Reading one followed task: where it waits, and which bytes will show that it has gone on.

use std::ops::Range;
use std::time::Instant;

use super::table::{Age, MAX_PIECE_BYTES, Reading, hash};
use super::{Follower, Sweep};
use crate::collect::tasks::leaves::{Subject, WaitOrGuard};
use crate::collect::tasks::walk::{Chain, Walked};
use crate::layouts::tokio::cell::{ALIGNMENT, FUTURE};
use crate::layouts::types::{Progress, Role};
use crate::model::tasks::TaskState;
use crate::model::{Access, Primitive};
use crate::values::{Value, Values};

/// Past this many places, or the limit on the waits of one place, further ones are not told apart.
const MAX_PLACES: usize = 8192;
const MAX_BRANCHES: usize = 16;
/// At most this many pieces of memory outside a task's cell are compared.
const MAX_PIECES: usize = 8;

/// What tasks that wait alike have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    /// As in [`Followed`](super::table::Followed).
    pub(super) of_type: u64,
    pub(super) branches: Vec<Branch>,
    /// The kinds of lock, pool and semaphore that they hold.
    pub(super) held: Vec<Primitive>,
    pub(super) has_no_waker: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Branch {
    pub(super) chain: Chain,
    pub(super) subject: Subject,
    pub(super) is_in_request: bool,
}

impl Branch {
    pub(super) fn role(&self) -> Option<Role> {
        if let Subject::Known(role) = self.subject { Some(role) } else { None }
    }
}

impl Follower<'_, '_> {
    /// The future of the task with this index, whose bytes are then the window. `None` if it has ended.
    pub(super) fn load_future(&mut self, at: usize) -> Option<(Value, TaskState, u64)> {
        let task = &self.table.tasks[at];
        let address = task.own.start;
        self.memory.load(address - address % ALIGNMENT..task.own.end).ok()?;
        let (state, mark) = task.check(self.memory.in_window(&task.own)?)?;
        if task.id == 0 {
            return Some((Value { address, of_type: *self.block_ons.get(&address)? }, state, mark));
        }
        let (offset, stage) = self.task_types.get(task.of_type, &mut self.memory, Some(self.types))?.stage?;
        let values = &mut Values { memory: &mut self.memory, types: self.types };
        Some((values.reach(Value { address: address + offset, of_type: stage }, FUTURE)?, state, mark))
    }

    pub(super) fn read_task(&mut self, at: usize, now: Instant, sweep: &mut Sweep) {
        let Some((future, TaskState::Waiting, own_mark)) = self.load_future(at) else { return };
        let task = &self.table.tasks[at];
        let (own, of_type, cell) = (task.own.clone(), task.of_type, (task.id != 0).then_some(task.own.start));
        let id_at = own.start + u64::from(task.id_offset);
        let values = &mut Values { memory: &mut self.memory, types: self.types };
        let walked = self.walker.walk(values, future, cell);
        if walked.is_cut && self.refresh_once() {
            return self.read_task(at, now, sweep);
        }
        let values = &mut Values { memory: &mut self.memory, types: self.types };
        sweep.signs.add(&walked, cell.map(|cell| (cell, id_at)), &self.walker, values);
        let waits = || {
            walked
                .waits_and_guards
                .iter()
                .map(|(_, wait_or_guard)| wait_or_guard)
                .filter(|wait_or_guard| !wait_or_guard.is_held)
        };
        let witnesses = Vec::from_iter(waits().take(MAX_PIECES).filter_map(|wait| witness_of(wait, values)));
        let frames = self.walker.polled_frames().map(|(start, size)| start..start.saturating_add(size));
        let (elsewhere, is_partial) =
            pieces_outside(&own, frames.chain(witnesses.iter().map(|at| *at..at.saturating_add(1))));
        let mark = elsewhere.iter().filter_map(|range| self.hash_of(range)).fold(own_mark, u64::wrapping_add);
        let header = cell.and_then(|cell| self.memory.header(cell));
        let has_no_waker =
            header.is_some_and(|it| it.can_never_wake()) && walked.ends_in_futures_that_should_wake();
        let place = place_of(&walked, of_type, has_no_waker);
        let has_room = self.places.values().len() < MAX_PLACES;
        let Some(place) = self.places.find(&place).or_else(|| has_room.then(|| self.places.add(&place)))
        else {
            return;
        };
        let reads = waits().filter(|wait| wait.role() == Some(Role::to(Primitive::Socket, Access::Read)));
        sweep.reads.extend(reads.take(MAX_BRANCHES).filter_map(|wait| Some((place, own.start, wait.key?))));

        let task = &mut self.table.tasks[at];
        match task.reading {
            Some(earlier) if earlier.place != place => sweep.left.extend([earlier.place, place]),
            Some(_) if mark != task.mark || !task.is_still => sweep.repeated.push(place),
            _ => {}
        }
        let is_dated = !witnesses.is_empty() && !is_partial && !walked.is_cut;
        task.reading = Some(Reading { place, labels: walked.labels.set(), is_dated, is_partial });
        (task.elsewhere, task.mark, task.since, task.age) = (elsewhere.into(), mark, now, Age::OfThisSweep);
    }

    /// A hash of the memory in `range`, taken from the same copy that the walk has read.
    fn hash_of(&mut self, range: &Range<u64>) -> Option<u64> {
        let words = range.clone().step_by(8).map(|address| self.memory.word(address).map(u64::to_ne_bytes));
        Some(hash(words.collect::<Option<Vec<_>>>()?.as_flattened()))
    }
}

fn place_of(walked: &Walked, of_type: u64, has_no_waker: bool) -> Place {
    let (mut branches, mut held) = (Vec::new(), Vec::new());
    for (chain, wait_or_guard) in &walked.waits_and_guards {
        if !wait_or_guard.is_held {
            branches.push(Branch {
                chain: *chain,
                subject: wait_or_guard.subject.clone(),
                is_in_request: wait_or_guard.is_in_request,
            });
        } else if !wait_or_guard.is_doubtful {
            held.extend(
                wait_or_guard.role().map(|role| role.kind).filter(|kind| kind.is_acquired_by_tasks()),
            );
        }
    }
    branches.sort_unstable();
    branches.dedup();
    branches.truncate(MAX_BRANCHES);
    held.sort_unstable();
    held.dedup();
    Place { of_type, branches, held, has_no_waker }
}

/// The address of a word that changes whenever this wait ends, if there is one.
fn witness_of(wait: &WaitOrGuard, values: &mut Values<'_, '_, '_>) -> Option<u64> {
    let position = || {
        let (value, shared) =
            wait.shared.filter(|_| wait.role().is_some_and(|role| role.to == Some(Access::Receive)))?;
        let Progress::Position(route) = shared.progress else { return None };
        Some(values.reach(value, route)?.address)
    };
    wait.deadline_at.or(wait.events_at).or_else(position)
}

/// The ranges of `all` that lie neither in `own` nor in an earlier range, as whole words. Also whether some were left out.
fn pieces_outside(own: &Range<u64>, all: impl Iterator<Item = Range<u64>>) -> (Vec<Range<u64>>, bool) {
    let mut pieces: Vec<Range<u64>> = Vec::new();
    for range in all.filter(|range| range.end < 1 << 56) {
        if ![own].into_iter().chain(&pieces).any(|known| known.start <= range.start && range.end <= known.end)
        {
            if pieces.len() == MAX_PIECES {
                return (pieces, true);
            }
            pieces.push(
                range.start - range.start % 8
                    ..range.end.min(range.start + MAX_PIECE_BYTES).next_multiple_of(8),
            );
        }
    }
    (pieces, false)
}
