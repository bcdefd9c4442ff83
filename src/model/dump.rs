//! What callers learn about one dump.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Mode;

/// What a dump holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// The service's state, figures and threads, as JSON.
    Snapshot,
    /// Samples, in one or more formats.
    Profile,
    /// A snapshot that the process wrote as it crashed, with the cause and the failing stack.
    Crash,
}

/// How far a dump has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Status {
    /// The dump is being sampled or written.
    Running,
    /// The dump's files are complete.
    Finished,
    /// The dump could not be made, or its process died. The message says why.
    Failed,
}

/// One snapshot, profile or crash report in the dump directory.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dump {
    /// Snapshot, profile or crash.
    pub kind: Kind,
    /// A profile's mode.
    pub mode: Option<Mode>,
    /// Running, finished or failed.
    pub status: Status,
    /// The service, as it stands in the file names.
    pub service: String,
    /// The process that made it.
    pub pid: u32,
    /// What asked for it: a signal's name, `code`, a rule, and so on.
    pub trigger: Option<String>,
    /// When it was asked for.
    pub started: SystemTime,
    /// When its files were written.
    pub finished: Option<SystemTime>,
    /// How long a profile sampled, or is to sample while it runs.
    pub duration: Option<Duration>,
    /// How many samples a finished profile has.
    pub samples: Option<u64>,
    /// Why it failed, or what a reader should know. For a crash, its cause and place.
    pub message: Option<String>,
    /// The snapshot, or the profile in each format. `.meta.json` is not among them. For a crash,
    /// the report, and then the recent past in each format if that was kept.
    pub files: Vec<PathBuf>,
    /// A profile's findings, for the command to print.
    pub(crate) findings: Vec<super::Finding>,
}
