//! Findings that the async tasks show.

use super::*;

#[test]
fn the_task_that_keeps_an_async_lock_is_named_with_its_line() {
    let mut child = started(with_lines(), &["async held"]);
    let (snapshot, summary) = wait_for_finding(&mut child, "lock-held");
    let holder = format!("{} holds a tokio::sync::Mutex", line_of("charge_card", "notified"));
    assert!(summary.starts_with("counted_tokio::faults::charge_card"), "{summary}");
    assert_has(
        summary,
        &[
            &holder,
            "7 tasks wait for it in counted_tokio::faults::show_balance",
            &line_of("show_balance", ".lock()"),
        ],
    );
    assert_eq!(codes(&snapshot), ["lock-held"]);
}

#[test]
fn a_deadlock_of_tasks_is_certain() {
    for (fault, expected, line) in [
        (
            "deadlock",
            "2 tasks wait for each other in counted_tokio::faults::swap_seats",
            line_of("swap_seats", "to.lock()"),
        ),
        (
            "itself",
            "a task waits in counted_tokio::faults::upgrade_plan",
            line_of("upgrade_plan", ".write()"),
        ),
    ] {
        let mut child = started(with_lines(), &[&format!("async {fault}")]);
        let (snapshot, summary) = wait_for_finding(&mut child, "deadlock");
        assert_has(summary, &[expected, &line]);
        assert_eq!(codes(&snapshot), ["deadlock"]);
    }
}

#[test]
#[cfg(feature = "cli")]
fn tasks_pile_up_only_if_they_get_more() {
    let mut child = started(with_lines().set("MAX_DURATION", "2s"), &["async pileup"]);
    assert_eq!(child.snapshot()["findings"], serde_json::json!([]));
    let diagnosis = diagnosis_round(&mut child, "async pileup");
    assert_eq!(codes(&diagnosis), ["task-pileup"]);
    assert_has(
        &diagnosis["findings"][0]["summary"],
        &[
            "6,000 tasks wait in counted_tokio::faults::forward_news",
            &line_of("forward_news", "notified"),
            "grew by 3,000",
        ],
    );
}

#[test]
fn a_timer_that_keeps_firing_is_not_overdue_after_the_watch_of_a_stuck_lock() {
    let child = Host::full_debug("incidents").args(["hung-lock", "healthy"]).start();
    let mut taken = 0;
    let ends_in_ms = eventually("a snapshot with the stuck lock and a timer", || {
        child.signal(libc::SIGUSR2);
        taken += 1;
        let snapshot = child.wait_for_snapshot(taken);
        let groups = snapshot["tasks"]["groups"].as_array()?;
        let awaits = groups.iter().filter_map(|group| group["awaits"].as_array()).flatten();
        let earliest = awaits.filter_map(|branch| branch["waits_on"]["ends_in_ms"].as_i64()).min();
        earliest.filter(|_| snapshot["findings"][0]["code"] == "lock-held")
    });
    // The watch lasts 2 s.
    assert!(ends_in_ms > -1500, "{ends_in_ms}");
}
