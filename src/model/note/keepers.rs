//! Why the keepers of memory, or the rows of what is resident, may be missing or inexact.

use serde::{Deserialize, Serialize};

use super::Unread;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeeperNote {
    NoTypes,
    TurnedOff,
    Unsupported,
    Unread(Unread),
    MemoryUnreadable {
        cause: String,
    },
    /// The walk, or the reading of types, ran out of time or memory.
    Cut,
    TasksMissing,
    /// These threads did not stop for long enough to be read.
    BusyThreads {
        threads: u64,
    },
    AllocatorsUnread,
    /// There were too many free blocks to count.
    FreeBlocksCut,
    Estimated {
        permille: u64,
    },
}
