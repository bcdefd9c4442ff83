//! The requests to one running service.

use std::io::{self, Seek};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::arguments::OutputOptions;
use super::client::{GreetedService, WORK_TIMEOUT};
use super::files::{Destination, Export, LoadedProfile};
use super::{CommandResult, files, output, show, signals, top};
use crate::model::{Finding, Format, Mode, text};
use crate::render::read;
use crate::wire::control::{Entry, Reply, Request};

pub(super) fn snapshot(service: &str, copy: Option<&Path>, json: bool) -> CommandResult {
    // State can hold secrets.
    let copy = copy.map(|path| Destination::new(path, 0o600, json)).transpose()?;
    let mut connection = GreetedService::connect(service)?.connection;
    let fetch = copy.iter().map(|_| "json".to_owned()).collect();
    let Reply::Dump(dump) = connection.ask(&Request::Snapshot { fetch })? else {
        return connection.unexpected();
    };
    if let Some(copy) = &copy {
        // The service does not wait for a pager.
        let mut held = tempfile::spooled_tempfile(64 << 20);
        connection.file(&mut held)?;
        copy.write(|out| held.rewind().and_then(|()| io::copy(&mut held, out)).map(drop))?;
    }
    print_dump(&dump, copy.as_ref(), json!({}), Vec::new(), json)
}

/// Prints `lines` and the paths, or else the dump with the fields of `more`.
fn print_dump(
    dump: &Entry,
    copy: Option<&Destination>,
    mut more: Value,
    lines: Vec<String>,
    json: bool,
) -> CommandResult {
    let copied = copy.map(|copy| copy.path.to_string_lossy().into_owned());
    if json {
        let mut document = json!(dump);
        more["output"] = copied.into();
        document
            .as_object_mut()
            .into_iter()
            .zip(more.as_object_mut())
            .for_each(|(all, more)| all.append(more));
        return output::json(&document);
    }
    dump.message.iter().for_each(output::note);
    let lines = Vec::from_iter(dump.findings.iter().flat_map(Finding::lines).chain(lines));
    if copy.is_some_and(Destination::is_stdout) {
        lines.iter().chain(&dump.files).for_each(output::say);
        return Ok(());
    }
    output::lines(lines.iter().chain(&dump.files).chain(&copied))
}

pub(super) fn threads(
    service: &str,
    labels: &super::labels::LabelFilter,
    all_frames: bool,
    json: bool,
) -> CommandResult {
    if let Some(file) = show::as_file(service) {
        return show::threads(file, labels, all_frames, json);
    }
    let own = files::own_code_here()?;
    let mut connection = GreetedService::connect(service)?.connection;
    match connection.ask(&Request::Threads {
        json: json || !labels.is_empty(),
        all_frames,
        own: own.clone(),
    })? {
        Reply::Json(threads) if !labels.is_empty() => show::threads_of(
            serde_json::from_value(threads)?,
            labels,
            &own.unwrap_or_default(),
            all_frames,
            json,
        ),
        Reply::Json(threads) => output::json(&threads),
        Reply::Lines(lines) => output::lines(lines),
        _ => connection.unexpected(),
    }
}

pub(super) fn memory(service: &str, json: bool) -> CommandResult {
    let mut connection = GreetedService::connect(service)?.connection;
    let Reply::Json(Value::Object(memory)) = connection.ask(&Request::Memory {})? else {
        return connection.unexpected();
    };
    if json {
        return output::json(&memory);
    }
    let row = |group: &str, name: &str, value: &Value| {
        let (number, size) = (value.as_u64()?, name.strip_suffix("_bytes"));
        Some([
            format!("{group}{}", size.unwrap_or(name)),
            if size.is_some() { text::bytes(number) } else { text::count(number) },
        ])
    };
    let mut rows: Vec<_> = memory.iter().filter_map(|(name, value)| row("", name, value)).collect();
    rows.sort_by_key(|[name, _]| (name != "rss", name != "peak_rss"));
    for (group, figures) in &memory {
        rows.extend(
            figures
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(name, value)| row(&format!("{group}."), name, value)),
        );
    }
    output::table(["FIGURE", ">VALUE"], rows)
}

/// A profile that is being asked for, and which of its files are to be sent.
struct ProfileRequest {
    client: GreetedService,
    export: Option<Export>,
    /// The format that we can read, if the service writes one.
    readable: Option<Format>,
    /// Whether the service writes the format of `export` itself.
    is_copy: bool,
}

impl ProfileRequest {
    fn new(service: &str, to: &OutputOptions, json: bool) -> CommandResult<Self> {
        let export =
            (to.path.is_some() || to.format.is_some()).then(|| Export::or_default(to, json)).transpose()?;
        let client = GreetedService::connect(service)?;
        let writes = |format: &Format| client.hello.formats.iter().any(|ending| ending == format.extension());
        let readable = [Format::Pprof, Format::Folded].into_iter().find(writes);
        let is_copy = export.as_ref().is_some_and(|export| writes(&export.format));
        if export.is_some() && !is_copy && readable.is_none() {
            let endings = client.hello.formats.join(" and .");
            return Err(format!("the service writes only .{endings} (SIGDUMP_FORMATS), which cannot be converted; ask for that").into());
        }
        Ok(Self { client, export, readable, is_copy })
    }

    fn fetch(&self) -> Vec<String> {
        let copied = self.export.as_ref().map(|export| export.format).filter(|_| self.is_copy);
        self.readable.into_iter().chain(copied).map(|format| format.extension().to_owned()).collect()
    }

    fn finish(mut self, reply: Reply, json: bool) -> CommandResult {
        let Reply::Dump(dump) = reply else { return self.client.connection.unexpected() };
        let mut files = vec![Vec::new(); self.fetch().len()];
        files.iter_mut().try_for_each(|file| self.client.connection.file(file))?;
        let name = Path::new(dump.files.first().map_or("", String::as_str));
        let load = |file: &Vec<u8>| {
            LoadedProfile::new(
                read::read(&**file, read::MAX_BYTES).map_err(|why| format!("the profile {why}"))?,
                name,
                None,
            )
        };
        let loaded = self.readable.and(files.first()).map(load).transpose()?;
        match (&self.export, files.last().filter(|_| self.is_copy), &loaded) {
            (Some(export), Some(file), _) => export.to.write(|out| out.write_all(file))?,
            (Some(export), None, Some(loaded)) => export.write(
                loaded,
                format!(
                    "{}: {} profile",
                    self.client.hello.service,
                    dump.mode.as_deref().unwrap_or_default()
                ),
            )?,
            _ => {}
        }
        let profile = loaded.as_ref().map(|loaded| &loaded.profile);
        if profile.is_none() {
            output::note(
                "the hottest functions are in the service's log; to see them here, add pprof to SIGDUMP_FORMATS",
            );
        }
        let more = json!({ "profile": profile.map(top::describe) });
        print_dump(
            &dump,
            self.export.as_ref().map(|export| &export.to),
            more,
            loaded.as_ref().map(top::hottest).unwrap_or_default(),
            json,
        )
    }
}

pub(super) fn recent(service: &str, to: &OutputOptions, json: bool) -> CommandResult {
    let mut pending = ProfileRequest::new(service, to, json)?;
    let reply = pending.client.connection.ask(&Request::Recent { fetch: pending.fetch() })?;
    pending.finish(reply, json)
}

pub(super) fn profile(
    service: &str,
    mode: Option<Mode>,
    duration: Option<Duration>,
    to: &OutputOptions,
    json: bool,
) -> CommandResult {
    let mut pending = ProfileRequest::new(service, to, json)?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGTERM].into_iter().filter(|signal| !signals::is_ignored(*signal)) {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let (mode, seconds) =
        (mode.map(|mode| mode.to_string()), duration.map(|duration| duration.as_secs_f64()));
    let request = Request::Profile { mode, seconds, fetch: pending.fetch() };
    let GreetedService { hello, connection } = &mut pending.client;
    let Reply::Started(run) = connection.ask(&request)? else { return connection.unexpected() };
    let (began, length) = (Instant::now(), Duration::from_millis((run.remaining_seconds * 1e3) as u64));
    if !length.is_zero() {
        let asked = text::duration(duration.unwrap_or(Duration::from_secs_f64(length.as_secs_f64().ceil())));
        output::say(format_args!(
            "{} profile of {} (pid {}) for {asked}; Ctrl-C ends it early",
            run.mode, hello.service, connection.process.pid
        ));
    }
    // It draws on stderr, and only on a terminal.
    let bar = ProgressBar::new(length.as_millis() as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {msg:9}")?);
    let mut stopped: Option<Instant> = None;
    let reply = connection.receive(length + WORK_TIMEOUT, |stop| {
        if interrupted.swap(false, SeqCst) {
            match stopped {
                None => stopped = Some(Instant::now()),
                // `timeout` sends its signal twice; a person who has lost patience is slower.
                Some(first) if first.elapsed() > Duration::from_secs(1) => signals::die_of(libc::SIGINT),
                Some(_) => {}
            }
            stop();
        }
        let left = length.checked_sub(began.elapsed()).filter(|_| stopped.is_none());
        bar.set_position(began.elapsed().as_millis() as u64);
        bar.set_message(left.map_or("writing".to_owned(), |left| format!("{}s left", left.as_secs() + 1)));
    });
    bar.finish_and_clear();
    pending.finish(reply?, json)
}
