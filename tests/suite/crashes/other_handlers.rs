//! Beside handlers that go on after a signal, and beside other crash handlers.

use libc::{SIGABRT, SIGSEGV};

use super::*;

fn before_and_after(setup: &str) -> [Host; 2] {
    [[setup, "start"], ["start", setup]].map(|order| host().args(order))
}

#[test]
fn faults_that_the_host_handles_leave_no_trace_and_a_real_one_is_still_reported() {
    for (kind, signal, cause) in [("null", SIGSEGV, "null pointer"), ("overflow", SIGABRT, "stack overflow")]
    {
        for host in before_and_after("guard") {
            let mut child = host.start();
            assert_eq!(child.ask("touch 2000"), 2000);
            child.ask("start cpu 100");
            assert_eq!(child.ask("touch 20000"), 22_000);
            assert!(reports(&child).is_empty() && !child.log().contains("crashed"));
            assert_has(&crash(&mut child, &format!("crash {kind}"), signal)["crash"]["cause"], &[cause]);
        }
    }
}

#[test]
fn a_handled_sigabrt_is_no_crash_but_an_abort_is() {
    for host in ["counts", "hook"].into_iter().flat_map(before_and_after).enumerate() {
        let (index, mut child) = (host.0, host.1.start());
        assert_eq!(child.ask("raise"), serde_json::json!([0, 1]));
        child.signal(SIGABRT);
        eventually("the handler", || (child.ask("handled") == 2).then_some(()));
        assert!(reports(&child).is_empty());
        child.send("crash abort");
        dies_of(&mut child, SIGABRT);
        // The second has replaced our handler, and does not call it.
        assert_eq!(reports(&child).len(), usize::from(index != 1));
    }
}

#[test]
fn a_handled_sigtrap_is_no_crash() {
    for host in before_and_after("counts_traps") {
        let mut child = host.start();
        assert_eq!(child.ask("raise_trap"), serde_json::json!([0, 1]));
        assert!(child.snapshot()["state"]["orders"] == 7 && reports(&child).is_empty());
    }
}

#[test]
fn a_later_handler_that_calls_ours_first_may_still_mend_the_fault() {
    let mut child = host().args(["start", "skips"]).start();
    assert_eq!([child.ask("crash trap"), child.ask("crash trap")], [true, true]);
    // On one thread, and so with the same registers.
    (0..5).for_each(|_| _ = child.ask("here trap"));
    assert!(reports(&child).is_empty());
    let report = crash(&mut host().args(["start", "chains"]).start(), "crash trap", libc::SIGILL);
    assert_has(&report["crash"]["summary"], &["run_a_trap"]);
}

#[test]
fn a_sigsegv_that_std_lets_pass_is_no_crash() {
    let mut child = host().start();
    child.signal(SIGSEGV);
    assert_eq!(child.snapshot()["state"]["orders"], 7);
    assert!(reports(&child).is_empty());
    assert_has(&crash(&mut child, "crash null", SIGSEGV)["crash"]["cause"], &["null pointer"]);
}

#[test]
fn another_crash_handler_runs_once_and_the_report_has_the_fault() {
    let earlier = [("restores", SIGSEGV), ("raises", SIGSEGV), ("once", SIGSEGV), ("aborts", SIGABRT)];
    let orders = earlier.map(|(setup, signal)| ([setup, "start"], signal));
    for (order, signal) in orders.into_iter().chain([(["start", "restores"], SIGSEGV)]) {
        let mut child = host().args(order).start();
        let report = crash(&mut child, "crash null", signal);
        assert_has(&report["crash"]["summary"], &["null pointer", "write_through_null"]);
        assert_eq!(child.log().matches("the other handler ran").count(), 1, "{order:?}");
    }
}

#[test]
fn a_signal_that_another_handler_leaves_pending_changes_neither_report_nor_death() {
    for (setup, kind, function) in
        [("raises_abort", "abort", "give_up"), ("raises_and_aborts", "null", "write_through_null")]
    {
        let report = crash(&mut host().args([setup, "start"]).start(), &format!("crash {kind}"), SIGABRT);
        assert_has(&report["crash"]["summary"], &[function]);
    }
}

#[test]
fn an_abort_inside_another_handler_fits_the_alternate_stack_even_in_a_debug_build() {
    // A debug build needs much of the few seconds that a crash waits for a dump.
    run_alone();
    for (setup, touches) in [(["guard", "start", "aborts"], 0), (["aborts", "guard", "start"], 1)] {
        let mut child = Host::debug("crashes").args(setup).start();
        child.ask(&format!("touch {touches}"));
        assert_eq!(crash(&mut child, "crash null", SIGABRT)["crash"]["thread"], "doomed");
    }
}

#[test]
fn a_forbidden_call_that_a_later_handler_passes_on_still_kills() {
    let report = crash(&mut host().args(["start", "chains_call"]).start(), "crash call", libc::SIGSYS);
    assert_has(&report["crash"]["cause"], &["forbidden system call"]);
}

#[test]
fn our_handler_survives_being_saved_and_restored_with_signal() {
    for (kind, signal, function) in [("null", SIGSEGV, "write_through_null"), ("abort", SIGABRT, "give_up")] {
        let report = crash(&mut host().args(["start", "saves"]).start(), &format!("crash {kind}"), signal);
        assert_has(&report["crash"]["summary"], &[function]);
    }
}

#[cfg(feature = "cli")]
#[test]
fn without_reports_a_recorded_abort_keeps_its_profile() {
    let program = host();
    let record = sigdump(["record", "-o", "run.folded", "--"]).set("ON_CRASH", "false");
    let mut child = record.args([&program.executable]).start();
    child.ask("spin");
    let start = child.ask("cpu").as_f64().unwrap();
    eventually("some work", || (child.ask("cpu").as_f64().unwrap() > start + 0.3).then_some(()));
    child.send("crash abort");
    dies_of(&mut child, SIGABRT);
    assert_has(std::fs::read_to_string(child.home.path().join("run.folded")).unwrap(), &["spin_for_good"]);
    assert!(reports(&child).is_empty());
}

#[cfg(feature = "cli")]
#[test]
fn a_recorded_run_leaves_both_its_profile_and_its_report() {
    for (kind, signal) in [("null", SIGSEGV), ("abort", SIGABRT)] {
        let program = host();
        let mut child = sigdump(["record", "-o", "run.folded", "--"]).args([&program.executable]).start();
        child.ask("load");
        let start = child.ask("cpu").as_f64().unwrap();
        eventually("some work", || (child.ask("cpu").as_f64().unwrap() > start + 0.3).then_some(()));
        assert_eq!(crash(&mut child, &format!("crash {kind}"), signal)["crash"]["thread"], "doomed");
        assert_has(
            std::fs::read_to_string(child.home.path().join("run.folded")).unwrap(),
            &["crashes::keep_busy"],
        );
    }
}
