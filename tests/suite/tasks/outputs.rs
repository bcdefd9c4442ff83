//! Tasks in the command, the log, HTTP, profiles and push.

use serde_json::Value;

use super::{ALIVE, LOCAL, MUTEX, at_rest, line_of, through};
use crate::common::pyroscope::{Mood, Server};
use crate::common::{Host, assert_has, eventually, http, output};

fn sigdump(arguments: &[&str]) -> String {
    output(&mut Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(arguments).command)
}

#[test]
fn the_command_the_log_and_http_tell_the_same() {
    let mut child =
        Host::full_debug("tasks").set("HTTP", "127.0.0.1:0").set("USR1", "tasks,profile:tasks").start();
    at_rest(&mut child);
    let (pid, before) = (child.pid().to_string(), child.snapshots().pop().unwrap());
    let before = before.to_str().unwrap();
    let charge = format!("tasks::charge at src/bin/tasks.rs:{}", line_of("charge"));
    let parts = [
        &*format!("25 tasks of tasks::charge waiting for a {MUTEX} at 0x"),
        &charge,
        "holds a tokio::sync::Mutex",
        "a timer that ends in",
    ];
    assert_has(sigdump(&["tasks", &pid]), &parts);
    assert_has(sigdump(&["tasks", before]), &parts);
    assert_has(sigdump(&["show", before]), &parts);
    assert!(!sigdump(&["tasks", before]).contains("mutex.rs"));
    assert_has(
        sigdump(&["tasks", "--all-frames", before]),
        &["tokio::sync::mutex::Mutex::lock at ", "mutex.rs:"],
    );

    let printed: Value = serde_json::from_str(&sigdump(&["tasks", "--json", &pid])).unwrap();
    let served = http::request(child.http_port(), "GET", "/tasks", &[], "").json();
    for answer in [printed, served] {
        assert_eq!(through(&answer["tasks"], "checkout")[0].1["waits_on"]["kind"], MUTEX);
    }
    let scraped = http::request(child.http_port(), "GET", "/debug/pprof/tasks?debug=1", &[], "").text();
    assert_has(scraped, &["tasks::charge"]);

    child.signal(libc::SIGUSR1);
    let profile = child.wait_for_profile(1);
    assert_has(child.log(), &parts);
    assert_eq!(profile.total(), (ALIVE + LOCAL) as f64);
    let charging = |stack: &str| {
        stack.starts_with("[waiting];tasks::charge;") && stack.ends_with("[tokio::sync::Mutex]")
    };
    assert_eq!(profile.sum(charging), 25.0, "{profile:#?}");

    child.ask("idle 700");
    at_rest(&mut child);
    let changes = sigdump(&["diff", before, child.snapshots().pop().unwrap().to_str().unwrap()]);
    let first = changes.lines().find(|line| line.starts_with(".tasks")).unwrap();
    assert_has(first, &[&format!("tasks::idle at src/bin/tasks.rs:{}", line_of("idle")), "+700"]);
}

#[test]
fn the_command_says_why_there_are_none() {
    for (host, why) in [
        (Host::new("plain"), "does not use tokio"),
        (Host::full_debug("tasks").set("TASKS", "no"), "SIGDUMP_TASKS"),
    ] {
        let child = host.start();
        let ran = Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref())
            .args(["tasks", &child.pid().to_string()])
            .command
            .output()
            .unwrap();
        assert_eq!(ran.status.code(), Some(1));
        assert_has(String::from_utf8_lossy(&ran.stderr), &[why]);
    }
}

#[test]
fn tasks_are_pushed_as_a_level() {
    let server = Server::start(Mood::Well);
    let host = server.pushed_to_by(Host::full_debug("tasks")).set("PYROSCOPE_MODES", "tasks");
    let mut child = host.set("PYROSCOPE_INTERVAL", "1").start();
    eventually("two levels", || (server.total("tasks", "checkout") >= 2.0).then_some(()));
    child.finish();
    let stored = server.stored("");
    assert!(stored.iter().all(|pushed| pushed.kind == "tasks:tasks:count:tasks:count"));
    assert!(server.total("tasks", "checkout") <= stored.len() as f64);
}
