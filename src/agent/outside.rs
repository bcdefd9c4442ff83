//! The command's own dumper, which looks at another process, and its recording of a whole tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::settings::Settings;
use super::snapshot::Providers;
use super::{Core, Named, Namer, logger};
use crate::collect::Subject;
use crate::collect::outside::{Recorded, RunningTree, Tree};
use crate::model::error::{Error, Result};
use crate::model::{Mode, Module};
use crate::symbols::{Detail, Program};
use crate::target::{Image, OtherProcess};

/// Settings from the command's environment, as far as they say how a dump is taken and stored.
fn settings() -> Result<Settings> {
    let is_about_a_service = |name: &str| {
        let starts = [
            "ENABLED",
            "SERVICE",
            "RECORD",
            "RECENT",
            "WATCH",
            "DUMP_WHEN",
            "USR",
            "HTTP",
            "PYROSCOPE",
            "SIGNAL_WAITING",
        ];
        name.strip_prefix("SIGDUMP_").is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    let mut settings = Settings::default();
    settings.apply(std::env::vars_os().filter(|(name, _)| !is_about_a_service(&name.to_string_lossy()))).1?;
    settings.finish().map(|()| settings)
}

/// A dumper that looks at the process `pid`. Its dumps go to `directory`, or where the command's variables say. `name` serves if the
/// executable's is not to be had. With `needs_memory`, a process that we may not read is refused. `offered` has
/// debug files by their build ids.
pub(crate) fn dumper(
    pid: i32,
    name: &str,
    needs_memory: bool,
    offered: BTreeMap<String, PathBuf>,
    directory: Option<&Path>,
) -> Result<Arc<Core>> {
    crate::sys::native::other::raise_descriptor_limit();
    let mut target = OtherProcess::open(pid, &Arc::default()).map_err(Error::Failed)?;
    target.offered = offered;
    if needs_memory {
        target.check_memory().map_err(Error::Failed)?;
    }
    let executable = target.executable().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
    // One file may serve as several programs, each started through a link with a name of its own.
    let service = executable
        .filter(|full| full.starts_with(name) || name.is_empty())
        .map_or(name.to_owned(), Into::into);
    dumper_of(Subject::Other(Arc::new(target)), service, directory)
}

pub(super) fn dumper_of(subject: Subject, service: String, directory: Option<&Path>) -> Result<Arc<Core>> {
    let mut settings = settings()?;
    (settings.subject, settings.service) = (subject, service);
    if let Some(directory) = directory {
        (settings.store.directory, settings.store.is_default) = (directory.to_owned(), false);
    }
    logger::silence();
    Ok(Core::new(settings, Providers::default()))
}

/// The process's program and libraries, each with how much its own files tell. None if we may not list them.
pub(crate) fn modules(pid: i32) -> Vec<(Arc<Module>, Detail)> {
    const HEADERS_BYTES: usize = 16 << 20;
    crate::sys::native::other::raise_descriptor_limit();
    let Ok(target) = OtherProcess::open(pid, &Arc::default()) else { return Vec::new() };
    let (_loaded, table) = (target.code(), target.frame_table());
    table
        .modules
        .iter()
        .map(|module| (Arc::clone(module), Program::open(&target, module, HEADERS_BYTES).detail()))
        .collect()
}

/// Samples what the calling thread starts next, and all that descends from it.
pub(crate) struct TreeSession(Tree);

pub(crate) struct RunningTreeSession(RunningTree);

/// The profile of one program of a tree, or of several with one name.
pub(crate) struct ProgramProfile {
    pub(crate) name: String,
    /// Empty for what belongs to no one process.
    pub(crate) pids: Vec<i32>,
    pub(crate) named: Named,
}

impl TreeSession {
    /// `None` for a mode that only the library can record. `linked` gives the service's name if the
    /// library was sampling a process at some time.
    pub(crate) fn prepare(
        mode: Mode,
        linked: impl Fn(i32, SystemTime) -> Option<String> + Send + 'static,
    ) -> Option<Result<Self>> {
        let prepare = |settings: Settings| {
            Tree::prepare(mode, settings.sampling, Box::new(linked)).map_err(Error::Failed)
        };
        matches!(mode, Mode::Cpu | Mode::Wall | Mode::Lock).then(|| settings().and_then(prepare).map(Self))
    }

    pub(crate) fn start(self) -> Result<RunningTreeSession> {
        self.0.start().map(RunningTreeSession)
    }
}

impl RunningTreeSession {
    /// Call it once the processes have ended and been waited for.
    /// `has_linked` says that the library has sampled some of them.
    pub(crate) fn finish(self, has_linked: bool) -> Vec<ProgramProfile> {
        let (recorded, catalog) = self.0.finish(has_linked);
        let namer = Namer::of(&Subject::Other(Arc::new(OtherProcess::all_of(&catalog))));
        let (programs, captures): (Vec<_>, _) =
            recorded.into_iter().map(|Recorded { name, pids, capture }| ((name, pids), capture)).unzip();
        programs
            .into_iter()
            .zip(namer.profiles(captures))
            .map(|((name, pids), named)| ProgramProfile { name, pids, named })
            .collect()
    }
}
