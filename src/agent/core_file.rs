//! The command's own dumper, looking at a core file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::settings::Settings;
use super::{Core, Namer, crash, outside};
use crate::collect::{Subject, core_threads};
use crate::model::error::{Error, Result};
use crate::model::snapshot::Header;
use crate::model::{Module, text};
pub(crate) use crate::target::UnmatchedCore;

/// A dumper for the core file at `path`. `offered` gives the files that were found for a module, the most informative
/// first. Dumps go to `directory`, or where the command's variables say.
pub(crate) fn dumper(
    core: UnmatchedCore,
    path: &Path,
    offered: &dyn Fn(&Module) -> Vec<PathBuf>,
    directory: Option<&Path>,
) -> Result<Arc<Core>> {
    crate::sys::native::other::raise_descriptor_limit();
    let service = core.modules().next().map(|program| program.file_name().to_string()).unwrap_or_default();
    let core = core.with_files(path.parent().unwrap_or(Path::new("")), offered);
    let core = core.map_err(|why| Error::Failed(format!("{} {why}", path.display())))?;
    outside::dumper_of(Subject::Core(Arc::new(core)), service, directory)
}

/// Gives a core file's dump the time and the crash of the dead process, and removes the facts about this machine.
pub(super) fn amend(header: Header, settings: &Settings) -> Header {
    let Subject::Core(core) = &settings.subject else { return header };
    let mut crash = core_threads::crash_of_core(core);
    if let Some(crash) = &mut crash {
        crash::name(crash, &mut [], &settings.own, &Namer::of(&settings.subject));
    }
    Header { time: text::time(core.written), hostname: None, labels: Default::default(), crash, ..header }
}
