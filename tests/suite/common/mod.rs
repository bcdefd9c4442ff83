//! The harness: real child processes, real signals, real files, and a deadline on every wait.
//!
//! The children are the programs in `tests/hosts`. Where the tests run as root, setting
//! `TEST_UID` runs the children as that ordinary user. `TEST_QEMU=aarch64` emulates them, `TEST_MUSL=1`
//! builds them for musl, and `TEST_PACKED=1` packs those that have debug information.
#![allow(dead_code, unsafe_code, unreachable_pub, unused_imports, clippy::undocumented_unsafe_blocks)]

pub mod browser;
mod builds;
mod child;
mod host;
pub mod http;
mod measure;
#[cfg(feature = "pyroscope")]
pub mod pyroscope;
mod renamed;
mod seccomp;
mod stacks;
mod turns;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub use builds::{build, build_hosts, c_compiler, cargo, is_musl};
pub use child::Child;
pub use host::{Host, scratch_dir, test_uid};
pub use measure::{for_longer_if_noisy, near};
pub use seccomp::listed_calls;
pub use stacks::{Stacks, is_wrongly_cut};
pub use turns::run_alone;

/// No wait lasts longer. It is long because the machine may be busy.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// For a state that lasts once it is reached. A dump is read part by part, so the first one that
/// shows the state may have parts from before it. This gives a later one.
#[track_caller]
pub fn settled<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    eventually(what, &mut probe);
    eventually(what, probe)
}

/// What stands under a heading of a page of the manual, up to the next heading.
#[track_caller]
pub fn section(page: &str, heading: &str) -> String {
    let text =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    let (_, rest) = text.split_once(&format!("\n{heading}\n")).unwrap_or_else(|| panic!("no {heading}"));
    rest.split("\n##").next().unwrap().to_owned()
}

/// The words in backquotes.
pub fn quoted(text: &str) -> Vec<String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[track_caller]
pub fn read_json(path: impl AsRef<Path>) -> serde_json::Value {
    let path = path.as_ref();
    serde_json::from_slice(&std::fs::read(path).unwrap())
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    turns::take_turn();
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// What `go tool pprof` prints with these arguments.
#[track_caller]
pub fn go_pprof(arguments: &[&str]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    output(Command::new("go").args(["tool", "pprof"]).args(arguments).env("PPROF_TMPDIR", scratch.path()))
}

/// Builds a shared library whose `enter` spins in a function of this name, then calls back.
pub fn library(directory: &Path, file: &str, function: &str) -> String {
    let (source, path) = (directory.join("library.c"), directory.join(file));
    let code = format!(
        "__attribute__((noinline)) void {function}(unsigned long rounds, void (*back)(void)) {{
             for (volatile unsigned long round = 0; round < rounds; round++) {{}}
             back();
             __asm__ volatile(\"\");
         }}
         void enter(unsigned long rounds, void (*back)(void)) {{ {function}(rounds, back); __asm__ volatile(\"\"); }}"
    );
    std::fs::write(&source, code).unwrap();
    output(c_compiler().args(["-O1", "-shared", "-fPIC", "-o"]).args([&path, &source]));
    path.to_str().unwrap().to_owned()
}

/// The first thread of this name in a snapshot.
#[track_caller]
pub fn thread<'a>(snapshot: &'a serde_json::Value, name: &str) -> &'a serde_json::Value {
    let found = snapshot["threads"].as_array().unwrap().iter().find(|thread| thread["name"] == name);
    found.unwrap_or_else(|| panic!("no thread {name} in {snapshot:#}"))
}

/// A thread's functions, the innermost first, with `;` between them.
pub fn functions(thread: &serde_json::Value) -> String {
    let frames = thread["stack"].as_array().into_iter().flatten();
    frames.map(|frame| frame["function"].as_str().unwrap()).collect::<Vec<_>>().join(";")
}

/// Asserts that a text, or the JSON of a value, holds each of the parts.
#[track_caller]
pub fn assert_has(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {}", &text[..text.floor_char_boundary(6000)]);
    }
}
