//! `show`, and the verbs that read a part of a stored snapshot.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::Part;
use super::files::{self, LoadedProfile};

use super::{CommandResult, output, top};
use crate::model::snapshot::Snapshot;
use crate::model::{Format, Status};
use crate::render::describe_findings;
use crate::render::read::{Content, MAX_BYTES, hottest_in_report};
use crate::render::stored_diagnosis::json_in_page;
use crate::store::{META_EXTENSION, Meta};

/// How many functions of a profile are shown.
pub(super) const FUNCTIONS: usize = 10;

/// The file that an argument names, unless it names a service. A service's executable often lies
/// in the directory that the command is run in, under the service's name.
pub(super) fn as_file(argument: &str) -> Option<&Path> {
    let path = Path::new(argument);
    let is_data = |found: std::fs::Metadata| {
        !found.is_dir() && (argument.contains('/') || found.permissions().mode() & 0o111 == 0)
    };
    let is_file = argument == "-" || argument.ends_with(".json") || path.metadata().is_ok_and(is_data);
    Some(path).filter(|_| is_file && argument.trim().parse::<i32>().is_err())
}

pub(super) fn read_snapshot(path: &Path) -> CommandResult<Snapshot> {
    if let Some(diagnosis) = diagnosis_in_page(path) {
        return diagnosis;
    }
    match files::read(path)? {
        Content::Json(json) => parse_snapshot(&json, path),
        Content::Profile(_) => {
            Err(format!("{} is not a snapshot; try `sigdump show`", path.display()).into())
        }
    }
}

fn parse_snapshot(json: &str, path: &Path) -> CommandResult<Snapshot> {
    #[cfg(native)]
    let named = path.is_file().then(|| crate::agent::crash::name_file(path)).flatten();
    #[cfg(native)]
    let json = named.as_deref().unwrap_or(json);
    Ok(Snapshot::parse_for_reading(json).map_err(|why| format!("{} {why}", path.display()))?)
}

pub(super) fn blocks(blocks: &[Vec<String>]) -> CommandResult {
    output::lines(blocks.join(&String::new()))
}

pub(super) fn show(path: &Path, part: &Part, all_frames: bool, json: bool) -> CommandResult {
    if let Some(diagnosis) = diagnosis_in_page(path) {
        return show_snapshot(diagnosis?, part, all_frames, json);
    }
    let mut stored = StoredProfile::beside(path);
    // A report's own lines are of the whole.
    stored.in_report.take_if(|_| !part.is_all());
    let keys = Vec::from_iter(part.labels.keys());
    let narrowed = |mut loaded: LoadedProfile| part.narrow(&mut [&mut loaded.profile]).map(|()| loaded);
    let is_picture = matches!(files::format_of(path), Some(Format::Html | Format::Svg)) && path.is_file();
    if !is_picture || stored.meta.is_none() && stored.stacks.is_none() && stored.in_report.is_none() {
        match files::read(path)? {
            Content::Json(text) => match serde_json::from_str::<Meta>(&text) {
                Ok(meta) => stored.meta = Some(meta),
                Err(_) => return show_snapshot(parse_snapshot(&text, path)?, part, all_frames, json),
            },
            content => {
                return stored.show(
                    Some(narrowed(LoadedProfile::new(content, path, None)?.with_labels(&keys, path)?)?),
                    all_frames,
                    json,
                );
            }
        }
    }
    let loaded =
        stored.stacks.take().map(|file| files::load(&[file], None, &keys).and_then(narrowed)).transpose()?;
    stored.show(loaded, all_frames, json)
}

fn show_snapshot(mut snapshot: Snapshot, part: &Part, all_frames: bool, json: bool) -> CommandResult {
    let own = files::own_code(snapshot.seen.own_crates.clone())?;
    if part.time.is_given() {
        return Err("a snapshot is of one moment; --from and --to are for profiles".into());
    }
    part.labels.narrow_snapshot(&mut snapshot.seen);
    match snapshot.screen().filter(|_| part.is_all() && !all_frames) {
        _ if json => output::json(&snapshot),
        Some(screen) => output::lines([snapshot.origin("diagnosis")].into_iter().chain(screen)),
        None => blocks(&snapshot.describe(&own, all_frames)),
    }
}

/// `None` unless the file is a page that `diagnose -o` or `snapshot -o` has written.
pub(super) fn diagnosis_in_page(path: &Path) -> Option<CommandResult<Snapshot>> {
    let is_page = files::format_of(path) == Some(Format::Html)
        && path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
    let page = is_page.then(|| std::fs::read_to_string(path).ok())??;
    Some(parse_snapshot(json_in_page(&page)?, path))
}

/// What the files of one profile hold. Any of them may not have been written, or not copied.
struct StoredProfile {
    meta: Option<Meta>,
    stacks: Option<PathBuf>,
    in_report: Option<Vec<String>>,
}

/// The file of the same dump with another ending.
pub(super) fn other_file(path: &Path, extension: &str) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let mut endings = Format::ALL.map(Format::extension).into_iter().chain([META_EXTENSION]);
    let stem = endings.find_map(|ending| name.strip_suffix(ending)?.strip_suffix('.'))?;
    Some(path.with_file_name(format!("{stem}.{extension}")))
}

/// The `.meta.json` of the profile that `path` is a file of.
pub(super) fn meta_beside(path: &Path) -> Option<Meta> {
    let file = File::open(other_file(path, META_EXTENSION).filter(|file| file.is_file())?).ok()?;
    serde_json::from_reader(BufReader::new(file)).ok()
}

impl StoredProfile {
    fn beside(path: &Path) -> Self {
        let file = |extension: &str| other_file(path, extension).filter(|other| other.is_file());
        let open = |extension: &str| File::open(file(extension)?).ok();
        Self {
            meta: meta_beside(path),
            stacks: file(Format::Pprof.extension()).or_else(|| file(Format::Folded.extension())),
            in_report: open(Format::Html.extension()).and_then(hottest_in_report),
        }
    }

    fn show(self, loaded: Option<LoadedProfile>, all_frames: bool, json: bool) -> CommandResult {
        let Self { meta, in_report, .. } = self;
        let findings = meta
            .as_ref()
            .map(|meta| &meta.findings)
            .or(loaded.as_ref().map(|loaded| &loaded.profile.findings));
        let findings = findings.map_or(&[][..], Vec::as_slice);
        if json {
            let profile = loaded.as_ref().map(|loaded| loaded.profile.own_functions_as_json(&loaded.own));
            return output::json(&json!({ "meta": meta, "findings": findings, "profile": profile }));
        }
        let mut all = Vec::new();
        if let Some(Meta { mode, service, pid, started, trigger, status, message, .. }) = &meta {
            let title = format!("{mode} profile of {service} (pid {pid}) at {started}, for {trigger}");
            let state = match status {
                Status::Finished => message.clone().filter(|_| loaded.is_none()),
                Status::Running => Some("it is still running, or its process has died".to_owned()),
                Status::Failed => {
                    Some(format!("it failed: {}", message.as_deref().unwrap_or("the reason was not kept")))
                }
            };
            all.push([title].into_iter().chain(state).collect());
        }
        // Only a dump that was finished has been judged.
        let is_finished = meta.as_ref().is_some_and(|meta| meta.status == Status::Finished);
        if is_finished || !findings.is_empty() {
            all.extend(describe_findings(findings));
        }
        match (&loaded, in_report) {
            (Some(loaded), _) => all.push(top::hottest_of(loaded, FUNCTIONS, all_frames)),
            (None, Some(lines)) => {
                all.push(["hottest functions:".to_owned()].into_iter().chain(lines).collect())
            }
            _ if is_finished => output::note(
                "its stacks are in no .pb.gz or .folded file beside it; open its graph in a browser, \
             and add pprof to SIGDUMP_FORMATS",
            ),
            _ => {}
        }
        blocks(&all)?;
        loaded.iter().flat_map(|loaded| loaded.profile.notes_for_readers()).for_each(output::note);
        Ok(())
    }
}
