//! The requests to one running service.

use std::io::{self, Seek};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::arguments::OutputOptions;
use super::debug_files::DebugFiles;
use super::files::{Destination, Export, LoadedProfile};
use super::labels::LabelFilter;
use super::progress::TerminalProgress;
use super::source::{self, Fetched, Need, ProfileOrder, Source, Way, Work};
use super::{CommandResult, files, output, show, top};
use crate::model::snapshot::Snapshot;
use crate::model::{Finding, Format, Mode, Status};
use crate::render::read;
use crate::wire::control::{Entry, Hello};

pub(super) fn snapshot(service: &str, way: &Way, output: Option<&Path>, json: bool) -> CommandResult {
    let format = output.and_then(files::format_of);
    if let Some(path) = output.filter(|_| matches!(format, Some(Format::Svg | Format::Pprof))) {
        return Err(format!("{} names a profile's format; end it in .json or .html", path.display()).into());
    }
    // State can hold secrets.
    let copy = output.map(|path| Destination::new(path, 0o600, json)).transpose()?;
    let running = source::running(service, Need { output, ..Need::of(Work::Snapshot, way) })?;
    let Fetched { dump, mut files } = running.snapshot(copy.iter().map(|_| "json".to_owned()).collect())?;
    for (copy, file) in copy.iter().zip(&mut files) {
        if format == Some(Format::Html) {
            let snapshot = Snapshot::parse_for_reading(&io::read_to_string(file)?)
                .map_err(|why| format!("the snapshot {why}"))?;
            let own = files::own_code(snapshot.seen.own_crates.clone())?;
            copy.write(|out| snapshot.write_page(&own, out))?;
        } else {
            copy.write(|out| io::copy(file, out).map(drop))?;
        }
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
    // A dump that the service could not store is a failure, unless the user has a copy.
    let failure = dump.message.as_ref().filter(|_| dump.status == Status::Failed && copy.is_none());
    let outcome = failure.map_or(Ok(()), |why| Err(why.into()));
    if json {
        let mut document = json!(dump);
        more["output"] = copied.into();
        document
            .as_object_mut()
            .into_iter()
            .zip(more.as_object_mut())
            .for_each(|(all, more)| all.append(more));
        return output::json(&document).and(outcome);
    }
    match (&dump.message, dump.status) {
        (Some(why), Status::Failed) if failure.is_none() => {
            output::note(format_args!("only the copy was written: {why}"))
        }
        (Some(message), Status::Finished) => output::note(message),
        _ => {}
    }
    let lines = Vec::from_iter(dump.findings.iter().flat_map(Finding::lines).chain(lines));
    if copy.is_some_and(Destination::is_stdout) {
        lines.iter().chain(&dump.files).for_each(output::say);
        return Ok(());
    }
    output::lines(lines.iter().chain(&dump.files).chain(&copied)).and(outcome)
}

pub(super) fn threads(
    source: Box<dyn Source>,
    labels: &LabelFilter,
    all_frames: bool,
    json: bool,
) -> CommandResult {
    let mut verdict = source.threads()?;
    let own = files::own_code(verdict.seen.own_crates.clone())?;
    labels.narrow_snapshot(&mut verdict.seen);
    if json {
        output::json(&verdict.threads_as_json())
    } else {
        show::blocks(&verdict.describe_threads(&own, all_frames))
    }
}

/// Which files of a profile are fetched, and what is made of them.
struct ProfileFiles {
    service: String,
    export: Option<Export>,
    /// The format that we can read, if the service writes one.
    readable: Option<Format>,
    /// Whether the service writes the format of `export` itself.
    is_copy: bool,
}

/// Fails now if the file could not be written, before the service is asked.
fn export(to: &OutputOptions, json: bool) -> CommandResult<Option<Export>> {
    (to.path.is_some() || to.format.is_some()).then(|| Export::or_default(to, json)).transpose()
}

impl ProfileFiles {
    fn new(hello: &Hello, export: Option<Export>) -> CommandResult<Self> {
        let writes = |format: &Format| hello.formats.iter().any(|ending| ending == format.extension());
        let readable = [Format::Pprof, Format::Folded].into_iter().find(writes);
        let is_copy = export.as_ref().is_some_and(|export| writes(&export.format));
        if export.is_some() && !is_copy && readable.is_none() {
            let endings = hello.formats.join(" and .");
            return Err(format!(
                "the service writes only .{endings} (SIGDUMP_FORMATS), which cannot be converted; ask for that"
            )
            .into());
        }
        Ok(Self { service: hello.service.clone(), export, readable, is_copy })
    }

    fn fetch(&self) -> Vec<String> {
        let copied = self.export.as_ref().map(|export| export.format).filter(|_| self.is_copy);
        self.readable.into_iter().chain(copied).map(|format| format.extension().to_owned()).collect()
    }

    fn finish(
        self,
        Fetched { mut dump, mut files }: Fetched,
        debug: &DebugFiles,
        json: bool,
    ) -> CommandResult {
        let load = |file| -> CommandResult<LoadedProfile> {
            let content = read::read(file, read::MAX_BYTES).map_err(|why| format!("the profile {why}"))?;
            let mut loaded =
                LoadedProfile::of_mode(content, "the profile".as_ref(), dump.mode.as_deref(), None)?;
            // Folded stacks have no findings.
            loaded.profile.findings.clone_from(&dump.findings);
            Ok(loaded)
        };
        let mut loaded = self.readable.and(files.first_mut()).map(load).transpose()?;
        let is_renamed = loaded.as_mut().is_some_and(|loaded| debug.add_names(loaded));
        if let Some(LoadedProfile { profile, .. }) = loaded.as_ref().filter(|_| is_renamed) {
            dump.findings.clone_from(&profile.findings);
            if dump.status == Status::Finished {
                let notes = crate::render::sentences(&profile.notes).join("; ");
                dump.message = Some(notes).filter(|notes| !notes.is_empty());
            }
            if self.export.is_none() && !dump.files.is_empty() {
                output::note(
                    "the service's own files lack the names of the debug file; -o writes one that has them",
                );
            }
        } else if debug.are_named() && self.readable != Some(Format::Pprof) {
            output::note("--debug needs the profile's addresses; add pprof to the service's SIGDUMP_FORMATS");
        }
        let mode = dump.mode.as_deref().unwrap_or_default();
        match (&self.export, files.last_mut().filter(|_| self.is_copy && !is_renamed), &loaded) {
            (Some(export), Some(file), _) => {
                export.to.write(|out| file.rewind().and_then(|()| io::copy(file, out)).map(drop))?
            }
            (Some(export), None, Some(loaded)) => {
                export.write(loaded, format!("{}: {mode} profile", self.service))?
            }
            _ => {}
        }
        let profile = loaded.as_ref().map(|loaded| &loaded.profile);
        if profile.is_none() {
            output::note(
                "the hottest functions are in the service's log; to see them here, add pprof to SIGDUMP_FORMATS",
            );
        }
        let (more, hottest) = (
            json!({ "profile": profile.map(|profile| profile.totals_as_json()) }),
            loaded.as_ref().map(top::hottest),
        );
        print_dump(
            &dump,
            self.export.as_ref().map(|export| &export.to),
            more,
            hottest.unwrap_or_default(),
            json,
        )
    }
}

pub(super) fn recent(service: &str, debug: &DebugFiles, to: &OutputOptions, json: bool) -> CommandResult {
    let (export, library) = (export(to, json)?, source::library(service)?);
    let files = ProfileFiles::new(&library.hello, export)?;
    let fetched = library.recent(files.fetch())?;
    files.finish(fetched, debug, json)
}

pub(super) fn profile(
    service: &str,
    way: &Way,
    mode: Option<Mode>,
    duration: Option<Duration>,
    to: &OutputOptions,
    json: bool,
) -> CommandResult {
    let export = export(to, json)?;
    let running =
        source::running(service, Need { output: to.path.as_deref(), ..Need::of(Work::Profile(mode), way) })?;
    let files = ProfileFiles::new(running.hello(), export)?;
    let mut progress = TerminalProgress::new(running.name(), duration)?;
    let fetched = running.profile(ProfileOrder { mode, duration, fetch: files.fetch() }, &mut progress);
    drop(progress);
    let fetched = fetched?;
    let taken = fetched.dump.mode.as_deref().and_then(|name| name.parse::<Mode>().ok());
    if let Some(mode) = taken.filter(|mode| mode.is_immediate() && duration.is_some()) {
        let over_time = if mode == Mode::Tasks { "await" } else { "alloc" };
        output::note(format_args!(
            "{mode} shows one moment, so -d has no effect; -m {over_time} samples over a time"
        ));
    }
    files.finish(fetched, &way.debug, json)
}
