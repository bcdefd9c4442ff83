//! The REST API: Flink's for profiles, and the like of it for the rest.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};

use super::TRIGGER;
use super::reply::{self, HttpReply, HttpResult, Refusal, ReplyBody};
use super::route::RouteCall;
use crate::agent::Session;
use crate::agent::settings::parse;
use crate::model::error::Context;
use crate::model::snapshot::Threads;
use crate::model::{Dump, Kind, Mode, Status};
use crate::sys::descriptors::Held;

/// How long a request waits for a profile that has stopped sampling to be written.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
const EXAMPLE: &str = r#"send JSON such as {"mode":"CPU","duration":30}"#;

/// A dump in the words of Flink's `ProfilingInfo`, with what we know besides.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    status: Status,
    #[serde(flatten)]
    profile: Option<ProfileInfo>,
    trigger_time: u64,
    finished_time: Option<u64>,
    message: Option<String>,
    output_file: Option<String>,
    files: Vec<String>,
    trigger: Option<String>,
    pid: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProfileInfo {
    mode: String,
    profiling_mode: String,
    /// Whole seconds, as Flink's clients expect.
    duration: u64,
    samples: Option<u64>,
    /// What a reader should know. A finished profile's `message` has to be Flink's.
    notes: Option<String>,
}

impl From<Dump> for Info {
    fn from(mut dump: Dump) -> Self {
        let succeeded = dump.kind == Kind::Profile && dump.status == Status::Finished;
        let notes = succeeded.then(|| dump.message.replace("Profiling Successful".to_owned())).flatten();
        let duration = dump.duration.unwrap_or_default();
        let files: Vec<String> =
            dump.files.iter().filter_map(|path| file_name(path)).map(Into::into).collect();
        let main = files.iter().find(|file| file.ends_with(".html")).or(files.first());
        Self {
            status: dump.status,
            profile: dump.mode.map(|mode| ProfileInfo {
                mode: upper(mode),
                profiling_mode: upper(mode),
                duration: (duration.as_secs_f64().round() as u64).max((!duration.is_zero()).into()),
                samples: dump.samples,
                notes,
            }),
            trigger_time: millis(dump.started),
            finished_time: dump.finished.map(millis),
            message: dump.message,
            output_file: main.filter(|_| dump.status == Status::Finished).cloned(),
            files,
            trigger: dump.trigger,
            pid: dump.pid,
        }
    }
}

fn upper(mode: Mode) -> String {
    mode.name().to_ascii_uppercase()
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn history(call: &RouteCall<'_>, kind: Kind) -> HttpResult<impl Iterator<Item = Dump>> {
    Ok(call.shared.core.history()?.into_iter().filter(move |dump| dump.kind == kind))
}

fn list(call: &RouteCall<'_>, kind: Kind, field: &str) -> HttpResult {
    HttpReply::json(&BTreeMap::from([(field, Vec::from_iter(history(call, kind)?.map(Info::from)))]))
}

pub(super) fn profiles(call: &RouteCall<'_>) -> HttpResult {
    list(call, Kind::Profile, "profilingList")
}

pub(super) fn snapshots(call: &RouteCall<'_>) -> HttpResult {
    list(call, Kind::Snapshot, "snapshotList")
}

pub(super) fn start_profile(call: &RouteCall<'_>) -> HttpResult {
    let (mode, duration) = read_profile_request(&call.exchange.request_body()?)?;
    let core = &call.shared.core;
    // The history shows a profile as finished a moment before the next may start.
    if let Some(ending) = core.running_profile().filter(|run| run.remaining().is_zero()) {
        ending.is_done_by(Some(Instant::now() + FINISH_TIMEOUT));
    }
    let run = core.profile(mode, duration, TRIGGER)?;
    let dump = run.dump().filter(|_| !mode.is_immediate()).map_or_else(|| run.wait(), Ok)?;
    HttpReply::json(&Info::from(dump))
}

fn read_profile_request(body: &[u8]) -> HttpResult<(Mode, Duration)> {
    let request: Value = serde_json::from_slice(body)
        .map_err(|error| Refusal::bad(format!("the body is not JSON ({error}); {EXAMPLE}")))?;
    let missing = |name: &str| Refusal::bad(format!("the {name} is missing; {EXAMPLE}"));
    let mode = request.get("mode").and_then(Value::as_str).ok_or_else(|| missing("mode"))?;
    let mode: Mode = mode.parse().map_err(Refusal::bad)?;
    let duration = match request.get("duration") {
        _ if mode.is_immediate() => return Ok((mode, Duration::ZERO)),
        None | Some(Value::Null) => return Err(missing("duration")),
        Some(duration) => duration,
    };
    let span = parse::span(parse::bare(&duration.to_string()));
    let unusable = |_| Refusal::bad(format!("the duration must be a number of seconds, not {duration}"));
    Ok((mode, span.map_err(unusable)?))
}

pub(super) fn take_snapshot(call: &RouteCall<'_>) -> HttpResult {
    HttpReply::json(&Info::from(call.shared.core.snapshot(TRIGGER, None)?))
}

pub(super) fn recent(call: &RouteCall<'_>) -> HttpResult {
    HttpReply::json(&Info::from(call.shared.core.recent(TRIGGER)?))
}

pub(super) fn threads(call: &RouteCall<'_>) -> HttpResult {
    #[derive(Serialize)]
    struct Document<T> {
        findings: Vec<crate::model::Finding>,
        threads: T,
        notes: Vec<String>,
    }
    let Threads { list, findings, notes } = call.shared.core.threads()?;
    HttpReply::json(&Document { findings, threads: list, notes })
}

pub(super) fn tasks(call: &RouteCall<'_>) -> HttpResult {
    let footer = call.shared.core.tasks(TRIGGER)?;
    HttpReply::json(&json!({ "findings": footer.findings, "tasks": footer.tasks }))
}

/// What the page needs to offer the right choices.
pub(super) fn status(call: &RouteCall<'_>) -> HttpResult {
    let settings = &call.shared.core.settings;
    let mode = |mode: Mode| json!({ "mode": upper(mode), "unavailable": Session::check(mode).err().map(|error| error.to_string()) });
    HttpReply::json(&json!({
        "service": settings.service,
        "pid": std::process::id(),
        "labels": settings.labels,
        "time": millis(SystemTime::now()),
        "modes": Mode::ALL.map(mode),
        "defaultMode": upper(settings.mode),
        "defaultDuration": settings.duration().as_secs_f64(),
        "maxDuration": settings.max_duration.as_secs_f64(),
        "recent": settings.recent.map(|window| window.as_secs_f64()),
    }))
}

/// The name is only ever compared with those in the history, never made into a path.
pub(super) fn download(call: &RouteCall<'_>, kind: Kind) -> HttpResult {
    let name = call.name;
    let unknown = || Refusal::new(StatusCode::NOT_FOUND, format!("{name:?} is not a file in the history"));
    let mut paths = history(call, kind)?.flat_map(|dump| dump.files);
    let path = paths.find(|path| file_name(path) == Some(name)).ok_or_else(unknown)?;
    // It may have been removed just now, or replaced by a link or a pipe.
    let file = match Held::open(|| crate::store::open(&path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(unknown()),
        opened => opened.context(format_args!("read {}", path.display()))?,
    };
    let length =
        file.with(std::fs::File::metadata).ok().filter(|found| found.is_file()).ok_or_else(unknown)?.len();
    let reply = |kind| HttpReply::new(kind, ReplyBody::File(file, length));
    Ok(match name.rsplit('.').next() {
        Some("html") => reply(reply::HTML),
        Some("svg") => reply("image/svg+xml"),
        Some("json") => reply(reply::JSON),
        Some("folded") => reply(reply::TEXT),
        _ => reply(reply::BINARY).attachment(name),
    })
}
