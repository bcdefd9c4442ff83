//! The main job, the settings, and a dumper's life: early, late and many signals.

mod neighbours;

use std::os::unix::fs::PermissionsExt;

use crate::common::*;
use libc::{SIGUSR1, SIGUSR2};
use serde_json::json;

#[test]
fn the_two_signals_write_a_profile_and_a_snapshot_and_the_log_tells_all() {
    let mut child = Host::new("plain").args(["1"]).set("DURATION", "2s").start();
    child.wait_for(&format!("plain (pid {}) writes dumps to {}", child.pid(), child.dumps.display()));
    child.wait_for(&format!("kill -USR1 {} writes a 2s cpu profile", child.pid()));
    child.wait_for(&format!("kill -USR2 {} writes a snapshot", child.pid()));

    child.signal(SIGUSR1);
    child.wait_for("SIGUSR1: cpu profile started for 2s; it ends at 20");
    let profile = child.wait_for_profile(1);
    assert!(profile.percent("plain::busy_loop") > 80.0, "{profile:?}");
    assert_eq!((&profile.dump["format"], &profile.dump["trigger"]), (&json!(1), &json!("SIGUSR1")));
    assert_has(child.wait_for(".html"), &["wrote /", "samples, 0 lost"]);
    child.wait_for("  basic::plain::busy_loop");

    child.signal(SIGUSR2);
    let snapshot = child.wait_for_snapshot(1);
    for (field, expected) in [
        ("format", json!(1)),
        ("service", json!("plain")),
        ("pid", json!(child.pid())),
        ("trigger", json!("SIGUSR2")),
        ("state", json!({ "nodes": ["a1", "a2"] })),
        ("errors", json!({})),
    ] {
        assert_eq!(snapshot[field], expected);
    }
    assert_eq!(snapshot["labels"]["hostname"], snapshot["hostname"]);
    for figure in [
        "/process/uptime_seconds",
        "/process/cpu_seconds",
        "/process/threads",
        "/process/open_fds",
        "/memory/rss_bytes",
    ] {
        assert!(snapshot.pointer(figure).unwrap().as_f64().unwrap() > 0.0, "{figure}");
    }
    assert_eq!(
        ["/memory/heap", "/process/environment", "/process/command_line"]
            .map(|left_out| snapshot.pointer(left_out)),
        [None; 3]
    );
    child.wait_for("memory stats: rss_bytes=");
    assert!(!child.log().contains(r#""a1""#), "the state is in the log: {}", child.log());

    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&child.dumps), 0o700);
    assert_eq!(child.files("").iter().map(|file| mode(file)).collect::<Vec<_>>(), [0o600; 5]);
    child.finish();
}

#[test]
fn one_profile_runs_at_a_time_and_snapshots_go_on_beside_it() {
    let mut child = Host::new("plain").args(["1"]).start();
    assert_has(child.ask("start cpu 0"), &["more than 0s"]);
    assert_has(child.ask("start cpu 301"), &["at most 5m", "SIGDUMP_MAX_DURATION"]);
    child.ask("start cpu 200");
    assert_has(child.ask("start wall 1"), &["another profile (cpu) is running and ends in 3m"]);
    child.signal(SIGUSR1);
    child.wait_for("SIGUSR1: cpu profile refused");
    child.snapshot();
    let history = child.ask("history");
    assert_eq!(
        [&history[0]["kind"], &history[0]["trigger"], &history[1]["status"]],
        ["Snapshot", "code", "Running"]
    );
    assert_has(child.ask("stop"), &["Finished", "stopped early after"]);
}

#[test]
fn an_old_deadline_never_ends_a_new_profile() {
    let mut child = Host::new("plain").start();
    child.ask("start cpu 1");
    child.ask("stop");
    let dump = child.ask("profile cpu 2");
    assert!(dump["seconds"].as_f64().unwrap() >= 2.0, "{dump}");
}

#[test]
fn shutdown_and_exit_write_the_running_profile() {
    for shuts_down in [true, false] {
        let mut child = Host::new("plain").args(["1"]).start();
        child.ask("start cpu 200");
        let began = child.ask("cpu").as_f64().unwrap();
        eventually("some work", || (child.ask("cpu").as_f64().unwrap() > began + 0.4).then_some(()));
        if shuts_down {
            child.ask("shutdown");
            assert_has(child.ask("snapshot"), &["it was shut down"]);
        }
        child.finish();
        let profile = child.wait_for_profile(1);
        assert!(
            profile.under("busy_loop") > 0.0 && profile.message().contains("cut short by shutdown"),
            "{profile:?}"
        );
        assert_has(child.log(), &["hottest functions"]);
    }
}

#[test]
#[allow(unsafe_code)]
fn shutdown_does_not_wait_for_a_reading_that_was_given_up() {
    let mut child = Host::new("plain").set("TASKS", "off").start();
    child.snapshot();
    // A reader that is stopped stands for one that is stuck on a dead disk.
    let task = child.threads_named("sigdump-read").remove(0);
    let reader: libc::pid_t = task.file_name().unwrap().to_str().unwrap().parse().unwrap();
    let trace = |request| {
        // SAFETY: none of these requests touches memory.
        assert_eq!(unsafe { libc::ptrace(request, reader, 0_usize, 0_usize) }, 0);
    };
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    let snapshot = child.snapshot();
    let began = std::time::Instant::now();
    child.ask("shutdown");
    let took = began.elapsed();
    trace(libc::PTRACE_DETACH);
    assert_has(&snapshot["notes"], &["reading symbols took over"]);
    assert!(took.as_secs() < 10, "it waited for its whole limit");
    child.finish();
}

#[test]
fn signals_are_ignored_after_shutdown_and_served_after_a_new_start() {
    let mut child = Host::new("process").start();
    child.ask("shutdown");
    child.signal(SIGUSR1);
    child.signal(SIGUSR2);
    assert_eq!(child.ask("restart"), true);
    child.signal(SIGUSR2);
    child.wait_for("memory stats:");
    child.finish();
    assert_eq!(child.files("").len(), 1);
}

#[test]
fn a_thousand_starts_with_signals_at_once_leave_nothing_behind() {
    let mut child =
        Host::new("process").set("USR1", "profile:1m").set("STACKS", "off").set("FORMATS", "folded").start();
    child.ask("shutdown");
    let held = |child: &mut Child| {
        ["threads", "fds", "timers"].map(|name| child.ask("resources")[name].as_u64().unwrap())
    };
    let fds = held(&mut child)[1];
    (0..10).for_each(|_| _ = child.ask("cycles 100"));
    eventually("threads, descriptors and timers to return to base", || {
        (held(&mut child) == [1, fds, 0]).then_some(())
    });
    assert_eq!(child.files(".tmp").len(), 0);
    child.finish();
}

#[test]
fn a_burst_coalesces_and_hides_no_other_signal() {
    let mut child =
        Host::new("plain").set("USR1", "memory").set("USR2", "snapshot").set("HISTORY_SIZE", "10000").start();
    for sent in 0..100_000 {
        child.signal(if sent == 50_000 { SIGUSR1 } else { SIGUSR2 });
    }
    child.wait_for("memory stats:");
    child.wait_for("wrote ");
    child.finish();
    assert!(child.snapshots().len() < 1000);
    assert_eq!(child.log().matches("memory stats:").count(), 1);
}

#[test]
fn a_bad_setting_names_the_variable_the_value_and_what_is_accepted() {
    for (name, value, accepted) in [
        ("FREQUENCY", "5000", "from 1 to 1000"),
        ("DURATION", "soon", "such as 30s"),
        ("MODE", "gpu", "cpu, wall, lock"),
        ("USR2", "dump", "snapshot, log"),
        ("HISTORY_SIZE", "0", "from 1"),
        ("FORMATS", "png", "pprof, html"),
        ("LABELS", "zone", "key=value"),
    ] {
        let mut child = Host::new("plain").set(name, value).spawn();
        assert!(!child.wait().success());
        assert_has(child.log(), &[&format!("SIGDUMP_{name}=\"{value}\""), accepted]);
    }
}

#[test]
fn variables_win_over_code_and_are_read_as_typed() {
    let mut child = Host::new("state")
        .set("LABELS", " \"zone = eu-1, rack=4\"\r")
        .set("HISTORY_SIZE", "'2'")
        .set("FILE_MODE", "0664")
        .set("STACKS", "No")
        .set("INCLUDE", "Environment, command_line,smaps,mallinfo")
        .set("MEMORY_LOG_INTERVAL", "20 ms")
        .set("DURATON", "1")
        .start();
    child.wait_for("SIGDUMP_DURATON is not a setting and is ignored; did you mean SIGDUMP_DURATION?");
    child.ask("burst 3");
    let snapshot = child.snapshot();
    assert_eq!(["zone", "tier", "rack"].map(|key| &snapshot["labels"][key]), ["eu-1", "code", "4"]);
    assert_eq!(snapshot["process"]["environment"]["SIGDUMP_STACKS"], "No");
    assert!(
        snapshot["memory"]["smaps"]["pss_bytes"].is_u64()
            && snapshot["memory"]["malloc"]["in_use_bytes"].is_u64()
    );
    assert_eq!(thread(&snapshot, "state").get("stack"), None);
    let modes: Vec<u32> =
        child.snapshots().iter().map(|file| file.metadata().unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o664; 2]);
    child.wait_for_nth("memory stats:", 3);
}

#[test]
fn the_volcano_preset_and_another_signal() {
    let child = Host::new("state").args(["volcano"]).start();
    child.signal(SIGUSR2);
    child.wait_for("state good: [1,2]");
    child.signal(libc::SIGRTMIN() + 1);
    child.wait_for_nth("memory stats:", 2);
    assert_eq!(child.files("").len(), 0);
    child.signal(SIGUSR1);
    assert_eq!(child.wait_for_snapshot(1)["trigger"], "SIGUSR1");
}

#[test]
fn turned_off_it_only_ignores_the_signals_and_none_leaves_one_alone() {
    use std::os::unix::process::ExitStatusExt;
    let mut child =
        Host::new("plain").set("ENABLED", "off").set("FREQUENCY", "bad").set("USR1", "none").start();
    child.signal(SIGUSR2);
    assert_eq!(child.ask("resources")["threads"], 1);
    assert_has(child.ask("snapshot"), &["SIGDUMP_ENABLED"]);
    assert!(!child.dumps.exists());
    child.signal(SIGUSR1);
    assert_eq!(child.wait().signal(), Some(SIGUSR1));
}
