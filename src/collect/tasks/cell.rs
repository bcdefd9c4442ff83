//! What can be known of a tokio task without types.
//!
//! A task lives in a *cell* that is aligned to 128 bytes. The cell begins with four words: state, a
//! link for run queues, a table of functions, and the id of the list that owns the task. The table
//! has the function that polls this type of task, and the offsets of the cell's other parts.

use super::memory::Memory;
use crate::model::tasks::TaskState;

pub(in crate::collect) const ALIGNMENT: u64 = 128;

const RUNNING: u64 = 1;
const COMPLETE: u64 = 1 << 1;
const NOTIFIED: u64 = 1 << 2;
/// Someone awaits the task's `JoinHandle`.
const JOIN_WAKER: u64 = 1 << 4;
/// The count of references takes the bits from here on.
const REFERENCES_SHIFT: u32 = 6;
/// In a freed cell an allocator's pointer reads as more references than this.
const MAX_REFERENCES: u64 = 1 << 24;
/// Lists are numbered from one, as runtimes and local sets are made.
const MAX_OWNER: u64 = 1 << 40;

/// The first words of a task that has not ended.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::collect) struct Header {
    state: u64,
    pub(in crate::collect) table: u64,
    /// `spawn_blocking` work has no owner.
    pub(in crate::collect) is_owned: bool,
}

impl Header {
    /// `None` unless these words could be those of a live task.
    pub(in crate::collect) fn of([state, link, table, owner]: [u64; 4]) -> Option<Self> {
        let is_live = state & COMPLETE == 0 && (1..MAX_REFERENCES).contains(&(state >> REFERENCES_SHIFT));
        let is_plausible = link % ALIGNMENT == 0 && link >> 56 == 0 && table % 8 == 0 && owner < MAX_OWNER;
        (is_live && is_plausible).then_some(Self { state, table, is_owned: owner != 0 })
    }

    pub(super) fn read(memory: &mut Memory<'_>, cell: u64) -> Option<Self> {
        let mut word = |index: u64| memory.word(cell.checked_add(8 * index)?);
        Self::of([word(0)?, word(1)?, word(2)?, word(3)?])
    }

    pub(in crate::collect) fn state(self) -> TaskState {
        match (self.state & RUNNING, self.state & NOTIFIED) {
            (0, 0) => TaskState::Waiting,
            (0, _) => TaskState::Ready,
            _ => TaskState::Running,
        }
    }

    pub(super) fn is_awaited(self) -> bool {
        self.state & JOIN_WAKER != 0
    }
}

/// A table of functions, as far as we use it.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub(super) poll: u64,
    pub(super) id_offset: u64,
    /// What follows changes when neighbouring tasks come and go.
    pub(super) trailer_offset: u64,
}

/// The table holds a function that polls tasks, but is not laid out as we know.
pub(super) struct UnknownLayout;

impl Table {
    /// `None` unless it begins with a function that polls tasks.
    pub(super) fn read(
        memory: &mut Memory<'_>,
        address: u64,
        is_poll: impl Fn(u64) -> bool,
    ) -> Option<Result<Self, UnknownLayout>> {
        let words = words_at(address, |address| memory.word(address));
        let poll = Some(words[0]).filter(|word| is_poll(*word))?;
        Some(
            offsets(words)
                .map(|[id_offset, trailer_offset]| Self { poll, id_offset, trailer_offset })
                .ok_or(UnknownLayout),
        )
    }

    pub(super) fn id_offset(memory: &mut Memory<'_>, address: u64) -> Option<u64> {
        offsets(words_at(address, |address| memory.word(address))).map(|[id, _]| id)
    }
}

fn words_at<const N: usize>(address: u64, mut read: impl FnMut(u64) -> Option<u64>) -> [u64; N] {
    std::array::from_fn(|index| read(address.wrapping_add(8 * index as u64)).unwrap_or(0))
}

/// The offsets of the id and the trailer. A table has seven functions, and then the offsets of the
/// trailer, the scheduler and the id. The compiler may reorder those, so they are told by their size.
fn offsets(words: [u64; 10]) -> Option<[u64; 2]> {
    let mut offsets = [words[7], words[8], words[9]];
    offsets.sort_unstable();
    let [scheduler, id, trailer] = offsets;
    let is_sound =
        (32..=256).contains(&scheduler) && id - scheduler <= 256 && id < trailer && trailer < 1 << 28;
    (is_sound
        && offsets.iter().all(|offset| offset % 8 == 0)
        && words[..7].iter().all(|word| *word > 1 << 16))
    .then_some([id, trailer])
}
