//! No dump gets its host killed for memory.

use std::os::unix::process::ExitStatusExt;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trigger {
    SnapshotSignal,
    ProfileSignal,
    Command,
    Diagnose,
    Http,
    Watch,
    Crash,
}

const TRIGGERS: [Trigger; 7] = [
    Trigger::SnapshotSignal,
    Trigger::ProfileSignal,
    Trigger::Command,
    Trigger::Diagnose,
    Trigger::Http,
    Trigger::Watch,
    Trigger::Crash,
];

const THINGS: [(&str, u64); 8] = [
    ("nothing", 0),
    ("threads", 2000),
    ("descriptors", 19_000),
    ("mappings", 50_000),
    ("tasks", 100_000),
    ("heap", 200),
    ("debug information", 0),
    ("state", 100_000),
];

/// Waits until `count` dumps have been written or refused, or the service has been killed.
fn wait_for_dumps(service: &Limited, count: usize) {
    eventually("the dumps to end", || {
        let log = service.child.log();
        let ended = log.lines().filter(|line| line.contains("wrote ") || line.contains(" failed: ")).count();
        (ended >= count || service.kills() > 0).then_some(())
    });
}

/// Starts the service, leaves it `spare` bytes, and makes it dump.
fn dumped(trigger: Trigger, (thing, count): (&str, u64), spare: u64) -> Limited {
    let host = match trigger {
        Trigger::Http => crowded(thing, count).set("HTTP", ":0"),
        Trigger::Watch => crowded(thing, count).set("WATCH", "true").set(
            "DUMP_WHEN",
            format!("fds > {} do snapshot,recent", if thing == "descriptors" { count + 50 } else { 50 }),
        ),
        _ => crowded(thing, count),
    };
    let mut service = Limited::with_memory(host);
    if trigger == Trigger::Watch {
        // The sampler of the recent past is part of the service once it has found every thread.
        eventually("timers", || {
            let held = service.child.ask("resources");
            (held["timers"].as_u64().unwrap() + 5 >= held["threads"].as_u64().unwrap()).then_some(())
        });
    }
    // The kernel sets aside 256 KiB of the limit for each core that the service has run on. On a busy machine it may
    // kill the service for a single page before it has taken that back from another core.
    if spare < MIB {
        service.child.move_to_one_core();
    }
    service.leave_spare(spare);
    // Nor could it page in any code, ours or its own. Read from here, the pages count for another cgroup.
    if spare < MIB {
        fs::read(format!("/proc/{}/exe", service.child.pid())).unwrap();
    }
    match trigger {
        Trigger::SnapshotSignal | Trigger::ProfileSignal => {
            service.child.signal(if trigger == Trigger::ProfileSignal {
                libc::SIGUSR1
            } else {
                libc::SIGUSR2
            });
            wait_for_dumps(&service, 1);
        }
        Trigger::Command => {
            for (verb, options) in
                [("snapshot", &[][..]), ("threads", &[]), ("profile", &["-m", "wall", "-d", "300ms"])]
            {
                service.command(verb, options);
            }
        }
        Trigger::Diagnose => {
            let ran = service.command("diagnose", &[]);
            assert!(ran.status.success() || service.kills() > 0, "{ran:?}");
        }
        Trigger::Http => {
            let port = service.child.http_port();
            for (method, path) in
                [("POST", "/snapshots"), ("GET", "/debug/pprof/wall?seconds=1"), ("GET", "/tasks")]
            {
                let response = http::request(port, method, path, &[], "");
                assert!(
                    response.status < 300 || response.text().contains("memory is short"),
                    "{}",
                    response.text()
                );
            }
        }
        Trigger::Watch => {
            service.child.send("open 100");
            wait_for_dumps(&service, 2);
        }
        Trigger::Crash => {
            service.child.send("abort");
            let status = service.child.wait();
            assert!(status.signal() == Some(libc::SIGABRT) || service.kills() > 0, "{status}");
        }
    }
    service
}

/// The cases in which the service was killed.
fn kills(triggers: &[Trigger], things: &[(&str, u64)], spares: &[u64]) -> Vec<String> {
    let mut killed = Vec::new();
    for (&trigger, &thing) in
        triggers.iter().flat_map(|trigger| things.iter().map(move |thing| (trigger, thing)))
    {
        for &spare in spares {
            let service = dumped(trigger, thing, spare);
            let case = format!("{trigger:?} with {} and {} KiB", thing.0, spare / KIB);
            println!("{case}: {} kills", service.kills());
            killed.extend((service.kills() > 0).then_some(case));
        }
    }
    killed
}

#[test]
#[ignore = "slow; needs root and a memory cgroup to write to"]
fn slow_no_trigger_gets_a_service_killed_whatever_it_has_much_of() {
    let spares = [256 * KIB, 512 * KIB, MIB, 2 * MIB, 4 * MIB, 8 * MIB, 24 * MIB];
    // Most of the time goes to waiting, so the things are tried side by side.
    let killed = std::thread::scope(|scope| {
        let sweeps = THINGS.map(|thing| scope.spawn(move || kills(&TRIGGERS, &[thing], &spares)));
        sweeps.map(|sweep| sweep.join().unwrap()).concat()
    });
    assert_eq!(killed, [""; 0]);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn with_next_to_no_room_no_trigger_gets_a_service_killed() {
    let quick = Vec::from_iter(TRIGGERS.into_iter().filter(|trigger| *trigger != Trigger::Diagnose));
    assert_eq!(kills(&quick, &THINGS[..1], &[256 * KIB, MIB]), [""; 0]);
    let refused = dumped(Trigger::SnapshotSignal, THINGS[0], 256 * KIB);
    assert_has(refused.child.log(), &["snapshot failed: memory is short", "raise the limit"]);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn a_large_state_is_left_out_where_writing_it_could_get_a_service_killed() {
    let (triggers, state) = ([Trigger::SnapshotSignal, Trigger::Crash], THINGS[7]);
    assert_eq!(
        kills(&triggers, &[state], &[576, 640, 704, 768, 1024, 1536].map(|spare| spare * KIB)),
        [""; 0]
    );
    let snapshot = dumped(Trigger::SnapshotSignal, state, 1100 * KIB).child.wait_for_snapshot(1);
    assert_has(&snapshot["errors"], &["not called: memory is short"]);
    let snapshot = dumped(Trigger::SnapshotSignal, state, 3 * MIB).child.wait_for_snapshot(1);
    assert_eq!(snapshot["state"]["rows"].as_array().unwrap().len(), 100_000);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn of_too_many_threads_a_snapshot_has_some_and_says_so() {
    let service = dumped(Trigger::SnapshotSignal, THINGS[1], 2 * MIB);
    assert_eq!(service.kills(), 0);
    let snapshot = service.child.wait_for_snapshot(1);
    assert_has(functions(thread(&snapshot, "idle")), &["wait_for_good"]);
    assert_has(&snapshot["notes"], &["memory is short", "of 2,0"]);
    assert_eq!(snapshot["state"]["rows"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn many_threads_survive_a_profile_and_a_crash() {
    assert_eq!(kills(&[Trigger::ProfileSignal, Trigger::Crash], &THINGS[1..2], &[4 * MIB]), [""; 0]);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn without_room_to_halt_many_threads_a_crash_keeps_its_signal_and_its_stack() {
    for spare in [256 * KIB, 512 * KIB, MIB, 2 * MIB, 3 * MIB] {
        let service = dumped(Trigger::Crash, THINGS[1], spare);
        assert_eq!(service.kills(), 0, "with {spare} bytes");
        let report = service.child.wait_for_snapshot(1);
        assert_eq!(report["crash"]["signal"], "SIGABRT");
        assert!(report["crash"]["addresses"].as_array().unwrap().len() > 3, "{report:#}");
    }
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn the_command_looks_from_outside_at_a_service_that_has_no_room() {
    let service = Limited::with_memory(crowded("threads", 2000));
    service.leave_spare(8 * MIB);
    let [diagnosis, threads] = [("diagnose", &[][..]), ("threads", &["--json"])].map(|(verb, options)| {
        let ran = service.command(verb, options);
        assert!(ran.status.success() && service.kills() == 0, "{ran:?}");
        ran
    });
    assert_has(String::from_utf8_lossy(&diagnosis.stderr), &["from outside", "too little memory"]);
    let listed: serde_json::Value = serde_json::from_slice(&threads.stdout).unwrap();
    assert!(listed["threads"].as_array().unwrap().len() > 2000);
}

/// The service grows from under the watch's threshold to `level`, which counts what it needs without the watch.
fn levels_off((thing, count): (&str, u64), level: u64, limit: u64) -> serde_json::Value {
    let bare = Limited::with_memory(crowded(thing, count)).needed();
    // The watch's own rule for descriptors would dump first, while the service is still opening them.
    let watched = crowded(thing, count).set("WATCH", "true").set("DUMP_WHEN", "fds > 20000");
    let mut service = Limited::start(watched, Cgroup::with_limit(limit * MIB));
    let at_once = (limit * MIB / 4 * 3).saturating_sub(bare);
    service.child.ask(&format!("keep {}", at_once / KIB));
    service.child.ask(&format!("grow {}", (level * MIB - bare - at_once) / KIB));
    wait_for_dumps(&service, 1);
    assert_eq!(service.kills(), 0, "{}", service.child.log());
    let snapshot = service.child.wait_for_snapshot(1);
    assert_has(&snapshot["trigger"], &["rule rss > 80%"]);
    snapshot
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn under_the_watch_a_cache_can_level_off_near_the_limit() {
    levels_off(THINGS[0], 62, 64);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn under_the_watch_many_descriptors_are_estimated_near_the_limit() {
    let snapshot = levels_off(THINGS[2], 44, 50);
    let largest = &snapshot["descriptors"]["groups"][0];
    assert_eq!(largest["path"], "/dev/null");
    assert!(largest["count"].as_u64().unwrap().abs_diff(19_000) < 500, "{largest}");
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn under_the_watch_many_mappings_are_read_near_the_limit() {
    levels_off(THINGS[3], 210, 220);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn a_directory_in_memory_takes_only_a_part_of_what_is_spare() {
    let group = Cgroup::with_limit(4096 * MIB);
    let script = format!(
        "mkdir dumps; mount -t tmpfs none dumps; echo $$ > {}/cgroup.procs; exec \"$0\" \"$@\"",
        group.0.display()
    );
    let mut service = Limited { child: unshared(crowded("state", 100_000), &[], &script).start(), group };
    service.leave_spare(8 * MIB);
    assert_has(service.child.ask("snapshot"), &["Finished", "state rows is missing"]);
}
