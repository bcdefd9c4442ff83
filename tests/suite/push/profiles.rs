//! What is pushed, and that it adds up.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use crate::common::pyroscope::{Mood, Server};
use crate::common::{Child, Host, eventually, for_longer_if_noisy, go_pprof, near, output, run_alone};

#[test]
fn each_mode_has_its_profile_type_and_allocations_are_deltas() {
    let server = Server::start(Mood::Well);
    let mut child = server.host().set("PYROSCOPE_MODES", "cpu, Wall, lock,alloc,heap").start();
    for command in ["contend", "hoard 3", "crunch 0.5"] {
        child.ask(command);
    }
    let hoarded = f64::from(3 * (32 << 20));
    eventually("three heap levels", || (server.total("inuse_space", "hoard") >= 3.0 * hoarded).then_some(()));
    child.finish();

    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(server.stored("").into_iter().map(|pushed| pushed.kind))),
        [
            "memory:alloc_space:bytes:space:bytes",
            "memory:inuse_space:bytes:space:bytes",
            "mutex:delay:nanoseconds:contentions:count",
            "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
            "wall:wall:nanoseconds:wall:nanoseconds",
        ]
    );
    near("allocated bytes", server.total("alloc_space", "hoard"), hoarded, 100.0).unwrap();
    assert!(server.total("process_cpu", "crunch") > 0.0 && server.total("wall", "crunch") > 0.0);
    let (waited, watched) = (server.total("mutex", "wait_for_lock"), server.stored("mutex"));
    assert!(waited > 0.0 && waited / 1e9 <= 1.05 * watched.iter().map(|pushed| pushed.duration).sum::<f64>());
    assert_eq!(server.total("", "thread="), 0.0);
    let stored = server.stored("");
    assert_eq!(BTreeSet::from_iter(stored.iter().map(|pushed| &pushed.id)).len(), stored.len());
    child.wait_for(&format!("stopped; {} profiles pushed, 0 dropped", stored.len()));
}

/// Works for `seconds`, a third of it under a signalled profile in the same mode.
fn compare_with_the_clock(mode: &str, seconds: f64, interval: f64) -> Result<(), String> {
    let server = Server::start(Mood::Well);
    let host = server.host().set("PYROSCOPE_MODES", mode).set("PYROSCOPE_INTERVAL", interval.to_string());
    let mut child = host.set("MODE", mode).set("DURATION", (seconds / 3.0).to_string()).start();
    let (began, mut worked) = (Instant::now(), 0.0);
    let mut work_until = |child: &mut Child, time: f64| {
        while began.elapsed().as_secs_f64() < time {
            child.ask("crunch 0.1");
            worked += 0.1;
        }
    };
    work_until(&mut child, seconds / 3.0);
    child.signal(libc::SIGUSR1);
    work_until(&mut child, seconds);
    assert!(child.wait_for_profile(1).under("crunch") > 0.0);
    let clock = child.ask("cpu").as_f64().unwrap();
    child.finish();

    for pair in server.stored("").windows(2) {
        near("a window's start", pair[1].start, pair[0].start + pair[0].duration, seconds / 60.0)?;
    }
    let (pushed, named) = (server.total("cpu", "") / 1e9, server.total("cpu", "crunch") / 1e9);
    println!("{mode}: {pushed:.3}s pushed of {clock:.3}s; {named:.3}s of {worked:.1}s in the workload");
    near("pushed CPU time", pushed, clock, 0.05 * clock)?;
    near("the workload's CPU time", named, worked, 0.05 * worked)
}

#[test]
fn cpu_time_matches_the_clock_around_a_signalled_profile() {
    run_alone();
    for_longer_if_noisy(3.0, |seconds| compare_with_the_clock("cpu", seconds, seconds / 6.0));
}

#[test]
fn so_does_that_of_itimer() {
    run_alone();
    for_longer_if_noisy(3.0, |seconds| compare_with_the_clock("itimer", seconds, seconds / 6.0));
}

#[test]
#[ignore = "needs a minute"]
fn cpu_time_matches_the_clock_over_a_minute() {
    compare_with_the_clock("cpu", 60.0, 10.0).unwrap();
}

#[test]
fn the_last_window_is_pushed_at_shutdown_and_at_exit_with_deep_stacks_cut() {
    for shuts_down in [true, false] {
        let server = Server::start(Mood::Well);
        let mut child = server.host().set("PYROSCOPE_INTERVAL", "10m").start();
        child.ask("deep 0.3");
        if shuts_down {
            child.ask("shutdown");
        } else {
            child.finish();
        }
        let [pushed] = &server.stored("")[..] else { panic!("{}", child.log()) };
        let deep = Vec::from_iter(pushed.stacks.iter().filter(|(stack, _)| stack.contains("crunch")));
        assert!(!deep.is_empty() && deep.iter().all(|(stack, _)| stack.starts_with("[truncated];")));
    }
}

#[test]
fn labels_name_the_host_and_tell_processes_apart() {
    let server = Server::start(Mood::Well);
    for _ in 0..2 {
        let host =
            server.host().set("LABELS", "app.kubernetes.io/name=a\"b,9=é").set("PYROSCOPE_INTERVAL", "10m");
        let mut child = host.set("PYROSCOPE_THREAD_LABEL", "yes").start();
        child.ask("crunch 0.2");
        child.finish();
    }
    let [first, second] = &server.stored("")[..] else { panic!("not two pushes") };
    let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let values = ["service_name", "hostname", "app_kubernetes_io_name", "_9"].map(|name| &first.labels[name]);
    assert_eq!(values, ["shop", hostname.trim(), "a\"b", "é"]);
    assert_ne!(first.labels["instance_id"], second.labels["instance_id"]);
    assert!(server.total("cpu", "thread=push_service;") > 0.0);
}

#[test]
fn a_mode_that_cannot_record_does_not_stop_the_others() {
    let server = Server::start(Mood::Well);
    let host = Host::new("plain").set("PYROSCOPE_URL", format!("http://localhost:{}/", server.port));
    let mut child = host.set("PYROSCOPE_MODES", "heap,wall").start();
    child.finish();
    assert!(child.wait_for("heap is not pushed").contains("#[global_allocator]"));
    assert_eq!(server.stored("wall")[0].labels["service_name"], "plain");
}

#[test]
#[ignore = "needs protoc and go"]
fn protoc_decodes_the_request_and_pprof_reads_the_profile() {
    let server = Server::start(Mood::Well);
    let host = server.host().set("PYROSCOPE_MODES", "cpu,wall,lock,alloc,heap");
    let mut child = host.set("PYROSCOPE_INTERVAL", "10m").start();
    for command in ["contend", "hoard 1", "crunch 0.5"] {
        child.ask(command);
    }
    child.finish();
    let file = child.home.path().join("pushed");
    let functions = ["crunch", "crunch", "wait_for_lock", "hoard", "hoard"];
    assert_eq!(server.stored("").len(), functions.len());
    for ((request, pushed), function) in server.requests(5).iter().zip(server.stored("")).zip(functions) {
        fs::write(&file, &request.body).unwrap();
        let mut protoc = Command::new("protoc");
        protoc.args(["--decode=push.v1.PushRequest", "--proto_path=tests/suite/push", "push.proto"]);
        let decoded = output(protoc.stdin(File::open(&file).unwrap()));
        assert!(decoded.contains("name: \"service_name\"\n    value: \"shop\""), "{decoded}");
        assert!(
            decoded.contains(&format!("ID: \"{}\"", pushed.id))
                && decoded.contains("raw_profile: \"\\037\\213")
        );
        fs::write(&file, &pushed.raw_profile).unwrap();
        let top = go_pprof(&["-top", file.to_str().unwrap()]);
        assert!(top.contains(&format!("push_service::{function}")), "{top}");
    }
}
