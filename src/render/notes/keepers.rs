//! Why the keepers of memory, or the rows of what is resident, may be missing or inexact.

use std::fmt::{self, Display, Formatter};

use crate::model::note::KeeperNote;
use crate::model::text::counted;

impl Display for KeeperNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTypes => f.write_str(
                "to see which field keeps the memory, build with debug = true in Cargo's profile, \
                 and run `sigdump pack` in place of strip to keep the program small",
            ),
            Self::TurnedOff => f.write_str("the keepers of memory are not read, as SIGDUMP_TASKS is off"),
            Self::Unsupported => {
                f.write_str("reading the keepers of memory needs Linux on x86-64 or aarch64")
            }
            Self::Unread(unread) => unread.fmt(f),
            Self::MemoryUnreadable { cause } => {
                write!(
                    f,
                    "the keepers of memory are missing, as the process's memory cannot be read: {cause}"
                )
            }
            Self::Cut => f.write_str(
                "time or memory ran out in the search for keepers, so some may be missing or too small",
            ),
            Self::TasksMissing => {
                f.write_str("not all tasks were found, so what they keep may count as not reached")
            }
            Self::BusyThreads { threads } => write!(
                f,
                "{} never paused, so what only their variables keep counts as not reached",
                counted(*threads, "thread")
            ),
            Self::AllocatorsUnread => f.write_str(
                "the allocator's figures could not be read in full, so some of its memory counts as other",
            ),
            Self::FreeBlocksCut => f.write_str(
                "time ran out while malloc's free blocks were counted, so some of them count as in use",
            ),
            Self::Estimated { permille } => write!(
                f,
                "large collections were sampled, so the total is an estimate, within {:.1}%",
                *permille as f64 / 10.0
            ),
        }
    }
}
