//! Why tasks, or what they await, may be missing.

use std::fmt::{self, Display, Formatter};

use super::naming::module;
use crate::model::note::TaskNote;
use crate::model::tasks::NoTasks;
use crate::model::text::{self, counted};

impl Display for TaskNote {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::None(why) => why.fmt(f),
            Self::NotDumpable => f.write_str(
                "tasks cannot be read, as the process is not dumpable (after setuid, or with file \
                 capabilities); call prctl(PR_SET_DUMPABLE, 1)",
            ),
            Self::MemoryUnreadable { cause } => {
                write!(f, "tasks are missing, as the process's memory cannot be read: {cause}")
            }
            Self::SearchTimedOut { searched_bytes, left_bytes } => write!(
                f,
                "time ran out after {} of memory was searched, so tasks in the other {} that is mapped are missing",
                text::bytes(*searched_bytes),
                text::bytes(*left_bytes)
            ),
            Self::Sparse { bytes } => write!(
                f,
                "{} of mappings were not searched, so tasks in them are missing: this kernel has no pagemap, and \
                 reading their unused pages would take memory",
                text::bytes(*bytes)
            ),
            Self::Swapped { bytes } => write!(
                f,
                "{} of memory is swapped out and was left there, so tasks in it are missing",
                text::bytes(*bytes)
            ),
            Self::UnknownTokio => f.write_str("tokio's layout is not recognised, so tasks are missing; a newer sigdump may know it"),
Self::OldTokio => f.write_str("most tasks are missing, as those of tokio 1.28 and older cannot all be found; update tokio"),
            Self::NotRecognised { name, member } => write!(
                f,
                "{name} is not recognised, as it lacks the member {member}, so what tasks wait for or hold \
                 through it is missing; a newer sigdump may know it"
            ),
            Self::TypeNotFound { name } => write!(f, "the type of {name} was not found, so its awaits are missing"),
Self::TooManyToFollow => f.write_str("memory is short for following so many tasks, so the older ones are missing"),
Self::QueuedWorkCut => f.write_str("more spawn_blocking work may be queued than was counted"),
Self::TypesTimedOut => {
                f.write_str("time ran out while debug information was read, so names or awaits are missing")
            }
            Self::TypesShortOfMemory => f.write_str("memory is too short for all of the debug information"),
            Self::FileChanged { path, build_id } => {
                write!(f, "a file of {} changed while it was read; take the dump again", module(path, build_id))
            }
            Self::AwaitsCut { tasks } => write!(
                f,
                "the awaits of {} stop short: they hold too many futures, or one whose type is unknown or does \
                 not fit its memory",
                counted(*tasks, "task")
            ),
            Self::CountedWithoutAwaits { tasks } => {
                write!(f, "memory is short, so {} are counted without awaits", counted(*tasks, "task"))
            }
            Self::BlockOnUnread { tid, cause } => write!(f, "the future of block_on in thread {tid} is missing: {cause}"),
            Self::MergedTypes { name } => write!(
                f,
                "another type of task has the same code as {name}, and the compiler merged them, so its tasks \
                 are shown under that name too"
            ),
            Self::NoNames => f.write_str(
                "some tasks have no names in this build; to see those, where each task waits, who holds what, and which field \
                 keeps the memory, build with debug = true in Cargo's profile, and run `sigdump pack` to keep the program small",
            ),
            Self::HoldersTimedOut => {
                f.write_str("time ran out in the search for who holds what stood still, so a hang may go unnamed")
            }
            Self::NoAwaits => f.write_str("to see where each task waits, who holds what, and which field keeps the memory, build with debug = true \
                 in Cargo's profile, and run `sigdump pack` to keep the program small"),
            Self::CannotBeAddedLater => f.write_str(
                "tokio's tasks, and findings about them, cannot be added later: they are read from the running \
                 service, which needs its debug file beside it for that",
            ),
        }
    }
}

impl Display for NoTasks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoTokio => "there are no tasks to show, as the program does not use tokio",
            Self::Stripped => {
                "tasks cannot be found in a stripped executable; run `sigdump pack` in place of strip and do not strip \
                 afterwards, or give the debug file of this very build to --debug, or put it beside the program"
            }
            Self::StrippedLibrary { path } => {
                return write!(
                    f,
                    "the tasks of the tokio in {path} cannot be found, as that library is stripped; run `sigdump pack` \
                     in place of strip when you build it, or put its debug file beside it"
                );
            }
            Self::NoExecutable { path } => {
                return write!(
                    f,
                    "tasks cannot be found, as {path} cannot be opened, which is so after chroot; run the \
                     command with --outside"
                );
            }
            Self::TurnedOff => "reading tasks is turned off (SIGDUMP_TASKS)",
            Self::Unsupported => {
                "reading tasks is unsupported on this platform; it needs Linux on x86-64 or aarch64"
            }
            Self::Unread(unread) => return write!(f, "{unread}, so tasks are missing"),
        })
    }
}
