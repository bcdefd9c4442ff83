//! Findings that the threads show: locks, deadlocks and blocked workers.

use std::time::Instant;

use super::*;

#[test]
fn the_holder_of_each_kind_of_lock_is_named() {
    for (lock, kind, holder, waiter) in [
        ("mutex", "may hold a std::sync::Mutex", "refresh_cache", "read_cache"),
        ("static", "may hold a std::sync::Mutex", "refresh_stock", "read_stock"),
        ("rwlock", "may hold a std::sync::RwLock", "refresh_cache", "read_cache"),
        ("parking_lot", "may hold a parking_lot::Mutex", "refresh_cache", "read_cache"),
        ("pthread", "holds a pthread_mutex", "refresh_cache", "read_cache"),
        ("pthread_rwlock", "holds a pthread_rwlock", "refresh_cache", "read_cache"),
    ] {
        let mut child = started(plain(), &[&format!("hold {lock}")]);
        child.wait_until_asleep("waiter", 3);
        let (snapshot, summary) = wait_for_finding(&mut child, "lock-held");
        assert!(summary.starts_with("counted_tokio::faults::ask_supplier"), "{lock}: {summary}");
        assert_has(
            &summary,
            &[
                kind,
                holder,
                "waits in recvfrom",
                &format!("3 threads wait for it in counted_tokio::faults::{waiter}"),
            ],
        );
        assert_eq!(codes(&snapshot), ["lock-held"]);
        let field = if lock.starts_with("pthread") { "holds" } else { "may_hold" };
        let threads = snapshot["threads"].as_array().unwrap().iter();
        let holders = Vec::from_iter(
            threads.filter(|thread| thread.get(field).is_some()).map(|thread| &thread["name"]),
        );
        assert_eq!(holders, ["holder"], "{lock}");
        assert_eq!(thread(&snapshot, "holder")[field][0], thread(&snapshot, "waiter")["lock"]);
    }
}

#[test]
fn a_lock_whose_owner_has_ended_is_said_to_be_so() {
    let (_, summary) = wait_for_finding(&mut started(plain(), &["hold ended"]), "lock-held");
    assert_has(
        summary,
        &["1 thread waits for a pthread_mutex in counted_tokio::faults::read_cache", "has ended"],
    );
}

#[test]
fn a_deadlock_is_certain_only_where_the_locks_record_their_owners() {
    for (lock, expected) in [
        ("pthread", ["2 threads wait for each other in", "faults::transfer"]),
        ("itself", ["a thread waits in counted_tokio::faults::transfer", "that it holds itself"]),
        ("mutex", ["2 threads may wait for each other in", "faults::transfer"]),
        ("beside-a-pointer", ["2 threads may wait for each other in", "faults::transfer"]),
        ("parking_lot", ["2 threads may wait for each other in", "faults::transfer"]),
        ("static", ["faults::restock", "faults::reprice"]),
    ] {
        let mut child = started(plain(), &[&format!("deadlock {lock}")]);
        let (snapshot, summary) = wait_for_finding(&mut child, "deadlock");
        assert_has(summary, &expected);
        assert_eq!(codes(&snapshot), ["deadlock"]);
    }
}

#[test]
fn a_worker_that_blocks_is_named_with_its_line() {
    for (how, function, line, doing) in [
        ("sleep", "faults::render_invoice", line_of("render_invoice", "sleep_ms"), "sleeps"),
        ("one-thread", "faults::render_invoice", line_of("render_invoice", "sleep_ms"), "sleeps"),
        ("read", "faults::ask_supplier", line_of("ask_supplier", "read_exact"), "waits in recvfrom"),
        ("lock", "faults::read_stock", "faults.rs:".to_owned(), "waits for a std::sync::Mutex"),
    ] {
        for (host, parts) in
            [(with_lines(), [&line, "blocks 1 worker"]), (plain(), [function, "may block 1 worker"])]
        {
            let mut child = started(host.set("OWN", "counted_tokio"), &[&format!("block {how}")]);
            let (_, summary) = wait_for_finding(&mut child, "blocking-in-async");
            assert_has(&summary, &[function, doing]);
            assert_has(&summary, &parts);
        }
    }
}

#[test]
fn blocking_where_tokio_allows_it_is_no_finding() {
    let mut child = started(with_lines(), &["block allowed"]);
    let snapshot = settled("both to sleep", || {
        let snapshot = child.snapshot();
        let threads = snapshot["threads"].as_array().unwrap().iter();
        (threads.filter(|thread| functions(thread).contains("render_invoice")).count() == 2)
            .then_some(snapshot)
    });
    assert_eq!(snapshot["findings"], serde_json::json!([]));
}

#[test]
fn a_wall_profile_finds_waits_that_are_each_short() {
    for (fault, code, function) in [
        ("block often", "blocking-in-async", "faults::render_invoice"),
        ("hold briefly", "lock-held", "faults::append_to_journal"),
    ] {
        let mut child = started(plain().set("STACKS", "off").set("OWN", "counted_tokio"), &[fault]);
        let finding = eventually(code, || with_code(&profile_meta(&mut child, "wall", 1.0), code).cloned());
        assert_has(&finding["summary"], &[function, "sleeps", "in a profile of"]);
    }
}

#[test]
fn findings_lead_the_answer_to_both_signals_and_are_in_the_files() {
    let mut child = started(plain().set("DURATION", "200ms"), &["deadlock pthread"]);
    wait_for_finding(&mut child, "deadlock");
    for (signal, begun) in
        [(libc::SIGUSR2, "SIGUSR2: taking a snapshot"), (libc::SIGUSR1, "SIGUSR1: cpu profile")]
    {
        child.signal(signal);
        let next =
            eventually("the answer", || Some(child.log().split_once(begun)?.1.lines().nth(1)?.to_owned()));
        assert_has(
            next,
            &["WARN", "deadlock: 2 threads wait for each other in counted_tokio::faults::transfer"],
        );
        eventually("the file", || child.log().split_once(begun)?.1.contains("wrote ").then_some(()));
        child.wait_for("memory stats:");
    }
    assert_eq!(codes(&read_json(&child.files(".meta.json")[0])), ["deadlock"]);
}

#[test]
fn each_thread_says_how_long_it_has_waited_and_never_overstates_it() {
    for is_filtered in [false, true] {
        let host = if is_filtered { plain().under_a_filter_that_kills() } else { plain() };
        let mut child = host.start();
        let before = Instant::now();
        child.ask("pool idle");
        child.wait_until_asleep("pool", 12);
        let waits = eventually("a second of waiting", || {
            let snapshot = child.snapshot();
            let pool =
                snapshot["threads"].as_array().unwrap().iter().filter(|thread| thread["name"] == "pool");
            let waits = Vec::from_iter(pool.filter_map(|thread| thread["waited_seconds"].as_f64()));
            // Under a filter, the clocks of other cores are only estimated.
            let long = waits.iter().filter(|waited| **waited >= 1.0).count();
            (long >= if is_filtered { 1 } else { 12 }).then_some(waits)
        });
        assert!(waits.iter().all(|waited| *waited <= before.elapsed().as_secs_f64() + 0.05), "{waits:?}");
    }
}
