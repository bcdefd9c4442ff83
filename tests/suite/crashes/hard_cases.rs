//! Crashes in the worst places. One that is not over in time is killed, which shows as another signal.

use libc::{SIGABRT, SIGSEGV};

use super::*;

#[test]
fn inside_malloc_with_its_lock_held_the_raw_report_is_completed_by_the_next_start() {
    let mut host = host();
    // With one arena, every thread of ours hangs too.
    host.command.env("MALLOC_ARENA_MAX", "1");
    let mut child = host.start();
    let raw = crash(&mut child, "crash free", SIGABRT);
    assert_eq!((&raw["crash"]["named"], &raw["crash"]["labels"]["route"]), (&false.into(), &"/pay".into()));
    assert_has(
        child.log(),
        &["abort: double free or corruption", " crashes+0x", "for the names, run: sigdump show /"],
    );

    let next = next_run(&child).start();
    assert_has(
        next.wait_for("the last run"),
        &[&format!("(pid {}) crashed", child.pid()), "in crashes::free_twice"],
    );
    let named = read_json(&reports(&child)[0]);
    assert_has(functions(&named["crash"]), &["crashes::free_twice"]);
    assert_eq!((&named["crash"]["registers"], &named["time"]), (&raw["crash"]["registers"], &raw["time"]));
}

#[test]
fn in_a_provider() {
    let mut child = host().start();
    child.ask("poison provider");
    let report = crash(&mut child, "snapshot", SIGSEGV);
    assert_has(functions(&report["crash"]), &["write_through_null", "providers"]);
    assert_has(&report["errors"]["orders"], &["timed out"]);
}

#[test]
fn a_provider_that_crashes_or_blocks_during_the_report_costs_only_its_section() {
    for commands in [["poison provider", "crash abort"], ["cpu", "locked"]] {
        let mut child = host().start();
        child.ask(commands[0]);
        let report = crash(&mut child, commands[1], if commands[1] == "locked" { SIGSEGV } else { SIGABRT });
        assert_eq!(report["crash"]["thread"], "doomed");
        assert_has(&report["errors"]["orders"], &["timed out"]);
    }
}

#[test]
fn in_our_own_threads() {
    let mut child = host().start();
    child.ask("poison work");
    let report = crash(&mut child, "snapshot", SIGSEGV);
    assert_has(functions(&report["crash"]), &["write_through_null"]);
    assert_has(child.log(), &["crashed in thread sigdump-work", "> crashes::write_through_null"]);

    // Nobody is left to add names.
    let mut child = host().start();
    child.ask("poison signal");
    child.signal(libc::SIGUSR2);
    assert_eq!(super::report(&mut child, SIGSEGV)["crash"]["thread"], "sigdump-signal");
}

#[test]
fn in_the_handler_the_first_signal_still_ends_the_process() {
    for (kind, signal) in [("null", SIGSEGV), ("abort", SIGABRT), ("overflow", SIGABRT)] {
        let mut child = host().start();
        child.ask("poison handler");
        child.send(&format!("crash {kind}"));
        dies_of(&mut child, signal);
        // It got as far as the call that fails.
        assert_eq!((child.files(".json.tmp").len(), reports(&child).len()), (1, 0));
    }
}

#[test]
fn in_two_threads_at_once() {
    for kind in ["null"; 8].into_iter().chain(["overflow", "abort"]) {
        let mut child = host().start();
        let signal = if kind == "null" { SIGSEGV } else { SIGABRT };
        let report = crash(&mut child, &format!("together {kind} {kind}"), signal);
        assert_has(functions(&report["crash"]), &["crash_together"]);
        assert_eq!(child.log().matches("crashed in thread").count(), 1);
        if kind != "overflow" {
            let both = ["one", "other"].map(|name| functions(thread(&report, name)));
            both.iter().for_each(|stack| assert_has(stack, &["crash_together"]));
        }
    }
}

#[test]
fn in_forked_children_which_keep_the_first_report_and_the_latest() {
    let mut child = host().set("HISTORY_SIZE", "3").start();
    assert_eq!(child.ask("fork abort").as_i64().unwrap() & 0x7f, i64::from(SIGABRT));
    for _ in 0..5 {
        assert_eq!(child.ask("fork null").as_i64().unwrap() & 0x7f, i64::from(SIGSEGV));
    }
    let kept = Vec::from_iter(reports(&child).iter().map(read_json));
    assert_eq!(
        Vec::from_iter(kept.iter().map(|report| &report["crash"]["signal"])),
        ["SIGABRT", "SIGSEGV", "SIGSEGV"]
    );
    assert!(
        kept.iter()
            .all(|report| report["crash"]["forked_from"] == child.pid() && report["pid"] != child.pid())
    );
    assert_eq!(child.snapshot()["state"]["orders"], 7);
    assert_has(next_run(&child).start().wait_for("a forked child of the last run"), &["write_through_null"]);
    child.finish();
}

#[test]
fn on_a_thread_made_in_c_and_under_a_library_that_was_loaded_later() {
    let report = crash(&mut host().start(), "in_c", SIGSEGV);
    assert_has(functions(&report["crash"]), &["crashes::write_through_null;crashes::made_in_c"]);

    let mut child = host().start();
    let path = library(child.home.path(), "plugin.so", "in_the_plugin");
    let report = crash(&mut child, &format!("through {path}"), SIGSEGV);
    assert_has(functions(&report["crash"]), &["write_through_null;in_the_plugin;enter;", "crashes::main"]);
    assert_has(&report["crash"]["modules"], &[&path]);
}

#[test]
fn at_the_descriptor_limit() {
    let mut child = host().start();
    child.ask("no_descriptors");
    // A child has only the handler.
    child.ask("fork null");
    std::fs::remove_file(&reports(&child)[0]).unwrap();
    let report = crash(&mut child, "crash null", SIGSEGV);
    assert_has(functions(thread(&report, "bystander")), &["stand_by"]);
}

#[test]
fn where_no_file_can_be_written_stderr_has_the_function() {
    let mut child = host().start();
    child.ask("no_room");
    child.send("crash null");
    dies_of(&mut child, SIGSEGV);
    assert_has(child.log(), &["> crashes::write_through_null", "cannot write to"]);
    assert_eq!(child.files("").len(), 0);
}

#[test]
fn with_a_stderr_that_blocks() {
    let mut child = host().start();
    child.ask("clog_stderr");
    assert_eq!(crash(&mut child, "crash trap", libc::SIGILL)["state"]["orders"], 7);
}

#[test]
fn under_the_filter_that_kills() {
    for (kind, signal) in [("null", SIGSEGV), ("overflow", SIGABRT), ("panic", SIGABRT)] {
        let mut child = host().set("RECENT", "1m").under_a_filter_that_kills().start();
        assert_eq!(crash(&mut child, &format!("crash {kind}"), signal)["state"]["orders"], 7);
        // A crash loop, and the start that tells of it.
        for _ in 0..2 {
            let mut next = next_run(&child).set("HISTORY_SIZE", "1").under_a_filter_that_kills().start();
            next.wait_for("the last run");
            next.send("crash null");
            dies_of(&mut next, SIGSEGV);
        }
    }
}
