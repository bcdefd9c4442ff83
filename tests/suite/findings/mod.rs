//! Each finding is provoked in a real service, and healthy services get none.

mod figures;
mod healthy;
mod tasks;
mod threads;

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

/// The first snapshot with a finding of this code, and that finding's summary.
#[track_caller]
fn wait_for_finding(child: &mut Child, code: &str) -> (Value, String) {
    let deadline = std::time::Instant::now() + DEADLINE;
    loop {
        let snapshot = child.snapshot();
        if let Some(finding) = with_code(&snapshot, code) {
            println!("{finding:#}");
            assert!(finding["evidence"][0].is_string() && finding["advice"] != "", "{finding}");
            let summary = finding["summary"].as_str().unwrap().to_owned();
            return (snapshot, summary);
        }
        assert!(std::time::Instant::now() < deadline, "no {code} in {snapshot:#}");
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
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
    let lines = include_str!("../../hosts/src/bin/counted_tokio/faults.rs").lines().zip(1..);
    let mut from_function = lines.skip_while(|(line, _)| !line.contains(&format!("fn {function}(")));
    format!("faults.rs:{}", from_function.find(|(line, _)| line.contains(text)).unwrap().1)
}
