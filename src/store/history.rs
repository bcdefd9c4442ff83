//! Reading the history from a directory, and rolling it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use super::{META_EXTENSION, Meta, Name, Outline, Store, crashes, draft};
use crate::model::error::{Context, Result};
use crate::model::order::Order;
use crate::model::trigger::is_automatic;
use crate::model::{Dump, Format, Kind, Status};

/// Failed profiles are counted apart, so that they never push out a good one.
const MAX_FAILED: usize = 3;
/// A crash or a dump of trouble that comes later than this after the one before begins a new crash loop or incident.
const QUIET_TIME: Duration = Duration::from_secs(3600);
/// A larger snapshot is not read for its findings when the history is rolled.
const MAX_OUTLINED_BYTES: u64 = 4 << 20;
/// No snapshot takes longer. A later time of change is from [`first_of_incident`].
const LONGEST_WRITING: Duration = Duration::from_secs(600);
const MAX_META_BYTES: u64 = 1 << 20;
/// How far another machine's clock may be ahead before its dumps count as being from the future.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// The files of one dump.
struct DumpFiles {
    name: Name,
    files: Vec<PathBuf>,
    meta: Option<PathBuf>,
    bytes: u64,
    modified: Option<SystemTime>,
}

/// The dumps in `directory`, of one service or of all, newest first; and the drafts.
fn scan(directory: &Path, service: Option<&str>) -> io::Result<(Vec<DumpFiles>, Vec<PathBuf>)> {
    let mut entries: HashMap<Name, DumpFiles> = HashMap::new();
    let mut drafts = Vec::new();
    for file in fs::read_dir(directory)? {
        let file = file?;
        let Ok(file_name) = file.file_name().into_string() else { continue };
        if service.is_some_and(|service| !file_name.contains(service)) {
            continue;
        }
        let of_draft = draft::final_name(&file_name);
        let Some((name, extension)) = Name::parse(of_draft.unwrap_or(&file_name)) else { continue };
        // Links and directories are not ours, whatever they are called.
        let Some(found) = file.metadata().ok().filter(fs::Metadata::is_file) else { continue };
        if service.is_some_and(|service| service != name.service) {
            continue;
        }
        if of_draft.is_some() {
            drafts.push(file.path());
            continue;
        }
        let entry = entries.entry(name.clone()).or_insert(DumpFiles {
            name,
            files: Vec::new(),
            meta: None,
            bytes: 0,
            modified: None,
        });
        entry.bytes += found.len();
        entry.modified = entry.modified.max(found.modified().ok());
        if extension == META_EXTENSION {
            entry.meta = Some(file.path());
        } else {
            entry.files.push(file.path());
        }
    }
    // After the clock is set back, what seems to be from the future is in truth the oldest.
    let horizon = SystemTime::now() + CLOCK_SLACK;
    let mut entries: Vec<DumpFiles> = entries.into_values().collect();
    entries.order_by_key(|entry| Reverse((entry.name.time <= horizon, entry.name.time, entry.name.pid)));
    Ok((entries, drafts))
}

/// The dumps in `directory`, of one service or of all, newest first.
pub(crate) fn list(directory: &Path, service: Option<&str>) -> io::Result<Vec<Dump>> {
    Ok(scan(directory, service)?.0.iter().map(DumpFiles::read).collect())
}

impl DumpFiles {
    fn read(&self) -> Dump {
        let mut files = self.files.clone();
        files.order_by_key(|file| {
            Format::ALL.iter().position(|format| file.to_string_lossy().ends_with(format.extension()))
        });
        let Some(meta) = &self.meta else {
            let report = files.first().filter(|_| self.name.mode.is_none());
            let trigger: Option<String> = report.and_then(|file| early_field(file, "  \"trigger\":"));
            let trigger = trigger.map(|trigger| crate::model::trigger::public_part(&trigger).to_owned());
            if self.name.kind == Kind::Crash {
                let message = report.and_then(|file| crashes::summary(file));
                return Dump {
                    trigger,
                    message,
                    finished: Some(self.name.time),
                    ..Dump::named(&self.name, files)
                };
            }
            let finished =
                self.modified.filter(|at| *at < self.name.time + LONGEST_WRITING).or(Some(self.name.time));
            return Dump { trigger, finished, ..Dump::named(&self.name, files) };
        };
        match read_meta(meta) {
            Ok(meta) => {
                // The profile may have finished since the directory was read.
                let named = |format: &Format| {
                    Some(self.name.file(format.extension())).filter(|file| meta.files.contains(file))
                };
                if files.len() < meta.files.len() {
                    let directory = self.meta.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
                    let paths = Format::ALL.iter().filter_map(named).map(|file| directory.join(file));
                    files = paths
                        .filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file()))
                        .collect();
                }
                meta.into_dump(&self.name, files)
            }
            Err(error) => Dump {
                status: if files.is_empty() { Status::Failed } else { Status::Finished },
                message: Some(format!("its .meta.json cannot be read: {error}")),
                ..Dump::named(&self.name, files)
            },
        }
    }

    /// Whether the service has asked for it by itself, or it has a finding.
    fn shows_trouble(&self) -> bool {
        let dump = self.read();
        let outline = || {
            dump.files
                .first()
                .filter(|_| self.bytes <= MAX_OUTLINED_BYTES)
                .and_then(|it| Outline::read(it).ok())
        };
        let has_findings = || match dump.kind {
            Kind::Profile => !dump.findings.is_empty(),
            _ => outline().and_then(|outline| outline.findings).is_some_and(|findings| !findings.is_empty()),
        };
        dump.status == Status::Finished
            && (dump.trigger.as_deref().is_some_and(is_automatic) || has_findings())
    }

    fn remove(&self) -> io::Result<()> {
        let mark = self.files.first().filter(|_| self.name.kind == Kind::Crash);
        let mark = mark.map(|file| file.with_file_name(crashes::mark_name(&self.name)));
        self.files.iter().chain(&self.meta).chain(&mark).try_for_each(|file| match fs::remove_file(file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        })
    }
}

/// The index of the first dump since the last quiet time. `dumps` has the newest first. That dump's modification time
/// stands in for later dumps that were removed, so that the gap which they left does not look like a quiet time.
fn first_of_incident(dumps: &[&DumpFiles]) -> Option<usize> {
    let follows_a_quiet_time = |pair: &[&DumpFiles]| {
        let before = pair[1].modified.unwrap_or(pair[1].name.time).max(pair[1].name.time);
        pair[0].name.time > before + QUIET_TIME
    };
    dumps.windows(2).position(follows_a_quiet_time).or(dumps.len().checked_sub(1))
}

fn read_meta(path: &Path) -> io::Result<Meta> {
    loop {
        let file = draft::open(path)?;
        // The same type of reader as for an `Outline`, so that the parser of findings is compiled once for both.
        let text: &mut dyn Read = &mut (&file).take(MAX_META_BYTES);
        let mut meta: Meta = serde_json::from_reader(BufReader::new(text))?;
        if meta.status == Status::Running && draft::is_abandoned(&file) {
            // The writer releases its lock only after it has put the final file in this one's place.
            if file.metadata()?.ino() != path.symlink_metadata()?.ino() {
                continue;
            }
            meta.status = Status::Failed;
            meta.message = Some("the process ended before the profile was written".to_owned());
        }
        return Ok(meta);
    }
}

/// A snapshot begins with its plain fields, a line each, so its state need not be read.
/// `start` is how the field's line begins.
pub(super) fn early_field<T: DeserializeOwned>(path: &Path, start: &str) -> Option<T> {
    let mut lines = BufReader::new(draft::open(path).ok()?.take(8192)).lines().map_while(io::Result::ok);
    lines.find_map(|line| serde_json::from_str(line.strip_prefix(start)?.trim_end_matches(',')).ok())
}

impl Store {
    /// This service's dumps, newest first.
    pub(crate) fn history(&self) -> Result<Vec<Dump>> {
        match self.check_ownership().and_then(|()| list(&self.policy.directory, Some(&self.service))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed.context(format_args!("read {}", self.policy.directory.display())),
        }
    }

    /// The newest first.
    pub(super) fn crash_names(&self) -> io::Result<Vec<Name>> {
        self.check_ownership()?;
        let (dumps, _) = scan(&self.policy.directory, Some(&self.service))?;
        Ok(dumps.into_iter().map(|dump| dump.name).filter(|name| name.kind == Kind::Crash).collect())
    }

    /// Removes leftovers, and the dumps that are past the limits. `newest` always stays.
    pub(crate) fn roll(&self, newest: Option<&Name>) -> Result<()> {
        let failed = || format!("remove old dumps from {}", self.policy.directory.display());
        self.check_ownership().context(failed())?;
        let (mut entries, drafts) = scan(&self.policy.directory, Some(&self.service)).context(failed())?;
        for path in drafts {
            if let Some(_held) = draft::open(&path).ok().filter(draft::is_abandoned) {
                // Whoever else is rolling may have been quicker.
                drop(fs::remove_file(&path));
            }
        }
        let Some(newest) = newest else { return Ok(()) };
        entries.order_by_key(|entry| entry.name != *newest);
        let (crashes, entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.name.kind == Kind::Crash);
        let mut places: HashMap<(Kind, Status), usize> = HashMap::new();
        let (mut bytes, mut others) = (0, Vec::new());
        let incidents = [Kind::Snapshot, Kind::Profile].map(|kind| self.latest_incident(kind, &entries));
        let is_first = |entry: &&DumpFiles| {
            incidents.iter().any(|it| it.last().is_some_and(|first| first.name == entry.name))
        };
        // The first dump of an incident takes the place right after the newest, so that it goes last.
        let mut entries = Vec::from_iter(&entries);
        for kind in [Kind::Snapshot, Kind::Profile] {
            let second =
                entries.iter().position(|entry| entry.name.kind == kind).map_or(0, |newest| newest + 1);
            let first = entries.iter().position(|entry| entry.name.kind == kind && is_first(entry));
            if let Some(first) = first.filter(|first| *first > second) {
                entries[second..=first].rotate_right(1);
            }
        }
        for entry in entries {
            let status = if entry.meta.is_some() { entry.read().status } else { Status::Finished };
            let place = places.entry((entry.name.kind, status)).or_default();
            *place += 1;
            let limit = if status == Status::Failed {
                MAX_FAILED.min(self.policy.history_size)
            } else {
                self.policy.history_size
            };
            if status == Status::Running || *place == 1 && status == Status::Finished || entry.name == *newest
            {
                bytes += entry.bytes;
            } else {
                others.push((entry, *place <= limit));
            }
        }
        let mut outcome = Ok(());
        for (entry, within_count) in others {
            bytes += if within_count { entry.bytes } else { 0 };
            if !within_count || bytes > self.policy.history_bytes {
                outcome = outcome.and(entry.remove());
                let incident = incidents.iter().find(|dumps| dumps.iter().any(|it| it.name == entry.name));
                incident
                    .and_then(|dumps| dumps.last()?.files.first())
                    .inspect(|first| drop(crashes::touch(first)));
            }
        }
        let room = self.policy.history_bytes.saturating_sub(bytes);
        outcome.and(self.roll_crashes(&crashes, room)).context(failed())
    }

    /// The dumps of one kind that show the latest incident, the newest first. None while the history has room for all.
    fn latest_incident<'a>(&self, kind: Kind, entries: &'a [DumpFiles]) -> Vec<&'a DumpFiles> {
        let mut dumps = Vec::from_iter(entries.iter().filter(|entry| entry.name.kind == kind));
        let has_room = dumps.len() <= self.policy.history_size
            && entries.iter().map(|entry| entry.bytes).sum::<u64>() <= self.policy.history_bytes;
        dumps.retain(|dump| !has_room && dump.shows_trouble());
        dumps.truncate(first_of_incident(&dumps).map_or(0, |first| first + 1));
        dumps
    }

    /// Crashes get the `room` that other dumps have left, so that they push out none. The newest always
    /// stays, and so does the first of the latest crash loop, which tells how the trouble began.
    fn roll_crashes(&self, crashes: &[DumpFiles], room: u64) -> io::Result<()> {
        let Some(first) = first_of_incident(&Vec::from_iter(crashes)) else { return Ok(()) };
        let mut places = self.policy.history_size.saturating_sub(1 + usize::from(first > 0));
        let mut bytes = crashes[0].bytes + if first > 0 { crashes[first].bytes } else { 0 };
        for (index, crash) in crashes.iter().enumerate().skip(1).filter(|(index, _)| *index != first) {
            bytes += crash.bytes;
            if places > 0 && bytes <= room {
                places -= 1;
                continue;
            }
            crash.remove()?;
            if let Some(report) = crashes[first].files.first().filter(|_| index < first) {
                drop(crashes::touch(report));
            }
        }
        Ok(())
    }
}
