//! Finding the tasks that are polled again and again, and get nowhere.
//!
//! Such a task differs from one that works in two ways:
//!
//! - No word of its future, and no position of its channels and sockets, keeps taking new values. Timers do not count.
//! - It wakes itself or yields, and is seen to be polled several times within a fraction of a millisecond. Or it
//!   mostly runs, and has the receiver of a closed channel, which a loop can ask many times within one poll.
//!
//! A task that yields reads as waiting for a moment, as tokio wakes it only after it has looked for other work.

use std::rc::Rc;
use std::time::Duration;

use super::{Root, Roots};
use crate::collect::tasks::reader::Reader;
use crate::layouts::tokio::{self, cell::Header};
use crate::layouts::types::{Handle, Layout, Progress};
use crate::model::snapshot::seconds;
use crate::model::stuck::{Busy, Wait};
use crate::model::tasks::TaskState;
use crate::model::{Access, Primitive};
use crate::sys::pace;
use crate::target::Image;
use crate::values::{Known, Memory, Owned, Values};

/// At most this many tasks are watched. The next limit is on how many of them have their memory watched too.
const MOST_TASKS: usize = 32;
const MOST_SEARCHED: usize = 8;
const MOST_WORDS: usize = 1024;

/// Most tasks are seen to wait within the first rounds. Only then is the memory of the others searched.
const FIRST_ROUNDS: u32 = 20;
const LATER_ROUNDS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(4);
/// In each round a task's state is read many times in a row, which takes about a microsecond each time. The readings
/// are shared out among the tasks.
const READINGS_A_ROUND: usize = 512;

/// Polls count as short if the state has changed this often within one round, in the number of rounds given next. A
/// task that does real work takes few turns in that time, even if we lose our core meanwhile.
const MANY_CHANGES: usize = 8;
const MANY_ROUNDS: usize = 3;
/// A poll may set a word to several values and back. A counter has more.
const MOST_VALUES: usize = 4;
/// A busy task's awaits are read this many times, and the deepest reading is used.
const WALKS: usize = 32;

#[derive(Default)]
struct Watched {
    /// The address of its cell plus one, as in [`Roots`].
    after_cell: u64,
    /// How often it was seen in each state.
    running: u64,
    ready: u64,
    waiting: u64,
    has_waited_a_round: bool,
    rounds_of_short_polls: usize,
    has_closed_channel: bool,
    /// Each word's address, and the values that it has had, with their bits flipped.
    words: Option<Vec<(u64, Vec<u64>)>>,
}

impl Roots {
    /// Takes note of a task that may never rest. Those that run are likeliest, so some room is kept for them.
    pub(in crate::collect::tasks) fn add_active(&mut self, cell: u64, state: TaskState) {
        let most = match state {
            TaskState::Running => MOST_TASKS,
            TaskState::Ready => MOST_TASKS / 2,
            TaskState::Waiting => MOST_TASKS / 4,
        };
        let has_room = self.active.len() < most;
        self.active.extend(has_room.then_some(cell + 1));
    }
}

impl Reader<'_, '_> {
    /// `bias` is the module's load bias, and `bytes` is the memory budget.
    pub(in crate::collect::tasks) fn read_busy(
        &mut self,
        memory: &mut Memory<'_>,
        bias: u64,
        bytes: usize,
    ) -> Vec<Busy> {
        let new = |after_cell| Watched { after_cell, ..Watched::default() };
        let mut tasks = Vec::from_iter(self.roots.active.drain(..).map(new));
        if !self.task_types.has_types(self.types.as_deref_mut()) {
            return Vec::new();
        }
        self.watch(&mut tasks, FIRST_ROUNDS, memory);
        tasks.retain(|task| task.has_short_polls() || task.mostly_runs());
        self.roots.restless = tasks.iter().map(|task| task.after_cell).collect();
        tasks.truncate(MOST_SEARCHED);
        let mut owned = Owned::new(bias, bytes / 8);
        for task in &mut tasks {
            if let Some((root, types)) =
                self.root_at(task.after_cell - 1, memory).zip(self.types.as_deref_mut())
            {
                let words =
                    words_of(&root, &mut task.has_closed_channel, &mut owned, &mut Values { memory, types });
                task.words =
                    words.map(|words| words.into_iter().map(|address| (address, Vec::new())).collect());
            }
        }
        tasks.retain(|task| task.words.is_some() && (task.has_short_polls() || task.has_closed_channel));
        self.watch(&mut tasks, LATER_ROUNDS, memory);
        tasks.iter().filter_map(|task| self.describe_busy(task, memory)).collect()
    }

    /// Drops the tasks that rest, end or move.
    fn watch(&mut self, tasks: &mut Vec<Watched>, rounds: u32, memory: &mut Memory<'_>) {
        for _ in 0..rounds {
            let readings = READINGS_A_ROUND / tasks.len().max(1);
            memory.forget();
            // A crash or an exit cannot wait for this.
            tasks.retain_mut(|task| {
                !pace::is_hurried() && task.is_active(readings, memory.target) && !task.has_moved(memory)
            });
            if tasks.is_empty() {
                return;
            }
            pace::rest();
            std::thread::sleep(PAUSE);
            self.deadline.put_off(PAUSE);
        }
    }

    /// `None` if others may be what wakes it so often.
    fn describe_busy(&mut self, task: &Watched, memory: &mut Memory<'_>) -> Option<Busy> {
        let is_yield = |wait: &Wait| wait.stack.symbols().any(|symbol| tokio::YIELDS.has_symbol(symbol));
        let is_timer = |wait: &Wait| wait.kind == Some(Primitive::Timer.into());
        let root = self.root_at(task.after_cell - 1, memory)?;
        // In the middle of a poll, the inner futures are being made or dropped.
        let readings = (0..WALKS).filter_map(|_| self.read_awaits(&root, memory));
        let (function, waits) =
            readings.max_by_key(|(_, waits)| waits.iter().map(|it| it.stack.0.len()).max())?;
        let yields = waits.iter().any(is_yield) && waits.iter().all(|wait| is_yield(wait) || is_timer(wait));
        let spins = task.has_short_polls() && (task.waiting == 0 || yields);
        (spins || task.has_closed_channel && task.mostly_runs()).then_some(Busy {
            watched_seconds: seconds(PAUSE * LATER_ROUNDS),
            future: function.unwrap_or(root.name).to_string(),
            id: root.id?,
            has_closed_channel: task.has_closed_channel,
            waits,
        })
    }

    /// The task's outermost function, and its awaits.
    fn read_awaits(&mut self, root: &Root, memory: &mut Memory<'_>) -> Option<(Option<Rc<str>>, Vec<Wait>)> {
        memory.forget();
        let values = &mut Values { memory, types: self.types.as_deref_mut()? };
        let walked = self.walker.walk(values, root.future, Some(root.address));
        let waits = walked.waits_and_guards.iter().filter(|(_, wait_or_guard)| !wait_or_guard.is_held).map(
            |(chain, wait_or_guard)| {
                let (kind, to) = wait_or_guard.subject.in_dump();
                Wait { stack: self.walker.stack(*chain), kind, to, resource: None }
            },
        );
        Some((walked.function.clone(), waits.take(MOST_SEARCHED).collect()))
    }
}

impl Watched {
    fn has_short_polls(&self) -> bool {
        self.rounds_of_short_polls >= MANY_ROUNDS
    }

    /// A task that is never seen between two polls is in one long poll.
    fn mostly_runs(&self) -> bool {
        (1..self.running / 2).contains(&(self.ready + self.waiting))
    }

    /// Reads the task's state `readings` times. Returns false if the task has ended, or has waited throughout two
    /// rounds in a row.
    fn is_active(&mut self, readings: usize, memory: &dyn Image) -> bool {
        let (mut last, mut changes) = (None, 0);
        for _ in 0..readings {
            let words = memory.array::<32>(self.after_cell - 1);
            let words =
                words.map(|bytes| std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at])));
            let Some(state) = words.and_then(Header::of).map(Header::state) else { return false };
            *match state {
                TaskState::Running => &mut self.running,
                TaskState::Ready => &mut self.ready,
                TaskState::Waiting => &mut self.waiting,
            } += 1;
            changes += usize::from(last.replace(state).is_some_and(|last| last != state));
        }
        self.rounds_of_short_polls += usize::from(changes >= MANY_CHANGES);
        let has_waited = changes == 0 && last == Some(TaskState::Waiting);
        !(std::mem::replace(&mut self.has_waited_a_round, has_waited) && has_waited)
    }

    /// Reads its words once more, and tells whether one of them shows progress.
    fn has_moved(&mut self, memory: &mut Memory<'_>) -> bool {
        self.words.iter_mut().flatten().any(|(address, values)| {
            let Some(flipped) = memory.word(*address).map(|word| !word) else { return true };
            values.extend((!values.contains(&flipped)).then_some(flipped));
            values.len() > MOST_VALUES
        })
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
        if let Known::Descriptor(_, socket) = known {
            let events =
                values.reach(part.value, socket).and_then(|it| values.reach(it, tokio::EVENTS_OF_SOCKET));
            words.extend(events.map(|events| events.address));
        }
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
