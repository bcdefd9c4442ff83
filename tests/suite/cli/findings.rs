//! A finding reaches the user by every way: the log, each file, each conversion and the command.

use std::fs;
use std::thread;

use serde_json::Value;

use super::{json, ok, run};
use crate::common::*;
use crate::root::{Cgroup, unshared};

/// A service in which seven tasks wait for a lock whose holder never lets go.
fn hung(host: Host) -> Child {
    let mut child = host.start();
    child.ask("async held");
    eventually("all to wait", || {
        ok(&["tasks", &child.pid().to_string()]).contains("7 tasks wait").then_some(())
    });
    child
}

/// A service whose threads have waited for each other for long enough to be a finding.
fn deadlocked(host: Host) -> Child {
    let child = host.args(["deadlock"]).start();
    eventually("the deadlock", || {
        ok(&["threads", &child.pid().to_string()]).starts_with("deadlock: ").then_some(())
    });
    child
}

fn codes(dump: &Value) -> Vec<&str> {
    dump["findings"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

fn beside(child: &Child, name: &str) -> String {
    child.home.path().join(name).to_str().unwrap().to_owned()
}

#[test]
fn a_finding_has_its_places_and_figures_and_its_file_gives_it_again() {
    let mut child = hung(Host::full_debug("faults"));
    let mut snapshot = child.snapshot();
    let findings = snapshot.as_object_mut().unwrap().remove("findings").unwrap();
    let [finding] = &findings.as_array().unwrap()[..] else { panic!("{findings:#}") };
    assert_eq!([&finding["code"], &finding["certainty"]], ["lock-held", "certain"]);
    assert_eq!(finding["figures"], serde_json::json!({ "waiting": 7, "waited_seconds": 2.0 }));
    for (place, role, function) in [(0, "holds", "faults::charge_card"), (1, "waits", "faults::show_balance")]
    {
        let place = &finding["places"][place];
        assert!(place["role"] == role && place["line"].as_u64() > Some(0), "{finding:#}");
        assert_has(place, &[function, "faults.rs"]);
    }

    let file = beside(&child, "without-findings.json");
    fs::write(&file, snapshot.to_string()).unwrap();
    assert_eq!(json(&["show", &file])["findings"], findings);
}

#[test]
fn a_tasks_profile_of_a_hung_lock_names_the_holder() {
    let child = hung(Host::full_debug("faults"));
    let dump = json(&["profile", &child.pid().to_string(), "-m", "tasks"]);
    assert_eq!(codes(&dump), ["lock-held"]);
    assert_has(&dump["findings"][0]["summary"], &["charge_card", "holds a tokio::sync::Mutex"]);
}

#[test]
fn a_converted_profile_keeps_its_findings() {
    for (formats, ending) in [("pprof", ".pb.gz"), ("folded", ".folded")] {
        let child = deadlocked(Host::new("incidents").set("FORMATS", formats));
        let [graph, report, alone] =
            ["graph.svg", "report.html", "alone.pb.gz"].map(|name| beside(&child, name));
        let dump = json(&["profile", &child.pid().to_string(), "-d", "0.1s", "-o", &graph]);
        let mut stored = Stacks::file_of(&dump, ending);
        if formats == "pprof" {
            // It needs no other file beside it.
            fs::hard_link(&stored, &alone).unwrap();
            stored = alone;
        }
        ok(&["flamegraph", &stored, "-o", &report]);
        for file in [graph, report] {
            assert_has(fs::read_to_string(file).unwrap(), &["deadlock", "move_money"]);
        }
        assert_has(run(&["top", &stored, &stored]).err, &["has 1 finding; `sigdump show`"]);
    }
}

#[test]
fn diagnose_finds_a_task_that_computes_for_two_seconds() {
    let mut child = Host::new("labelled").set("MAX_DURATION", "5s").start();
    let pid = child.pid().to_string();
    let found = thread::scope(|scope| {
        let diagnosis = scope.spawn(|| json(&["diagnose", &pid]));
        let timers = || fs::read_to_string(format!("/proc/{pid}/timers")).unwrap();
        eventually("the sampling", || {
            (timers().lines().count() > 0 && !child.threads_named("sigdump-sample").is_empty()).then_some(())
        });
        child.ask("hog labelled 2000");
        diagnosis.join().unwrap()
    });
    let poll = found["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == "long-poll");
    assert_has(&poll.unwrap_or_else(|| panic!("{found:#}"))["summary"], &["hog_the_worker", "kept a worker"]);
}

#[test]
#[ignore = "needs root and a cpu cgroup to write to"]
fn diagnose_judges_throttling_over_its_watch() {
    // The cgroup has run for many periods without reaching its quota.
    let group = Cgroup::new("cpu", ["cpu.cfs_quota_us", "cpu.max"], 400_000);
    let quota =
        ["cpu.cfs_quota_us", "cpu.max"].map(|file| group.0.join(file)).into_iter().find(|file| file.exists());
    let script = format!("echo $$ > {}/cgroup.procs; exec \"$0\"", group.0.display());
    let mut child = unshared(Host::new("faults").set("MAX_DURATION", "1500ms"), &[], &script).start();
    child.ask("spin");
    let periods = || {
        fs::read_to_string(group.0.join("cpu.stat"))
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("nr_periods ")?.parse::<u64>().ok())
    };
    eventually("a long life", || (periods() >= Some(90)).then_some(()));

    fs::write(quota.unwrap(), "10000").unwrap();
    let found = json(&["diagnose", &child.pid().to_string()]);
    assert_eq!(codes(&found), ["cpu-throttled"], "{found:#}");
    let figures = &found["findings"][0]["figures"];
    assert!(
        figures["periods"].as_u64() < Some(90) && figures["watched_seconds"].as_f64() >= Some(1.5),
        "{figures}"
    );
    assert_has(&found["findings"][0]["summary"], &["goes to counted_tokio::faults::spin_for_good"]);
}

/// `host` can store nothing, for `cause`.
fn findings_and_copies_do_without_the_directory(host: Host, cause: &str) {
    let child = deadlocked(host.set("USR1", "profile:100ms"));
    for (count, signal) in [(1, libc::SIGUSR2), (2, libc::SIGUSR1)] {
        child.signal(signal);
        assert_has(child.wait_for_nth("deadlock: ", count), &["move_money"]);
        assert_has(child.wait_for_nth(" failed: ", count), &[cause]);
    }

    let (pid, [copy, report]) =
        (child.pid().to_string(), ["copy.json", "copy.html"].map(|name| beside(&child, name)));
    for arguments in [&["snapshot", &pid, "-o", &copy][..], &["profile", &pid, "-d", "0.1s", "-o", &report]] {
        let ran = run(arguments);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        assert_has(ran.err, &["only the copy was written", cause]);
    }
    assert_eq!(codes(&read_json(&copy)), ["deadlock"]);
    assert_has(fs::read_to_string(report).unwrap(), &["deadlock", "move_money"]);

    // Without a copy nothing is kept, which is a failure; but the answer is on the screen.
    let ran = run(&["profile", &pid, "-d", "0.1s"]);
    assert!(ran.code == Some(1) && ran.out.starts_with("deadlock: ") && ran.err.contains(cause), "{ran:?}");
}

#[test]
fn findings_and_copies_do_without_a_directory_that_cannot_be_made() {
    let host = Host::new("incidents");
    let under_a_file = host.executable.join("dumps");
    findings_and_copies_do_without_the_directory(host.dir(&under_a_file), "Not a directory");
}

#[test]
#[ignore = "needs root"]
fn findings_and_copies_do_without_a_read_only_or_a_full_disk() {
    for (mount, cause) in [
        ("mount -t tmpfs -o ro none dumps", "Read-only file system"),
        (
            "mount -t tmpfs -o size=1m none dumps; head -c 2000000 /dev/zero > dumps/filler 2>&- || true",
            "nearly full",
        ),
    ] {
        let script = format!("mkdir dumps; {mount}; exec \"$0\" \"$@\"");
        findings_and_copies_do_without_the_directory(unshared(Host::new("incidents"), &[], &script), cause);
    }
}
