//! Who waits for what does not move, and who holds it.
//!
//! | Step | File | Runs |
//! |---|---|---|
//! | Each awaited lock, pool or channel gets a few words that show its progress | `signs` | While the tasks are read |
//! | Those words are read again, for up to two seconds | `watch` | If anything waits to be served |
//! | All that each task owns is searched for guards, receivers, senders and sockets | `holders` | If anything stood still |
//! | So are the statics of the user's crates | `holders` | If nothing was found for one resource |
//! | The tasks that wait for those things or hold them are read again, and grouped | `actors`, `graph` | If anything stood still |
//! | The tasks that never wait are watched for progress | `busy` | If a task ran or was ready to |

mod actors;
mod busy;
mod graph;
mod holders;
mod panics;
mod signs;
mod watch;

use std::io;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

pub(super) use signs::Gatherer;
pub(crate) use watch::look_again;
pub(super) use watch::second_look;

use super::Request;
use super::reader::Reader;
use super::search::search;
use crate::collect::peers;
use crate::layouts::tokio::cell::FUTURE;
use crate::model::Tid;
use crate::model::progress::Signs;
use crate::model::snapshot::{NamedStack, seconds};
use crate::model::stuck::Stuck;
use crate::model::tasks::{TaskKind, TaskState};
use crate::symbols::Program;
use crate::sys::pace;
use crate::target::{Live, RegionKind};
use crate::values::{Memory, Value, Values};
use actors::Actors;
use holders::Holders;

/// Stands for the address of the pool that runs `spawn_blocking` work.
const BLOCKING_POOL: u64 = 1;

/// Where the futures are that the first look has found. Cells are stored as address + 1, so that our search of
/// the heap does not take them for pointers to the tasks.
#[derive(Default)]
pub(super) struct Roots {
    cells: Vec<u64>,
    most_cells: usize,
    /// By cell: the thread that runs a task, and where.
    pub(super) running: HashMap<u64, (Tid, NamedStack)>,
    pub(super) block_ons: Vec<(Value, Tid)>,
    /// The cells of `spawn_blocking` work that waits for a thread.
    pub(super) queued: HashSet<u64>,
    /// The cells of the tasks that have read only a part of a message whose length they know.
    amid_message: HashSet<u64>,
    /// The cells of some tasks that ran or were ready to.
    active: Vec<u64>,
    /// The channels that a task waits to receive from.
    listened_to: HashSet<u64>,
}

/// A task or a `block_on`, as it is now.
struct Root {
    /// The address of its cell, or else of its future.
    address: u64,
    future: Value,
    id: Option<u64>,
    kind: TaskKind,
    state: TaskState,
    /// What it is called if its future does not tell.
    name: Rc<str>,
    thread: Option<Tid>,
}

impl Roots {
    pub(super) fn new(bytes: usize) -> Self {
        Self { most_cells: bytes / size_of::<u64>(), ..Self::default() }
    }

    pub(super) fn add_cell(&mut self, cell: u64) {
        self.cells.extend((self.cells.len() < self.most_cells).then_some(cell + 1));
    }

    fn is_amid_message(&self, root: u64) -> bool {
        self.amid_message.contains(&root.wrapping_add(1))
    }

    fn addresses(&self) -> Vec<u64> {
        let cells = self.cells.iter().map(|after_cell| after_cell - 1);
        cells.chain(self.block_ons.iter().map(|(future, _)| future.address)).collect()
    }
}

impl Reader<'_, '_> {
    /// `still` has what did not move. `bias` is that of the module.
    pub(super) fn read_stuck(
        &mut self,
        memory: &mut Memory<'_>,
        target: &dyn Live,
        still: &Signs,
        bias: u64,
        request: &Request<'_>,
    ) -> io::Result<Stuck> {
        let (threads, bytes) = (request.threads, request.budget.tasks());
        if !self.task_types.has_types(self.types.as_deref_mut()) {
            return Ok(Stuck::default());
        }
        let of_threads = Vec::from_iter(threads.iter().filter_map(|thread| thread.stuck_on));
        let is_any_stuck = still.is_any_awaited() || !of_threads.is_empty();
        let is_wanted = is_any_stuck || !self.roots.amid_message.is_empty();
        let silent = peers::silent(target, still.watched, is_wanted).by_descriptor;
        if !is_any_stuck && silent.is_empty() {
            return Ok(Stuck::default());
        }
        let addresses = still.of.iter().map(|resource| resource.address).chain(of_threads);
        let listened_to = std::mem::take(&mut self.roots.listened_to);
        let mut holders = Holders::new(addresses.collect(), listened_to, silent, (bias, bytes));

        memory.forget();
        let mut roots = self.roots.addresses();
        let mut is_complete = self.roots.cells.len() < self.roots.most_cells;
        is_complete &= self.add_holders(&roots, memory, &mut holders, still.newest_task);
        // What nobody seems to hold may have gone to a task that has begun since.
        let awaited =
            || still.of.iter().filter(|resource| resource.is_awaited).map(|resource| resource.address);
        if awaited().any(|resource| holders.lacks_owner(resource)) {
            let newer = self.cells_but(&roots, memory)?;
            is_complete &= self.add_holders(&newer, memory, &mut holders, still.newest_task);
            roots.extend(newer);
        }
        let Some(types) = self.types.as_deref_mut() else { return Ok(Stuck::default()) };
        let values = &mut Values { memory, types };
        holders.add_shared(&mut self.walker, values, self.deadline);
        // Finding the statics means reading all of the debug information of the user's crates.
        if awaited().any(|resource| resource != BLOCKING_POOL && holders.claims(resource).is_empty()) {
            for (name, address, of_type) in values.types.statics(request.own) {
                let value = Value { address: address.wrapping_add(bias), of_type };
                holders.add_static((name, value), &mut self.walker, values, self.deadline);
            }
        }

        let mut actors = Actors::new(&holders, bytes);
        self.add_actors(&roots, memory, &mut actors);
        is_complete &= !actors.graph.is_full();
        let Some(types) = self.types.as_deref_mut() else { return Ok(Stuck::default()) };
        let values = &mut Values { memory, types };
        let (mut resources, actors) =
            actors.graph.finish(&holders, self.roots.queued.len() as u64, &self.walker, values);
        if target.process().is_this() {
            panics::mark_users(&mut resources, &holders, &self.task_types, values.types);
        }
        let complete = is_complete && !holders.is_cut() && !self.deadline.is_over();
        Ok(Stuck { watched_seconds: seconds(still.watched), complete, resources, actors })
    }

    /// Returns false if time ran out.
    fn add_holders(
        &mut self,
        roots: &[u64],
        memory: &mut Memory<'_>,
        holders: &mut Holders,
        newest_task: u64,
    ) -> bool {
        for (at, address) in roots.iter().enumerate() {
            pace::rest();
            memory.load_ahead(&roots[at..]);
            if self.deadline.is_over() {
                return false;
            }
            if let Some((root, types)) = self.root_at(*address, memory).zip(self.types.as_deref_mut()) {
                let is_new = root.id > Some(newest_task);
                holders.add(&root, is_new, &mut self.walker, &mut Values { memory, types });
            }
        }
        true
    }

    fn add_actors(&mut self, roots: &[u64], memory: &mut Memory<'_>, actors: &mut Actors<'_>) {
        // A task that a holder awaits keeps that holder waiting, and so on.
        let mut unread = actors.owners();
        while let Some(address) = unread.pop().filter(|_| !self.deadline.is_over()) {
            if let Some((root, types)) = self.root_at(address, memory).zip(self.types.as_deref_mut()) {
                let walked =
                    self.walker.walk(&mut Values { memory, types }, root.future, root.id.map(|_| address));
                unread.extend(actors.add_joined(&walked));
            }
        }
        for (at, address) in roots.iter().enumerate() {
            pace::rest();
            memory.load_ahead(&roots[at..]);
            if self.deadline.is_over() {
                break;
            }
            if let Some((root, types)) = self.root_at(*address, memory).zip(self.types.as_deref_mut()) {
                let walked =
                    self.walker.walk(&mut Values { memory, types }, root.future, root.id.map(|_| *address));
                actors.add(&root, &walked, &self.walker, &self.roots);
            }
        }
    }

    /// Searches the heap again, for the tasks that are not among `known`.
    fn cells_but(&mut self, known: &[u64], memory: &mut Memory<'_>) -> io::Result<Vec<u64>> {
        let (mut known, mut newer) = (known.to_vec(), Vec::new());
        known.sort_unstable();
        search(memory, &[RegionKind::Heap], self.deadline, |memory| {
            newer.extend(
                self.cells_in_window(memory).into_iter().filter(|cell| known.binary_search(cell).is_err()),
            );
            newer.len() < self.roots.most_cells
        })?;
        memory.forget();
        Ok(newer)
    }

    /// `None` if it has ended.
    fn root_at(&mut self, address: u64, memory: &mut Memory<'_>) -> Option<Root> {
        if let Some(&(future, tid)) =
            self.roots.block_ons.iter().find(|(future, _)| future.address == address)
        {
            let (kind, state, name) = (TaskKind::BlockOn, TaskState::Waiting, "[a future]".into());
            return Some(Root { address, future, id: None, kind, state, name, thread: Some(tid) });
        }
        let header = memory.header(address).filter(|header| header.is_owned)?;
        let of_type = self.task_types.get(header.table, memory, self.types.as_deref_mut())?;
        let (id, (offset, stage)) = (memory.word(address + of_type.table.id_offset)?, of_type.stage?);
        let values = &mut Values { memory, types: self.types.as_deref_mut()? };
        let future = values.reach(Value { address: address.wrapping_add(offset), of_type: stage }, FUTURE)?;
        let (name, state) = (Rc::clone(&of_type.name), header.state());
        let thread =
            self.roots.running.get(&address).filter(|_| state == TaskState::Running).map(|(tid, _)| *tid);
        Some(Root { address, future, id: Some(id), kind: TaskKind::Task, state, name, thread })
    }
}

/// Calls each resource that lies in a static by that static's name.
pub(super) fn name_statics(stuck: &mut Stuck, program: &Program, bias: u64) {
    let nameless = stuck.resources.iter_mut().filter(|resource| resource.name.is_none());
    let (names, addresses): (Vec<_>, Vec<_>) = nameless
        .filter_map(|resource| Some((&mut resource.name, resource.address?.0.wrapping_sub(bias))))
        .unzip();
    if !addresses.is_empty() {
        names.into_iter().zip(program.statics_at(&addresses)).for_each(|(name, found)| *name = found);
    }
}
