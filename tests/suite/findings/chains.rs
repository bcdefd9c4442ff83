//! Each kind of hang is followed to its cause, and the healthy services that look like them get no finding.

use serde_json::json;

use super::*;

const SOURCES: [&str; 7] = [
    include_str!("../../hosts/src/bin/hangs/children.rs"),
    include_str!("../../hosts/src/bin/hangs/spinning.rs"),
    include_str!("../../hosts/src/bin/hangs/threads.rs"),
    include_str!("../../hosts/src/bin/hangs/locks.rs"),
    include_str!("../../hosts/src/bin/hangs/pools.rs"),
    include_str!("../../hosts/src/bin/hangs/channels.rs"),
    include_str!("../../hosts/src/bin/hangs/peers.rs"),
];

/// A hang's name, its only finding's code, the function and a part of the line that must lead, and further parts
/// of the finding.
type Hang = (&'static str, &'static str, (&'static str, &'static str), &'static [&'static str]);

/// A peer is silent, and a thread stuck, only once they have been so for a while.
pub(super) fn snapshot_at_rest(child: &Child) -> Value {
    child.wait_until_still_for(Duration::from_millis(2200));
    snapshot(child)
}

fn snapshot(child: &Child) -> Value {
    let earlier = child.snapshots().len();
    child.signal(libc::SIGUSR2);
    child.wait_for_snapshot(earlier + 1)
}

fn start(name: &str) -> Child {
    Host::full_debug("hangs").args([name]).start()
}

/// They mostly wait, so they can share the two seconds.
fn at_once<T: Sync>(all: &[T], check: impl Fn(&T) + Sync) {
    // This takes the test's turn, in which its threads then run.
    drop(Host::full_debug("hangs"));
    std::thread::scope(|scope| all.iter().for_each(|one| _ = scope.spawn(|| check(one))));
}

fn check(hangs: &[Hang], look: fn(&Child) -> Value) {
    at_once(hangs, |(name, code, (function, text), parts)| {
        let snapshot = look(&start(name));
        let (finding, tasks) = (&snapshot["findings"][0], &snapshot["tasks"]);
        assert_eq!(codes(&snapshot), [*code], "{name}: {snapshot}");
        let source = SOURCES.iter().find(|source| source.contains(&format!("fn {function}("))).unwrap();
        let place = &finding["places"][0];
        assert!(
            place["function"].as_str().unwrap().split("::").any(|name| name == *function),
            "{name}: {finding:#}"
        );
        assert_eq!(place["line"], line_in(source, function, text), "{name}: {finding:#}");
        assert_has(&finding["summary"], &[function]);
        assert_has(format!("{name}: {finding}"), parts);
        assert_eq!(tasks["complete"], true, "{name}: {}", tasks["notes"]);
        assert!(!snapshot.to_string().contains("secret"), "{name}");
    });
}

#[test]
fn a_guard_is_found_wherever_its_task_keeps_it() {
    let parts =
        &["holds a tokio::sync::Mutex (Shop.ledger)", "5 tasks wait for it", "at least 2s", "\"certain\""];
    let places = ["boxed", "dyn", "vec", "deque", "hash-map", "btree-map", "arc", "arc-twice"];
    check(&places.map(|place| (place, "lock-held", ("keep_deep_inside", "for_good"), &parts[..])), snapshot);
}

#[test]
fn a_guard_that_was_dropped_holds_nothing() {
    at_once(&["stale", "stale-boxed", "stale-relock"], |name| {
        let snapshot = snapshot(&start(name));
        assert_eq!(codes(&snapshot), ["lock-held"], "{name}");
        let finding = &snapshot["findings"][0];
        assert!(finding["summary"].as_str().unwrap().starts_with("hangs::locks::guilty"), "{finding:#}");
        assert!(!finding["evidence"].to_string().contains("innocent"), "{finding:#}");
    });
}

#[test]
fn hangs_on_locks() {
    check(
        &[
            ("parked-guard", "lock-held", ("show_balance", "lock()"), &["kept in Shop.parked", "inferred"]),
            ("futurelock", "deadlock", ("abandon_a_waiter", "+= 1"), &["show_balance", "no longer polled"]),
            ("timeouts", "lock-held", ("guilty", "// Its guard is a variable."), &["ask_impatiently"]),
            ("futures-mutex", "deadlock", ("swap", "to.lock()"), &["2 tasks wait for each other"]),
            ("crowd", "deadlock", ("transfer", "to.lock()"), &["2 tasks wait for each other"]),
        ],
        snapshot,
    );
}

#[test]
fn among_more_stuck_locks_than_are_stored_the_longest_chain_is_whole() {
    let snapshot = snapshot(&start("many-stuck"));
    assert_has(&snapshot["findings"][0]["summary"], &["guilty", "6 tasks wait", "20 more are stuck behind"]);
}

#[test]
fn holders_that_are_no_plain_task() {
    let held = ("audit", "sleep");
    check(
        &[
            ("static-guard", "lock-held", ("show_balance", "lock()"), &["kept in hangs::locks::PARKED"]),
            ("shared-future", "lock-held", ("guilty", "// Its guard is a variable."), &["5 tasks wait"]),
            ("guard-of-thread", "lock-held", held, &["may hold a tokio::sync::Mutex", "5 tasks wait"]),
            (
                "receiver-of-thread",
                "stalled",
                ("write_to_disk", "sleep"),
                &["may hold the receiver", "4 queued"],
            ),
        ],
        snapshot_at_rest,
    );
}

#[test]
fn a_thread_that_waits_for_a_task_and_a_task_that_awaits_its_waiter() {
    check(
        &[("dashmap", "lock-held", ("quote", "for_good"), &["dashmap::DashMap", "reprice"])],
        snapshot_at_rest,
    );
    let snapshot = snapshot(&start("joins-a-waiter"));
    assert_eq!(codes(&snapshot), ["deadlock"]);
    assert_has(
        &snapshot["findings"][0]["summary"],
        &["wait for each other", "await_own_waiter", "show_balance"],
    );
}

#[test]
fn hangs_on_pools() {
    check(
        &[
            (
                "deadpool",
                "stalled",
                ("export", "for_good"),
                &["App.pool (deadpool, 4 of 4 in use)", "9 tasks wait"],
            ),
            (
                "bb8",
                "stalled",
                ("report", "notified"),
                &["App.replicas (bb8, 4 of 4 in use)", "9 tasks wait"],
            ),
            (
                "leaked-permits",
                "stalled",
                ("store", "acquire"),
                &["pools::PERMITS", "may have been forgotten"],
            ),
            (
                "blocking-pool",
                "stalled",
                ("follow_log", "sleep"),
                &["spawn_blocking", "3 tasks wait", "make_thumbnail"],
            ),
        ],
        snapshot,
    );
    at_once(
        &[
            (
                "deadpool-twice",
                &["4 tasks wait in hangs::pools::transfer", "hold themselves", "6 more", "restart"][..],
            ),
            (
                "buffered",
                &["hangs::pools::store", "load_and_store", "hangs::pools::load ", "no longer polled"],
            ),
        ],
        |(name, parts)| {
            let snapshot = snapshot(&start(name));
            assert_eq!(codes(&snapshot), ["deadlock"], "{name}");
            assert_has(&snapshot["findings"][0], parts);
        },
    );
}

#[test]
fn hangs_on_channels() {
    check(
        &[
            (
                "full-channel",
                "stalled",
                ("write_slowly", "for_good"),
                &["4 queued, of at most 4", "4 tasks wait"],
            ),
            ("futures-channel", "stalled", ("drain_slowly", "for_good"), &["3 tasks wait", "channels::feed"]),
            ("flume", "stalled", ("ship_slowly", "for_good"), &["2 queued, of at most 2", "channels::pack"]),
            (
                "lost-wake-up",
                "stalled",
                ("commit", "Flushed("),
                &["2 tasks wait", "Flushed that has kept no waker"],
            ),
            ("mailbox", "stalled", ("answer_slowly", "for_good"), &["99 queued", "99 tasks wait"]),
            (
                "consumer-died",
                "task-died",
                ("mailer", "assert!"),
                &["Post.letters_in", "6 tasks wait", "sign_up"],
            ),
        ],
        snapshot,
    );
    let abandoned = snapshot(&start("abandoned-sender"));
    assert_eq!(codes(&abandoned), ["deadlock"]);
    assert_has(&abandoned["findings"][0], &["abandon_a_sender", "channels::enqueue", "no longer polled"]);
    let snapshot = snapshot(&start("actors"));
    assert_eq!(codes(&snapshot), ["deadlock"]);
    assert_has(&snapshot["findings"][0], &["wait for each other", "stock_actor", "billing_actor"]);
}

#[test]
fn hangs_of_threads() {
    check(
        &[
            (
                "read-again",
                "deadlock",
                ("read_twice", "black_box"),
                &["a thread may wait", "that it holds itself"],
            ),
            (
                "read-again-in-closures",
                "deadlock",
                ("read_in_closures", "black_box(*first"),
                &["a thread may wait", "that it holds itself"],
            ),
            ("reply-under-lock", "lock-held", ("call_backend", "recv()"), &["3 threads wait for it"]),
            (
                "blocking-channel",
                "stalled",
                ("archive", "sleep"),
                &["blocking channel", "3 threads wait for it"],
            ),
            ("main-blocks", "blocking-in-async", ("read_forever", "read_exact"), &["waits in recvfrom"]),
        ],
        snapshot_at_rest,
    );
    let snapshot = snapshot_at_rest(&start("send-under-lock"));
    assert_eq!(codes(&snapshot), ["deadlock"]);
    assert_has(
        &snapshot["findings"][0]["summary"],
        &["may wait for each other", "threads::publish", "threads::consume"],
    );
    // Nothing but the types says who holds the lock.
    assert!(!snapshot["findings"][0]["advice"].to_string().contains("restart"));
    let snapshot = snapshot_at_rest(&start("locks-again"));
    assert_has(
        &snapshot["findings"][0]["summary"],
        &["such as the one in hangs::threads::release", "threads::evict"],
    );
}

#[test]
fn hangs_on_peers() {
    let reads = ("call_payments", "read_u8");
    check(
        &[
            (
                "silent-peer",
                "peer-silent",
                reads,
                &["no answer from 127.0.0.1:", "20 tasks wait", "App.pool", "peers::refund"],
            ),
            ("many-callers", "peer-silent", reads, &["no answer from 127.0.0.1:", "on 12 connections"]),
            ("multiplexed", "peer-silent", ("ask", "answer.await"), &["no answer from 127.0.0.1:"]),
            (
                "deaf-peer",
                "peer-silent",
                ("upload", "write_all"),
                &["not been able to send to 127.0.0.1:", " queued"],
            ),
        ],
        snapshot_at_rest,
    );
}

#[test]
fn threads_that_wait_for_a_peer_a_thread_or_rayon() {
    check(
        &[
            ("peer-under-lock", "peer-silent", ("query", ".read("), &["from 127.0.0.1:", "3 threads wait"]),
            ("rayon-waits-for-itself", "stalled", ("build_previews", "recv()"), &["rayon", "inferred"]),
            ("rayon-blocked", "stalled", ("doze", "sleep"), &["pool of rayon", "3 threads wait", "certain"]),
        ],
        snapshot_at_rest,
    );
    let snapshot = snapshot_at_rest(&start("joins-under-lock"));
    assert_eq!(codes(&snapshot), ["deadlock"]);
    assert_has(&snapshot["findings"][0]["summary"], &["may wait", "threads::shut_down", "threads::flush"]);
}

/// The children's waits are dated too, and they may have begun later than the service's own.
fn snapshot_with_children_at_rest(child: &Child) -> Value {
    child.wait_until_children_are_still_for(Duration::from_millis(2200));
    snapshot_at_rest(child)
}

#[test]
fn hangs_on_children() {
    let stderr = &["the child sh (", "full pipe of its stderr", "nothing is seen to read that pipe"][..];
    check(
        &[
            ("unread-stderr", "peer-silent", ("dump_database", "read_to_end"), stderr),
            ("unread-by-thread", "peer-silent", ("compress", "read_to_end"), stderr),
            ("unread-stdout", "peer-silent", ("convert", "wait()"), &["full pipe of its stdout"]),
            (
                "silent-child",
                "peer-silent",
                ("translate", "read_u8"),
                &["no answer from the child", "3 tasks wait"],
            ),
        ],
        snapshot_with_children_at_rest,
    );
    assert_eq!(snapshot_with_children_at_rest(&start("quiet-children"))["findings"], json!([]));
}

#[test]
fn a_task_that_spins_is_told_from_those_that_work() {
    // It takes many glimpses of a worker while that runs, and so a second core.
    run_alone();
    fn snapshot_from_another_core(child: &Child) -> Value {
        child.give_sigdump_its_own_core();
        snapshot(child)
    }
    for hang in [
        (
            "wakes-itself",
            "busy-poll",
            ("index_records", "NextRecord"),
            &["for a hangs::spinning::NextRecord"][..],
        ),
        ("closed-channel", "busy-poll", ("forward_events", "select!"), &["senders are all gone"]),
        ("yields", "busy-poll", ("await_leader", "yield_now"), &["again and again"]),
        ("spins-on-a-message", "stalled", ("ship", "poll_fn(until"), &["while it runs"]),
    ] {
        check(&[hang], snapshot_from_another_core);
    }
    for name in ["counts", "computes", "takes-turns"] {
        assert_eq!(snapshot_from_another_core(&start(name))["findings"], json!([]), "{name}");
    }
}

#[test]
fn threads_that_get_no_core_are_starved() {
    run_alone();
    let is_starved = |child: &Child| {
        let diagnosis = crate::cli::json(&["diagnose", &child.pid().to_string()]);
        codes(&diagnosis).contains(&"cpu-starved")
    };
    let service = start("computes");
    assert!(!is_starved(&service));
    let neighbours = [(); 5].map(|()| start("computes"));
    neighbours.iter().chain([&service]).for_each(Child::move_to_one_core);
    assert!(is_starved(&service));
}

#[test]
fn tasks_puts_stuck_groups_first_and_tells_how_long_their_queues_are() {
    let child = start("full-channel");
    let text = crate::cli::ok(&["tasks", &child.pid().to_string()]);
    let groups = Vec::from_iter(text.split("\n\n").skip(2));
    assert_has(groups[0], &["1 task of hangs::channels::write_slowly", "holds the receiver", "(4 queued)"]);
    assert_has(groups[1], &["4 tasks of hangs::channels::enqueue", "to send to a full", "(4 queued)"]);
}

#[test]
fn healthy_services_that_look_the_same_get_no_finding() {
    at_once(&["idle", "shared-waits", "moving", "quiet-peers", "supervised", "idle-threads"], |name| {
        let child = start(name);
        // Each snapshot watches for long enough to make the next one see what has been silent since the start.
        for look in [if *name == "moving" { snapshot } else { snapshot_at_rest }, snapshot, snapshot] {
            let snapshot = look(&child);
            assert_eq!(snapshot["findings"], json!([]), "{name}: {:#}", snapshot["tasks"]["stuck"]);
            assert_eq!(snapshot["tasks"]["complete"], true, "{name}: {}", snapshot["tasks"]["notes"]);
        }
    });
}

#[test]
fn threads_that_wait_long_for_a_channel_that_moves_get_no_finding() {
    let child = start("moving-threads");
    let is_long =
        |thread: &Value| thread["sends_to"].is_u64() && thread["waited_seconds"].as_f64() > Some(2.5);
    let snapshot = eventually("a long wait", || {
        std::thread::sleep(Duration::from_secs(1));
        Some(snapshot(&child)).filter(|it| it["threads"].as_array().unwrap().iter().any(is_long))
    });
    assert_eq!(snapshot["findings"], json!([]));
}

#[test]
fn a_panic_is_remembered_with_its_place_and_task_but_not_its_message() {
    let snapshot = snapshot(&start("supervised"));
    let [panic] = &snapshot["panics"].as_array().unwrap()[..] else { panic!("{:#}", snapshot["panics"]) };
    assert_has(&panic["location"], &["hangs/healthy.rs:"]);
    assert_eq!([&panic["task"], &panic["count"]], [&json!("hangs::healthy::supervised::consume"), &json!(1)]);
    assert!(!snapshot.to_string().contains("secret"));

    let child = Host::full_debug("hangs").args(["supervised"]).set("MAX_DURATION", "1s").start();
    let text = crate::cli::ok(&["diagnose", &child.pid().to_string()]);
    assert!(
        text.lines().nth(2).unwrap().starts_with("panic: a task of hangs::healthy::supervised"),
        "{text}"
    );
}

#[test]
fn one_call_that_hangs_is_a_finding_if_messages_queue_behind_it() {
    let child = Host::full_debug("hangs").args(["backlog"]).set("MAX_DURATION", "2s").start();
    child.wait_until_still_for(Duration::from_millis(2200));
    let diagnosis = crate::cli::json(&["diagnose", &child.pid().to_string()]);
    assert_eq!(codes(&diagnosis), ["peer-silent"]);
    assert_has(
        &diagnosis["findings"][0],
        &["call_payments", "charge_orders", "nothing is taken from", "7 queued"],
    );
}

#[test]
fn a_stopped_process_is_no_hang() {
    let child = start("moving");
    child.signal(libc::SIGSTOP);
    let text = crate::cli::ok(&["tasks", "--outside", &child.pid().to_string()]);
    assert!(text.lines().next().unwrap().contains(" tasks: "), "{text}");
}

#[test]
fn diagnose_watches_for_its_whole_length_inside_and_outside() {
    at_once(
        &[("silent-peer", false), ("silent-peer", true), ("moving", false), ("quiet-peers", true)],
        |(name, is_outside)| {
            let child = start(name);
            let pid = child.pid().to_string();
            let text = crate::cli::ok(
                &[&["diagnose", &pid][..], if *is_outside { &["--outside"] } else { &[] }].concat(),
            );
            let second_line = text.lines().nth(1).unwrap();
            match *name {
                "silent-peer" => {
                    assert!(second_line.starts_with("peer-silent: hangs::peers::call_payments"), "{text}");
                    assert_has(
                        &text,
                        &["where tasks wait:", "20 tasks    hangs::pools::order", "all stood still"],
                    );
                }
                _ => assert_eq!(second_line, "no findings", "{text}"),
            }
            assert!(text.lines().count() <= 30, "more than a screen:\n{text}");
        },
    );
}

#[test]
#[ignore = "slow"]
fn slow_calls_through_real_clients_are_followed_to_their_peers() {
    let manifest = r#"axum = { version = "0.8", default-features = false, features = ["http1", "http2", "tokio"] }
deadpool-redis = "0.22"
reqwest = { version = "0.12", default-features = false, features = ["http2", "rustls-tls"] }
sqlx-core = { version = "0.8", features = ["_rt-tokio"] }
sqlx-postgres = "0.8"
tokio = { version = "1", features = ["full"] }"#;
    let callers = [
        ("redis", "count_order"),
        ("sqlx", "load_order"),
        ("http1", "fetch"),
        ("http2", "fetch"),
        ("tls", "fetch"),
        ("body", "fetch"),
    ];
    for (name, caller) in
        callers.map(|(name, caller)| (name, Some(caller))).into_iter().chain([("idle", None)])
    {
        let host =
            crate::tasks::slow::program("clients", "clients", include_str!("programs/clients.rs"), manifest);
        let snapshot = snapshot_at_rest(&host.args([name]).start());
        assert_eq!(
            codes(&snapshot),
            Vec::from_iter(caller.map(|_| "peer-silent")),
            "{name}: {:#}",
            snapshot["tasks"]
        );
        assert_eq!(
            snapshot["findings"][0]["places"][0]["function"],
            json!(caller.map(|it| format!("clients::{it}")))
        );
    }
}
