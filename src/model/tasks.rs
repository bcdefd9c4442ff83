//! Async tasks, as a snapshot holds them. The fields' names here are the file's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::note::{TaskNote, Unread};
use super::progress::Signs;
use super::snapshot::NamedStack;
use super::stuck::{Busy, Stuck};
use super::{Access, Address, Note, Primitive, Tid, WaitKind};

/// Every tokio task at about one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tasks {
    /// The sum of the counts of `groups`: what tokio calls alive, in all runtimes and local sets.
    pub(crate) total: u64,
    /// False if a limit was reached, or something could not be read. A note then says what.
    pub(crate) complete: bool,
    pub(crate) groups: Vec<TaskGroup>,
    /// What tokio does not count as tasks: the futures of `block_on`, and `spawn_blocking` work.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) others: Vec<TaskGroup>,
    #[serde(flatten, with = "super::note::with_details")]
    pub(crate) notes: Vec<Note>,
    /// What stood still at a second look, with who waits for it and who holds it.
    #[serde(skip_serializing_if = "Stuck::is_empty")]
    pub(crate) stuck: Stuck,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) busy: Vec<Busy>,
    /// What has not been seen to move, for a caller that watches on.
    #[serde(skip)]
    pub(crate) signs: Signs,
    /// For the search for the keepers of memory.
    #[serde(skip)]
    pub(crate) places: super::keepers::TaskPlaces,
}

impl Tasks {
    pub(crate) fn all(&self) -> impl Iterator<Item = &TaskGroup> + Clone {
        self.groups.iter().chain(&self.others)
    }

    /// Whether the build does not tell what they wait for.
    pub(crate) fn lacks_types(&self) -> bool {
        self.total > 0
            && self
                .notes
                .iter()
                .any(|note| matches!(note, Note::Tasks(TaskNote::NoNames | TaskNote::NoAwaits)))
    }

    /// Adds the tasks of another copy of tokio in the same process.
    pub(crate) fn append(&mut self, other: Self) {
        self.total += other.total;
        self.stuck.append(other.stuck);
        self.busy.extend(other.busy);
        self.signs.append(other.signs);
        self.complete &= other.complete;
        self.groups.extend(other.groups);
        self.others.extend(other.others);
        self.notes.extend(other.notes);
    }
}

/// Why there is nothing to say of tasks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoTasks {
    NoTokio,
    Stripped,
    /// A stripped library has tokio in it.
    StrippedLibrary {
        path: String,
    },
    /// The executable cannot be opened, so it is not known whether it has tokio.
    NoExecutable {
        path: String,
    },
    TurnedOff,
    /// Tasks cannot be read on this platform.
    Unsupported,
    Unread(Unread),
}

/// Tasks that are alike. Those that wait for different locks, or hold different locks that someone
/// waits for, are in different groups. Any other address is given only if the whole group shares it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskGroup {
    pub(crate) count: u64,
    #[serde(skip_serializing_if = "TaskKind::is_task")]
    pub(crate) kind: TaskKind,
    pub(crate) state: TaskState,
    /// Nothing can wake them, and they do not await `pending()`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_no_waker: bool,
    /// In a diagnosis of a build without types: how many of the tasks have the same bytes as at the first look.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) unchanged: Option<u64>,
    /// With the watch: one of the tasks has waited here for at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waited_seconds: Option<u64>,
    /// The future that was spawned.
    pub(crate) future: String,
    /// tokio's ids of the first few.
    pub(crate) ids: Vec<u64>,
    /// The threads that run the first few, where that is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) threads: Vec<Tid>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: BTreeMap<String, String>,
    /// One for each branch of a `select!` or `join!`, the most telling first. A running task has
    /// its thread's stack here.
    pub(crate) awaits: Vec<Await>,
    pub(crate) holds: Vec<Guard>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskKind {
    #[default]
    Task,
    BlockOn,
    SpawnBlocking,
}

impl TaskKind {
    pub(crate) fn is_task(&self) -> bool {
        *self == Self::Task
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskState {
    Running,
    /// The task was woken, or is new, and waits for a thread.
    Ready,
    #[default]
    Waiting,
}

impl TaskState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
        }
    }
}

/// One thing that a task awaits, and the way to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Await {
    pub(crate) stack: NamedStack,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waits_on: Option<Awaited>,
    /// How many futures of the whole group wait here, if that is not one for each task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Awaited {
    pub(crate) kind: WaitKind,
    /// The address of the lock or channel. A [`Guard`] of that lock has the same address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) to: Option<Access>,
    /// The id of the task that is awaited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) task: Option<u64>,
    /// Until the first of the group's timers ends. Negative if it is overdue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ends_in_ms: Option<i64>,
    /// The most messages in any of the channels that the group waits to send to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queued: Option<u64>,
}

impl Awaited {
    pub(crate) fn is_lock(&self) -> bool {
        self.kind.is(Primitive::is_acquired_by_tasks)
    }
}

/// A guard, a permit, or the receiver of a channel with messages in it, that a task keeps across an await.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guard {
    pub(crate) kind: WaitKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    /// Only for a read-write lock or a receiver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) to: Option<Access>,
    /// For a receiver, the most messages in any of the group's channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queued: Option<u64>,
    /// The function whose variable it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) function: Option<String>,
    /// A guard's bytes stay in its task after it is dropped. So where tasks seem to have more guards
    /// than the lock has given out, or the task is running, it only may hold the lock.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) maybe: bool,
}
