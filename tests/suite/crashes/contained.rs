//! Core dumps, and crashes in containers made of real namespaces and cgroups.

use std::fs;
use std::process::Command;

use libc::{SIGABRT, SIGSEGV};

use super::*;
use crate::root::{Cgroup, unshared};

#[test]
#[ignore = "needs root, gdb, and a kernel.core_pattern that is a plain file name"]
fn the_core_shows_the_original_fault() {
    for (commands, signal, function) in [
        (["cpu", "crash null"], SIGSEGV, "write_through_null"),
        (["poison handler", "crash null"], SIGSEGV, "write_through_null"),
        (["cpu", "crash abort"], SIGABRT, "give_up"),
    ] {
        let mut child = unshared(host(), &[], "ulimit -c unlimited; exec \"$0\"").start();
        child.ask(commands[0]);
        child.send(commands[1]);
        dies_of(&mut child, signal);
        assert!(child.wait().core_dumped());
        let mut files = fs::read_dir(child.home.path()).unwrap().map(|entry| entry.unwrap().path());
        let core =
            files.find(|path| path.file_name().unwrap().to_string_lossy().starts_with("core")).unwrap();
        let ask_gdb = |questions: &[&str]| {
            let questions = questions.iter().flat_map(|question| ["-ex", question]);
            let program = child.home.path().join("crashes");
            output(Command::new("gdb").args(["-nx", "-batch"]).args(questions).args([&program, &core]))
        };
        // The stacks of the halted threads lead on from our handler.
        assert_has(ask_gdb(&["thread apply all bt"]), &["stand_by", "crashes::main"]);
        let seen = ask_gdb(&["bt 8", "set language c", "p $_siginfo._sifields._sigfault.si_addr"]);
        assert!(seen.contains(function) && !seen.contains("sigdump::probe"), "{seen}");
        if signal == SIGSEGV {
            assert!(seen.ends_with(" 0x8\n") && !seen.contains("signal handler called"), "{seen}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn with_a_full_disk_stderr_has_the_function() {
    let script =
        "mkdir dumps; mount -t tmpfs -o size=64k none dumps; ! cat /dev/zero > dumps/filler; exec \"$0\"";
    let mut child = unshared(host(), &[], script).start();
    child.send("crash null");
    dies_of(&mut child, SIGSEGV);
    assert_has(child.log(), &["null pointer", "> crashes::write_through_null", "sigdump: cannot write to"]);
}

#[test]
#[ignore = "needs root"]
fn pid_1_dies_as_it_does_without_a_report() {
    for kind in ["null", "abort", "call", "overflow", "breakpoint"] {
        let [with, without] = ["true", "false"].map(|on| {
            let namespaces = ["--pid", "--kill-child", "--mount-proc"];
            let mut child = unshared(host().set("ON_CRASH", on), &namespaces, "exec \"$0\"").start();
            child.send(&format!("crash {kind}"));
            (child.wait(), reports(&child).len())
        });
        assert!(!with.0.success());
        assert_eq!((with, without.1), ((without.0, 1), 0), "{kind}");
    }
}

#[test]
#[ignore = "needs root"]
fn without_proc_the_report_has_the_threads_and_the_state() {
    let mut child = unshared(host(), &[], "mount -t tmpfs none /proc; exec \"$0\"").start();
    let report = crash(&mut child, "crash null", SIGSEGV);
    assert_eq!(
        (&report["state"]["orders"], &thread(&report, "doomed")["state"]),
        (&7.into(), &"crashed".into())
    );
    assert_has(functions(thread(&report, "bystander")), &["stand_by"]);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn with_2000_threads_and_4_mib_to_spare_it_dies_of_its_own_signal_and_the_report_has_them_all() {
    let group = Cgroup::with_limit(1 << 30);
    // The report's pages cannot be reclaimed from a tmpfs.
    let dumps = tempfile::tempdir_in("/dev/shm").unwrap();
    let script = format!("echo $$ > {}/cgroup.procs; exec \"$0\"", group.0.display());
    let mut child = unshared(host().dir(dumps.path()), &[], &script).start();
    child.ask("idle 2000");
    let file = |names: [&str; 2]| names.map(|name| group.0.join(name)).into_iter().find(|path| path.exists());
    let usage = fs::read_to_string(file(["memory.usage_in_bytes", "memory.current"]).unwrap()).unwrap();
    let limit = usage.trim().parse::<u64>().unwrap() + (4 << 20);
    fs::write(file(["memory.limit_in_bytes", "memory.max"]).unwrap(), limit.to_string()).unwrap();
    assert_eq!(count_named(&crash(&mut child, "crash null", SIGSEGV), "idle"), 2000);

    next_run(&child).start().wait_for("the last run");
    assert_eq!(count_standing_by(&read_json(&reports(&child)[0])), 2001);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn watch_leaves_a_heap_profile_before_the_kill_and_does_not_cause_it() {
    // The leak reaches the limit in a few seconds, and a debug build needs a core to name it by then.
    run_alone();
    let group = Cgroup::with_limit(200 << 20);
    let script = format!("echo $$ > {}/cgroup.procs; exec \"$0\"", group.0.display());
    let mut child = unshared(Host::debug("heap").set("WATCH", "true"), &[], &script).start();
    let is_whole =
        |path: &PathBuf| read_json(path)["mode"] == "heap" && read_json(path)["status"] == "FINISHED";
    // Just past the rule's 80%, where the dump has the least room, and there the leak rests.
    while child.ask("resources")["anon_bytes"].as_u64().unwrap() < 162 << 20 {
        child.ask("threads 2");
    }
    let meta = eventually("a heap profile", || child.files(".meta.json").into_iter().find(is_whole));
    assert_eq!(child.wait_for_snapshot(1)["memory"]["cgroup"]["oom_kills"], 0);
    assert_eq!(child.ask("snapshot")["status"], "Finished");

    child.ask("leak");
    dies_of(&mut child, libc::SIGKILL);
    let profile = Stacks::read(&meta.to_string_lossy().replace(".meta.json", ".folded"), read_json(&meta));
    assert!(profile.percent("leak_a_megabyte") > 90.0, "{profile:?}");
    assert!(reports(&child).is_empty());
}
