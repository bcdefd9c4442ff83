//! Each finding is provoked in a real service, and healthy services get none.

#[cfg(feature = "cli")]
mod chains;
mod figures;
mod healthy;
mod tasks;
mod threads;

use std::time::Duration;

use serde_json::Value;

use crate::common::*;

/// A service that has obeyed `commands`.
fn started(host: Host, commands: &[&str]) -> Child {
    let mut child = host.start();
    commands.iter().for_each(|command| _ = child.ask(command));
    child
}

/// Without debug information.
fn plain() -> Host {
    Host::new("faults")
}

fn with_lines() -> Host {
    Host::full_debug("faults")
}

fn codes(dump: &Value) -> Vec<&str> {
    dump["findings"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

fn with_code<'a>(dump: &'a Value, code: &str) -> Option<&'a Value> {
    dump["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == code)
}

/// No finding needs a wait of more than a second. The rest allows for a wait's length being a lower bound.
const LONG_ENOUGH: Duration = Duration::from_millis(1250);

/// As [`finding_now`], once the service's threads have been stuck for long enough.
#[track_caller]
fn wait_for_finding(child: &mut Child, code: &str) -> (Value, String) {
    child.wait_until_still_for(LONG_ENOUGH);
    finding_now(child, code)
}

/// One snapshot, and the summary of its finding with this code. There is no second try, because
/// somebody who is told of nothing does not ask again.
#[track_caller]
fn finding_now(child: &mut Child, code: &str) -> (Value, String) {
    let snapshot = child.snapshot();
    let Some(finding) = with_code(&snapshot, code) else { panic!("no {code} in {snapshot:#}") };
    assert!(finding["evidence"][0].is_string() && finding["advice"] != "", "{finding}");
    let summary = finding["summary"].as_str().unwrap().to_owned();
    (snapshot, summary)
}

/// The JSON of a `diagnose`, between whose two looks the service obeys `command`.
#[cfg(feature = "cli")]
fn diagnosis_round(child: &mut Child, command: &str) -> Value {
    let pid = child.pid().to_string();
    std::thread::scope(|scope| {
        let diagnosis = scope.spawn(|| crate::cli::json(&["diagnose", &pid]));
        // The sampling begins once the first look has been taken.
        let timers = || std::fs::read_to_string(format!("/proc/{pid}/timers")).unwrap();
        eventually("the sampling", || (!timers().is_empty()).then_some(()));
        child.ask(command);
        diagnosis.join().unwrap()
    })
}

/// The `.meta.json` of a new profile.
#[track_caller]
fn profile_meta(child: &mut Child, mode: &str, seconds: f64) -> Value {
    let dump = child.ask(&format!("profile {mode} {seconds}"));
    read_json(dump["files"][0].as_str().unwrap().replace(".pb.gz", ".meta.json"))
}

/// `faults.rs:N`, for the first line that has `text` from where `function` begins.
#[track_caller]
fn line_of(function: &str, text: &str) -> String {
    format!(
        "faults.rs:{}",
        line_in(include_str!("../../hosts/src/bin/counted_tokio/faults.rs"), function, text)
    )
}

#[track_caller]
fn line_in(source: &str, function: &str, text: &str) -> u64 {
    let mut from_function =
        source.lines().zip(1..).skip_while(|(line, _)| !line.contains(&format!("fn {function}(")));
    from_function.find(|(line, _)| line.contains(text)).unwrap().1
}
