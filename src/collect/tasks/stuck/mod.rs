//! Who waits for what does not move, and who holds it.
//!
//! | Step | File | Runs |
//! |---|---|---|
//! | Each awaited lock, pool or channel gets a few words that show its progress | `signs` | While the tasks are read |
//! | Those words are read again, for up to two seconds | `watch` | If anything waits to be served |
//! | The tasks that never rest are watched for progress | `busy` | If a task ran or was ready to |
//! | All that each task owns is searched for guards, receivers, senders and sockets | `holders` | If anything stood still |
//! | So are the statics of the user's crates | `holders` | If nothing was found for one resource |
//! | The tasks that wait for those things or hold them are read again, and grouped | `actors`, `graph` | If anything stood still |

mod actors;
mod busy;
mod graph;
mod holders;
mod panics;
mod roots;
mod signs;
mod watch;

use std::io;
use std::rc::Rc;

use foldhash::HashSet;

pub(super) use roots::Roots;
pub(super) use signs::{Gatherer, is_service};
pub(crate) use watch::look_again;
pub(super) use watch::second_look;

use super::Request;
use super::reader::Reader;
use super::search::search;
use crate::collect::peers;
use crate::layouts::tokio::cell::FUTURE;
use crate::model::progress::Signs;
use crate::model::snapshot::seconds;
use crate::model::stuck::Stuck;
use crate::model::tasks::{TaskKind, TaskState};
use crate::symbols::Program;
use crate::symbols::types::Static;
use crate::sys::pace;
use crate::target::{Image, RegionKind};
use crate::values::{Memory, Value, Values};
use actors::Actors;
use holders::Holders;
use roots::Root;

/// Stands for the address of the pool that runs `spawn_blocking` work.
const BLOCKING_POOL: u64 = 1;

impl Reader<'_, '_> {
    /// `still` has the resources that did not move. `bias` is the module's load bias.
    pub(super) fn read_stuck(
        &mut self,
        memory: &mut Memory<'_>,
        target: &dyn Image,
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
        let silent = target
            .live()
            .map(|live| peers::silent(live, still.watched, is_wanted).by_descriptor)
            .unwrap_or_default();
        if !is_any_stuck && silent.is_empty() {
            return Ok(Stuck::default());
        }
        let addresses = still.of.iter().map(|resource| resource.address).chain(of_threads);
        let listened_to = std::mem::take(&mut self.roots.listened_to);
        let mut holders = Holders::new(addresses.collect(), listened_to, silent, (bias, bytes));

        // A task that has begun during the watch may lie in a new mapping.
        memory.refresh();
        let mut roots = self.roots.addresses();
        let mut is_complete = self.roots.cells.len() < self.roots.most_cells;
        is_complete &= self.add_holders(&roots, memory, &mut holders, still.newest_task);
        // What nobody seems to hold may have gone to a task that has begun since.
        let awaited =
            || still.of.iter().filter(|resource| resource.is_awaited).map(|resource| resource.address);
        if target.live().is_some() && awaited().any(|resource| holders.lacks_owner(resource)) {
            let newer = self.cells_but(&roots, memory)?;
            is_complete &= self.add_holders(&newer, memory, &mut holders, still.newest_task);
            roots.extend(newer);
        }
        let Some(types) = self.types.as_deref_mut() else { return Ok(Stuck::default()) };
        let values = &mut Values { memory, types };
        holders.add_shared(&mut self.walker, values, self.deadline);
        // Finding the statics means reading all of the debug information of the user's crates.
        if awaited().any(|resource| resource != BLOCKING_POOL && holders.claims(resource).is_empty()) {
            let deadline = self.deadline;
            for Static { name, address, of_type } in
                values.types.statics(request.own).into_iter().take_while(|_| !deadline.is_over())
            {
                let value = Value { address: address.wrapping_add(bias), of_type };
                holders.add_static((name, value), &mut self.walker, values, self.deadline);
            }
        }

        let mut actors = Actors::new(&holders, &still.at_first, bytes);
        self.add_joined(memory, &mut actors);
        // If thousands of locks are stuck, only some are stored, so the waiters of the others need not be read again.
        let mut minor = self.roots.take_minor_waits(&holders.still);
        minor.retain(|(after_cell, _)| !actors.is_more_than_a_waiter(after_cell - 1));
        roots.retain(|root| minor.binary_search_by_key(&root.wrapping_add(1), |(cell, _)| *cell).is_err());
        self.add_actors(&roots, memory, &mut actors);
        let stored = if minor.is_empty() { HashSet::default() } else { actors.graph.stored_addresses() };
        let needed =
            minor.iter().filter(|(_, lock)| stored.contains(lock)).map(|(after_cell, _)| after_cell - 1);
        self.add_actors(&Vec::from_iter(needed), memory, &mut actors);
        is_complete &= !actors.graph.is_full();
        let Some(types) = self.types.as_deref_mut() else { return Ok(Stuck::default()) };
        let values = &mut Values { memory, types };
        let (mut resources, actors) =
            actors.graph.finish(&holders, self.roots.queued.len() as u64, &self.walker, values);
        if target.live().is_some_and(|live| live.process().is_this()) {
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

    /// A task that a holder awaits keeps that holder waiting, and so on.
    fn add_joined(&mut self, memory: &mut Memory<'_>, actors: &mut Actors<'_>) {
        let mut unread = actors.owners();
        while let Some(address) = unread.pop().filter(|_| !self.deadline.is_over()) {
            if let Some((root, types)) = self.root_at(address, memory).zip(self.types.as_deref_mut()) {
                let walked =
                    self.walker.walk(&mut Values { memory, types }, root.future, root.id.map(|_| address));
                unread.extend(actors.add_joined(&walked));
            }
        }
    }

    fn add_actors(&mut self, roots: &[u64], memory: &mut Memory<'_>, actors: &mut Actors<'_>) {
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
                self.task_types
                    .cells_in_window(memory)
                    .into_iter()
                    .filter(|cell| known.binary_search(cell).is_err()),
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
        // A task that is polled all the time does not lack a worker, even if it is between two polls just now.
        let is_restless = self.roots.restless.contains(&address.wrapping_add(1));
        let (name, state) =
            (Rc::clone(&of_type.name), if is_restless { TaskState::Running } else { header.state() });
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
