//! Async tasks, as a snapshot holds them. The fields' names here are the file's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::note::{TaskNote, Unread};
use super::snapshot::{Footer, NamedStack};
use super::{Note, Tid};

/// A lock whose oldest waiter has stayed for this long is taken to be stuck.
pub(crate) const STUCK_AFTER: std::time::Duration = std::time::Duration::from_millis(200);

/// Every tokio task at about one moment.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<Note>,
}

impl Tasks {
    pub(crate) fn all(&self) -> impl Iterator<Item = &TaskGroup> + Clone {
        self.groups.iter().chain(&self.others)
    }

    /// Adds those of another copy of tokio in the same process.
    pub(crate) fn append(&mut self, other: Self) {
        self.total += other.total;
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
    TurnedOff,
    /// By the platform.
    Unsupported,
    Unread(Unread),
}

impl Footer {
    /// Call it once the footer has its threads. Tasks that are missed get a note.
    pub(crate) fn set_tasks(&mut self, read: Result<Tasks, NoTasks>) {
        let is_worker = |name: &String| name.starts_with("tokio-");
        let has_workers = self.threads.iter().flatten().any(|thread| thread.name.iter().any(is_worker));
        match read {
            Ok(tasks) => self.tasks = Some(tasks),
            Err(why) => {
                let is_missed = matches!(why, NoTasks::Unread(_)) || why == NoTasks::Stripped && has_workers;
                self.notes.extend(is_missed.then(|| TaskNote::None(why.clone()).into()));
                self.no_tasks = Some(why);
            }
        }
    }

    /// Only the tasks, the findings and whose code is own.
    pub(crate) fn with_tasks_only(self) -> Result<Self, NoTasks> {
        let Self { tasks, findings, own_crates, no_tasks, .. } = self;
        let tasks = Some(tasks.ok_or(no_tasks.unwrap_or(NoTasks::NoTokio))?);
        Ok(Self { tasks, findings, own_crates, ..Self::default() })
    }
}

/// Tasks that are alike. Those that wait for different locks, or hold different locks that someone
/// waits for, are in different groups. Any other address is given only if the whole group shares it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskGroup {
    pub(crate) count: u64,
    #[serde(skip_serializing_if = "TaskKind::is_task")]
    pub(crate) kind: TaskKind,
    pub(crate) state: TaskState,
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
    /// It was woken, or is new, and waits for a thread.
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
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Await {
    pub(crate) stack: NamedStack,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waits_on: Option<Awaited>,
    /// How many futures of the whole group wait here, if that is not one for each task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u64>,
}

/// The values of `kind`. A future that is none of these is told by the name of its type.
pub(crate) mod kind {
    pub(crate) const MUTEX: &str = "tokio::sync::Mutex";
    pub(crate) const RW_LOCK: &str = "tokio::sync::RwLock";
    pub(crate) const SEMAPHORE: &str = "tokio::sync::Semaphore";
    pub(crate) const NOTIFY: &str = "tokio::sync::Notify";
    pub(crate) const MPSC: &str = "tokio::sync::mpsc";
    pub(crate) const ONESHOT: &str = "tokio::sync::oneshot";
    pub(crate) const BROADCAST: &str = "tokio::sync::broadcast";
    pub(crate) const WATCH: &str = "tokio::sync::watch";
    pub(crate) const TIMER: &str = "timer";
    pub(crate) const SOCKET: &str = "socket";
    pub(crate) const TASK: &str = "task";
    pub(crate) const SIGNAL: &str = "signal";
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Awaited {
    pub(crate) kind: Cow<'static, str>,
    /// Of a lock or channel. A [`Guard`] of that lock has the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// `read` or `write` for a read-write lock, and `send` or `receive` for a channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) to: Option<Cow<'static, str>>,
    /// The id of the task that is awaited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) task: Option<u64>,
    /// Until the first of the group's timers ends. Negative if it is overdue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ends_in_ms: Option<i64>,
}

impl Awaited {
    pub(crate) fn is_lock(&self) -> bool {
        [kind::MUTEX, kind::RW_LOCK, kind::SEMAPHORE].contains(&&*self.kind)
    }
}

/// A guard or permit that a task keeps across an await.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guard {
    pub(crate) kind: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// `read` or `write` for a read-write lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) to: Option<Cow<'static, str>>,
    /// The function whose variable it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) function: Option<String>,
    /// A guard's bytes stay in its task after it is dropped. So where tasks seem to have more guards
    /// than the lock has given out, or the task is running, it only may hold the lock.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) maybe: bool,
}
