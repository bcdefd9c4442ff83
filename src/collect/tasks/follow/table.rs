//! The tasks that are followed, each with a hash of the bytes that change when it goes on.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::time::Instant;

use crate::layouts::tokio::cell::{ALIGNMENT, Header};
use crate::model::tasks::TaskState;
use crate::probe::labels::LabelSet;
use crate::sys::native::memory::PAGE;
use crate::sys::pace;
use crate::target::Image;
use crate::values::{Memory, WINDOW_BYTES};

/// No more of one future is compared.
pub(super) const MAX_PIECE_BYTES: u64 = 32 << 10;
/// What a task takes here, with its pieces.
pub(super) const TASK_BYTES: usize = 160;

/// A task, or the future of a `block_on`.
pub(super) struct Followed {
    /// The task's cell up to the end of its future. For a `block_on`, just the future.
    pub(super) own: Range<u64>,
    /// The task's table of functions, its id, and where the cell has the id. All are zero for a `block_on`.
    pub(super) of_type: u64,
    pub(super) id: u64,
    pub(super) id_offset: u32,
    /// All older tasks of its list are known.
    pub(super) leads_to_oldest: bool,
    pub(super) state: TaskState,
    /// The futures that it awaits outside its cell, and the words that count the events of its sockets and channels.
    pub(super) elsewhere: Box<[Range<u64>]>,
    pub(super) mark: u64,
    /// Since when it has had that mark.
    pub(super) since: Instant,
    /// The task had the same mark at the last sweep.
    pub(super) is_still: bool,
    pub(super) reading: Option<Reading>,
    pub(super) age: Age,
}

/// Where a task was when it was last read.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) place: u32,
    pub(super) labels: LabelSet,
    /// The task's mark changes whenever one of its waits ends. That is not so for a loop round a lock or a `Notify`,
    /// which may leave no trace.
    pub(super) is_dated: bool,
    /// The task awaits more futures than its mark covers.
    pub(super) is_partial: bool,
}

/// How old a task's reading is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Age {
    OfThisSweep,
    /// The task has not changed since.
    Valid,
    Outdated,
}

#[derive(Default)]
pub(super) struct Table {
    /// The tasks, in order of address.
    pub(super) tasks: Vec<Followed>,
}

pub(super) fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

impl Followed {
    pub(super) fn new(own: Range<u64>, of_type: u64, (id, id_offset): (u64, u64), now: Instant) -> Self {
        Self {
            own: own.start..own.end.min(own.start + MAX_PIECE_BYTES),
            of_type,
            id,
            id_offset: id_offset as u32,
            leads_to_oldest: false,
            state: TaskState::Waiting,
            elsewhere: Box::default(),
            mark: 0,
            since: now,
            is_still: false,
            reading: None,
            age: Age::Outdated,
        }
    }

    /// The task's state and its own part of the mark, worked out from the bytes of [`own`](Self::own). `None` if the
    /// task has ended.
    pub(super) fn check(&self, bytes: &[u8]) -> Option<(TaskState, u64)> {
        let future = bytes.get(self.id_offset as usize..)?;
        if self.id == 0 {
            return Some((TaskState::Waiting, hash(future)));
        }
        let header = Header::of(bytes.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes))?;
        (u64::from_ne_bytes(*future.first_chunk()?) == self.id).then(|| (header.state(), hash(future)))
    }

    /// Whether it has its mark at this very moment.
    pub(super) fn is_unchanged(&self, image: &dyn Image) -> bool {
        // The offset keeps a search of our heap from taking the copy for a task.
        let copy = |range: &Range<u64>| {
            let mut bytes = vec![0; 1 + (range.end - range.start) as usize];
            image
                .read(range.start, &mut bytes[1..])
                .is_ok_and(|read| read + 1 == bytes.len())
                .then_some(bytes)
        };
        let Some((TaskState::Waiting, own)) = copy(&self.own).and_then(|bytes| self.check(&bytes[1..]))
        else {
            return false;
        };
        let others = self.elsewhere.iter().filter_map(copy).map(|bytes| hash(&bytes[1..]));
        others.fold(own, u64::wrapping_add) == self.mark
    }
}

impl Table {
    pub(super) fn find(&self, address: u64) -> Option<usize> {
        self.tasks.binary_search_by_key(&address, |task| task.own.start).ok()
    }

    /// A new task takes the place of any at its address.
    pub(super) fn add(&mut self, mut new: Vec<Followed>) {
        if !new.is_empty() {
            new.sort_by_key(|task| task.own.start);
            self.tasks.splice(..0, new);
            self.tasks.sort_by_key(|task| task.own.start);
            self.tasks.dedup_by_key(|task| task.own.start);
        }
    }

    /// Reads each task's mark again, and drops the tasks that have ended. Returns the places where they were.
    pub(super) fn compare(&mut self, memory: &mut Memory<'_>, now: Instant) -> Vec<u32> {
        let pieces = self.pieces();
        let mut found = vec![(None, 0_u64); self.tasks.len()];
        memory.forget();
        for (at, (range, index)) in pieces.iter().enumerate() {
            if memory.in_window(range).is_none() {
                pace::rest();
                _ = memory.load(run_from(&pieces[at..]));
            }
            let (Some(bytes), task) = (memory.in_window(range), &self.tasks[*index as usize]) else {
                continue;
            };
            let (state, mark) = &mut found[*index as usize];
            let (own_state, part) =
                if *range == task.own { task.check(bytes).unzip() } else { (None, Some(hash(bytes))) };
            (*state, *mark) = (state.or(own_state), mark.wrapping_add(part.unwrap_or(0)));
        }
        let (mut found, mut left) = (found.into_iter(), Vec::new());
        self.tasks.retain_mut(|task| {
            let Some((Some(state), mark)) = found.next() else {
                left.extend(task.reading.map(|reading| reading.place));
                return false;
            };
            (task.state, task.is_still) = (state, mark == task.mark);
            if !task.is_still {
                (task.mark, task.since) = (mark, now);
            }
            let is_valid =
                task.is_still && task.age != Age::Outdated && task.reading.is_some_and(|it| !it.is_partial);
            task.age = if is_valid { Age::Valid } else { Age::Outdated };
            true
        });
        left
    }

    /// All that is to be read, in order of address, each with the index of its task.
    fn pieces(&self) -> Vec<(Range<u64>, u32)> {
        let mut pieces = Vec::with_capacity(2 * self.tasks.len());
        for (task, index) in self.tasks.iter().zip(0..) {
            pieces.push((task.own.clone(), index));
            pieces.extend(task.elsewhere.iter().map(|range| (range.clone(), index)));
        }
        pieces.sort_unstable_by_key(|(range, _)| range.start);
        pieces
    }
}

/// A range that covers the first piece and the pieces close after it, so that one call copies them all. It includes no
/// page that has none of the pieces.
fn run_from(pieces: &[(Range<u64>, u32)]) -> Range<u64> {
    let (first, _) = &pieces[0];
    let mut run = first.start - first.start % ALIGNMENT..first.end;
    for (next, _) in pieces {
        if next.start >= run.end + PAGE || next.end - run.start > WINDOW_BYTES as u64 {
            break;
        }
        run.end = run.end.max(next.end);
    }
    run
}
