//! Why frames lack names or lines.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NamingNote {
    /// No file was read at all.
    Unread(Unread),
    /// The build id is in hex, and empty if the module has none.
    File {
        path: String,
        build_id: String,
        problem: FileProblem,
    },
    ShortOfMemory,
    /// Pushed profiles do without compressed debug information for a while after they have read it.
    Resting {
        path: String,
    },
    /// The sentence of a note about missing names, from a file that has nothing more of it. It is about the
    /// module with this build id, or else about all.
    Stored {
        text: String,
        build_id: Option<String>,
    },
    /// `symbolize` has named a profile that does not hold what was seen at its end.
    JudgedWithoutThreads,
}

/// What is wrong with the files of one module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileProblem {
    Gone,
    /// The process has called `chroot`.
    OutsideRoot,
    Stripped,
    Changed,
    Unreadable {
        cause: String,
    },
    WrongDebugFile {
        path: String,
    },
    /// The section that `sigdump pack` made fails its checks.
    DamagedPack,
    /// The packed section has a later version of the format.
    NewerPack {
        version: u32,
    },
    NoSplitFile,
    /// The file that `dwz` has moved shared debug information into.
    NoSharedFile {
        path: String,
    },
}

/// A reading of the program's files that was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Unread {
    pub(crate) what: Reading,
    pub(crate) why: WhyUnread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reading {
    Symbols,
    Tasks,
    Keepers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WhyUnread {
    TimedOut(Duration),
    Failed,
    Exited,
    ShortOfMemory,
}
