//! What a reader must know about a dump so as not to be misled. The sentences are in `render::notes`.

mod core_file;
mod keepers;
mod naming;
mod remark;
mod sampling;
mod tasks;
mod view;

use serde::{Deserialize, Serialize};

pub(crate) use core_file::CoreNote;
pub(crate) use keepers::KeeperNote;
pub(crate) use naming::{FileProblem, NamingNote, Reading, Unread, WhyUnread};
pub(crate) use remark::Remark;
pub(crate) use sampling::{EarlyEnd, SamplingNote};
pub(crate) use tasks::TaskNote;
pub(crate) use view::{Portion, ViewNote};

/// In JSON a note is its sentence. The derived functions give the form in which [`Notes`] stores it too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub(crate) enum Note {
    Sampling(SamplingNote),
    Naming(NamingNote),
    Tasks(TaskNote),
    Keepers(KeeperNote),
    Core(CoreNote),
    Missing(Missing),
    Remark(Remark),
    View(ViewNote),
    /// A sentence from a file that has nothing more of the note, or a comment in another tool's file.
    Text(String),
}

/// A part of a snapshot, a crash report or a diagnosis that is not there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Missing {
    /// The threads could not be listed, or some have no stack.
    Threads {
        cause: String,
    },
    /// The dump's budget of memory had room only for the oldest threads.
    NewerThreads {
        listed: u64,
        threads: u64,
    },
    /// The debug information could not be read in time.
    ThreadsVariables,
    /// The process died while its crash report was being completed.
    OtherThreadsOfCrash,
    TasksAndStateOfCrash,
    /// Some threads did not halt, and the process died before they could be read in another way.
    SomeThreadsOfCrash,
    /// The file is from before there were findings.
    StoredFindings,
    Profile {
        mode: String,
        cause: String,
    },
    /// The look at the end of a diagnosis failed.
    SecondLook {
        cause: String,
    },
}

/// Notes that a file gives back as they were: it has their fields beside their sentences.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes(pub(crate) Vec<Note>);

/// Stores a plain list as [`Notes`] are stored, so that a reader can tell them apart by more than their words.
pub(super) mod with_details {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Note, Notes};

    pub(crate) fn serialize<S: Serializer>(notes: &[Note], serializer: S) -> Result<S::Ok, S::Error> {
        Notes(notes.to_vec()).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Note>, D::Error> {
        Notes::deserialize(deserializer).map(|notes| notes.0)
    }
}

impl std::ops::Deref for Notes {
    type Target = Vec<Note>;

    fn deref(&self) -> &Vec<Note> {
        &self.0
    }
}

impl std::ops::DerefMut for Notes {
    fn deref_mut(&mut self) -> &mut Vec<Note> {
        &mut self.0
    }
}

impl Note {
    /// Whether it asks for a better build, as another of these notes does that tells more.
    pub(crate) fn is_said_by(&self, notes: &[Self]) -> bool {
        let is_stripped = |note: &Self| {
            matches!(note, Self::Naming(NamingNote::File { problem: FileProblem::Stripped, .. }))
        };
        let lacks_types = |note: &Self| matches!(note, Self::Tasks(TaskNote::NoNames | TaskNote::NoAwaits));
        match self {
            Self::Tasks(TaskNote::None(super::tasks::NoTasks::Stripped))
            | Self::Remark(Remark::WaitsWithoutSymbols) => notes.iter().any(is_stripped),
            Self::Keepers(KeeperNote::NoTypes) => {
                notes.iter().any(|note| is_stripped(note) || lacks_types(note))
            }
            _ => false,
        }
    }

    #[cfg(native)]
    pub(crate) fn is_of_a_cut_core(&self) -> bool {
        matches!(self, Self::Core(CoreNote::Cut { .. }))
    }

    /// Whether it tells what a profile came to, and so is not true of a sum that the profile is a part of.
    #[cfg(any(feature = "cli", feature = "pyroscope", target_os = "linux"))]
    pub(crate) fn is_remark(&self) -> bool {
        matches!(self, Self::Remark(_))
    }
}

macro_rules! notes_from {
    ($($variant:ident($kind:ident)),*) => {$(
        impl From<$kind> for Note {
            fn from(note: $kind) -> Self {
                Self::$variant(note)
            }
        }
    )*};
}

notes_from!(
    Sampling(SamplingNote),
    Naming(NamingNote),
    Tasks(TaskNote),
    Keepers(KeeperNote),
    Missing(Missing),
    Remark(Remark),
    View(ViewNote)
);
