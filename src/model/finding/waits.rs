//! The facts of the findings about threads and tasks.

use std::time::Duration;

use crate::model::stuck::{Keeper, Resource};
use crate::model::{Panic, PollSpan, Symbol, Tid, WaitKind};

/// Where in the code a reader is pointed to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Place {
    /// The user's innermost function, or else one of another crate. `None` if none has a name.
    pub(crate) symbol: Option<Symbol>,
    /// The function that called it, since the innermost function is often only a helper.
    pub(crate) caller: Option<String>,
}

/// One thread, or tasks that are alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Party {
    pub(crate) who: Who,
    pub(crate) place: Place,
    pub(crate) doing: Doing,
    /// How long a thread has not run, at least. Zero for tasks.
    pub(crate) waited: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Who {
    Thread {
        tid: Tid,
        name: Option<String>,
    },
    /// `ids` has only the first few, and none for what tokio does not count as a task.
    Tasks {
        count: u64,
        ids: Vec<u64>,
        future: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Doing {
    Runs,
    Sleeps,
    WaitsForLock(WaitKind),
    WaitsForThread,
    /// The thread waits in this system call or C function.
    WaitsIn(String),
    WaitsInKernel,
    /// A task is ready to run.
    WaitsForWorker,
    Awaits(Option<WaitKind>),
}

/// A lock, or anything else that is waited for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lock {
    pub(crate) resource: Resource,
    /// The lock's holders are known, and not only suspected.
    pub(crate) has_known_holders: bool,
}

/// The waiters for one resource, which is stuck only because another resource is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Behind {
    pub(crate) lock: Lock,
    pub(crate) first: Party,
    pub(crate) count: u64,
    /// Where its first holder has it, and how many hold it.
    pub(crate) held_in: Place,
    pub(crate) holders: u64,
    /// How many waits lie between it and the cause. It serves only to compare the queues of one finding.
    pub(crate) distance: usize,
}

impl Party {
    pub(crate) fn count(&self) -> u64 {
        if let Who::Tasks { count, .. } = self.who { count } else { 1 }
    }

    pub(crate) fn is_thread(&self) -> bool {
        matches!(self.who, Who::Thread { .. })
    }
}

/// Parties that wait for each other in a circle.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deadlock {
    pub(crate) circle: Vec<WaitStep>,
    /// How many more wait for the locks of the circle.
    pub(crate) more_waiting: u64,
    pub(crate) behind: Vec<Behind>,
    /// For how long the circle is known to have stood still.
    pub(crate) waited: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WaitStep {
    pub(crate) waiter: Party,
    /// `None` where the waiter awaits the other's end, or is run by it.
    pub(crate) lock: Option<Lock>,
    pub(crate) other: Party,
    /// Where the other has the lock, if that is in a future which its task no longer polls.
    pub(crate) unpolled_in: Option<Place>,
}

/// A lock that is not let go, or a pool or channel that serves nobody.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HeldLock {
    pub(crate) lock: Lock,
    /// The first few, the likeliest first.
    pub(crate) holders: Vec<Party>,
    /// Where the first holder keeps its guard.
    pub(crate) held_in: Place,
    pub(crate) keeper: Keeper,
    /// How many hold it in all.
    pub(crate) holding: u64,
    /// The thread that the lock records as its owner, if it records one.
    pub(crate) owner: Option<Tid>,
    /// The first few, the longest waiter first.
    pub(crate) waiters: Vec<Party>,
    pub(crate) waiting: u64,
    /// Only tasks wait for it.
    pub(crate) is_async: bool,
    /// For an async lock, this is how long its queue was seen to stand still.
    pub(crate) waited: Duration,
    /// Where no holder is suspected: the threads that are in the user's code, and so could hold it.
    pub(crate) bystanders: Vec<Party>,
    /// Also there: the waiter with most functions of the user on its stack, if that has more than another.
    pub(crate) deepest_waiter: Option<Place>,
    /// Where no holder is seen: whether all that tasks own was searched.
    pub(crate) is_search_complete: bool,
    /// The panic that has ended the task which served it.
    pub(crate) died: Option<(Panic, Place)>,
    pub(crate) behind: Vec<Behind>,
}

/// A peer that sends nothing or takes nothing, while tasks wait for it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SilentPeer {
    pub(crate) peer: crate::model::stuck::Peer,
    /// The nearest waiter that is in the user's code.
    pub(crate) caller: Party,
    /// How many wait for the peer itself, or for a reply that it owes.
    pub(crate) callers: u64,
    pub(crate) behind: Vec<Behind>,
    /// A channel in which messages stand still, as its receiver waits for the peer.
    pub(crate) backlog: Option<Lock>,
    pub(crate) waited: Duration,
}

/// A lock that was nearly always waited for during a profile, while another thread slept or did I/O.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LockContended {
    pub(crate) kind: WaitKind,
    pub(crate) held_in: Place,
    pub(crate) holder_does: Doing,
    pub(crate) held: Duration,
    pub(crate) waited_in: Place,
    /// Summed over the threads.
    pub(crate) waited: Duration,
    pub(crate) profiled: Duration,
}

/// A blocking call inside an async task.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blocking {
    pub(crate) place: Place,
    pub(crate) doing: Doing,
    /// The blocked workers, the longest first. Empty in a profile.
    pub(crate) workers: Vec<Who>,
    /// The longest of those waits, or in a profile their sum.
    pub(crate) blocked: Duration,
    pub(crate) profiled: Option<Duration>,
}

/// The longest poll in one function.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LongPoll {
    pub(crate) place: Place,
    /// The longest poll, without its stacks. Its `count` is the number of all long polls in the function.
    pub(crate) span: PollSpan<()>,
    /// The top of the stack, with other crates' frames folded.
    pub(crate) frames: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TaskPileup {
    pub(crate) place: Place,
    pub(crate) count: u64,
    pub(crate) all_tasks: u64,
    pub(crate) awaited: Option<WaitKind>,
    pub(crate) future: String,
    pub(crate) sockets: Option<u64>,
    /// How many more they are than at an earlier look.
    pub(crate) gain: u64,
    /// The build tells where tasks wait.
    pub(crate) has_awaits: bool,
}

/// Tasks that nothing can wake.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NoWaker {
    pub(crate) place: Place,
    /// The type of the future that they await.
    pub(crate) future: String,
    pub(crate) count: u64,
}

/// Tasks that are polled again and again at one place, and get nowhere.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BusyPoll {
    pub(crate) tasks: Party,
    pub(crate) watched: Duration,
    pub(crate) has_closed_channel: bool,
    pub(crate) hottest: Option<super::Hottest>,
}
