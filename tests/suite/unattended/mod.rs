//! What happens while nobody looks: stalls, slow requests, slow leaks, alerts and uploads.

mod alerts;
mod awaits;
mod stalls;

use crate::common::*;

fn service(name: &str) -> Host {
    Host::full_debug("hangs").args([name])
}

fn watched(name: &str) -> Host {
    service(name).set("WATCH", "true")
}

/// `unattended.rs:N`, for the line that has `text`.
fn line_of(text: &str) -> String {
    let source = include_str!("../../hosts/src/bin/hangs/unattended.rs");
    format!("unattended.rs:{}", 1 + source.lines().position(|line| line.contains(text)).unwrap())
}

#[test]
fn a_slow_leak_has_its_keeper_in_one_snapshot() {
    let child = watched("slow-leak").start();
    let pid = child.pid().to_string();
    // The watch reads the keepers once 4 MiB are gained, and the finding needs further growth.
    let resident = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap().to_owned();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    };
    let at_first = resident();
    eventually("the leak", || (resident() > at_first + 45).then_some(()));
    child.signal(libc::SIGUSR2);
    let snapshot = child.wait_for_snapshot(1);
    let trend = &snapshot["memory_trend"];
    assert!(trend["readings"].as_array().unwrap().len() >= 10, "{trend:#}");
    assert_eq!(snapshot["findings"][0]["code"], "memory-retained", "{trend:#}");
    assert_has(&snapshot["findings"][0]["summary"], &["Site.visits", "and gained "]);
    let shown = crate::cli::ok(&["show", child.snapshots()[0].to_str().unwrap()]);
    assert_has(shown, &["memory-retained: Site.visits"]);
}

#[test]
fn each_dump_is_handed_to_the_host_even_after_its_callback_has_panicked() {
    let mut child = service("uploads").set("USR1", "profile:cpu:100ms").start();
    child.signal(libc::SIGUSR2);
    let bytes = || child.snapshots()[0].metadata().unwrap().len();
    assert_has(
        child.wait_for("call 1: "),
        &["Snapshot by Some(\"SIGUSR2\")", &format!("with {} bytes", bytes())],
    );
    child.wait_for("on_dump has panicked");
    child.signal(libc::SIGUSR1);
    assert_has(child.wait_for("call 2: "), &["Profile by Some(\"SIGUSR1\")"]);

    child.signal(libc::SIGABRT);
    child.wait();
    let next = service("uploads").dir(&child.dumps).start();
    assert_has(next.wait_for("call 1: "), &["Crash by "]);
}
