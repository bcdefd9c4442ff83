//! What the first look at the tasks leaves for the search for holders.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::graph::MOST_STORED;
use crate::model::Tid;
use crate::model::order::Order;
use crate::model::snapshot::NamedStack;
use crate::model::tasks::{TaskKind, TaskState};
use crate::values::Value;

/// Where the futures are that the first look has found. Cells are stored as address + 1, so that our search of
/// the heap does not take them for pointers to the tasks.
#[derive(Default)]
pub(in crate::collect::tasks) struct Roots {
    pub(super) cells: Vec<u64>,
    pub(super) most_cells: usize,
    /// By cell: the thread that runs a task, and where.
    pub(in crate::collect::tasks) running: HashMap<u64, (Tid, NamedStack)>,
    pub(in crate::collect::tasks) block_ons: Vec<(Value, Tid)>,
    /// The cells of `spawn_blocking` work that waits for a thread.
    pub(in crate::collect::tasks) queued: HashSet<u64>,
    /// The cells of the tasks that have read only a part of a message whose length they know.
    pub(super) amid_message: HashSet<u64>,
    /// The cell of each task that waits for just one lock or pool, and the address of that.
    pub(super) sole_waits: Vec<(u64, u64)>,
    /// The cells of some tasks that ran or were ready to.
    pub(super) active: Vec<u64>,
    /// The cells in `active` that were seen to be polled all the time.
    pub(super) restless: Vec<u64>,
    /// The channels that a task waits to receive from.
    pub(super) listened_to: HashSet<u64>,
}

/// A task or a `block_on`, as it is now.
pub(super) struct Root {
    /// The address of its cell, or else of its future.
    pub(super) address: u64,
    pub(super) future: Value,
    pub(super) id: Option<u64>,
    pub(super) kind: TaskKind,
    pub(super) state: TaskState,
    /// What it is called if its future does not tell.
    pub(super) name: Rc<str>,
    pub(super) thread: Option<Tid>,
}

impl Roots {
    pub(in crate::collect::tasks) fn new(bytes: usize) -> Self {
        Self { most_cells: bytes / size_of::<u64>(), ..Self::default() }
    }

    pub(in crate::collect::tasks) fn add_cell(&mut self, cell: u64) {
        self.cells.extend((self.cells.len() < self.most_cells).then_some(cell + 1));
    }

    pub(super) fn is_amid_message(&self, root: u64) -> bool {
        self.amid_message.contains(&root.wrapping_add(1))
    }

    /// Takes the entries of `sole_waits` whose lock is stuck but has too few waiters to be stored. They are sorted by cell.
    pub(super) fn take_minor_waits(&mut self, still: &HashSet<u64>) -> Vec<(u64, u64)> {
        let (mut waits, mut waiters) = (std::mem::take(&mut self.sole_waits), HashMap::<u64, u64>::default());
        waits.retain(|(_, lock)| still.contains(lock));
        waits.iter().for_each(|(_, lock)| *waiters.entry(*lock).or_default() += 1);
        let mut ranked = Vec::from_iter(waiters.iter().map(|(lock, count)| (!count, *lock)));
        ranked.sort_unstable();
        ranked.iter().take(MOST_STORED).for_each(|(_, lock)| _ = waiters.remove(lock));
        waits.retain(|(_, lock)| waiters.contains_key(lock));
        waits.order();
        waits.dedup();
        waits
    }

    pub(super) fn addresses(&self) -> Vec<u64> {
        let cells = self.cells.iter().map(|after_cell| after_cell - 1);
        cells.chain(self.block_ons.iter().map(|(future, _)| future.address)).collect()
    }
}
