//! Crashes leave a report, and the process dies as it would have.

mod contained;
mod halting;
mod hard_cases;
mod history;
mod host_code;
mod kinds;
mod other_handlers;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::*;

fn host() -> Host {
    Host::new("crashes")
}

/// The same host again, with the dump directory of `earlier`.
fn next_run(earlier: &Child) -> Host {
    host().dir(&earlier.dumps)
}

fn reports(child: &Child) -> Vec<PathBuf> {
    let is_report = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("crash-");
    child.files(".json").into_iter().filter(is_report).collect()
}

#[track_caller]
fn dies_of(child: &mut Child, signal: i32) {
    assert_eq!(child.wait().signal(), Some(signal), "{}", child.log());
}

/// The only report, once the child has died of `signal`.
#[track_caller]
fn report(child: &mut Child, signal: i32) -> Value {
    dies_of(child, signal);
    let [path] = &reports(child)[..] else {
        panic!("not one report: {:?}\n{}", child.files(""), child.log())
    };
    read_json(path)
}

/// As [`report`], after a command that crashes.
#[track_caller]
fn crash(child: &mut Child, command: &str, signal: i32) -> Value {
    child.send(command);
    report(child, signal)
}

fn count_named(report: &Value, name: &str) -> usize {
    report["threads"].as_array().unwrap().iter().filter(|thread| thread["name"] == name).count()
}

fn count_standing_by(report: &Value) -> usize {
    let threads = report["threads"].as_array().unwrap().iter();
    threads.filter(|thread| thread["stack"].is_array() && functions(thread).contains("stand_by")).count()
}

#[cfg(feature = "cli")]
fn sigdump<S: AsRef<std::ffi::OsStr>>(arguments: impl IntoIterator<Item = S>) -> Host {
    Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(arguments)
}
