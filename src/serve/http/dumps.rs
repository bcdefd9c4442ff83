//! The REST API: Flink's for profiles, and the like of it for the rest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};

use super::reply::{self, HttpReply, HttpResult, Refusal, ReplyBody};
use super::route::RouteCall;
use super::{TRIGGER, summaries};
use crate::agent::Session;
use crate::agent::settings::parse;
use crate::model::error::Context;

use crate::model::{Dump, Finding, Kind, Mode, Status, text};
use crate::sys::descriptors::Held;

/// How long a request waits for a profile that has stopped sampling to be written.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
const EXAMPLE: &str = r#"send JSON such as {"mode":"CPU","duration":30}"#;

/// A dump in the words of Flink's `ProfilingInfo`, with what we know besides.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    status: Status,
    kind: &'static str,
    #[serde(flatten)]
    profile: Option<ProfileInfo>,
    trigger_time: u64,
    /// When sampling began. For the recent past that is long before it was asked for.
    start_time: u64,
    finished_time: Option<u64>,
    message: Option<String>,
    output_file: Option<String>,
    files: Vec<String>,
    trigger: Option<String>,
    pid: u32,
    findings: Vec<Finding>,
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

impl Info {
    fn of(call: &RouteCall<'_>, mut dump: Dump) -> Self {
        let summary = call.shared.summaries.of(&dump);
        dump.message = dump.message.or_else(|| summary.missing_state());
        let succeeded = dump.kind == Kind::Profile && dump.status == Status::Finished;
        let notes = succeeded.then(|| dump.message.replace("Profiling Successful".to_owned())).flatten();
        let duration = dump.duration.unwrap_or_default();
        let files: Vec<String> =
            dump.files.iter().filter_map(|path| file_name(path)).map(Into::into).collect();
        let main = files.iter().find(|file| file.ends_with(".html")).or(files.first());
        Self {
            status: dump.status,
            kind: match dump.kind {
                Kind::Profile => "profile",
                Kind::Snapshot => "snapshot",
                Kind::Crash => "crash",
            },
            profile: dump.mode.map(|mode| ProfileInfo {
                mode: upper(mode),
                profiling_mode: upper(mode),
                duration: (duration.as_secs_f64().round() as u64).max((!duration.is_zero()).into()),
                samples: dump.samples,
                notes,
            }),
            trigger_time: millis(dump.started),
            start_time: millis(
                summary.sampled_from.as_deref().and_then(text::parse_time).unwrap_or(dump.started),
            ),
            finished_time: dump.finished.map(millis),
            message: dump.message,
            output_file: main.filter(|_| dump.status == Status::Finished).cloned(),
            files,
            trigger: dump.trigger,
            pid: dump.pid,
            findings: summary.findings.clone(),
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

/// A list under each of the names, of the dumps of that kind.
fn lists(call: &RouteCall<'_>, kinds: &[(&str, Kind)]) -> HttpResult {
    let history = call.shared.core.history()?;
    call.shared.summaries.keep_only(&history);
    let list = |kind: Kind| {
        Vec::from_iter(
            history.iter().filter(|dump| dump.kind == kind).map(|dump| Info::of(call, dump.clone())),
        )
    };
    HttpReply::json(&BTreeMap::from_iter(kinds.iter().map(|(field, kind)| (field, list(*kind)))))
}

pub(super) fn profiles(call: &RouteCall<'_>) -> HttpResult {
    lists(call, &[("profilingList", Kind::Profile)])
}

pub(super) fn snapshots(call: &RouteCall<'_>) -> HttpResult {
    lists(call, &[("snapshotList", Kind::Snapshot), ("crashList", Kind::Crash)])
}

/// Ends the running profile, whoever started it. What it has sampled is written.
pub(super) fn stop_profile(call: &RouteCall<'_>) -> HttpResult {
    let core = &call.shared.core;
    let run =
        core.running_profile().ok_or_else(|| Refusal::new(StatusCode::CONFLICT, "no profile is running"))?;
    run.stop();
    run.is_done_by(Some(Instant::now() + FINISH_TIMEOUT));
    let begun = run.dump().ok_or_else(|| Refusal::internal("the profile has failed; the log says why"))?;
    let is_it = |dump: &Dump| (dump.started, dump.pid, dump.mode) == (begun.started, begun.pid, begun.mode);
    HttpReply::json(&Info::of(call, core.history()?.into_iter().find(is_it).unwrap_or(begun)))
}

pub(super) fn start_profile(call: &RouteCall<'_>) -> HttpResult {
    let (mode, duration) = read_profile_request(&call.exchange.request_body()?)?;
    let core = &call.shared.core;
    // The history shows a profile as finished a moment before the next may start.
    if let Some(ending) = core.running_profile().filter(|run| run.remaining().is_zero()) {
        ending.is_done_by(Some(Instant::now() + FINISH_TIMEOUT));
    }
    let run = core.profiler().start(mode, duration, TRIGGER, crate::agent::WithoutDisk::Fail)?;
    let dump = run.dump().filter(|_| !mode.is_immediate()).map_or_else(|| run.wait(), Ok)?;
    HttpReply::json(&Info::of(call, dump))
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
    HttpReply::json(&Info::of(call, call.shared.core.snapshots().take_on_worker_thread(TRIGGER, None)?))
}

pub(super) fn recent(call: &RouteCall<'_>) -> HttpResult {
    HttpReply::json(&Info::of(call, call.shared.core.recent_past().write_on_worker_thread(TRIGGER)?))
}

pub(super) fn threads(call: &RouteCall<'_>) -> HttpResult {
    HttpReply::json(&call.shared.core.observer().threads()?.threads_as_json())
}

pub(super) fn tasks(call: &RouteCall<'_>) -> HttpResult {
    HttpReply::json(&call.shared.core.observer().tasks()?.tasks_as_json())
}

/// What `sigdump diagnose --json` prints.
#[cfg(target_os = "linux")]
pub(super) fn diagnose(call: &RouteCall<'_>) -> HttpResult {
    let (core, mut watch) = (&call.shared.core, crate::analyze::diagnosis::Watch::default());
    crate::agent::diagnosis::watch(core, &mut |part| {
        watch.add(part);
        Ok(())
    })?;
    let (own, header) = (&core.settings.own, crate::model::snapshot::Header::new(&core.settings, TRIGGER));
    let diagnosis = watch.diagnose(own);
    core.vitals.add_findings(&diagnosis.findings);
    HttpReply::json(&diagnosis.to_json(&header, own))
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
        "startTime": millis(call.shared.core.started),
        "modes": Mode::ALL.map(mode),
        "defaultMode": upper(settings.mode),
        "defaultDuration": settings.duration().as_secs_f64(),
        "maxDuration": settings.max_duration.as_secs_f64(),
        "recent": settings.recent.map(|window| window.as_secs_f64()),
    }))
}

/// The file that the request names, and its length. Crash reports are among the snapshots. The name is only ever
/// compared with the names in the history, never made into a path.
pub(super) fn stored_file(call: &RouteCall<'_>, kind: Kind) -> HttpResult<(Held<File>, u64)> {
    let name = call.name;
    let unknown = || Refusal::new(StatusCode::NOT_FOUND, format!("{name:?} is not a file in the history"));
    let is_of_kind = |dump: &Dump| (dump.kind == Kind::Profile) == (kind == Kind::Profile);
    let mut paths = call.shared.core.history()?.into_iter().filter(is_of_kind).flat_map(|dump| dump.files);
    let path = paths.find(|path| file_name(path) == Some(name)).ok_or_else(unknown)?;
    // The file may have been removed just now, or replaced by a link or a pipe.
    let file = match summaries::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(unknown()),
        opened => opened.context(format_args!("read {}", path.display()))?,
    };
    let length =
        file.on_its_thread(File::metadata).ok().filter(|found| found.is_file()).ok_or_else(unknown)?.len();
    Ok((file, length))
}

pub(super) fn download(call: &RouteCall<'_>, kind: Kind) -> HttpResult {
    let (name, (file, length)) = (call.name, stored_file(call, kind)?);
    let reply = |kind| HttpReply::new(kind, ReplyBody::File(file, length));
    Ok(match name.rsplit('.').next() {
        Some("html") => reply(reply::HTML),
        Some("svg") => reply("image/svg+xml"),
        Some("json") => reply(reply::JSON),
        Some("folded") => reply(reply::TEXT),
        _ => reply(reply::BINARY).attachment(name),
    })
}
