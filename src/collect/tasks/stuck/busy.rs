//! Finding the tasks that are polled again and again, and get nowhere.
//!
//! Such a task differs from one that works in three ways, and all must be seen:
//!
//! - It never waits: it is always being polled, or queued to be.
//! - Its polls are short, so that its worker is often seen between two of them. Or it is seen there at all, and has
//!   the receiver of a closed channel, which a loop can ask again and again within one poll.
//! - No word of its future, and no position of its channels, keeps taking new values. Timers do not count.

use std::time::Duration;

use super::{Root, Roots};
use crate::collect::tasks::reader::Reader;
use crate::layouts::tokio::cell::Header;
use crate::layouts::types::{Handle, Layout, Progress};
use crate::model::Access;
use crate::model::snapshot::seconds;
use crate::model::stuck::{Busy, Wait};
use crate::model::tasks::TaskState;
use crate::sys::pace;
use crate::target::Image;
use crate::values::{Known, Memory, Owned, Values};

/// So many tasks are watched, and the memory of so many of them.
const MOST_TASKS: usize = 64;
const MOST_SEARCHED: usize = 8;
const MOST_WORDS: usize = 1024;

/// Most tasks are seen to wait within the first rounds. Only then is the memory of the others searched.
const FIRST_ROUNDS: u32 = 20;
const LATER_ROUNDS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(4);
/// These are shared out among the tasks.
const READINGS_A_ROUND: usize = 256;

/// A worker takes about a microsecond from one poll to the next. If it is seen there once in so many readings,
/// the polls are not much longer than so many microseconds.
const READINGS_A_GAP: u32 = 50;
/// A poll may set a word to several values and back. A counter has more.
const MOST_VALUES: usize = 4;

struct Watched {
    /// The address of its cell plus one, as in [`Roots`].
    after_cell: u64,
    was_running: bool,
    was_queued: bool,
    has_closed_channel: bool,
    /// Each word's address, and the values that it has had, with their bits flipped.
    words: Option<Vec<(u64, Vec<u64>)>>,
}

struct Watch {
    tasks: Vec<Watched>,
    /// For each reading of all tasks, how many were being polled.
    running: Vec<u8>,
}

impl Roots {
    /// Takes note of a task that does not wait.
    pub(in crate::collect::tasks) fn add_active(&mut self, cell: u64, state: TaskState) {
        let has_room =
            self.active.len() < if state == TaskState::Running { MOST_TASKS } else { MOST_TASKS / 2 };
        self.active.extend(has_room.then_some(cell + 1));
    }
}

impl Reader<'_, '_> {
    /// `bias` is that of the module, and `bytes` the budget.
    pub(in crate::collect::tasks) fn read_busy(
        &mut self,
        memory: &mut Memory<'_>,
        bias: u64,
        bytes: usize,
    ) -> Vec<Busy> {
        let new = |after_cell| Watched {
            after_cell,
            was_running: false,
            was_queued: false,
            has_closed_channel: false,
            words: None,
        };
        let mut watch = Watch { tasks: self.roots.active.drain(..).map(new).collect(), running: Vec::new() };
        if !self.task_types.has_types(self.types.as_deref_mut())
            || !self.watch(&mut watch, FIRST_ROUNDS, memory)
        {
            return Vec::new();
        }
        let mut owned = Owned::new(bias, bytes / 8);
        watch.tasks.sort_by_key(|task| !task.was_running);
        for task in watch.tasks.iter_mut().filter(|task| task.was_queued).take(MOST_SEARCHED) {
            let Some((root, types)) =
                self.root_at(task.after_cell - 1, memory).zip(self.types.as_deref_mut())
            else {
                continue;
            };
            let words =
                words_of(&root, &mut task.has_closed_channel, &mut owned, &mut Values { memory, types });
            task.words = words.map(|words| words.into_iter().map(|address| (address, Vec::new())).collect());
        }
        watch.running.clear();
        if watch.tasks.iter().all(|task| task.words.is_none())
            || !self.watch(&mut watch, LATER_ROUNDS, memory)
        {
            return Vec::new();
        }
        let has_short_polls = watch.has_short_polls();
        let spinning = watch.tasks.iter().filter(|task| {
            task.words.is_some() && task.was_running && (has_short_polls || task.has_closed_channel)
        });
        spinning.filter_map(|task| self.describe_busy(task, memory)).collect()
    }

    /// Returns false as soon as no task can be a busy one.
    fn watch(&mut self, watch: &mut Watch, rounds: u32, memory: &mut Memory<'_>) -> bool {
        let has_words = |watch: &Watch| watch.tasks.iter().any(|task| task.words.is_some());
        let had_words = has_words(watch);
        for _ in 0..rounds {
            (0..READINGS_A_ROUND / watch.tasks.len().max(1)).for_each(|_| watch.read_states(memory.target));
            memory.forget();
            watch.tasks.iter_mut().for_each(|task| task.read_words(memory));
            if watch.tasks.is_empty() || had_words && !has_words(watch) || pace::is_hurried() {
                return false;
            }
            pace::rest();
            std::thread::sleep(PAUSE);
            self.deadline.put_off(PAUSE);
        }
        // Tasks that are queued behind a blocked worker never run.
        watch.tasks.iter().any(|task| task.was_queued && task.was_running)
    }

    fn describe_busy(&mut self, task: &Watched, memory: &mut Memory<'_>) -> Option<Busy> {
        let cell = task.after_cell - 1;
        let root = self.root_at(cell, memory)?;
        let values = &mut Values { memory, types: self.types.as_deref_mut()? };
        let walked = self.walker.walk(values, root.future, Some(cell));
        let waits = walked.sights.iter().filter(|(_, sight)| !sight.is_held).map(|(chain, sight)| {
            let (kind, to) = sight.subject.in_dump();
            Wait { stack: self.walker.stack(*chain), kind, to, resource: None }
        });
        Some(Busy {
            watched_seconds: seconds(PAUSE * LATER_ROUNDS),
            waits: waits.take(MOST_SEARCHED).collect(),
            future: walked.function.unwrap_or(root.name).to_string(),
            id: root.id?,
            has_closed_channel: task.has_closed_channel,
        })
    }
}

impl Watch {
    /// Drops the tasks that wait or have ended.
    fn read_states(&mut self, memory: &dyn Image) {
        let mut running = 0;
        self.tasks.retain_mut(|task| {
            let words = memory.array::<32>(task.after_cell - 1);
            let words =
                words.map(|bytes| std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at])));
            let state = words.and_then(Header::of).map_or(TaskState::Waiting, Header::state);
            running += u8::from(state == TaskState::Running);
            task.was_running |= state == TaskState::Running;
            task.was_queued |= state == TaskState::Ready;
            state != TaskState::Waiting
        });
        self.running.push(running);
    }

    /// Tasks that share a worker are often queued however long their polls are. But one of them then always runs.
    fn has_short_polls(&self) -> bool {
        let workers = self.running.iter().max().copied().map_or(0, usize::from);
        let gaps: usize = self.running.iter().map(|running| workers - usize::from(*running)).sum();
        workers > 0 && gaps * READINGS_A_GAP as usize >= workers * self.running.len()
    }
}

impl Watched {
    /// Forgets its words once one of them shows progress.
    fn read_words(&mut self, memory: &mut Memory<'_>) {
        self.words.take_if(|words| {
            words.iter_mut().any(|(address, values)| {
                let Some(flipped) = memory.word(*address).map(|word| !word) else { return true };
                values.extend((!values.contains(&flipped)).then_some(flipped));
                values.len() > MOST_VALUES
            })
        });
    }
}

/// The addresses of the words in which the task would show progress. `None` if they are too many.
fn words_of(
    root: &Root,
    has_closed_channel: &mut bool,
    owned: &mut Owned,
    values: &mut Values<'_, '_, '_>,
) -> Option<Vec<u64>> {
    let (mut words, mut timers) = (Vec::new(), Vec::new());
    owned.begin(root.future);
    while let Some((part, known)) = owned.next(values) {
        let Known::Layout(layout) = known else { continue };
        match layout {
            Layout::Timer { .. } => timers.push(part.value),
            Layout::Handle(Handle { role, to_shared, shared, .. }) => {
                let routes = match &shared.progress {
                    Progress::Position(route) => std::slice::from_ref(route),
                    Progress::Hints(routes) => routes,
                    Progress::Waiters { .. } => &[],
                };
                let is_closed = shared.is_closed;
                let Some(shared) = values.reach(part.value, to_shared) else { continue };
                *has_closed_channel |=
                    role.to == Some(Access::Receive) && !part.is_doubtful && values.is_so(shared, is_closed);
                words.extend(
                    routes.iter().filter_map(|route| Some(values.reach(shared, route)?.address & !7)),
                );
            }
            // The futures in these are not searched.
            Layout::List { first, .. } if values.reach(part.value, first).is_some() => return None,
            _ => {}
        }
    }
    let mut bytes_of = |value: crate::values::Value| {
        value.address..value.address.saturating_add(values.types.get(value.of_type).size)
    };
    let timers = Vec::from_iter(timers.into_iter().map(&mut bytes_of));
    let own = owned.followed().chain([root.future]).flat_map(|value| bytes_of(value).step_by(8));
    let own = own.take(MOST_WORDS + 1).map(|address| address & !7);
    let own = Some(Vec::from_iter(own)).filter(|own| own.len() <= MOST_WORDS)?;
    words.extend(own.into_iter().filter(|address| !timers.iter().any(|timer| timer.contains(address))));
    Some(words).filter(|words| words.len() <= 2 * MOST_WORDS)
}
