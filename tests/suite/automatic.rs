//! The recent past, rules, heartbeats and panics.

use std::os::unix::process::ExitStatusExt;

use crate::common::*;

/// The child's time, as counted by its memory line, which must be set to every 100 ms.
fn tenths_passed(child: &Child) -> usize {
    child.log().matches("memory stats:").count()
}

fn let_pass(child: &Child, tenths: usize) {
    child.wait_for_nth("memory stats:", tenths_passed(child) + tenths);
}

fn timed(name: &str) -> Host {
    Host::new(name).set("MEMORY_LOG_INTERVAL", "100ms")
}

#[test]
fn recent_holds_a_spike_that_is_over_but_not_one_from_before_its_window() {
    let mut child = timed("work").args(["idle"]).set("RECENT", "20s").set("USR1", "recent").start();
    child.ask("old_spike");
    let_pass(&child, 70);
    // The spike takes as long as the machine's load makes it, so the time is counted from its start.
    let began = tenths_passed(&child);
    child.ask("spike");
    child.wait_for_nth("memory stats:", began + 150);
    assert_eq!(child.files("").len(), 0);
    child.signal(libc::SIGUSR1);
    let profile = child.wait_for_profile(1);
    near("the spike", profile.under("work::spike"), 2e9, 0.3e9).unwrap();
    assert_eq!(profile.under("old_spike"), 0.0);
    near("the window", profile.dump["duration_seconds"].as_f64().unwrap(), 20.0, 1.0).unwrap();
    assert_has(std::fs::read_to_string(&child.files(".html")[0]).unwrap(), &[r#""readings":[["#]);
}

#[test]
fn recent_and_an_on_demand_profile_at_another_rate_both_get_all_the_time() {
    let mut child = Host::new("work").args(["idle"]).set("RECENT", "5m").set("FREQUENCY", "999").start();
    child.ask("old_spike");
    child.ask("start cpu 200");
    child.ask("spike");
    let (recent, on_demand) = (Stacks::of(child.ask("recent")), Stacks::of(child.ask("stop")));
    near("before", recent.under("old_spike"), 1e9, 0.2e9).unwrap();
    near("both", recent.under("work::spike"), 2e9, 0.2e9).unwrap();
    near("on demand", on_demand.total(), 2e9, 0.4e9).unwrap();
    assert_has(Host::new("plain").start().ask("recent"), &["SIGDUMP_RECENT=60s"]);
}

#[test]
fn a_memory_rule_names_the_leak() {
    let mut child = Host::new("heap").set("DUMP_WHEN", "rss > 60M").start();
    child.wait_for("watching: rss > 60M for 0s cooldown 5m max 3/h do profile:heap,snapshot");
    child.ask("leak");
    let profile = child.wait_for_profile(1);
    assert!(profile.percent("leak_a_megabyte") > 90.0);
    assert_has(&profile.dump["trigger"], &["rule rss > 60M at ", "MiB"]);
    assert_eq!(child.wait_for_snapshot(1)["trigger"], profile.dump["trigger"]);
}

#[test]
fn a_cpu_rule_writes_the_recent_past() {
    // The busy thread has one second of real time in which to draw a sample.
    run_alone();
    let child =
        Host::new("plain").args(["1"]).set("RECENT", "30s").set("DUMP_WHEN", "cpu > 0.1% for 1s").start();
    let profile = child.wait_for_profile(1);
    assert_has(&profile.dump["trigger"], &["rule cpu > 0.1% at ", " cores"]);
    assert!(profile.under("busy_loop") > 0.0);
}

#[test]
fn a_condition_that_stays_true_or_flaps_stays_within_its_cap() {
    let rules = "threads > 40 cooldown 0 max 2/h; fds > 100 cooldown 0 max 3/h; fds > 100 for 10m";
    let mut child = timed("stalls").set("DUMP_WHEN", rules).start();
    child.ask("threads 50");
    for _ in 0..6 {
        for count in [200, 0] {
            child.ask(&format!("open {count}"));
            let_pass(&child, 4);
        }
    }
    child.wait_for_snapshot(5);
    child.finish();
    assert_eq!(
        ["rule threads > 40 at ", "rule fds > 100 at "].map(|rule| child.log().matches(rule).count()),
        [2, 3]
    );
}

#[test]
fn a_rule_that_cannot_be_read_shows_a_right_one() {
    let mut child = Host::new("plain").set("DUMP_WHEN", "ram over 1G").spawn();
    assert!(!child.wait().success());
    assert_has(child.log(), &["SIGDUMP_DUMP_WHEN=\"ram over 1G\"", "there is no >", "\"rss > 2GiB\""]);
}

#[test]
fn a_blocked_worker_is_named_once_for_each_stall() {
    let mut child = timed("stalls").set("STACKS", "off").start();
    child.ask("heartbeat");
    for stall in 1..=2 {
        child.ask("stall");
        let snapshot = child.wait_for_snapshot(stall);
        let threads = snapshot["threads"].as_array().unwrap();
        let worker = threads.iter().find(|thread| functions(thread).contains("block_the_worker")).unwrap();
        assert_has(
            &snapshot["trigger"],
            &[&format!("heartbeat runtime: no tick from thread {} for ", worker["tid"])],
        );
        let_pass(&child, 25);
        assert_eq!(child.snapshots().len(), stall);
        child.ask("resume");
    }
}

#[test]
fn a_panic_takes_one_snapshot_and_the_hosts_hook_still_runs() {
    let mut child = Host::new("stalls").set("ON_PANIC", "yes").start();
    (0..3).for_each(|_| assert_eq!(child.ask("panic"), true));
    child.wait_for_nth("the host's hook saw: out of luck", 3);
    let snapshot = child.wait_for_snapshot(1);
    assert_has(&snapshot["trigger"], &["panic in thread ", "stalls.rs:", "out of luck"]);
    assert_has(functions(thread(&snapshot, "doomed")), &["stalls::about_to_panic"]);
    assert_eq!(child.snapshots().len(), 1);

    let mut unasked = Host::new("stalls").start();
    unasked.ask("panic");
    assert_eq!(unasked.snapshots().len(), 0);
}

#[test]
fn a_panic_takes_its_snapshot_before_an_abort() {
    // A debug build needs much of the few seconds that a panic waits for a dump.
    run_alone();
    let mut child = Host::aborting("stalls").set("ON_PANIC", "yes").start();
    child.send("panic");
    assert_eq!(child.wait().signal(), Some(libc::SIGABRT));
    assert_has(child.log(), &["the host's hook saw", "wrote "]);
    // The abort's crash report comes first by name.
    let snapshot = read_json(child.snapshots().pop().unwrap());
    assert_has(&snapshot["trigger"], &["panic in thread "]);
    assert_has(functions(thread(&snapshot, "doomed")), &["stalls::about_to_panic"]);
}
