//! After a fatal signal the host's threads stand still, and nothing but that signal ends the process.
//!
//! A full stderr holds a crash open for four seconds, which gives a test the time to look and to meddle.

use std::fs;

use libc::{SIGABRT, SIGSEGV};

use super::*;

/// Crashes the child with its stderr full, and returns the report once that has the other threads.
fn crash_slowly(child: &mut Child, kind: &str) -> Value {
    child.ask("clog_stderr");
    child.send(&format!("crash {kind}"));
    eventually("a report with threads", || {
        reports(child).first().map(read_json).filter(|report| report["threads"].is_array())
    })
}

fn commits(child: &Child) -> u64 {
    fs::metadata(child.home.path().join("commits")).unwrap().len()
}

fn no_thread_works_on(kind: &str, signal: i32, setup: &[&str]) -> Value {
    let mut child = host().start();
    setup.iter().for_each(|command| _ = child.ask(command));
    child.ask("commit");
    eventually("some commits", || (commits(&child) > 50).then_some(()));
    crash_slowly(&mut child, kind);
    let made = commits(&child);
    dies_of(&mut child, signal);
    assert_eq!(commits(&child), made);

    // A thread may have been halted inside `malloc`, and the names then come with the next start.
    next_run(&child).start().wait_for("the last run");
    let report = read_json(&reports(&child)[0]);
    for name in ["plain", "deaf"] {
        assert_has(functions(thread(&report, name)), &["other_threads::"]);
    }
    assert_has(functions(thread(&report, "spinner")), &["spin_for_good"]);
    assert_eq!(thread(&report, "spinner")["state"], "running");
    report
}

#[test]
fn no_thread_works_on_after_an_abort() {
    no_thread_works_on("abort", SIGABRT, &[]);
}

#[test]
fn no_thread_works_on_after_a_fault() {
    no_thread_works_on("null", SIGSEGV, &[]);
}

#[test]
fn with_no_room_for_queued_signals_and_a_full_stderr_threads_halt_and_the_process_ends() {
    let report = no_thread_works_on("abort", SIGABRT, &["no_queued_signals"]);
    assert_eq!(report["crash"]["cause"], "abort");
}

#[test]
fn a_crash_on_a_dead_disk_ends_with_or_without_room_for_a_timer() {
    let children = [&["dead_disk"][..], &["no_queued_signals", "dead_disk"]].map(|setup| {
        let mut child = host().start();
        setup.iter().for_each(|command| _ = child.ask(command));
        child.send("crash null");
        child
    });
    children.into_iter().for_each(|mut child| dies_of(&mut child, libc::SIGKILL));
}

#[test]
fn neither_a_signal_nor_another_thread_changes_the_status() {
    let meddle = |(host, setup): (Host, &str)| {
        let mut child = host.start();
        child.ask(setup);
        crash_slowly(&mut child, "null");
        if setup.starts_with("on_cue") {
            fs::write(child.home.path().join("go"), "").unwrap();
        } else {
            for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGALRM, libc::SIGRTMAX()] {
                child.signal(signal);
            }
        }
        child
    };
    let setups = ["cpu", "exit_on_sigterm", "on_cue exec", "on_cue _exit", "on_cue exit"];
    let hosts = setups.map(|setup| (host(), setup)).into_iter();
    let children = Vec::from_iter(hosts.chain([(host().args(["dump_on_sigterm"]), "cpu")]).map(meddle));
    children.into_iter().for_each(|mut child| dies_of(&mut child, SIGSEGV));
}

#[test]
fn beside_a_lock_that_a_halted_thread_holds_the_raw_report_has_every_thread_and_is_named_later() {
    for (lock, function) in [("allocator", "keep_the_lock"), ("loader", "inside_the_loader")] {
        let mut child = host().start();
        child.ask("idle 20");
        let raw = crash(&mut child, &format!("beside_holder {lock}"), SIGSEGV);
        // It has not waited for the deadline.
        assert_has(child.log(), &["the report ends here", "for the names, run: sigdump show /"]);
        assert_eq!((&raw["crash"]["named"], count_named(&raw, "idle")), (&false.into(), 20));
        assert_has(functions(thread(&raw, "holder")), &["crashes+0x"]);

        next_run(&child).start().wait_for("the last run");
        let named = read_json(&reports(&child)[0]);
        assert_has(functions(thread(&named, "holder")), &[function]);
        assert_has(functions(thread(&named, "bystander")), &["stand_by"]);
        assert_has(functions(thread(&named, "crashes")), &["write_through_null"]);
    }
}

#[cfg(feature = "cli")]
#[test]
fn on_another_machine_symbolize_names_the_threads_of_a_raw_report() {
    let mut child = host().start();
    child.ask("idle 1000");
    crash(&mut child, "beside_holder allocator", SIGSEGV);
    let (debug, named) = (child.home.path().join("elsewhere"), child.home.path().join("named.json"));
    fs::rename(child.home.path().join("crashes"), &debug).unwrap();
    let mut command = sigdump(["symbolize"]).args([&reports(&child)[0]]).args(["--debug"]).args([&debug]);
    output(command.command.arg("-o").arg(&named));
    let named = read_json(named);
    assert_has(functions(thread(&named, "holder")), &["keep_the_lock"]);
    assert_eq!(count_standing_by(&named), 1001);
}

#[test]
fn a_watchdogs_signal_shows_the_hang_as_a_snapshot_does() {
    let mut child = host().start();
    let began = std::time::Instant::now();
    child.ask("deadlock");
    let has_deadlock =
        |dump: &Value| dump["findings"].as_array().unwrap().iter().any(|it| it["code"] == "deadlock");
    let before = settled("the deadlock", || Some(child.snapshot()).filter(has_deadlock));
    // The kernel gives the signal to the main thread, which is no part of the hang.
    child.signal(SIGABRT);
    let report = report(&mut child, SIGABRT);
    assert!(has_deadlock(&report), "{report:#}");
    for name in ["left", "right", "poller"] {
        let (then, now) = (thread(&before, name), thread(&report, name));
        for field in ["state", "waits_in", "lock"] {
            assert_eq!(now[field], then[field], "{field} of {name}");
        }
        assert_eq!(functions(now), functions(then));
        assert!(now["waited_seconds"].as_f64().unwrap() <= began.elapsed().as_secs_f64(), "{now:#}");
    }
}
