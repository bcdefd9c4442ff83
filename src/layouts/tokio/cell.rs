//! A tokio task in memory. Most of this needs no types.
//!
//! A task lives in a *cell* that is aligned to 128 bytes. The cell begins with four words: state, a
//! link for run queues, a table of functions, and the id of the list that owns the task. The table
//! has the function that polls this type of task, and the offsets of the cell's other parts.
//! See <https://github.com/tokio-rs/tokio/tree/master/tokio/src/runtime/task>.

use crate::layouts::path::first_generic;
use crate::layouts::types::Route;
use crate::layouts::types::Step::{Member, OfType, Variant};
use crate::layouts::{Names, Path};
use crate::model::order::Order;
use crate::model::tasks::TaskState;

pub(crate) const ALIGNMENT: u64 = 128;

/// What the symbol of a table's first function has, in both of Rust's ways of mangling.
pub(crate) const MANGLED_POLL: &str = "3raw4poll";

/// Whether a symbol that has [`MANGLED_POLL`] is that function's. A very long one stays mangled.
pub(crate) fn is_poll(name: &str) -> bool {
    Names(&["tokio::raw::poll"]).has(&Path::of(name)) || name.starts_with("_R") && name.contains("5tokio")
}

/// A part of the legacy symbol of every destructor of a cell or stage. Unlike other functions, destructors have their
/// type in their name.
pub(crate) const MANGLED_DROP: &str = "task..core..";

/// The future of the cell or stage that a function with this name drops.
pub(crate) fn dropped_by(function: &str) -> Option<&str> {
    let dropped = function.strip_prefix("core::ptr::drop_in_place<")?;
    let dropped = dropped
        .strip_prefix("alloc::boxed::Box<")
        .unwrap_or(dropped)
        .strip_prefix("tokio::runtime::task::core::")?;
    let is_around_future =
        ["Cell<", "Core<", "CoreStage<", "Stage<"].iter().any(|name| dropped.starts_with(name));
    let closed = function.matches('<').count() - dropped.matches('<').count();
    first_generic(dropped.get(..dropped.len().checked_sub(closed)?)?).filter(|_| is_around_future)
}

/// Where a table has the function that wakes its tasks, which is one for each scheduler, and the one that frees them.
pub(crate) const SCHEDULE: u64 = 8;
pub(crate) const DEALLOCATE: u64 = 16;
/// `tokio::spawn` is compiled once for each of this many schedulers.
pub(crate) const SCHEDULERS: usize = 2;
/// A stage of this size may have no more than a pointer to the future, since a result must fit in it too.
pub(crate) const SMALL_STAGE_BYTES: u64 = 48;

/// The statics that the schedulers had up to tokio 1.28, whose cells are not aligned, and what their symbols have.
pub(crate) const UNALIGNED: (Names, &str) =
    (Names(&["tokio::*scheduler::CURRENT", "tokio::*scheduler::CURRENT::*"]), "7CURRENT");
/// The future that runs a closure for `spawn_blocking`.
pub(crate) const BLOCKING_TASK: Names = Names(&["tokio::BlockingTask"]);

/// The routes from a cell to each word of its [`Header`].
pub(crate) const HEADER: [Route; 4] = [
    &[Member("header"), Member("state")],
    &[Member("header"), Member("queue_next")],
    &[Member("header"), Member("vtable")],
    &[Member("header"), Member("owner_id")],
];
pub(crate) const ID: Route = &[Member("core"), Member("task_id")];
pub(crate) const TRAILER: Route = &[Member("trailer")];
pub(crate) const STAGE: Route = &[Member("core"), Member("stage"), OfType(Names(&["tokio::Stage"]))];
/// The route from the stage to the future. It leads nowhere once the future has finished or been dropped.
pub(crate) const FUTURE: Route = &[Variant("Running"), Member("__0")];

/// In debug information, the cell that `poll<T, S>` polls is `Cell<T, S>`.
pub(crate) fn polled_by(function: &str) -> Option<String> {
    function.strip_prefix("poll<").map(|generics| format!("Cell<{generics}"))
}

const RUNNING: u64 = 1;
pub(crate) const COMPLETE: u64 = 1 << 1;
const NOTIFIED: u64 = 1 << 2;
/// The bits of the state of which one is set once queued work has got a thread. The high ones are set where
/// the allocator has put a pointer into the freed cell.
pub(crate) const HAS_BEGUN: u64 = RUNNING | COMPLETE | !0xffff;
/// The task's `JoinHandle` has not been dropped.
const JOIN_INTEREST: u64 = 1 << 3;
/// Someone awaits the task's `JoinHandle`.
const JOIN_WAKER: u64 = 1 << 4;
/// The count of references takes the bits from here on.
const REFERENCES_SHIFT: u32 = 6;
/// No live task has more references than this. In a freed cell, the allocator's pointer reads as a larger count.
const MAX_REFERENCES: u64 = 1 << 24;
/// Lists are numbered from one, as runtimes and local sets are made.
const MAX_OWNER: u64 = 1 << 40;

/// The first words of a task that has not ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Header {
    state: u64,
    pub(crate) table: u64,
    /// `spawn_blocking` work has no owner.
    pub(crate) is_owned: bool,
}

impl Header {
    /// `None` unless these words could be the header of a live task.
    pub(crate) fn of([state, link, table, owner]: [u64; 4]) -> Option<Self> {
        let is_live = state & COMPLETE == 0 && (1..MAX_REFERENCES).contains(&(state >> REFERENCES_SHIFT));
        let is_plausible = link % ALIGNMENT == 0 && link >> 56 == 0 && table % 8 == 0 && owner < MAX_OWNER;
        (is_live && is_plausible).then_some(Self { state, table, is_owned: owner != 0 })
    }

    pub(crate) fn read(cell: u64, mut word_at: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let mut word = |index: u64| word_at(cell.checked_add(8 * index)?);
        Self::of([word(0)?, word(1)?, word(2)?, word(3)?])
    }

    /// The table of functions of a task that has ended, but whose cell is still referred to.
    pub(crate) fn table_if_finished([state, link, table, owner]: [u64; 4]) -> Option<u64> {
        Self::of([state ^ COMPLETE, link, table, owner]).map(|header| header.table)
    }

    pub(crate) fn state(self) -> TaskState {
        match (self.state & RUNNING, self.state & NOTIFIED) {
            (0, 0) => TaskState::Waiting,
            (0, _) => TaskState::Ready,
            _ => TaskState::Running,
        }
    }

    /// Whether it waits, and nothing refers to it but its list and its `JoinHandle`. Each waker would count too.
    pub(crate) fn can_never_wake(self) -> bool {
        let known = 1 + u64::from(self.state & JOIN_INTEREST != 0);
        self.state() == TaskState::Waiting && self.state >> REFERENCES_SHIFT == known
    }

    pub(crate) fn is_awaited(self) -> bool {
        self.state & JOIN_WAKER != 0
    }
}

/// A table of functions, as far as we use it.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) poll: u64,
    pub(crate) id_offset: u64,
    /// What follows changes when neighbouring tasks come and go.
    pub(crate) trailer_offset: u64,
}

/// The table holds a function that polls tasks, but is not laid out as we know.
pub(crate) struct UnknownLayout;

impl Table {
    /// `None` unless it begins with a function that polls tasks.
    pub(crate) fn read(
        address: u64,
        word_at: impl FnMut(u64) -> Option<u64>,
        is_poll: impl Fn(u64) -> bool,
    ) -> Option<Result<Self, UnknownLayout>> {
        let words = words_at(address, word_at);
        let poll = Some(words[0]).filter(|word| is_poll(*word))?;
        Some(
            offsets(words)
                .map(|[id_offset, trailer_offset]| Self { poll, id_offset, trailer_offset })
                .ok_or(UnknownLayout),
        )
    }

    pub(crate) fn id_offset(address: u64, word_at: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        offsets(words_at(address, word_at)).map(|[id, _]| id)
    }
}

fn words_at<const N: usize>(address: u64, mut read: impl FnMut(u64) -> Option<u64>) -> [u64; N] {
    std::array::from_fn(|index| read(address.wrapping_add(8 * index as u64)).unwrap_or(0))
}

/// The offsets of the id and the trailer. A table has seven functions, and then the offsets of the trailer, the
/// scheduler and the id. The compiler may reorder the three offsets, so we tell them apart by their size.
fn offsets(words: [u64; 10]) -> Option<[u64; 2]> {
    let mut offsets = [words[7], words[8], words[9]];
    offsets.order();
    let [scheduler, id, trailer] = offsets;
    let is_sound =
        (32..=256).contains(&scheduler) && id - scheduler <= 256 && id < trailer && trailer < 1 << 28;
    (is_sound
        && offsets.iter().all(|offset| offset % 8 == 0)
        && words[..7].iter().all(|word| *word > 1 << 16))
    .then_some([id, trailer])
}
