//! `record` of programs that lack the library.

use std::collections::BTreeSet;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use super::{WAYS, Way, c_program, command, status_of, stranger_host};
use crate::common::*;

fn record(way: Way, mode: &str, script: &str) -> Host {
    command(way, &["record", "-m", mode, "-o", "run.folded", "--", "sh", "-c", script])
}

#[track_caller]
fn stacks(child: &Child) -> Stacks {
    assert_has(child.log(), &["wrote run.folded"]);
    Stacks::read(child.home.path().join("run.folded").to_str().unwrap(), ().into())
}

#[test]
fn every_kind_of_program_is_in_one_graph_and_none_twice() {
    let (directory, rust, linked) = (scratch_dir(), stranger_host(), Host::new("cli_work"));
    let dynamic = c_program(directory.path(), "in_dynamic_c", &[]);
    let fixed = c_program(directory.path(), "in_static_c", &["-static"]);
    let [rust_path, linked_path, dynamic, fixed] =
        [&rust.executable, &linked.executable, &dynamic, &fixed].map(|path| path.display());
    // One is an orphan, and one comes by `exec`. `cat` lasts until the orphan has ended.
    let script =
        format!("({dynamic} 400 &) | cat; {fixed} 400 & {linked_path} first 400; wait; exec {rust_path} 400");
    for way in WAYS {
        let mut child = record(way, "cpu", &script).spawn();
        child.finish();
        let stacks = stacks(&child);
        let names = ["main;in_dynamic_c", "main;in_static_c", "stranger::one_round", "first_job"];
        for name in names {
            near(name, stacks.under(name), 400e6, 120e6)
                .unwrap_or_else(|error| panic!("{way:?}: {error} in {stacks:#?}"));
        }
        assert_eq!(
            stacks.sum(|stack| is_wrongly_cut(stack) && stack.contains("_c (pid")),
            0.0,
            "{stacks:#?}"
        );
        // Now and then a sample falls on the shell or on `cat`, which is then a fifth.
        let roots = |name: &str| {
            let holding = stacks.lines.iter().filter(|(stack, _)| stack.contains(name));
            BTreeSet::from_iter(holding.filter_map(|(stack, _)| stack.split(';').next()))
        };
        let own = names.map(roots);
        assert!(own.iter().all(|roots| roots.len() == 1), "{own:?}");
        assert_eq!(BTreeSet::from_iter(own.iter().flatten()).len(), 4, "{own:?}");
        let others = roots(" (pid ").into_iter().filter(|root| !own.iter().any(|roots| roots.contains(root)));
        let others = Vec::from_iter(others);
        assert!(others.iter().all(|root| root.starts_with("sh ") || root.starts_with("cat ")), "{others:?}");
        assert_has(child.log(), &[&format!("{} processes", 4 + others.len())]);
        assert!(way == Way::Any || child.log().contains("paused by ptrace"));
    }
}

#[test]
fn many_short_programs_are_added_up_by_name() {
    let directory = scratch_dir();
    let script =
        format!("for n in $(seq 45); do {} 40; done", c_program(directory.path(), "brief", &[]).display());
    let mut child = record(Way::Any, "cpu", &script).spawn();
    child.finish();
    let stacks = stacks(&child);
    near("the total", stacks.total(), 1.9e9, 0.4e9).unwrap();
    assert!(
        stacks.under("main;brief") > 0.9e9 && stacks.under("brief (other processes)") > 0.0,
        "{stacks:#?}"
    );
}

#[test]
fn an_unwind_rule_that_loops_cuts_the_stack_and_hangs_nothing() {
    let directory = scratch_dir();
    // The frame's address is an expression of three bytes: a jump to itself.
    let program =
        c_program(directory.path(), "looping", &[r#"-DRULE=".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff""#]);
    let mut child = record(Way::Any, "cpu", &format!("{} 300", program.display())).spawn();
    child.finish();
    assert!(stacks(&child).percent("[truncated];looping") > 50.0, "{:#?}", stacks(&child));
}

#[test]
fn waits_are_recorded_too() {
    let rust = stranger_host();
    let script = format!("sleep 1.5 | {} sleeper contended", rust.executable.display());
    for (way, mode, function) in [
        (Way::Any, "wall", "sleep_for_good"),
        (Way::Pauses, "wall", "sleep_for_good"),
        (Way::Any, "lock", "wait_for_ledger"),
    ] {
        let mut child = record(way, mode, &script).spawn();
        child.finish();
        assert!(stacks(&child).under(function) > 0.3e9, "{way:?}, {mode}: {:#?}", stacks(&child));
    }
}

#[test]
fn streams_signals_job_control_and_the_status_pass_through_pauses() {
    let rust = stranger_host();
    let mut asked =
        record(Way::Pauses, "cpu", &format!("echo pid $$; exec {} busy", rust.executable.display()));
    asked.command.process_group(0);
    let mut child = asked.spawn();
    let (pid, ours) = (child.wait_for("pid ")[4..].to_owned(), child.pid().to_string());
    let work_on = |child: &mut Child| {
        let before = child.ask("counts")["rounds"].as_u64().unwrap();
        eventually("work", || (child.ask("counts")["rounds"].as_u64() > Some(before + 100)).then_some(()));
    };
    let group = rustix::process::Pid::from_raw(child.pid()).unwrap();
    for _ in 0..3 {
        work_on(&mut child);
        rustix::process::kill_process_group(group, rustix::process::Signal::TSTP).unwrap();
        let states = || [status_of(&pid, "busy", "State:"), status_of(&ours, "sigdump", "State:")].concat();
        eventually("both to stop", || (states() == ["T (stopped)"; 2]).then_some(()));
        rustix::process::kill_process_group(group, rustix::process::Signal::CONT).unwrap();
    }
    work_on(&mut child);
    child.signal(libc::SIGTERM);
    assert_eq!(child.wait().signal(), Some(libc::SIGTERM));
    assert!(stacks(&child).percent("one_round") > 50.0);
    let mut child = record(Way::Pauses, "cpu", &format!("{} 200; exit 3", rust.executable.display())).spawn();
    assert_eq!(child.wait().code(), Some(3));
}

#[test]
#[ignore = "needs cargo, and builds a crate"]
fn through_cargo_run() {
    let directory = tempfile::tempdir().unwrap();
    let main = "fn main() { let began = std::time::Instant::now(); while began.elapsed().as_millis() < 1500 { tally(); } }
                fn tally() -> u64 { (0..100_000).sum() }";
    std::fs::write(directory.path().join("main.rs"), main).unwrap();
    let manifest = "package = { name = 'fresh', edition = '2024' }\nbin = [{ name = 'fresh', path = 'main.rs' }]\nworkspace = {}";
    std::fs::write(directory.path().join("Cargo.toml"), manifest).unwrap();
    let mut recording = std::process::Command::new(env!("CARGO_BIN_EXE_sigdump"));
    recording.args(["record", "--", env!("CARGO"), "run", "--offline", "--target-dir", "target"]);
    output(recording.current_dir(&directory));
    assert_has(
        std::fs::read_to_string(directory.path().join("flamegraph.svg")).unwrap(),
        &["fresh::tally", "rustc (pid"],
    );
}
