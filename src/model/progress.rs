//! The words of memory by which a lock, pool or channel is seen to move.
//!
//! Nothing records how long a task has waited. So these words are read again and again, and what never changes is stuck.

use std::time::{Duration, Instant};

/// How long a snapshot watches, at most. A healthy service serves one of its waiters well within this time.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(2);

/// The resources that have not been seen to move.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signs {
    pub(crate) of: Vec<SignsOf>,
    /// The addresses of all that were watched, whether or not they have moved since.
    pub(crate) at_first: Vec<u64>,
    /// The highest id of a task at the first look. A holder with a higher one has got its turn since.
    pub(crate) newest_task: u64,
    /// Where the build has no types, a hash of each waiting task, in ascending order.
    pub(crate) task_marks: Vec<u64>,
    /// For how long they have been watched.
    pub(crate) watched: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SignsOf {
    pub(crate) address: u64,
    /// Somebody waits for it to serve them. Otherwise it only matters once another resource is stuck.
    pub(crate) is_awaited: bool,
    /// Healthy services await replies for good, as signals to shut down.
    pub(crate) is_reply: bool,
    /// The words of the queue itself.
    pub(crate) queue: Vec<Word>,
    pub(crate) has_queue_moved: bool,
    /// Words of the tasks that hold it, which change when they go on.
    pub(crate) holders: Vec<Word>,
    pub(crate) moves_with: MovesWith,
    /// If all of the queue's holders wait for their turn elsewhere, the addresses of the queues where they wait. This
    /// queue moves if they all do.
    pub(crate) behind: Vec<u64>,
}

/// What must change for a resource to have served somebody.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum MovesWith {
    #[default]
    Queue,
    /// A waiter that is alone looks the same each time that it comes back, so the holders count too.
    Either,
    /// Waiters that time out also leave the queue. If all holders are known, one of them must have gone on.
    Both,
    Holders,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Word {
    pub(crate) address: u64,
    /// The bits that count, of the eight bytes at the address.
    pub(crate) mask: u64,
    /// Stored with all bits flipped, so that a search of our heap does not take it for a pointer.
    pub(crate) flipped: u64,
}

/// A place in the code at which tasks or threads wait, by a number that lasts while the process is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    Tasks(u32),
    Threads(u64),
}

/// The tasks or threads that have made no progress at one site. Most of them are only idle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standstill {
    pub(crate) site: Site,
    pub(crate) count: u64,
    /// When the last of them came to a halt.
    pub(crate) latest: Instant,
}

/// Who does the second look.
#[derive(Clone, Debug)]
pub(crate) enum SecondLook {
    /// Nobody, or the caller later on.
    Later,
    /// The reader, which watches for up to [`STUCK_AFTER`].
    Now,
    /// The caller has watched these since an earlier reading.
    Done(Signs),
}

impl Signs {
    pub(crate) fn append(&mut self, other: Self) {
        self.of.extend(other.of);
        self.at_first.extend(other.at_first);
        self.task_marks.extend(other.task_marks);
        self.task_marks.sort_unstable();
        self.newest_task = self.newest_task.max(other.newest_task);
    }

    pub(crate) fn is_any_awaited(&self) -> bool {
        self.of.iter().any(|resource| resource.is_awaited)
    }
}
