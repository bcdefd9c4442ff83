//! Findings that the figures show, and the figures that they need.

use serde_json::json;

use super::*;
use crate::root::{Cgroup, unshared};

#[test]
fn descriptors_are_told_by_kind_path_and_peer_and_ours_are_not_among_them() {
    let mut server = plain().start();
    let port = server.ask("listen");
    let mut child = started(
        plain(),
        &["limit-files 500", &format!("connect {port} 30"), "create 20", "open /dev/zero 10"],
    );
    let snapshot = child.snapshot();
    let descriptors = &snapshot["descriptors"];
    assert_eq!([&descriptors["open"], &descriptors["limit"]], [63, 500]);
    assert_eq!(descriptors["kinds"], json!({ "file": 30, "pipe": 3, "tcp": 30 }));
    assert_eq!(
        descriptors["groups"],
        json!([
            { "count": 30, "kind": "tcp", "peer": format!("127.0.0.1:{port}"), "state": "established" },
            { "count": 20, "kind": "file", "path": child.home.path().join("*") },
            { "count": 10, "kind": "file", "path": "/dev/zero" },
            { "count": 3, "kind": "pipe" },
        ])
    );
    assert_eq!(snapshot["findings"], json!([]));
}

#[test]
fn descriptors_at_their_limit() {
    let (_, summary) =
        finding_now(&mut started(plain(), &["limit-files 64", "open /dev/zero 61"]), "descriptors");
    assert_eq!(summary, "64 of 64 descriptors are open, mostly 61 files at /dev/zero");
}

#[test]
#[cfg(feature = "cli")]
fn far_from_the_limit_files_and_closed_connections_leak_only_if_they_get_more() {
    let summary =
        |diagnosis: Value| with_code(&diagnosis, "descriptors").map(|finding| finding["summary"].clone());
    let mut child = started(plain().set("MAX_DURATION", "2s"), &["open /dev/zero 300"]);
    assert_eq!(child.snapshot()["findings"], json!([]));
    let leak = summary(diagnosis_round(&mut child, "open /dev/zero 50")).unwrap();
    assert_has(leak, &["mostly 350 files at /dev/zero, which may have leaked"]);

    let mut server = plain().set("MAX_DURATION", "2s").start();
    let port = server.ask("listen");
    for _ in 0..3 {
        started(plain(), &[&format!("connect {port} 100")]).finish();
    }
    assert_eq!(server.snapshot()["findings"], json!([]));
    let leak = summary(diagnosis_round(&mut server, &format!("visit {port} 50"))).unwrap();
    assert_has(
        leak,
        &[&format!("350 tcp sockets from 127.0.0.1 on port {port} (close_wait), which may have leaked")],
    );
}

#[test]
fn memory_that_stands_still_is_a_row_and_no_finding() {
    let snapshot = started(plain(), &["hoard 20", "leak-in-c 100"]).snapshot();
    assert_eq!(snapshot["findings"], json!([]));
    let mebibytes = |row: &str| snapshot["resident"][row].as_u64().unwrap() >> 20;
    assert!((95..110).contains(&mebibytes("c_bytes")), "{:#}", snapshot["resident"]);
    assert!((19..23).contains(&mebibytes("not_reached_bytes")), "{:#}", snapshot["resident"]);
}

#[test]
fn memory_near_the_limit_of_address_space_names_its_holder_in_a_heap_profile() {
    let mut child = started(plain(), &["hoard 30", "reserve 2000000000"]);
    let mapped = child.snapshot()["memory"]["virtual_bytes"].as_u64().unwrap();
    child.ask(&format!("limit-space {}", mapped + mapped / 8));
    assert_has(finding_now(&mut child, "memory-near-limit").1, &["% of its limit (ulimit -v)"]);
    let meta = profile_meta(&mut child, "heap", 0.0);
    assert_has(
        with_code(&meta, "memory-near-limit").unwrap(),
        &["of the heap goes to counted_tokio::faults::"],
    );
}

fn inside(group: &Cgroup) -> Host {
    unshared(plain(), &[], &format!("echo $$ > {}/cgroup.procs; exec \"$0\"", group.0.display()))
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn memory_near_the_cgroups_limit() {
    let group = Cgroup::with_limit(200 << 20);
    let mut child = started(inside(&group), &["hoard 100"]);
    assert_eq!(child.snapshot()["findings"], json!([]));
    child.ask("hoard 72");
    assert_has(finding_now(&mut child, "memory-near-limit").1, &["the cgroup uses 1", "of 200.0 MiB"]);
    let meta = profile_meta(&mut child, "heap", 0.0);
    assert_has(
        with_code(&meta, "memory-near-limit").unwrap(),
        &["of the heap goes to counted_tokio::faults::hoard"],
    );
}

#[test]
#[ignore = "needs root and a cpu cgroup to write to"]
fn a_cpu_quota_that_holds_the_service_back() {
    let group = Cgroup::new("cpu", ["cpu.cfs_quota_us", "cpu.max"], 10_000);
    let mut child = started(inside(&group), &["spin"]);
    let periods_held_back = || {
        let figures = std::fs::read_to_string(group.0.join("cpu.stat")).unwrap();
        figures.lines().find_map(|line| line.strip_prefix("nr_throttled ")?.parse::<u32>().ok())
    };
    eventually("two seconds of throttling", || periods_held_back().filter(|periods| *periods >= 20));
    let (snapshot, summary) = finding_now(&mut child, "cpu-throttled");
    assert_has(summary, &["was held back for", "since it was made", "quota of 0.10 cores"]);
    assert!(snapshot["process"]["throttling"]["throttled_seconds"].as_f64().unwrap() > 0.0);
    let finding = eventually("throttling", || {
        with_code(&profile_meta(&mut child, "cpu", 1.5), "cpu-throttled").cloned()
    });
    assert_has(&finding["summary"], &["of the CPU time goes to counted_tokio::faults::spin_for_good"]);
}

#[test]
fn what_dumps_allocate_is_shown_apart() {
    let mut child = started(plain(), &["pool idle"]);
    let heap = |child: &mut Child| child.snapshot()["memory"]["heap"].clone();
    heap(&mut child);
    let before = heap(&mut child);
    child.ask("profile wall 0.2");
    child.ask("start cpu 200");
    let during = heap(&mut child);
    let grown = |name: &str| during[name].as_i64().unwrap() - before[name].as_i64().unwrap();
    // The host allocates a little to read each command and to answer it.
    assert!(grown("allocations") < 500 && grown("allocated_bytes") < 50_000, "{before} {during}");
    assert!(grown("live_bytes").abs() < 50_000, "{before} {during}");
    assert!(
        grown("dump_allocated_bytes") > 500_000 && grown("dump_live_bytes") > 50_000,
        "{before} {during}"
    );
}
