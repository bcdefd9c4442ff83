//! What is said on the control socket: one JSON value to a line.
//!
//! The service speaks first, with [`Reply::Hello`] or a refusal, so no request is ever left waiting
//! in a process that is stopped. The client then sends one [`Request`], or hangs up. Fields may be
//! added within a version.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::snapshot::MemoryFigures;
use crate::model::{Dump, Kind, MemoryReport, Note, Notes, Observation, Status, Verdict, text};

pub(crate) const VERSION: u32 = 1;
/// Rises whenever a look would tell more or other things, or its answer changes. Dumps can be asked of any revision.
pub(crate) const REVISION: u32 = 2;
/// A socket is called `sigdump.<pid>.<random>`, with the pid as its process knows it.
pub(crate) const NAME_PREFIX: &str = "sigdump.";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// `fetch` has the extensions of the dump's files that are to be sent.
    Snapshot {
        fetch: Vec<String>,
    },
    Recent {
        fetch: Vec<String>,
    },
    /// One more byte from the client ends it early. If the client leaves, it runs to its end.
    Profile {
        mode: Option<String>,
        seconds: Option<f64>,
        fetch: Vec<String>,
    },
    Threads {},
    /// The parts of a diagnosis come as they are made, and then [`Reply::Done`]. Nothing is stored.
    Diagnose {},
    Tasks {},
    Memory {},
    History {},
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Hello(Hello),
    Error(String),
    Started(Profiling),
    /// A [`File`](Self::File) follows for each extension that was asked for and that the dump has.
    Dump(Box<Entry>),
    /// This many bytes follow the line.
    File {
        bytes: u64,
    },
    History(Vec<Entry>),
    Threads(Box<Verdict>),
    Tasks(Box<Verdict>),
    #[serde(rename = "json")]
    Memory(Box<MemoryReport>),

    // The parts of a diagnosis.
    Look {
        at: Duration,
        seen: Box<Observation>,
        /// The notes of `seen`, with their fields.
        notes: Notes,
    },
    /// This many bytes of pprof follow the line.
    Profile {
        mode: String,
        bytes: u64,
    },
    Reading {
        at: Duration,
        figures: Box<MemoryFigures>,
    },
    Missing(Note),
    Done {},
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    #[serde(default)]
    pub(crate) revision: u32,
    pub(crate) service: String,
    /// The service's labels, which include `hostname`.
    #[serde(default)]
    pub(crate) labels: std::collections::BTreeMap<String, String>,
    pub(crate) directory: String,
    /// The extensions of the files that a profile is written as.
    pub(crate) formats: Vec<String>,
    pub(crate) profiling: Option<Profiling>,
    /// What else goes on.
    pub(crate) activities: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// A dump from inside would be refused or would leave threads out, so the command should look from outside.
    #[serde(default)]
    pub(crate) is_short_of_memory: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Profiling {
    pub(crate) mode: String,
    pub(crate) remaining_seconds: f64,
}

/// A dump, as it is sent and as `--json` prints it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) kind: String,
    pub(crate) mode: Option<String>,
    pub(crate) status: Status,
    pub(crate) service: String,
    pub(crate) pid: u32,
    pub(crate) trigger: Option<String>,
    pub(crate) started: String,
    pub(crate) finished: Option<String>,
    pub(crate) duration_seconds: Option<f64>,
    pub(crate) samples: Option<u64>,
    pub(crate) message: Option<String>,
    pub(crate) size_bytes: u64,
    pub(crate) files: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) findings: Vec<crate::model::Finding>,
}

impl From<&Dump> for Entry {
    fn from(dump: &Dump) -> Self {
        Self {
            kind: match dump.kind {
                Kind::Snapshot => "snapshot",
                Kind::Profile => "profile",
                Kind::Crash => "crash",
            }
            .to_owned(),
            mode: dump.mode.map(|mode| mode.to_string()),
            status: dump.status,
            service: dump.service.clone(),
            pid: dump.pid,
            trigger: dump.trigger.clone(),
            started: text::time(dump.started),
            finished: dump.finished.map(text::time),
            duration_seconds: dump.duration.map(|duration| duration.as_secs_f64()),
            samples: dump.samples,
            message: dump.message.clone(),
            findings: dump.findings.clone(),
            size_bytes: dump.files.iter().flat_map(|file| file.metadata()).map(|file| file.len()).sum(),
            files: dump.files.iter().map(|file| file.to_string_lossy().into_owned()).collect(),
        }
    }
}

pub(crate) fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    // With one type of writer everywhere, each serializer is compiled once.
    serde_json::to_writer(&mut line as &mut dyn Write, message)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// As [`send`], in many small writes.
pub(crate) fn stream(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut out as &mut dyn Write, message)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// Sixteen hex digits that another process cannot guess: std keys its hasher from the system.
pub(crate) fn random_word() -> String {
    format!("{:016x}", crate::sys::random_number())
}
