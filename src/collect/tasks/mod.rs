//! tokio's tasks, read from memory. Nothing is polled, woken, locked or stopped.
//!
//! [`search`] goes through the heap for what looks like a task's cell, and [`task_types`] tells
//! by the symbol table whether it is one. With debug information, [`walk`] then follows its future
//! down to tokio's [`leaves`]. The process runs on meanwhile, so every word is untrusted, every
//! loop has a bound, and a task counts as read only if its cell was the same before and after.

mod blocking;
#[cfg(any(test, sigdump_fuzz))]
pub(crate) mod copies;
mod destructors;
mod follow;
mod groups;
mod labels;
mod leaves;
mod reader;
mod roots;
mod running;
mod search;
mod shapes;
mod stuck;
mod task_types;
#[cfg(test)]
pub(super) mod tests;
mod thread_at;
mod unchanged;
mod walk;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::model::keepers::TaskPlaces;
use crate::model::note::TaskNote;
use crate::model::progress::SecondLook;
use crate::model::stuck::Stuck;
use crate::model::tasks::{NoTasks, Tasks};
use crate::model::{Budget, Module};
use crate::symbols::Program;
use crate::symbols::types::Types;
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;
use crate::values::Memory;
pub(super) use follow::AwaitSampler;
pub(crate) use follow::{Lookout, SweepCosts, add_ages, keep_ages_of_queues};
use groups::Groups;
use reader::{Queued, Reader};
pub(crate) use stuck::look_again;
use stuck::{Gatherer, Roots};
use task_types::Level;
pub(super) use task_types::TaskTypes;
pub(crate) use thread_at::ThreadAt;
use unchanged::Marks;
use walk::Walker;

/// How long a reading may take. In a debug build this code is over ten times as slow.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(if cfg!(debug_assertions) { 40 } else { 8 });

/// Tells by a crate's name and a source file of it whether it is the user's.
pub(crate) type IsOwn<'a> = &'a dyn Fn(&str, &str) -> bool;

struct Request<'a> {
    threads: &'a [ThreadAt],
    budget: Budget,
    deadline: TimeLimit,
    second_look: &'a SecondLook,
    own: IsOwn<'a>,
}

/// `threads` tell where running tasks are. Past the time limit or the budget, the answer is not complete.
pub(crate) fn read(
    target: &Arc<dyn Image>,
    threads: &[ThreadAt],
    budget: Budget,
    second_look: &SecondLook,
    own: IsOwn<'_>,
) -> Result<Tasks, NoTasks> {
    // Half of the time is kept for counting, however slow the debug information is.
    let ([for_types, deadline], code) = ([TIME_LIMIT / 2, TIME_LIMIT].map(TimeLimit::of), target.code());
    let (mut all, mut of_executable, mut stripped_libraries) = (None::<Tasks>, NoTasks::NoTokio, Vec::new());
    for (number, module) in (1..).zip(&target.frame_table().modules) {
        let Some(loaded) = code.numbered(number) else { continue };
        let module = Arc::new(Module { bias: loaded.bias, ..Module::clone(module) });
        let program = Program::open(&**target, &module, budget.symbols());
        let path = module.path.display().to_string();
        match (program.has_symbols(), module.is_executable) {
            (false, true) if program.has_files() => of_executable = NoTasks::Stripped,
            (false, true) => of_executable = NoTasks::NoExecutable { path },
            (false, false) if program.has_rust_constant(&crate::layouts::tokio::telltale_text()) => {
                stripped_libraries.push(NoTasks::StrippedLibrary { path });
            }
            _ => {}
        }
        let Some(task_types) = TaskTypes::of(&program, &module) else { continue };
        let mut tasks = program.with_types(for_types, |types| {
            let request = Request { threads, budget, deadline, second_look, own };
            read_module(target, (&module, task_types), types, &request)
        });
        stuck::name_statics(&mut tasks.stuck, &program, module.bias);
        match program.close() {
            Ok(problems) => {
                tasks.complete &= problems.is_empty();
                tasks.notes.extend(problems);
            }
            Err(why) => tasks = Tasks { notes: vec![why], ..Tasks::default() },
        }
        match &mut all {
            Some(all) => all.append(tasks),
            None => all = Some(tasks),
        }
    }
    let mut all = all.ok_or_else(|| stripped_libraries.first().cloned().unwrap_or(of_executable))?;
    all.complete &= stripped_libraries.is_empty();
    all.notes.extend(stripped_libraries.into_iter().map(|why| TaskNote::None(why).into()));
    Ok(all)
}

fn read_module<'r>(
    target: &Arc<dyn Image>,
    (module, task_types): (&Module, TaskTypes<'r>),
    types: Option<&'r mut Types<'_>>,
    request: &Request<'r>,
) -> Tasks {
    let Request { threads, budget, deadline, second_look, .. } = *request;
    let mut reader = Reader {
        task_types,
        types,
        walker: Walker::new(module.bias, budget.tasks() / 8 / 64),
        groups: Groups::new(budget.tasks() / 2),
        signs: Gatherer::new(budget.tasks() / 2),
        roots: Roots::new(budget.tasks() / 8),
        marks: Marks::new(second_look, budget.tasks() / 4),
        running: Vec::new(),
        places: TaskPlaces::default(),
        queued: Vec::new(),
        max_queued: budget.tasks() / 8 / size_of::<Queued>(),
        level: Level::Awaits,
        cut: 0,
        second_tries: 12,
        deadline,
    };
    let (mut notes, mut stuck, mut signs) = (Vec::new(), Stuck::default(), Default::default());
    let mut busy = Vec::new();
    // Read before any timer is. The search and the second look take seconds, after which a timer that has fired
    // and been set again many times would seem overdue.
    let now =
        target.live().and(crate::sys::read_clock(libc::CLOCK_MONOTONIC)).map(|now| now.as_millis() as i64);
    let read = Memory::new(&**target).and_then(|mut memory| {
        let mut gaps = reader.search(&mut memory)?;
        reader.add_running(&mut memory, &**target, threads);
        if reader.task_types.has_types(reader.types.as_deref_mut()) {
            notes = reader.add_roots(&mut memory, target, threads);
        }
        gaps.extend(reader.add_queued(&mut memory)?);
        signs = std::mem::take(&mut reader.signs).finish(&mut reader.roots);
        signs.task_marks = std::mem::take(&mut reader.marks.now);
        signs.task_marks.sort_unstable();
        if let Some(still) = stuck::second_look(&mut signs, second_look, &**target, &mut reader.deadline) {
            if target.live().is_some() {
                busy = reader.read_busy(&mut memory, module.bias, budget.tasks());
            }
            stuck = reader.read_stuck(&mut memory, &**target, &still, module.bias, request)?;
            signs = still;
        }
        Ok(gaps)
    });
    let mut gaps = read.unwrap_or_else(|error| vec![unreadable(&error)]);
    gaps.extend(
        (stuck.watched_seconds > 0.0 && reader.deadline.is_over()).then_some(TaskNote::HoldersTimedOut),
    );
    gaps.extend(reader.task_types.gaps);
    // A type that could not be read lacks all members, and has a note of its own.
    if reader.types.as_ref().is_some_and(|types| types.all_were_read()) {
        gaps.extend(std::mem::take(&mut reader.walker.unrecognised));
    }
    if reader.types.is_some_and(|types| types.ran_out_of_time()) {
        gaps.push(TaskNote::TypesTimedOut);
    } else {
        notes.extend(match reader.level {
            Level::Counts => Some(TaskNote::NoNames),
            Level::Names => Some(TaskNote::NoAwaits),
            Level::Awaits => None,
        });
    }
    if reader.cut > 0 {
        gaps.push(TaskNote::AwaitsCut { tasks: reader.cut });
    }
    if reader.groups.without_awaits > 0 {
        gaps.push(TaskNote::CountedWithoutAwaits { tasks: reader.groups.without_awaits });
    }
    let (groups, others): (Vec<_>, _) =
        reader.groups.finish(&reader.walker, now).into_iter().partition(|group| group.kind.is_task());
    let (total, complete) = (groups.iter().map(|group| group.count).sum(), gaps.is_empty());
    let notes = gaps.into_iter().chain(notes).chain(reader.task_types.notes).map(Into::into).collect();
    let places = if module.is_executable { reader.places } else { TaskPlaces::default() };
    Tasks { total, complete, groups, others, notes, stuck, busy, signs, places }
}

fn unreadable(error: &io::Error) -> TaskNote {
    match error.kind() {
        io::ErrorKind::PermissionDenied => TaskNote::NotDumpable,
        _ => TaskNote::MemoryUnreadable { cause: error.to_string() },
    }
}
