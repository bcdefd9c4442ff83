//! Finding and reading the dumps among some files and directories.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

use crate::cli::{CommandResult, Failure, files, output, show};
use crate::model::snapshot::FORMAT;
use crate::model::{Finding, text};
use crate::store::{META_EXTENSION, Name, Outline};

/// A directory for each replica, and for each day, lies no deeper.
const MAX_DEPTH: usize = 4;
/// At most this many unreadable files are named.
const NAMED: usize = 5;

/// Identifies a process. The pid is not enough, because in containers all replicas have the same pid.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Process {
    pub(super) service: String,
    /// The name of the process's host, or else the directory of its dumps.
    place: String,
    pid: u32,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} (pid {})", self.service, self.place, self.pid)
    }
}

pub(super) struct StoredDump {
    pub(super) path: PathBuf,
    pub(super) process: Process,
    pub(super) time: String,
    pub(super) is_profile: bool,
    /// For a crash report, the cause and the place of the crash.
    pub(super) crash: Option<String>,
    pub(super) findings: Vec<Finding>,
}

/// The oldest first. A file that cannot be read gets a note, unless it only lies in a directory and is not named as a dump.
pub(super) fn read_all(places: &[PathBuf]) -> CommandResult<Vec<StoredDump>> {
    let (mut dumps, mut failures, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for place in places {
        place.metadata().map_err(|error| format!("cannot open {}: {error}", place.display()))?;
        for entry in WalkDir::new(place).max_depth(MAX_DEPTH).sort_by_file_name() {
            let Some(entry) =
                entry.map_err(|error| failures.push(error.to_string())).ok().filter(|it| it.path().is_file())
            else {
                continue;
            };
            let name = entry.file_name().to_string_lossy();
            let is_expected = entry.depth() == 0 || Name::parse(&name).is_some();
            // Any file of a profile or of a crash stands for the one that has its findings.
            let mut beside =
                [META_EXTENSION, "json"].into_iter().filter_map(|it| show::other_file(entry.path(), it));
            let path = beside
                .find(|other| other.is_file() && Name::parse(&name).is_some())
                .unwrap_or(entry.path().to_owned());
            let may_be_one =
                is_expected || !name.starts_with('.') && (name.ends_with(".json") || name.ends_with(".html"));
            if may_be_one && seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                match read(&path) {
                    Ok(dump) => dumps.push(dump),
                    Err(Failure::Because(why)) if is_expected => failures.push(why),
                    Err(_) => {}
                }
            }
        }
    }
    failures.iter().take(NAMED).for_each(|why| output::note(format_args!("left out: {why}")));
    if failures.len() > NAMED {
        output::note(format_args!(
            "left out: {}",
            text::counted((failures.len() - NAMED) as u64, "more file")
        ));
    }
    if dumps.is_empty() {
        return Err("there is no snapshot, crash report, diagnosis or .meta.json of a profile to show".into());
    }
    name_places(&mut dumps);
    dumps.sort_by_cached_key(|dump| text::parse_time(&dump.time));
    Ok(dumps)
}

fn read(path: &Path) -> CommandResult<StoredDump> {
    let process = |service, hostname: Option<String>, pid| Process {
        service,
        place: hostname.unwrap_or_default(),
        pid,
    };
    let outline = Outline::read(path)
        .ok()
        .filter(|it| it.format == FORMAT && it.crash.is_none() && !it.time.is_empty());
    if let Some(Outline { service, pid, hostname, time, mode, findings, .. }) = outline
        && (findings.is_some() || mode.is_some())
    {
        let (path, process, findings) =
            (path.to_owned(), process(service, hostname, pid), findings.unwrap_or_default());
        return Ok(StoredDump { path, process, time, is_profile: mode.is_some(), crash: None, findings });
    } else if files::format_of(path).is_some() && show::diagnosis_in_page(path).is_none() {
        return Err(format!("{} has no .meta.json beside it; show it alone", path.display()).into());
    }
    // This names a raw crash report, judges a file without findings, and tells what is wrong with any other.
    let snapshot = show::read_snapshot(path)?;
    let header = snapshot.header;
    Ok(StoredDump {
        path: path.to_owned(),
        process: process(header.service, header.hostname, header.pid),
        time: header.time,
        is_profile: false,
        crash: header.crash.map(|crash| crash.summary),
        findings: snapshot.findings,
    })
}

/// A profile's file does not name its host. A snapshot of the same process beside it does.
fn name_places(dumps: &mut [StoredDump]) {
    let key = |dump: &StoredDump| {
        (dump.path.parent().map(Path::to_owned), dump.process.service.clone(), dump.process.pid)
    };
    let named = dumps.iter().filter(|dump| !dump.process.place.is_empty());
    let hosts = BTreeMap::from_iter(named.map(|dump| (key(dump), dump.process.place.clone())));
    for dump in dumps.iter_mut().filter(|dump| dump.process.place.is_empty()) {
        let directory = || dump.path.parent().map(|it| it.display().to_string()).filter(|it| !it.is_empty());
        dump.process.place =
            hosts.get(&key(dump)).cloned().or_else(directory).unwrap_or_else(|| ".".to_owned());
    }
}
