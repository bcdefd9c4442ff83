//! Why tasks, or what they await, may be missing.

use serde::{Deserialize, Serialize};

use crate::model::Tid;
use crate::model::tasks::NoTasks;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskNote {
    None(NoTasks),
    NotDumpable,
    MemoryUnreadable {
        cause: String,
    },
    SearchTimedOut {
        searched_bytes: u64,
        left_bytes: u64,
    },
    /// Mappings that were not searched, as the kernel does not tell which of their pages are in use.
    Sparse {
        bytes: u64,
    },
    Swapped {
        bytes: u64,
    },
    UnknownTokio,
    /// This version of tokio keeps its tasks where the search does not look.
    OldTokio,
    /// A type that `layouts` knows lacks this member.
    NotRecognised {
        name: String,
        member: String,
    },
    TypeNotFound {
        name: String,
    },
    QueuedWorkCut,
    TooManyToFollow,
    TypesTimedOut,
    HoldersTimedOut,
    TypesShortOfMemory,
    FileChanged {
        path: String,
        build_id: String,
    },
    AwaitsCut {
        tasks: u64,
    },
    CountedWithoutAwaits {
        tasks: u64,
    },
    BlockOnUnread {
        tid: Tid,
        cause: String,
    },
    /// The compiler gave two types of task the same code.
    MergedTypes {
        name: String,
    },
    /// The build has too little debug information.
    NoNames,
    NoAwaits,
    /// `symbolize` has found tokio in a dump that has no tasks.
    CannotBeAddedLater,
}
