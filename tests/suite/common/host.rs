//! Building and starting the programs in `tests/hosts`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use tempfile::TempDir;

use super::{Child, output};

/// The ordinary user that children run as, if one is asked for.
pub fn test_uid() -> Option<u32> {
    std::env::var("TEST_UID").ok().map(|uid| uid.parse().unwrap())
}

/// The architecture that children are built for and emulated as, if one is asked for.
fn emulated() -> Option<String> {
    std::env::var("TEST_QEMU").ok()
}

/// The C compiler for what children load.
pub fn c_compiler() -> Command {
    Command::new(emulated().map_or("cc".to_owned(), |arch| format!("{arch}-linux-gnu-gcc")))
}

/// A temporary directory that children can write to.
pub fn scratch_dir() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    chown(&directory, test_uid(), test_uid()).unwrap();
    directory
}

/// Cargo, as a shell in the checkout would start it.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo gave us these, and `ring` is built again whenever they change. Without them, a host
    // that was built from a shell is up to date here too.
    let is_about_us =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
    let names = std::env::vars_os().map(|(name, _)| name);
    names.filter(|name| is_about_us(&name.to_string_lossy())).for_each(|name| _ = cargo.env_remove(name));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo
}

/// Builds in the hosts' package, and returns cargo's messages, each a line of JSON. What follows a
/// `--` goes to the compiler, for the program alone.
pub fn build_hosts(arguments: &[&str]) -> String {
    let mut cargo = cargo();
    cargo.arg(if arguments.contains(&"--") { "rustc" } else { "build" });
    cargo.args(["--quiet", "--message-format=json-render-diagnostics", "-p", "sigdump-hosts"]);
    cargo.args(emulated().map(|arch| format!("--target={arch}-unknown-linux-gnu")));
    output(cargo.args(arguments))
}

/// Builds a program with these further arguments to cargo, once, and returns its path.
pub fn build(name: &str, arguments: &[&str]) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let mut built = BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let path = built.entry(format!("{name} {arguments:?}")).or_insert_with(|| {
        let messages = build_hosts(&[&["--bin", name], arguments].concat());
        let executable = |line: &str| {
            Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
        };
        let built: PathBuf = messages.lines().find_map(executable).unwrap();
        // The next build of the program with other flags takes this one's place.
        let flags = arguments.concat().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let kept = built.with_file_name(format!("kept-{flags}")).join(name);
        fs::create_dir_all(kept.parent().unwrap()).unwrap();
        output(Command::new("ln").arg("-f").args([&built, &kept]));
        kept
    });
    path.clone()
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
        Self::at(&build(name, &["--release"]))
    }

    /// A release build with all debug information of the program's own crate, which has the types
    /// of its tasks. That takes far less time than `debug = true` for every dependency.
    pub fn full_debug(name: &str) -> Self {
        Self::at(&build(name, &["--release", "--", "-Cdebuginfo=2", "-Cstrip=none"]))
    }

    pub fn debug(name: &str) -> Self {
        Self::at(&build(name, &[]))
    }

    /// Its dumps go to `dumps` in its home, and its profiles are written as folded stacks too.
    pub fn at(program: &Path) -> Self {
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
            .filter(|name| name.to_string_lossy().starts_with("SIGDUMP_"));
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
