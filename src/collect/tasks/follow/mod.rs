//! Following the tasks from one moment to the next, at a cost that goes by the tasks and not by the heap.
//!
//! The types stay open, so whoever follows has a thread of its own. A *sweep* has these steps:
//!
//! | Step | File | Costs |
//! |---|---|---|
//! | The bytes of each known task are compared with a hash from the last sweep | `table` | A copy of them |
//! | New tasks are taken from the heads of the runtimes' own lists | `lists` | A page for each |
//! | Of the tasks that have changed, a sample is walked down to what it awaits | `places` | A few pages for each |
//!
//! The watch for stalls uses it through [`lookout`], and the mode `await` through [`awaits`].

mod awaits;
mod lists;
mod lookout;
mod places;
mod table;
mod work_or_idle;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

pub(in crate::collect) use awaits::AwaitSampler;
pub(crate) use lookout::{Lookout, add_ages, keep_ages_of_queues};

use super::stuck::Gatherer;
use super::task_types::TaskTypes;
use super::walk::Walker;
use crate::model::note::TaskNote;
use crate::model::tasks::{NoTasks, TaskState};
use crate::model::{Budget, Interner, Module, Note};
use crate::symbols::Program;
use crate::symbols::types::{TypeId, Types};
use crate::sys::time_limit::TimeLimit;
use crate::sys::{pace, random_number};
use crate::target::Image;
use crate::values::Memory;
use lists::Lists;
use places::Place;
use table::{Age, Table};

/// A new type may turn up at any time.
const FOR_GOOD: Duration = Duration::from_secs(20 * 365 * 24 * 3600);

struct Follower<'a, 't> {
    memory: Memory<'a>,
    types: &'a mut Types<'t>,
    task_types: TaskTypes<'a>,
    bias: u64,
    walker: Walker,
    lists: Lists,
    table: Table,
    places: Interner<Place>,
    /// The type of each `block_on`'s future in the table, by its address.
    block_ons: HashMap<u64, TypeId>,
    /// The list of mappings is read at most once in a sweep.
    has_refreshed: bool,
    budget: Budget,
}

/// Which of the tasks that have changed are read in a sweep.
#[derive(Clone, Copy)]
struct Effort {
    /// How many of the tasks that have stood still since are read, the longest waits first.
    still: usize,
    /// All that have done so for this long.
    overdue: Duration,
    /// How many of the other tasks are read, chosen at random.
    by_chance: usize,
}

impl Effort {
    const ALL: Self = Self { still: 0, overdue: Duration::MAX, by_chance: usize::MAX };
}

/// What a sweep has seen, besides what the table then has.
#[derive(Default)]
struct Sweep {
    /// How many tasks each stands for that was read by chance.
    weight: f64,
    /// The places that a task has left, by ending or by going on to another.
    left: Vec<u32>,
    /// The places at which a task was found again after it had changed.
    repeated: Vec<u32>,
    /// For the sockets that tasks were found to read from: the place, the task and the runtime's record of the socket.
    reads: Vec<(u32, u64, u64)>,
    signs: Gatherer,
}

/// Calls `work` with a follower of the first module that has tokio, or with why there is none.
fn follow<T>(
    target: &dyn Image,
    budget: Budget,
    work: impl FnOnce(Result<Follower<'_, '_>, Note>) -> T,
) -> T {
    let (code, table, mut why) = (target.code(), target.frame_table(), NoTasks::NoTokio);
    for (number, module) in (1..).zip(&table.modules) {
        let Some(loaded) = code.numbered(number) else { continue };
        let module = Arc::new(Module { bias: loaded.bias, ..Module::clone(module) });
        let program = Program::open(target, &module, budget.symbols());
        if module.is_executable && !program.has_symbols() {
            why = NoTasks::Stripped;
        }
        let Some(task_types) = TaskTypes::of(&program, &module) else { continue };
        return program.with_types(TimeLimit::of(FOR_GOOD), |mut types| {
            let has_types = task_types.has_types(types.as_deref_mut());
            let types = types.filter(|_| has_types).ok_or(TaskNote::NoAwaits);
            let memory = Memory::new(target).map_err(|error| super::unreadable(&error));
            work(types.and_then(|types| Ok((types, memory?))).map_err(Note::from).map(|(types, memory)| {
                Follower {
                    memory,
                    types,
                    task_types,
                    bias: module.bias,
                    walker: Walker::new(module.bias, budget.tasks() / 8 / 64),
                    lists: Lists::default(),
                    table: Table::default(),
                    places: Interner::default(),
                    block_ons: HashMap::default(),
                    has_refreshed: false,
                    budget,
                }
            }))
        });
    }
    work(Err(TaskNote::None(why).into()))
}

impl Follower<'_, '_> {
    fn sweep(&mut self, effort: Effort) -> Sweep {
        let (now, signs) = (Instant::now(), Gatherer::new(self.budget.tasks() / 8));
        self.has_refreshed = false;
        let mut sweep = Sweep { left: self.table.compare(&mut self.memory, now), signs, ..Sweep::default() };
        self.add_new_tasks(now);
        let tasks = &self.table.tasks;
        let is_unread =
            |at: &usize| tasks[*at].age == Age::Outdated && tasks[*at].state == TaskState::Waiting;
        let mut unread = Vec::from_iter((0..tasks.len()).filter(is_unread));
        if effort.still > 0 {
            unread.sort_by_key(|at| (!tasks[*at].is_still, tasks[*at].since));
        }
        let is_urgent = |(rank, at): &(usize, &usize)| {
            tasks[**at].is_still && (*rank < effort.still || now - tasks[**at].since > effort.overdue)
        };
        let urgent = unread.iter().enumerate().take_while(is_urgent).count();
        let (others, mut random) = (unread.len() - urgent, random_number() | 1);
        let chosen = others.min(effort.by_chance);
        for at in urgent..urgent + chosen {
            // Marsaglia's xorshift.
            random ^= random << 13;
            random ^= random >> 7;
            random ^= random << 17;
            let other = at + (random % (unread.len() - at) as u64) as usize;
            unread.swap(at, other);
        }
        sweep.weight = others as f64 / chosen.max(1) as f64;
        for at in unread.into_iter().take(urgent + chosen) {
            pace::rest();
            self.read_task(at, now, &mut sweep);
        }
        sweep
    }

    /// For when something has led outside the known mappings. Returns whether it is worth reading again.
    fn refresh_once(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_refreshed, true);
        if is_first {
            self.memory.refresh();
        }
        is_first
    }
}

/// What recent sweeps have cost. The reading of a new type makes one costly, so the middle one of three counts.
#[derive(Default)]
pub(crate) struct SweepCosts([Duration; 3]);

impl SweepCosts {
    pub(crate) fn add(&mut self, cost: Duration) -> Duration {
        self.0 = [self.0[1], self.0[2], cost];
        let mut sorted = self.0;
        sorted.sort_unstable();
        sorted[1]
    }
}
