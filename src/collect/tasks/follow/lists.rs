//! Finding new tasks in the runtimes' own lists.
//!
//! A runtime becomes known by any one of its tasks, which a search of the heap finds. The lists change while they are
//! read, and we take none of their locks, so each step is checked by the link back.

use std::time::{Duration, Instant};

use super::Follower;
use super::table::{Followed, TASK_BYTES};
use crate::collect::tasks::TIME_LIMIT;
use crate::collect::tasks::search::search;
use crate::layouts::rustc;
use crate::layouts::tokio::lists::{ENDS, LINKS, LISTS, OWNER, OWNER_IN_CELL, OWNERS_ID};
use crate::model::keepers::TaskPlaces;
use crate::model::note::TaskNote;
use crate::sys::pace;
use crate::sys::time_limit::{TimeLimit, cpu_time};
use crate::target::RegionKind;
use crate::values::{Value, Values};

const MAX_RUNTIMES: usize = 4096;
const MAX_LISTS: u64 = 1 << 16;
/// A list is given up for this sweep once it has changed under us this many times.
const MAX_BREAKS: usize = 32;
/// The heap is searched again after this many times the cost of the last search. The first figure applies for a while
/// if no runtime is known, and whenever the process has opened more descriptors. Otherwise the second does.
const RESTS: [u32; 2] = [200, 5000];
const EAGER_SEARCHES: u32 = 16;
const LEAST_REST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Lists {
    runtimes: Vec<Runtime>,
    last_search: Option<Search>,
    /// Why tasks may be missing.
    pub(super) gap: Option<TaskNote>,
}

#[derive(Clone, Copy)]
struct Search {
    number: u32,
    ended: Instant,
    cost: Duration,
    descriptors: Option<u64>,
}

/// A tokio runtime or a `LocalSet`.
struct Runtime {
    id: u64,
    /// Where it has that id, for as long as it exists.
    id_at: u64,
    /// For each list, where it has its newest and its oldest task.
    ends: Vec<[u64; 2]>,
    /// Where a cell's trailer has the next newer and the next older task.
    links: [u64; 2],
}

struct Link {
    task: Followed,
    newer: u64,
    older: u64,
}

impl Follower<'_, '_> {
    pub(super) fn add_new_tasks(&mut self, now: Instant) {
        self.memory.forget();
        let (mut runtimes, mut new) = (std::mem::take(&mut self.lists.runtimes), Vec::new());
        runtimes.retain(|runtime| self.memory.word(runtime.id_at) == Some(runtime.id));
        for runtime in &runtimes {
            runtime.ends.iter().for_each(|ends| self.add_from_list(runtime, *ends, now, &mut new));
        }
        self.lists.runtimes = runtimes;
        self.table.add(new);
    }

    /// Goes from the newest task to the first of which all older ones are known.
    fn add_from_list(
        &mut self,
        runtime: &Runtime,
        [newest, oldest]: [u64; 2],
        now: Instant,
        new: &mut Vec<Followed>,
    ) {
        let room = (self.budget.tasks() / TASK_BYTES).saturating_sub(self.table.tasks.len() + new.len());
        let (mut way, mut breaks) = (Vec::<Link>::new(), 0);
        let is_whole = loop {
            pace::rest();
            let last = way.last().map(|link| link.task.own.start);
            let cell = way.last().map_or_else(|| self.memory.word(newest).unwrap_or(0), |link| link.older);
            if cell == 0 && last.is_none_or(|last| self.memory.word(oldest) == Some(last)) {
                break true;
            }
            match self.link_at(cell, runtime, now).filter(|link| last.is_none_or(|last| link.newer == last)) {
                Some(link) if self.known(&link.task).is_some_and(|known| known.leads_to_oldest) => {
                    break true;
                }
                Some(_) if way.len() >= room => {
                    self.lists.gap = Some(TaskNote::TooManyToFollow);
                    break false;
                }
                Some(link) => way.push(link),
                None if breaks == MAX_BREAKS => break false,
                None => {
                    breaks += 1;
                    if cell != 0 && self.memory.kind_at(cell).is_none() {
                        self.refresh_once();
                    }
                    self.memory.forget();
                    let again = way.pop().and_then(|Link { task, .. }| {
                        self.link_at(task.own.start, runtime, now).filter(|link| link.task.id == task.id)
                    });
                    way.extend(again);
                }
            }
        };
        for Link { task, .. } in way {
            match self.known(&task) {
                Some(known) => known.leads_to_oldest = is_whole,
                None => new.push(Followed { leads_to_oldest: is_whole, ..task }),
            }
        }
    }

    fn known(&mut self, task: &Followed) -> Option<&mut Followed> {
        self.table
            .find(task.own.start)
            .map(|at| &mut self.table.tasks[at])
            .filter(|known| known.id == task.id)
    }

    /// `None` unless a task of this runtime lies at `cell`.
    fn link_at(&mut self, cell: u64, runtime: &Runtime, now: Instant) -> Option<Link> {
        let header = self.memory.header(cell)?;
        self.memory.word(cell + OWNER_IN_CELL).filter(|owner| *owner == runtime.id)?;
        let table = self.task_types.get(header.table, &mut self.memory, Some(self.types))?.table;
        let (id, trailer) =
            (self.memory.word(cell + table.id_offset).filter(|id| *id > 0)?, cell + table.trailer_offset);
        let [newer, older] = runtime.links.map(|offset| self.memory.word(trailer.wrapping_add(offset)));
        let task = Followed {
            state: header.state(),
            ..Followed::new(cell..trailer, header.table, (id, table.id_offset), now)
        };
        Some(Link { task, newer: newer?, older: older? })
    }

    /// Searches the heap for the tasks of runtimes that are not known, if it is time to.
    pub(super) fn look_for_runtimes(&mut self) {
        let is_any_known = !self.lists.runtimes.is_empty();
        let live = self.memory.target.live().filter(|_| !is_any_known);
        let (descriptors, last) = (live.and_then(|live| live.process().open_fds()), self.lists.last_search);
        let is_resting = |last: Search| {
            let is_eager = !is_any_known && (last.number < EAGER_SEARCHES || descriptors > last.descriptors);
            last.ended.elapsed() < (last.cost * RESTS[usize::from(!is_eager)]).max(LEAST_REST)
        };
        if last.is_some_and(is_resting) {
            return;
        }
        let (began, mut by_owner) = (cpu_time(), std::collections::BTreeMap::<u64, Vec<u64>>::new());
        self.memory.refresh();
        let kinds = [RegionKind::Heap, RegionKind::Stack];
        _ = search(&mut self.memory, &kinds, TimeLimit::of(TIME_LIMIT), |memory| {
            for cell in self.task_types.cells_in_window(memory) {
                // A few of each, as one may end before it is read, or be only a leftover copy.
                let owner = memory.word(cell + OWNER_IN_CELL).filter(|owner| *owner != 0);
                let cells = owner.map(|owner| by_owner.entry(owner).or_default());
                cells.filter(|cells| cells.len() < 8).into_iter().for_each(|cells| cells.push(cell));
            }
            by_owner.len() < 4 * MAX_RUNTIMES
        });
        let (number, cost) =
            (last.map_or(0, |last| last.number.saturating_add(1)), cpu_time().saturating_sub(began));
        self.memory.forget();
        by_owner.into_values().flatten().for_each(|cell| _ = self.add_runtime_of(cell));
        self.lists.last_search = Some(Search { number, ended: Instant::now(), cost, descriptors });
    }

    /// Takes over the runtimes and the `block_on` calls that a whole look has found.
    pub(super) fn adopt(&mut self, places: &TaskPlaces) {
        self.memory.refresh();
        for cells in places.cells.values() {
            let sample = cells.sample();
            sample.iter().step_by(sample.len() / 16 + 1).for_each(|cell| _ = self.add_runtime_of(*cell));
        }
        self.table
            .tasks
            .retain(|task| task.id != 0 || places.block_ons.iter().any(|it| it.1 == task.own.start));
        self.block_ons.clear();
        for &(_, address, place) in &places.block_ons {
            let Some(of_type) = self.types.at_place(place) else { continue };
            let future = address..address + self.types.get(of_type).size;
            self.block_ons.insert(address, of_type);
            if self.table.find(address).is_none() {
                self.table.add(vec![Followed::new(future, 0, (0, 0), Instant::now())]);
            }
        }
    }

    fn add_runtime_of(&mut self, cell: u64) -> Option<()> {
        let (header, id) =
            (self.memory.header(cell).filter(|it| it.is_owned)?, self.memory.word(cell + OWNER_IN_CELL)?);
        let runtimes = &mut self.lists.runtimes;
        (runtimes.len() < MAX_RUNTIMES && runtimes.iter().all(|known| known.id != id)).then_some(())?;
        let of_type = self.task_types.get(header.table, &mut self.memory, Some(self.types))?;
        let (task, values) = (
            Value { address: cell, of_type: of_type.cell? },
            &mut Values { memory: &mut self.memory, types: self.types },
        );
        let [owner, newer, older] =
            [OWNER, LINKS[0], LINKS[1]].map(|route| values.check(task.of_type, route).ok());
        let Some((_, (newer, older))) = owner.zip(newer.zip(older)) else {
            self.lists.gap = Some(TaskNote::UnknownTokio);
            return None;
        };
        let owner = values.reach(task, OWNER)?;
        let id_at =
            values.reach(owner, OWNERS_ID).filter(|at| values.memory.word(at.address) == Some(id))?.address;
        let links = [newer, older].map(|link| link.address.wrapping_sub(of_type.table.trailer_offset));
        runtimes.push(Runtime { id, id_at, ends: ends_of_lists(owner, values)?, links });
        Some(())
    }
}

fn ends_of_lists(owner: Value, values: &mut Values<'_, '_, '_>) -> Option<Vec<[u64; 2]>> {
    let (first, count) = match values.reach(owner, LISTS) {
        Some(slice) => {
            let (pointer, of_type) = values.pointer(slice)?;
            (
                Value { address: values.memory.word(pointer)?, of_type },
                values.number(slice, rustc::SLICE_POINTER.1)?,
            )
        }
        None => (owner, 1),
    };
    let [newest, oldest] = ENDS.map(|route| values.check(first.of_type, route).ok().map(|end| end.address));
    let (offsets, size) = ([newest?, oldest?], values.types.get(first.of_type).size);
    let ends = |index: u64| {
        offsets.map(|offset| first.part(index.wrapping_mul(size).wrapping_add(offset), first.of_type).address)
    };
    (count <= MAX_LISTS).then(|| (0..count).map(ends).collect())
}
