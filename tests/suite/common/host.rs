//! Starting the programs in `tests/hosts`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::builds::{build, emulated, packed, without_debug_information};
use super::turns::take_turn;
use super::{Child, output};

/// The ordinary user that children run as, if one is asked for.
pub fn test_uid() -> Option<u32> {
    std::env::var("TEST_UID").ok().map(|uid| uid.parse().unwrap())
}

/// A temporary directory that children can write to.
pub fn scratch_dir() -> TempDir {
    take_turn();
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    chown(&directory, test_uid(), test_uid()).unwrap();
    directory
}

/// A program that is about to be started, with a directory of its own.
pub struct Host {
    pub command: Command,
    /// Holds a copy of the program, and is its `TMPDIR`.
    pub home: Arc<TempDir>,
    pub executable: PathBuf,
    dumps: PathBuf,
}

impl Host {
    /// A default release build.
    pub fn new(name: &str) -> Self {
        Self::at(&without_debug_information(&build(name, &["--release"])))
    }

    /// The same for a program that has jemalloc or mimalloc from their crates.
    pub fn with_other_allocator(name: &str) -> Self {
        Self::at(&without_debug_information(&build(name, &["--release", "--features", "other-allocators"])))
    }

    /// A release build with all debug information of the program's own crate, which has the types
    /// of its tasks. That takes far less time than `debug = true` for every dependency.
    /// With `TEST_PACKED`, it is packed.
    pub fn full_debug(name: &str) -> Self {
        if std::env::var_os("TEST_PACKED").is_some() {
            Self::packed(name)
        } else {
            Self::at(&build(name, &["--release"]))
        }
    }

    pub fn packed(name: &str) -> Self {
        Self::at(&packed(&build(name, &["--release"])))
    }

    pub fn debug(name: &str) -> Self {
        Self::at(&build(name, &[]))
    }

    /// A debug build with `panic = "abort"`. The program's own crate decides that for the whole
    /// executable, so its dependencies are not built again.
    pub fn aborting(name: &str) -> Self {
        Self::at(&build(name, &["--", "-Cpanic=abort", "-Cdebuginfo=0", "-Cstrip=debuginfo"]))
    }

    /// Its dumps go to `dumps` in its home, and its profiles are written as folded stacks too.
    pub fn at(program: &Path) -> Self {
        // The command is copied hundreds of times, and most of its 200 MB are debug information.
        let is_the_command = option_env!("CARGO_BIN_EXE_sigdump").is_some_and(|command| program == command);
        let program = &if is_the_command { without_debug_information(program) } else { program.to_owned() };
        let home = scratch_dir();
        let executable = home.path().join(program.file_name().unwrap());
        // A copy by another process: a descriptor of ours could leak into a sibling's `fork`,
        // and make the program "busy" when it is started.
        output(Command::new("cp").arg(program).arg(&executable));
        fs::set_permissions(&executable, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command =
            Command::new(emulated().map_or(executable.clone(), |arch| format!("qemu-{arch}").into()));
        command.args(emulated().map(|_| &executable));
        let inherited = std::env::vars_os()
            .map(|(name, _)| name)
            .filter(|name| name.to_string_lossy().starts_with("SIGDUMP_") || name == "DEBUGINFOD_URLS");
        inherited.for_each(|name| _ = command.env_remove(name));
        command.current_dir(&home).env("TMPDIR", home.path()).env("RUST_BACKTRACE", "0");
        // Whatever started the tests may have left descriptors open, or SIGINT ignored.
        let start_afresh = || {
            (3..1024).for_each(|fd| _ = unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) });
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            Ok(())
        };
        unsafe { command.pre_exec(start_afresh) };
        if let Some(uid) = test_uid() {
            command.uid(uid).gid(uid);
        }
        let dumps = home.path().join("dumps");
        Self { command, home: Arc::new(home), executable, dumps: dumps.clone() }
            .dir(&dumps)
            .set("FORMATS", "pprof,html,folded")
    }

    pub fn args<S: AsRef<OsStr>>(mut self, arguments: impl IntoIterator<Item = S>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets `SIGDUMP_<name>`.
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(format!("SIGDUMP_{name}"), value);
        self
    }

    pub fn dir(mut self, directory: &Path) -> Self {
        self.dumps = directory.to_owned();
        self.set("DIR", directory)
    }

    pub fn spawn(self) -> Child {
        Child::spawn(self.command, self.home, self.dumps)
    }

    /// Spawns it, and waits until it says `ready`.
    #[track_caller]
    pub fn start(self) -> Child {
        let child = self.spawn();
        child.wait_for_line("ready", 1, |line| line == "ready");
        child
    }
}
