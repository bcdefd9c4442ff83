//! `sigdump record`.

use std::os::unix::process::ExitStatusExt;

use super::{run, sigdump};
use crate::common::{Child, Host, Stacks, assert_has, eventually, near};

/// Records a shell script, to which `$0` is the program.
fn record(options: &[&str], script: &str) -> (Child, Host) {
    let work = Host::new("cli_work");
    let command = ["--", "sh", "-c", script, work.executable.to_str().unwrap()];
    (sigdump(&[&["record"], options, &command].concat()).set("MAX_DURATION", "100ms").spawn(), work)
}

const FOLDED: &[&str] = &["-o", "run.folded"];

fn stacks(child: &Child) -> Stacks {
    assert_has(child.log(), &["wrote run.folded"]);
    Stacks::read(child.home.path().join("run.folded").to_str().unwrap(), ().into())
}

#[test]
fn a_parent_and_three_workers_give_one_graph() {
    let (mut child, _work) = record(FOLDED, "$0 parent 700");
    child.finish();
    let stacks = stacks(&child);
    for job in ["parent_job", "first_job", "second_job", "third_job"] {
        near(job, stacks.under(job), 700e6, 150e6).unwrap();
    }
    assert_has(child.log(), &["4 processes"]);
    assert_eq!(stacks.under("send_slice"), 0.0);
    assert!(child.files("").is_empty());
}

#[test]
fn streams_and_status_pass_and_the_graph_has_the_command_as_its_title() {
    let (mut child, _work) = record(&[], "read line; echo out $line; echo err >&2; $0 first 200; exit 3");
    child.send("typed");
    assert_eq!(child.wait().code(), Some(3));
    assert_has(child.log(), &["out typed", "err", "hottest"]);
    assert_has(
        std::fs::read_to_string(child.home.path().join("flamegraph.svg")).unwrap(),
        &["first_job", "$0 first 200; exit 3"],
    );
}

#[test]
fn a_short_run_survives_every_ending() {
    let aborted = (None, Some(libc::SIGABRT));
    for (ending, expected) in
        [("panic", (Some(101), None)), ("abort", aborted), ("thread-abort", aborted), ("overflow", aborted)]
    {
        let (mut child, _work) = record(FOLDED, &format!("ulimit -c 0; exec $0 first 150 {ending}"));
        let status = child.wait();
        assert_eq!((status.code(), status.signal()), expected, "{ending}");
        assert!(
            stacks(&child).under("first_job") > 80e6 && !child.log().contains("missing"),
            "{}",
            child.log()
        );
    }
}

#[test]
fn signals_pass_and_nothing_is_left_running() {
    for (signal, script) in
        [(libc::SIGINT, "exec $0 first 150 wait"), (libc::SIGTERM, "$0 first 150 wait & wait")]
    {
        let (mut child, _work) = record(FOLDED, script);
        let pid = child.wait_for_line("a pid", 1, |line| line.starts_with("pid "))[4..].to_owned();
        child.signal(signal);
        assert_eq!(child.wait().signal(), Some(signal));
        assert!(stacks(&child).under("first_job") > 80e6);
        assert!(!std::fs::exists(format!("/proc/{pid}")).unwrap());
    }
}

#[test]
fn a_handler_of_the_program_still_decides() {
    let (mut child, _work) = record(FOLDED, "exec $0 first 150 handle");
    child.wait_for_line("ready", 1, |line| line == "ready");
    child.signal(libc::SIGTERM);
    assert_eq!(child.wait().code(), Some(7));
    assert!(stacks(&child).under("first_job") > 80e6);
}

#[test]
fn a_killed_recorder_takes_its_command_along() {
    let (child, _work) = record(FOLDED, "exec $0 first 1 wait");
    let pid = child.wait_for_line("a pid", 1, |line| line.starts_with("pid "))[4..].to_owned();
    child.signal(libc::SIGKILL);
    let is_alive = || {
        std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"))
    };
    eventually("its end", || (!is_alive()).then_some(()));
}

#[test]
fn it_says_why_there_is_no_graph() {
    let ran = run(&["record", "-m", "alloc", "echo", "-n", "hello"]);
    assert_eq!((ran.code, ran.out.as_str()), (Some(1), "hello"));
    // In the mode `cpu`, even this program is sometimes sampled.
    let (mut idle, _work) = record(&["-m", "lock"], "true");
    assert_eq!(idle.wait().code(), Some(1));
    assert_has(idle.log(), &["the run was too short or idle", "no graph was written"]);
    assert!(!idle.home.path().join("flamegraph.svg").exists());
    assert_eq!(run(&["record", "sh", "-c", "exit 3"]).code, Some(3));
    assert_has(&ran.err, &["no process called the library", "sigdump::init()?;"]);
    assert_eq!(run(&["record", "--", "/nowhere/program"]).code, Some(127));
    let (mut child, _work) = record(&["-m", "alloc"], "$0 first 1");
    assert_eq!(child.wait().code(), Some(1));
    assert_has(child.log(), &["was not recorded", "#[global_allocator]"]);
}
