//! Every feature works under a seccomp filter that kills for any call that the manual does not
//! list, and the usual filters allow all that it lists.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::common::*;

const MODES: [&str; 6] = ["cpu", "wall", "lock", "alloc", "heap", "itimer"];

/// A service with work for every mode, and a thread that waits for a lock.
fn start(host: Host) -> Child {
    let mut child = host.under_a_filter_that_kills().start();
    child.ask("contend");
    child.wait_until_asleep("waiter", 1);
    child
}

fn service() -> Host {
    Host::new("push_service")
}

#[test]
fn the_filter_kills() {
    let mut child = Host::new("process").under_a_filter_that_kills().start();
    // That takes the call `seccomp`.
    child.send("deny timers");
    assert_eq!(child.wait().signal(), Some(libc::SIGSYS));
}

#[test]
fn both_signals_and_an_exit_during_a_profile() {
    // A debug build needs much of the few seconds that an exit waits for a dump.
    run_alone();
    for host in [service(), Host::debug("push_service")] {
        let host = host.set("INCLUDE", "environment,command_line,smaps,mallinfo").set("HISTORY_SIZE", "1");
        let mut child = start(host.set("DURATION", "200ms").set("USR2", "snapshot,threads,log"));
        child.signal(libc::SIGUSR1);
        child.wait_for("wrote ");
        for round in 1..=2 {
            child.signal(libc::SIGUSR2);
            child.wait_for_nth("memory stats:", round);
        }
        assert_has(functions(thread(&child.snapshot(), "waiter")), &["wait_for_lock"]);
        child.ask("start cpu 200");
        child.finish();
        assert_has(child.wait_for_profile(1).message(), &["cut short"]);
    }
}

#[test]
fn each_mode_and_format_the_recent_past_and_a_shutdown() {
    let mut child = start(service().set("FORMATS", "pprof,html,svg,folded").set("RECENT", "1m"));
    for (mode, function) in
        MODES.into_iter().zip(["crunch", "crunch", "wait_for_lock", "hoard", "hoard", "crunch"])
    {
        eventually(mode, || {
            child.ask(&format!("start {mode} 200"));
            child.ask("hoard 1");
            child.ask("crunch 0.2");
            (Stacks::of(child.ask("stop")).under(function) > 0.0).then_some(())
        });
    }
    assert!(Stacks::of(child.ask("recent")).under("crunch") > 0.0);
    child.ask("history");
    child.ask("shutdown");
    child.finish();
}

#[test]
fn state_that_is_too_large_to_hold_in_memory() {
    let mut child = Host::new("state").under_a_filter_that_kills().start();
    child.ask("add megabytes more_megabytes");
    assert!(child.snapshot()["state"]["more_megabytes"].is_array());
    child.finish();
}

#[test]
fn rules_a_heartbeat_and_a_panic() {
    let rules = "rss > 1MiB; threads > 1 for 0s; fds > 1 for 0s; cpu > 99% for 1s";
    let host = Host::new("stalls").set("DUMP_WHEN", rules).set("ON_PANIC", "on").set("HISTORY_SIZE", "100");
    let mut child = host.set("MEMORY_LOG_INTERVAL", "1s").under_a_filter_that_kills().start();
    // The stacks of the threads take the private memory past the rule's threshold.
    for command in ["threads 150", "heartbeat", "stall", "panic"] {
        child.ask(command);
    }
    for trigger in ["rule rss", "rule threads", "rule fds", "heartbeat runtime", "panic"] {
        let has_it = |path| read_json(path)["trigger"].as_str().unwrap().starts_with(trigger);
        eventually(trigger, || {
            child.ask("cpu");
            child.snapshots().into_iter().any(has_it).then_some(())
        });
    }
    child.ask("resume");
    child.finish();
}

#[cfg(feature = "cli")]
fn sigdump(arguments: &[&str]) -> Host {
    Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(arguments)
}

#[cfg(feature = "cli")]
#[test]
fn the_commands_requests() {
    let mut child = start(service().set("RECENT", "1m"));
    let pid = child.pid().to_string();
    child.ask("crunch 0.2");
    for (request, expected) in [
        ("snapshot -o -", "wait_for_lock"),
        ("threads", "wait_for_lock"),
        ("memory", "rss"),
        ("profile -m lock -d 300ms -o copy.svg", "wait_for_lock"),
        ("recent", "crunch"),
        ("list", "FINISHED"),
    ] {
        assert_has(output(&mut sigdump(&[]).args(request.split(' ')).args([&pid]).command), &[expected]);
    }
    child.finish();
}

#[cfg(feature = "cli")]
#[test]
fn a_recorded_run_that_ends_or_aborts() {
    for (ending, signal) in [("exit", None), ("abort", Some(libc::SIGABRT))] {
        // The recorded program is started from here, so that the recorder is not under its filter.
        let script = "echo \"variable $SIGDUMP_RECORD\"; cat";
        let mut recorder = sigdump(&["record", "-o", "run.folded", "--", "sh", "-c", script]).spawn();
        let variable = recorder.wait_for_line("the variable", 1, |line| line.starts_with("variable "));
        let host = Host::new("cli_work").args(["first", "300", ending]).set("RECORD", &variable[9..]);
        assert_eq!(host.under_a_filter_that_kills().spawn().wait().signal(), signal);
        recorder.finish();
        assert_has(std::fs::read_to_string(recorder.home.path().join("run.folded")).unwrap(), &["first_job"]);
    }
}

#[cfg(feature = "http")]
#[test]
fn http_and_scrapes() {
    let mut child = start(service().set("HTTP", ":0").set("RECENT", "1m"));
    let port = child.http_port();
    let ask = |method: &str, path: &str, body: &str| {
        let response = http::request(port, method, path, &[], body);
        assert_eq!(response.status, 200, "{path}: {}", response.text());
        response
    };
    for (route, body) in [("/snapshots", ""), ("/profiler", r#"{"mode":"HEAP"}"#)] {
        let entry = ask("POST", route, body).json();
        ask("GET", &format!("{route}/{}", entry["outputFile"].as_str().unwrap()), "");
    }
    ask("POST", "/recent", "");
    for path in ["/", "/profiler", "/snapshots", "/threads", "/memory", "/status"] {
        ask("GET", path, "");
    }
    for path in ["profile?seconds=1", "wall?seconds=1", "heap", "allocs", "mutex", "goroutine", "symbol?0x1"]
    {
        ask("GET", &format!("/debug/pprof/{path}"), "");
    }
    child.ask("shutdown");
    child.finish();
}

#[cfg(feature = "pyroscope")]
fn push_to(server: &pyroscope::Server, host: Host) {
    let mut child = start(host.set("PYROSCOPE_MODES", "cpu,wall,lock,alloc,heap"));
    eventually("a push of CPU time", || {
        child.ask("crunch 0.1");
        (server.total("process_cpu", "crunch") > 0.0).then_some(())
    });
    child.finish();
}

#[cfg(feature = "pyroscope")]
#[test]
fn push() {
    let server = pyroscope::Server::start(pyroscope::Mood::Well);
    push_to(&server, server.host());
}

#[cfg(feature = "pyroscope")]
#[test]
#[ignore = "needs openssl"]
fn push_with_tls_to_a_name() {
    let directory = scratch_dir();
    let server = crate::push::credentials::tls_server(directory.path());
    let host = server.host().set("PYROSCOPE_URL", format!("https://localhost:{}", server.port));
    push_to(&server, host.set("PYROSCOPE_CA_FILE", directory.path().join("ca.pem")));
}

fn assert_allows_our_calls(allowed: &BTreeSet<String>) {
    assert!(!allowed.contains("perf_event_open"), "this is not the usual filter");
    assert_eq!(Vec::from_iter(listed_calls().difference(allowed)), [""; 0]);
}

#[test]
#[ignore = "needs systemd"]
fn systemds_filter_for_services_allows_every_listed_call() {
    let (mut pending, mut allowed) = (vec!["@system-service".to_owned()], BTreeSet::new());
    while let Some(name) = pending.pop() {
        if allowed.insert(name.clone()) && name.starts_with('@') {
            let members = output(Command::new("systemd-analyze").args(["syscall-filter", &name]));
            pending.extend(members.lines().map(|line| line.trim().to_owned()));
        }
    }
    assert_allows_our_calls(&allowed);
}

/// This profile is Podman's and CRI-O's, which is derived from Docker's.
#[test]
#[ignore = "needs golang-github-containers-common"]
fn the_default_profile_of_containers_allows_every_listed_call() {
    let profile = read_json("/usr/share/containers/seccomp.json");
    let is_for_all = |rule: &&serde_json::Value| {
        rule["action"] == "SCMP_ACT_ALLOW" && rule["includes"].get("caps").is_none()
    };
    let rules = profile["syscalls"].as_array().unwrap().iter().filter(is_for_all);
    let names = rules.flat_map(|rule| rule["names"].as_array().unwrap());
    assert_allows_our_calls(&names.map(|name| name.as_str().unwrap().to_owned()).collect());
}
