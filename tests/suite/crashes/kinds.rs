//! Each kind of crash, and what its report holds.

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::*;

/// The host's word for it, the signal, the cause, and the function at fault.
const KINDS: [(&str, i32, &str, &str); 12] = [
    ("null", SIGSEGV, "null pointer", "write_through_null"),
    ("wild", SIGSEGV, "0x123456780000, where nothing is mapped", "read_unmapped"),
    ("jump", SIGSEGV, "null pointer: a jump to 0x0", "call_null"),
    ("bus", SIGBUS, "a mapped file that was cut short", "read_past_the_file"),
    ("trap", SIGILL, "illegal instruction", "run_a_trap"),
    (
        "divide",
        SIGFPE,
        if cfg!(target_arch = "x86_64") { "division by zero" } else { "raised" },
        "divide_by_zero",
    ),
    ("call", SIGSYS, "does not allow getppid", "make_a_forbidden_call"),
    ("abort", SIGABRT, "abort", "give_up"),
    // `ping` or `pong`.
    ("overflow", SIGABRT, "stack overflow", "p"),
    ("allocation", SIGABRT, "failed allocation", "ask_for_too_much"),
    ("panic", SIGABRT, "panic at ", "panic_in_a_callback"),
    ("breakpoint", SIGTRAP, "breakpoint: a trap instruction", "hit_a_breakpoint"),
];

#[track_caller]
fn check(child: &mut Child, (kind, signal, cause, function): (&str, i32, &str, &str)) -> Value {
    let report = crash(child, &format!("crash {kind}"), signal);
    let (summary, function) = (report["crash"]["summary"].as_str().unwrap(), format!("crashes::{function}"));
    assert_has(summary, &[cause, &format!(", in {function}")]);
    assert_has(child.log(), &["crashed in thread doomed", cause, &format!("> {function}")]);
    report
}

#[test]
fn each_kind_has_its_cause_and_function_and_dies_as_it_does_without_a_report() {
    // std writes its messages in pieces, and the lines that are logged at the start must not fall between them.
    let settled = |host: Host| {
        let child = host.start();
        child.wait_for("kill -USR2");
        child
    };
    for kind in KINDS {
        let mut child = settled(host());
        let report = check(&mut child, kind);
        assert_eq!(thread(&report, "doomed")["state"], "crashed");
        assert_has(functions(thread(&report, "bystander")), &["stand_by"]);

        let mut bare = settled(host().set("ON_CRASH", "false"));
        bare.send(&format!("crash {}", kind.0));
        assert_eq!((bare.wait(), bare.files("")), (child.wait(), Vec::new()));
        let messages = |child: &Child| {
            let log = child.log();
            let lines = log.lines().filter(|line| !line.contains("sigdump") && *line != "ready");
            // Thread ids and addresses differ from run to run.
            Vec::from_iter(lines.map(|line| line.replace(|c: char| c.is_ascii_hexdigit(), "")))
        };
        assert_eq!(messages(&child), messages(&bare));
        assert!(!bare.log().contains("crashed"));
    }
}

#[test]
fn a_report_is_a_snapshot_with_the_crash_and_stderr_has_the_gist() {
    let mut child = Host::full_debug("crashes").start();
    child.ask("tasks");
    let report = crash(&mut child, "crash null", SIGSEGV);
    let (crash, path) = (&report["crash"], &reports(&child)[0]);
    assert!(path.to_str().unwrap().ends_with(&format!("Z-{}.json", child.pid())));
    assert_eq!(
        serde_json::json!([
            crash["signal"],
            crash["code"],
            crash["address"],
            crash["labels"],
            report["state"]
        ]),
        serde_json::json!(["SIGSEGV", 1, "0x8", { "route": "/pay", "tenant": "a\"b" }, { "orders": 7 }])
    );
    assert_eq!(crash["tid"], thread(&report, "doomed")["tid"]);
    assert_eq!(crash["stack"], thread(&report, "doomed")["stack"]);
    let counter = if cfg!(target_arch = "x86_64") { "rip" } else { "pc" };
    assert_eq!(crash["registers"][counter], crash["addresses"][0]);
    let notes =
        output(std::process::Command::new("readelf").arg("-n").arg(child.home.path().join("crashes")));
    let program = crash["modules"].as_array().unwrap().iter().find(|module| module["executable"] == true);
    assert_has(notes, &[&format!("Build ID: {}\n", program.unwrap()["build_id"].as_str().unwrap())]);
    assert!(report["memory"]["rss_bytes"].as_u64() > Some(0) && report["memory"]["heap"].is_object());
    assert_eq!(report["tasks"]["total"], 25);

    let log = child.log();
    assert_has(
        &log,
        &["> crashes::write_through_null at src/bin/crashes/main.rs:", "route=/pay", path.to_str().unwrap()],
    );
    assert!(log.lines().filter(|line| line.starts_with("sigdump: ")).count() <= 10, "{log}");
}

#[test]
fn a_recursion_is_its_cycle_its_count_and_what_led_into_it() {
    // A debug build needs much of the few seconds that a crash waits for a dump.
    run_alone();
    for (host, command) in [(host(), "here overflow"), (Host::debug("crashes"), "crash overflow")] {
        let mut child = host.start();
        let crash = crash(&mut child, command, SIGABRT)["crash"].take();
        let functions = functions(&crash);
        let stack = Vec::from_iter(functions.split(';'));
        let [start, end] =
            ["start", "end"].map(|end| crash["recursion"]["stack"][end].as_u64().unwrap() as usize);
        let mut cycle = stack[start..end].to_vec();
        cycle.sort_unstable();
        assert_eq!(cycle, ["crashes::ping", "crashes::pong"]);
        assert!(crash["recursion"]["count"].as_u64().unwrap() > 10_000, "{crash:#}");
        assert!(
            stack[end..].contains(&"crashes::enter_recursion") && !stack.contains(&"[truncated]"),
            "{stack:?}"
        );
        let lines =
            ["has overflowed its stack", "this cycle, ", "entered from:", "> crashes::enter_recursion"];
        assert_has(child.log(), &lines);
    }
}

#[test]
fn a_panic_that_aborts_has_its_message() {
    // A debug build needs much of the few seconds that a crash waits for a dump.
    run_alone();
    let mut child = Host::aborting("stalls").start();
    let report = crash(&mut child, "panic", SIGABRT);
    assert_has(&report["crash"]["cause"], &["panic at tests/hosts/src/bin/basic_tokio/stalls.rs:"]);
    assert_eq!(report["crash"]["message"], "out of luck");
    assert_has(child.log(), &["the host's hook saw: out of luck"]);
    assert_has(&report["crash"]["summary"], &[", in basic_tokio::stalls::"]);
}

#[test]
fn a_signal_from_outside_names_its_sender() {
    let mut child = host().start();
    child.signal(SIGABRT);
    assert_has(
        &report(&mut child, SIGABRT)["crash"]["cause"],
        &[&format!("sent by pid {}", std::process::id())],
    );
}

#[test]
fn the_recent_past_lies_beside_the_report() {
    let mut child = host().set("RECENT", "1m").start();
    child.ask("load");
    eventually("samples", || {
        (Stacks::of(child.ask("recent")).under("crashes::keep_busy") > 0.0).then_some(())
    });
    crash(&mut child, "crash null", SIGSEGV);
    let folded = std::fs::read_to_string(reports(&child)[0].with_extension("folded")).unwrap();
    assert_has(folded, &["crashes::keep_busy"]);
}

#[test]
fn after_a_shutdown_there_is_no_report() {
    for (kind, signal, ..) in [KINDS[0], KINDS[7], KINDS[8]] {
        let mut child = host().start();
        child.ask("shutdown");
        child.send(&format!("crash {kind}"));
        dies_of(&mut child, signal);
        assert_eq!(child.files("").len(), 0);
    }
}

fn crash_under_load(times: usize) {
    let one = |round: usize| {
        let mut child = host().set("ALLOC_INTERVAL", "64KiB").start();
        child.ask("load");
        child.ask(["start cpu 100", "start wall 100", "start alloc 100", "cpu"][round % 4]);
        check(&mut child, KINDS[round % KINDS.len()]);
    };
    std::thread::scope(|scope| {
        (0..2).for_each(|first| _ = scope.spawn(move || (first..times).step_by(2).for_each(one)))
    });
}

#[test]
fn mixed_crashes_under_load_and_during_profiles() {
    crash_under_load(2 * KINDS.len());
}

#[test]
#[ignore = "takes minutes"]
fn slow_a_thousand_crashes_under_load() {
    crash_under_load(1000);
}
