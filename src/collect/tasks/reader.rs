//! Reading the tasks of one module's tokio.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::groups::{Groups, Task};
use super::search::search;
use super::stuck::{Gatherer, Roots};
use super::task_types::{Level, TaskType, TaskTypes};
use super::unchanged::Marks;
use super::walk::{Walked, Walker};
use crate::layouts::tokio::cell::FUTURE;
use crate::model::keepers::TaskPlaces;
use crate::model::tasks::{TaskKind, TaskState};
use crate::symbols::types::Types;
use crate::sys::time_limit::TimeLimit;
use crate::target::RegionKind;
use crate::values::Memory;
use crate::values::{Value, Values};

/// A task that changed while it was read is read again this often.
const RETRIES: usize = 3;
/// No more are kept for a closer look after the search; there is one for each busy thread.
const MAX_RUNNING: usize = 4096;

pub(super) struct Reader<'r, 't> {
    pub(super) task_types: TaskTypes<'r>,
    pub(super) types: Option<&'r mut Types<'t>>,
    pub(super) walker: Walker,
    pub(super) groups: Groups,
    pub(super) signs: Gatherer,
    pub(super) roots: Roots,
    pub(super) marks: Marks<'r>,
    pub(super) places: TaskPlaces,
    /// The tasks that were running, with their cells. They are not yet in a group.
    pub(super) running: Vec<(u64, Task)>,
    /// What looks like queued `spawn_blocking` work. See [`super::blocking`].
    pub(super) queued: Vec<Queued>,
    pub(super) max_queued: usize,
    /// The poorest level of any task.
    pub(super) level: Level,
    /// How many tasks could not be followed to their ends.
    pub(super) cut: u64,
    /// How often such a task may yet be read again.
    pub(super) second_tries: usize,
    pub(super) deadline: TimeLimit,
}

pub(super) struct Queued {
    /// Stored as address + 1, so that our search of the heap does not take this for a pointer to the task.
    pub(super) after_cell: u64,
    pub(super) id: u64,
    pub(super) table: u64,
    pub(super) of_type: Rc<TaskType>,
}

/// A task that may have changed while it was read.
struct Unchecked {
    bytes: Range<u64>,
    table: u64,
    task: Task,
    is_cut: bool,
    /// The task does not wait, or may only have yielded.
    may_be_active: bool,
}

impl Reader<'_, '_> {
    /// Returns why tasks may be missing.
    pub(super) fn search(
        &mut self,
        memory: &mut Memory<'_>,
    ) -> io::Result<Vec<crate::model::note::TaskNote>> {
        let coverage = search(memory, &[RegionKind::Heap, RegionKind::Stack], self.deadline, |memory| {
            self.read_window(memory);
            true
        })?;
        Ok(coverage.gaps().collect())
    }

    fn read_window(&mut self, memory: &mut Memory<'_>) {
        let (start, mut read) = (memory.window().0, Vec::<Unchecked>::new());
        for cell in self.task_types.cells_in_window(memory) {
            // A future's unused bytes may hold a copy of anything.
            if read.last().is_none_or(|last| last.bytes.end <= cell) {
                read.extend(self.read_task(memory, cell, true));
            }
        }
        if read.iter().any(|unchecked| !unchecked.task.waits_and_guards.is_empty()) {
            // A cell that reaches past the window gets one of its own.
            let (end, is_same) = (start + memory.window().1.len() as u64, memory.compare());
            let may_gain = |it: &Unchecked| it.is_cut && self.second_tries > 0;
            let (same, changed): (Vec<_>, Vec<_>) = read
                .into_iter()
                .partition(|it| it.bytes.end <= end && is_same(it.bytes.clone()) && !may_gain(it));
            drop(is_same);
            read = same;
            read.extend(changed.into_iter().filter_map(|it| self.read_again(memory, it.bytes)));
        }
        for Unchecked { bytes, table, task, is_cut, may_be_active } in read {
            self.places.cells.entry(table).or_default().add(bytes.start);
            self.roots.add_cell(bytes.start);
            if may_be_active {
                self.roots.add_active(bytes.start, task.state);
            }
            self.cut += u64::from(is_cut && task.state != TaskState::Running);
            if task.state == TaskState::Running && self.running.len() < MAX_RUNNING {
                self.running.push((bytes.start, task));
            } else {
                self.groups.add(task);
            }
        }
    }

    /// `None` if the task has ended. One that never holds still is given without its awaits.
    fn read_again(&mut self, memory: &mut Memory<'_>, bytes: Range<u64>) -> Option<Unchecked> {
        let mut cut = None;
        for _ in 0..RETRIES {
            memory.load(bytes.clone()).ok()?;
            let read = self.read_task(memory, bytes.start, true)?;
            // What its cell points to may have changed, or may lie in a mapping that is new.
            if read.is_cut && self.second_tries > 0 {
                self.second_tries -= 1;
                memory.refresh();
                cut = Some(read);
            } else if memory.compare()(bytes.clone()) {
                return Some(read);
            }
        }
        cut.or_else(|| self.read_task(memory, bytes.start, false))
    }

    fn read_task(&mut self, memory: &mut Memory<'_>, cell: u64, with_awaits: bool) -> Option<Unchecked> {
        let header = memory.header(cell)?;
        let of_type = self.task_types.get(header.table, memory, self.types.as_deref_mut())?;
        let id = memory.word(cell + of_type.table.id_offset).filter(|id| (1..1 << 56).contains(id))?;
        let state = header.state();
        if !header.is_owned {
            // A task that is just being spawned has no owner yet either.
            if state == TaskState::Ready
                && (of_type.level == Level::Counts || of_type.is_blocking)
                && memory.kind_at(cell) == Some(RegionKind::Heap)
                && self.queued.len() < self.max_queued
            {
                self.queued.push(Queued { after_cell: cell + 1, id, table: header.table, of_type });
            }
            return None;
        }
        let mut walked = Walked::default();
        if let Some(((offset, stage), types)) = of_type.stage.zip(self.types.as_deref_mut()) {
            let values = &mut Values { memory, types };
            match values.reach(Value { address: cell.wrapping_add(offset), of_type: stage }, FUTURE) {
                // The task has just ended, or this memory is what an earlier task left behind.
                None if state != TaskState::Running => return None,
                Some(_) if with_awaits && self.deadline.is_over() => walked.is_cut = true,
                Some(future) if with_awaits => walked = self.walker.walk(values, future, Some(cell)),
                _ => {}
            }
            self.signs.add_task(id);
            if state == TaskState::Running {
                // A running task has left the await that its memory still shows, so only its guards count.
                walked.waits_and_guards.retain(|(_, wait_or_guard)| wait_or_guard.is_held);
                self.signs.add_receivers(&walked, values);
            } else {
                self.signs.add(&walked, Some((cell, cell + of_type.table.id_offset)), &self.walker, values);
            }
        }
        let awaits_nothing_known = walked.ends_in_futures_that_should_wake();
        self.level = self.level.min(of_type.level);
        let has_no_waker = header.can_never_wake() && awaits_nothing_known;
        let name = walked.function.unwrap_or_else(|| Rc::clone(&of_type.name));
        // Where there are awaits, they tell types apart.
        let full_name = if of_type.stage.is_some() { &name } else { &of_type.full_name };
        // A task that changes at every reading is read without its awaits.
        let awaits_nothing_known = awaits_nothing_known || !with_awaits;
        let future = cell + of_type.table.id_offset..cell + of_type.table.trailer_offset;
        let is_unchanged = of_type.stage.is_none()
            && of_type.is_in_cell
            && state == TaskState::Waiting
            && self.marks.add(future, memory);
        let task = Task {
            is_unchanged,
            id: Some(id),
            labels: walked.labels.set(),
            has_no_waker,
            waits_and_guards: walked.waits_and_guards,
            ..Task::new(TaskKind::Task, state, &name, full_name)
        };
        let may_be_active = state != TaskState::Waiting || awaits_nothing_known && !has_no_waker;
        Some(Unchecked {
            bytes: cell..cell + of_type.table.trailer_offset,
            table: header.table,
            task,
            is_cut: walked.is_cut,
            may_be_active,
        })
    }
}
