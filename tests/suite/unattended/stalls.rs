//! The rule `stalled`, which is part of the watch.

use std::os::unix::process::ExitStatusExt;

use super::*;

const STUCK: &str = "rule stalled: something is stuck";

#[test]
fn a_stall_is_logged_once_with_one_snapshot_and_again_when_it_ends() {
    let mut child = watched("recovers").start();
    child.wait_for(STUCK);
    assert_has(child.wait_for("lock-held: "), &["reconcile", &line_of("bank.notified()"), "5 tasks wait"]);
    let snapshot = child.wait_for_snapshot(1);
    assert_eq!([&snapshot["trigger"], &snapshot["findings"][0]["code"]], ["rule stalled", "lock-held"]);

    child.send("go on");
    assert_has(child.wait_for("the stall has ended after about"), &["lock-held: ", "reconcile"]);
    assert_eq!(child.log().matches(STUCK).count(), 1, "{}", child.log());

    // The next one is logged too, but its snapshot falls into the rule's cooldown.
    child.send("hang again");
    assert_has(child.wait_for_nth(STUCK, 2), &["no dump"]);
    assert_eq!(child.snapshots().len(), 1);
}

#[test]
fn each_kind_of_hang_is_noticed() {
    let hangs = [
        ("deadpool-twice", "deadlock: ", "transfer"),
        ("full-channel", "stalled: ", "hangs::channels::"),
        ("silent-peer", "peer-silent: ", "no answer from"),
        ("consumer-died", "task-died: ", "mailer"),
        ("read-again", "deadlock: ", "hangs::threads::"),
        ("main-blocks", "blocking-in-async: ", "read_forever"),
    ];
    let children = hangs.map(|(name, ..)| service(name).set("DUMP_WHEN", "stalled").start());
    for (child, (_, code, part)) in children.iter().zip(hangs) {
        child.wait_for(STUCK);
        assert_has(child.wait_for(&format!("] {code}")), &[part]);
        assert_eq!(child.wait_for_snapshot(1)["trigger"], "rule stalled");
    }
}

#[test]
fn a_build_without_types_still_has_its_threads_watched() {
    let child = Host::new("hangs").args(["read-again"]).set("WATCH", "true").start();
    assert_has(child.wait_for("only threads are watched"), &["debug = true"]);
    child.wait_for(STUCK);
}

#[test]
fn healthy_services_stay_quiet_and_end_without_a_dump() {
    let names = ["idle", "shared-waits", "moving", "quiet-peers", "supervised"];
    let under_load = ["bursts", "slow-peer"].map(|name| watched(name).start());
    let mut healthy = names.map(|name| watched(name).set("ON_PANIC", "false").start());
    // By the time that a hang which began later has been noticed twice, they would have been too.
    let mut hung = watched("recovers").start();
    hung.wait_for(STUCK);
    hung.send("go on");
    hung.wait_for("the stall has ended");
    hung.send("hang again");
    hung.wait_for_nth(STUCK, 2);
    under_load.iter().for_each(|child| assert!(!child.log().contains("stuck"), "{}", child.log()));
    healthy.iter().for_each(|child| child.signal(libc::SIGTERM));
    for (child, name) in healthy.iter_mut().zip(names) {
        assert_eq!(child.wait().signal(), Some(libc::SIGTERM), "{name}: {}", child.log());
        assert!(!child.log().contains("stuck") && child.files("").is_empty(), "{name}: {}", child.log());
    }
}

#[test]
fn sigterm_dumps_what_is_stuck_and_then_takes_its_course() {
    // This rule would not fire for an hour. The second host handles the signal, and then waits for its requests.
    let start = |name| service(name).set("DUMP_WHEN", "stalled for 1h").start();
    for (mut child, status) in
        [(start("recovers"), (None, Some(libc::SIGTERM))), (start("graceful"), (Some(0), None))]
    {
        // The watch has begun by then. This task is the pool's, and sleeps.
        wait_for_an_age(&child, "Reaper");
        child.signal(libc::SIGTERM);
        assert_eq!(child.wait_for_snapshot(1)["trigger"], "SIGTERM");
        if status.0.is_some() {
            child.wait_for("shutting down");
            child.send("go on");
        }
        let ended = child.wait();
        assert_eq!((ended.code(), ended.signal()), status, "{}", child.log());
        assert_has(child.log(), &["SIGTERM: something is stuck", &line_of("bank.notified()")]);
    }
}

#[test]
fn a_way_of_handling_sigterm_that_cannot_be_shared_is_left_alone() {
    let [mut woken, ignoring] = ["is-woken-by-sigterm", "ignores-sigterm"].map(|name| watched(name).start());
    [&woken, &ignoring].iter().for_each(|child| _ = child.wait_for("there is no look on SIGTERM"));
    woken.signal(libc::SIGTERM);
    assert!(woken.wait().success(), "{}", woken.log());
    let status = std::fs::read_to_string(format!("/proc/{}/status", ignoring.pid())).unwrap();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    assert_eq!(ignored.unwrap() >> (libc::SIGTERM - 1) & 1, 1);
}

#[test]
fn what_the_watch_keeps_is_not_in_the_hosts_heap() {
    let shop = |watch| {
        Host::full_debug("incidents").args(["hung-lock"]).set("WATCH", watch).set("RECENT", "off").start()
    };
    let (plain, watched) = (shop("false"), shop("true"));
    let heap = |child: &Child| crate::cli::json(&["memory", &child.pid().to_string()])["heap"].take();
    let bytes = |child: &Child, figure: &str| heap(child)[figure].as_f64().unwrap();
    // The watch holds the most in the middle of a round, so the heap is read all along.
    let mut most = 0.0_f64;
    eventually("the watch's snapshot", || {
        most = most.max(bytes(&watched, "live_bytes"));
        watched.log().contains("something is stuck").then_some(())
    });
    watched.wait_for_snapshot(1);
    let ours = bytes(&watched, "dump_live_bytes");
    assert!(ours > 1e5, "{ours}");
    near("the host's heap", bytes(&watched, "live_bytes"), bytes(&plain, "live_bytes"), 4e5).unwrap();
    near("the host's heap at its largest", most, bytes(&plain, "live_bytes"), 4e5).unwrap();
}

/// The heading of the group of tasks in this function, once it tells for how long they have waited.
fn wait_for_an_age(child: &Child, function: &str) -> String {
    eventually("an age", || {
        let tasks = crate::cli::ok(&["tasks", &child.pid().to_string()]);
        let is_it =
            |line: &&str| line.contains(" task") && line.contains(function) && line.contains("for at least ");
        tasks.lines().filter(|line| line.contains(" waiting ")).find(is_it).map(str::to_owned)
    })
}

#[test]
fn a_wait_has_an_age_only_with_the_watch_and_never_one_that_is_too_high() {
    let began = std::time::Instant::now();
    let (child, plain) = (watched("requests").start(), service("requests").start());
    wait_for_an_age(&child, "wait_for_jobs");
    let ages = |child: &Child, function: &str| {
        let snapshot = crate::cli::ok(&["snapshot", &child.pid().to_string(), "-o", "-"]);
        let snapshot: serde_json::Value = serde_json::from_str(&snapshot).unwrap();
        let groups = snapshot["tasks"]["groups"].as_array().unwrap().iter();
        let groups = Vec::from_iter(groups.filter(|group| group["awaits"].to_string().contains(function)));
        assert!(!groups.is_empty(), "{function}: {}", snapshot["tasks"]);
        groups.iter().filter_map(|group| group["waited_seconds"].as_u64()).max()
    };
    assert!((1..=began.elapsed().as_secs() + 5).contains(&ages(&child, "wait_for_jobs").unwrap()));
    assert_eq!([ages(&child, "handle_request"), ages(&plain, "wait_for_jobs")], [None, None]);
}
