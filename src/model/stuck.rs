//! The resources that stood still, and the tasks that wait for them or hold them. The fields' names here are the file's.

use serde::{Deserialize, Serialize};

use super::snapshot::NamedStack;
use super::tasks::{TaskKind, TaskState};
use super::{Access, Address, Primitive, Tid, WaitKind};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stuck {
    /// For how long they were watched.
    pub(crate) watched_seconds: f64,
    /// The search for holders has seen all that every task owns.
    pub(crate) complete: bool,
    pub(crate) resources: Vec<Resource>,
    pub(crate) actors: Vec<Actor>,
}

/// A lock, a pool, a channel, a peer, a task's end, or the replies that one task owes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Resource {
    pub(crate) kind: WaitKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    /// The field or static that it lies in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    /// How many messages or jobs are queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) capacity: Option<u64>,
    /// With the watch: the resource has not moved for at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) still_seconds: Option<u64>,
    /// A field that has its guard or receiver, and that belongs to no one task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kept_in: Option<String>,
    /// The location of a panic in code that had a variable with the type of its receiver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) used_at_panic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<Peer>,
    /// For a channel, the number that stands for the type of its messages in [`TypesAtFrame`](super::TypesAtFrame).
    #[serde(skip)]
    pub(crate) messages: Option<u32>,
}

impl Resource {
    pub(crate) fn of(kind: Primitive) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }
}

/// The connections to one address, or the pipes to one child, on which nothing has come or nothing could be sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Peer {
    /// For a child, its name and pid.
    pub(crate) address: String,
    pub(crate) connections: u64,
    /// The service has made them.
    pub(crate) is_called: bool,
    /// The service itself listens at that address.
    pub(crate) is_itself: bool,
    /// The peer's waiters wait to write to it.
    pub(crate) takes_nothing: bool,
    /// The peer has sent only a part of a message whose length it had announced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_amid_message: bool,
    /// The longest time for which one of them has neither sent nor received.
    pub(crate) silent_seconds: f64,
    /// What the peer has not acknowledged.
    pub(crate) queued_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) child: Option<ChildProcess>,
}

impl Peer {
    /// Whether waits for the two are one queue.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.address, self.takes_nothing) == (&other.address, other.takes_nothing)
    }

    /// Adds the figures of another connection to the same peer.
    pub(crate) fn add(&mut self, other: &Self) {
        self.connections = self.connections.saturating_add(other.connections);
        self.queued_bytes = self.queued_bytes.saturating_add(other.queued_bytes);
        self.silent_seconds = self.silent_seconds.max(other.silent_seconds);
        self.is_amid_message |= other.is_amid_message;
        self.child = self.child.max(other.child);
    }

    /// Whether it is a child that is blocked on a pipe which only its waiter could empty.
    pub(crate) fn is_left_unread(&self) -> bool {
        self.child.is_some_and(|child| child.is_left_unread)
    }
}

/// A silent peer, where the build does not tell who waits for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Silence {
    #[serde(flatten)]
    pub(crate) peer: Peer,
    /// The service has sent last, or cannot send. Otherwise the peer may only be idle.
    pub(crate) is_due: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChildProcess {
    /// The full pipe to the service that it waits to write to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) blocked_on: Option<Stream>,
    /// Whoever waits for the child has that pipe, and does not read it meanwhile.
    pub(crate) is_left_unread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// A task that is polled again and again, and gets nowhere.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Busy {
    pub(crate) watched_seconds: f64,
    pub(crate) future: String,
    pub(crate) id: u64,
    /// The task has the receiver of a channel that has no senders.
    pub(crate) has_closed_channel: bool,
    /// The awaits that it comes back to.
    pub(crate) waits: Vec<Wait>,
}

/// Tasks that wait for and hold the same things in the same places.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Actor {
    pub(crate) count: u64,
    #[serde(skip_serializing_if = "TaskKind::is_task")]
    pub(crate) kind: TaskKind,
    pub(crate) state: TaskState,
    pub(crate) future: String,
    /// tokio's ids of the first few.
    pub(crate) ids: Vec<u64>,
    /// The thread that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) thread: Option<Tid>,
    pub(crate) waits: Vec<Wait>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) holds: Vec<Hold>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub(crate) stack: NamedStack,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<WaitKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) to: Option<Access>,
    /// The resource's index in `resources`, if it stood still.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// The resource's index in `resources`.
    pub(crate) resource: usize,
    /// The `async` functions round the guard, the innermost first.
    pub(crate) stack: NamedStack,
    pub(crate) belief: Belief,
    pub(crate) keeper: Keeper,
    /// The indices of the task's waits that must end before it can let go.
    pub(crate) waits: Vec<usize>,
}

/// How sure it is that a task holds something. The bytes of a guard stay in its task after a drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Belief {
    /// No more tasks seem to hold it than can, and the task has dropped no variable beside it.
    Certain,
    /// The task has dropped no variable beside it, but the number of holders cannot be checked, or is too high.
    Likely,
    #[serde(other)]
    Doubtful,
}

/// What the future that has a guard is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Keeper {
    /// The holder waits for the very thing that the lock protects, such as a shared receiver.
    UsesWhatIsGuarded,
    /// The holder waits for its turn at another lock, pool or channel, which was seen to serve others.
    InMovingQueue,
    /// The holding future lies in a variable of its task, and the task awaits something else.
    NotPolled,
    /// As `NotPolled`, and the future was granted the lock or permit while it was not polled.
    GivenButNotPolled,
    #[serde(other)]
    Polled,
}

impl Stuck {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    /// Adds what is stuck in another copy of tokio in the same process.
    pub(crate) fn append(&mut self, mut other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            for actor in &mut other.actors {
                let waited_for = actor.waits.iter_mut().filter_map(|wait| wait.resource.as_mut());
                let held = actor.holds.iter_mut().map(|hold| &mut hold.resource);
                waited_for.chain(held).for_each(|index| *index += self.resources.len());
            }
            self.complete &= other.complete;
            self.resources.extend(other.resources);
            self.actors.extend(other.actors);
        }
    }
}
