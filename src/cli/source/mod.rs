//! What the verbs ask: a service's library, a process from outside, a core file, or a stored snapshot.

#[cfg(outside)]
mod core_file;
mod library;
#[cfg(outside)]
mod outside;
mod stored;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::SpooledTempFile;

use super::arguments::ReadingOptions;
use super::client::{self, ConnectError, GreetedService, about_process};
use super::debug_files::DebugFiles;
use super::processes::OtherProcess;
use super::{CommandResult, Failure, show};
use crate::agent::settings::Settings;
use crate::model::MemoryReport;
use crate::model::diagnosis::DiagnosisPart;
use crate::model::snapshot::Header;
use crate::model::{Mode, Verdict};
use crate::wire::control::{Entry, Hello, Profiling, REVISION};

/// Each source answers one request, so the methods that ask it take it by value.
pub(super) trait Source {
    fn threads(self: Box<Self>) -> CommandResult<Verdict>;

    /// The tasks, with the findings of a whole look.
    fn tasks(self: Box<Self>) -> CommandResult<Verdict>;
}

/// A process that runs, or its core file. `fetch` has the extensions of the dump's files that are wanted.
pub(super) trait Running: Source {
    fn hello(&self) -> &Hello;

    fn process(&self) -> &OtherProcess;

    fn is_core(&self) -> bool {
        false
    }

    /// Which process it is, and when. For a core file, also how it has crashed.
    fn header(&self, trigger: &str) -> Header {
        let (service, pid) = (self.hello().service.clone(), self.process().pid.unsigned_abs());
        let labels = self.hello().labels.clone();
        Header {
            service,
            pid,
            hostname: labels.get("hostname").cloned(),
            labels,
            ..Header::new(&Settings::default(), trigger)
        }
    }

    fn memory(self: Box<Self>) -> CommandResult<MemoryReport>;

    fn snapshot(self: Box<Self>, fetch: Vec<String>) -> CommandResult<Fetched>;

    fn profile(self: Box<Self>, order: ProfileOrder, progress: &mut dyn Progress) -> CommandResult<Fetched>;

    /// Hands over each part as it comes, so that what came before a failure is not lost.
    fn diagnose(self: Box<Self>, add: &mut dyn FnMut(DiagnosisPart)) -> CommandResult;
}

impl dyn Running {
    /// `shop (pid 4242)`.
    pub(super) fn name(&self) -> String {
        format!("{} (pid {})", self.hello().service, self.process().pid)
    }
}

/// What is left out is as the service's settings say.
pub(super) struct ProfileOrder {
    pub(super) mode: Option<Mode>,
    pub(super) duration: Option<Duration>,
    pub(super) fetch: Vec<String>,
}

/// Follows a profile while it samples.
pub(super) trait Progress {
    fn started(&mut self, run: &Profiling);

    /// Called ten times a second. Returns whether the sampling is to end now.
    fn should_stop(&mut self) -> bool;
}

/// A dump, and the files of it that were asked for, in that order. Each is at its start.
pub(super) struct Fetched {
    pub(super) dump: Entry,
    pub(super) files: Vec<SpooledTempFile>,
}

/// A file is fetched whole before it is written, so that the service does not wait for a pager.
fn fetch_file(fill: impl FnOnce(&mut SpooledTempFile) -> CommandResult) -> CommandResult<SpooledTempFile> {
    let mut file = tempfile::spooled_tempfile(64 << 20);
    fill(&mut file)?;
    std::io::Seek::rewind(&mut file)?;
    Ok(file)
}

/// How the user wants a process to be read.
pub(super) struct Way {
    /// Look at the process from outside, even if it has the library.
    is_forced: bool,
    pub(super) debug: DebugFiles,
}

impl Way {
    pub(super) fn of(options: &ReadingOptions) -> CommandResult<Self> {
        Ok(Self { is_forced: options.outside, debug: DebugFiles::new(&options.debug.places)? })
    }
}

/// What a verb needs of a process.
#[derive(Clone, Copy)]
pub(super) struct Need<'a> {
    pub(super) way: &'a Way,
    pub(super) work: Work,
    /// The user's output file. A dump from outside is written only there.
    pub(super) output: Option<&'a Path>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    /// The figures need no right to the process, so without one only the keepers are missing.
    Memory,
    /// A profile checks for the rights that its mode needs.
    Profile(Option<Mode>),
    /// The process's threads and memory are read.
    Look,
    /// A look, and the state that only the library has.
    Snapshot,
}

/// Debug files by their build ids.
type Offered = BTreeMap<String, PathBuf>;

impl<'a> Need<'a> {
    pub(super) fn of(work: Work, way: &'a Way) -> Self {
        Self { way, work, output: None }
    }

    /// Whether the command could do the work in place of a library that has no room for it.
    fn can_spare_the_host(self) -> bool {
        !matches!(self.work, Work::Profile(Some(Mode::Heap | Mode::Alloc | Mode::Itimer)))
    }

    /// Whether the answer is read from the process's memory by its types. Names can be added to any other profile later.
    fn reads_types(self) -> bool {
        matches!(
            self.work,
            Work::Memory | Work::Look | Work::Profile(Some(Mode::Await | Mode::Tasks | Mode::Retained))
        )
    }
}

#[cfg(outside)]
pub(super) use core_file::is_core;

/// Reading one needs Linux on x86-64 or aarch64.
#[cfg(not(outside))]
pub(super) fn is_core(path: &Path) -> bool {
    let _ = path;
    false
}

/// `argument` is a pid, a name, a core file or a stored snapshot.
pub(super) fn open(argument: &str, way: &Way) -> CommandResult<Box<dyn Source>> {
    match show::as_file(argument).filter(|path| !is_core(path)) {
        Some(path) if way.debug.are_named() => Err(format!(
            "--debug is for a running process; for a stored dump, run `sigdump symbolize {} --debug FILE`",
            path.display()
        )
        .into()),
        Some(path) => Ok(Box::new(stored::Stored::read(path)?)),
        None => Ok(running(argument, Need::of(Work::Look, way))?),
    }
}

/// `service` is a pid, a name or a core file. A process is asked through its library, or else read from outside.
pub(super) fn running(service: &str, need: Need<'_>) -> CommandResult<Box<dyn Running>> {
    match show::as_file(service) {
        #[cfg(outside)]
        Some(path) if is_core(path) => return Ok(Box::new(outside::Outside::of_core(path, need)?)),
        // A file in the working directory may merely have a service's name.
        Some(path) if service.contains(['/', '.']) && path.exists() => {
            File::open(path).map_err(|error| format!("cannot open {service}: {error}"))?;
            return Err(format!(
                "{service} is not a core file, plain or packed by zstd or gzip; unpack any other kind first. \
                 `sigdump show` prints a stored dump"
            )
            .into());
        }
        _ => {}
    }
    let Way { is_forced, debug } = need.way;
    let (process, library) = client::find(service, cfg!(outside) || *is_forced, *is_forced)?;
    match library {
        _ if *is_forced => from_outside(&process, need, debug.for_process(process.pid)?, None),
        Ok(library) => library_or_outside(library, need),
        Err(ConnectError::Absent(why) | ConnectError::Unreachable(why)) if cfg!(outside) => {
            from_outside(&process, need, debug.for_process(process.pid)?, why.split("; ").next())
        }
        Err(why) => Err(about_process(&process, &why.to_string()).into()),
    }
}

/// A library that answers is passed over only where the command can tell more.
fn library_or_outside(library: GreetedService, need: Need<'_>) -> CommandResult<Box<dyn Running>> {
    let (process, debug) = (&library.connection.process, &need.way.debug);
    let offered = if need.reads_types() || debug.are_named() {
        debug.for_process(process.pid)?
    } else {
        Offered::new()
    };
    let wants_debug_file = need.reads_types() || need.work == Work::Snapshot;
    let why = if wants_debug_file && debug.are_named() {
        return from_outside(
            process,
            Need { work: Work::Look, ..need },
            offered,
            Some("only the command has the debug file"),
        );
    } else if wants_debug_file && !offered.is_empty() {
        "only the command has the debug file"
    } else if need.reads_types() && library.hello.revision != REVISION {
        "it runs another version of sigdump"
    } else if library.hello.is_short_of_memory && need.can_spare_the_host() {
        "it has too little memory to spare"
    } else {
        return Ok(Box::new(library));
    };
    // Without the right to read it, a poorer answer from its library is all that can be had.
    from_outside(process, Need { work: Work::Look, ..need }, offered, Some(why)).or_else(|refusal| {
        if let Failure::Because(refusal) = refusal
            && !library.hello.is_short_of_memory
        {
            super::output::note(format_args!("asking its library, although {why}: {refusal}"));
        }
        Ok(Box::new(library))
    })
}

/// For what only the library can do.
pub(super) fn library(service: &str) -> CommandResult<GreetedService> {
    let (process, library) = client::find(service, false, false)?;
    Ok(library.map_err(|why| about_process(&process, &why.to_string()))?)
}

/// `why` says why the library is not asked, unless the user has asked for this.
#[cfg(outside)]
fn from_outside(
    process: &OtherProcess,
    need: Need<'_>,
    offered: Offered,
    why: Option<&str>,
) -> CommandResult<Box<dyn Running>> {
    let outside: Box<dyn Running> = Box::new(outside::Outside::open(process.clone(), need, offered)?);
    let cause = why.map(|why| format!(", as {why}")).unwrap_or_default();
    super::output::note(format_args!(
        "looking at {} from outside{cause}; state, heap and labels are missing",
        outside.name()
    ));
    Ok(outside)
}

#[cfg(not(outside))]
fn from_outside(
    process: &OtherProcess,
    _: Need<'_>,
    _: Offered,
    _: Option<&str>,
) -> CommandResult<Box<dyn Running>> {
    Err(about_process(process, "looking from outside needs Linux on x86-64 or aarch64").into())
}
