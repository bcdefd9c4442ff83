//! Looking at a process from outside, where the library does not answer.
//!
//! The command then runs a dumper of its own, and answers its own requests over a pair of sockets.
//! So each verb is the same either way. One run of the command looks at one process, and decides
//! once how: a service that dies during `diagnose` is not looked for a second way.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::client::{GreetedService, about_process};
use super::processes::OtherProcess;
use super::{CommandResult, output};
use crate::agent::Core;
use crate::sys::sync::Lock;

static WAY: std::sync::LazyLock<Lock<Way>> = std::sync::LazyLock::new(Lock::default);

#[derive(Default)]
enum Way {
    #[default]
    Library,
    Undecided(Wish),
    Outside {
        core: Arc<Core>,
        process: OtherProcess,
        scratch: Option<TempDir>,
    },
}

/// What a verb needs of a look from outside.
pub(super) struct Wish {
    pub(super) is_forced: bool,
    /// Figures need no right to the process, and a profile checks for those that its mode needs.
    pub(super) needs_memory: bool,
    /// The dump goes only there.
    pub(super) output: Option<PathBuf>,
}

pub(super) fn allow(wish: Wish) {
    *WAY.lock() = Way::Undecided(wish);
}

/// The wish, if this is the verb's first connection and it may look from outside.
pub(super) fn take_wish() -> Option<Wish> {
    let mut way = WAY.lock();
    match std::mem::take(&mut *way) {
        Way::Undecided(wish) => return Some(wish).filter(|wish| cfg!(outside) || wish.is_forced),
        decided => *way = decided,
    }
    None
}

/// Whether dumps are stored only until they have been copied to `-o`.
pub(super) fn keeps_no_files() -> bool {
    matches!(*WAY.lock(), Way::Outside { scratch: Some(_), .. })
}

pub(super) fn end() {
    *WAY.lock() = Way::Library;
    #[cfg(outside)]
    crate::sys::native::other::pause::finish();
}

/// `why` says why the library is not asked, unless the user has asked for this.
pub(super) fn begin(process: OtherProcess, wish: &Wish, why: Option<&str>) -> CommandResult<GreetedService> {
    let scratch = wish.output.as_deref().map(scratch_directory).transpose()?;
    let core = open(&process, wish, scratch.as_ref().map(TempDir::path))
        .map_err(|error| about_process(&process, &error))?;
    let cause = why.map_or(String::new(), |why| format!(", as {}", why.split("; ").next().unwrap_or(why)));
    output::note(format_args!(
        "looking at {} (pid {}) from outside{cause}; state, heap and labels are missing",
        core.settings.service, process.pid
    ));
    *WAY.lock() = Way::Outside { core, process, scratch };
    connect().unwrap_or_else(|| Err("the look from outside has ended".into()))
}

fn scratch_directory(output: &Path) -> CommandResult<TempDir> {
    let beside =
        || tempfile::Builder::new().prefix(".sigdump").tempdir_in(output.parent().unwrap_or(Path::new("")));
    Ok(tempfile::tempdir()
        .or_else(|_| beside())
        .map_err(|error| format!("cannot make a temporary directory: {error}; set TMPDIR"))?)
}

#[cfg(outside)]
fn open(process: &OtherProcess, wish: &Wish, directory: Option<&Path>) -> Result<Arc<Core>, String> {
    if process.pid == std::process::id() as i32 {
        return Err("that is this command itself".to_owned());
    }
    Core::outside(process.pid, &process.name, wish.needs_memory, directory).map_err(|error| error.to_string())
}

#[cfg(not(outside))]
fn open(_: &OtherProcess, _: &Wish, _: Option<&Path>) -> Result<Arc<Core>, String> {
    Err("looking from outside needs Linux on x86-64 or aarch64".to_owned())
}

/// A new connection to the command's own dumper, if it has one.
#[cfg(outside)]
pub(super) fn connect() -> Option<CommandResult<GreetedService>> {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixStream;

    use crate::agent::answer;

    let Way::Outside { core, process, .. } = &*WAY.lock() else { return None };
    let (hello, core) = (answer::hello(core), Arc::clone(core));
    let connected = UnixStream::pair().and_then(|(ours, its)| {
        let serve = move || {
            let request = serde_json::from_str(&BufReader::new(&its).lines().next()?.ok()?).ok()?;
            its.set_nonblocking(true).ok().map(|()| answer::serve(&core, &its, request))
        };
        crate::sys::thread::spawn("command", serve)
            .map(|_| GreetedService::from_outside(hello, process.clone(), ours))
    });
    Some(connected.map_err(|error| format!("cannot start a thread: {error}").into()))
}

#[cfg(not(outside))]
pub(super) fn connect() -> Option<CommandResult<GreetedService>> {
    None
}
