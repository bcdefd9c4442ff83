//! Sharing signals, forking, missing symbols and lean containers.

use std::fs;
use std::process::Command;

use crate::common::*;
use libc::{SIGURG, SIGUSR2};

fn busy(host: Host) -> Child {
    let mut child = host.start();
    child.ask("busy");
    child
}

fn profile_with(child: &mut Child, name: &str) -> Stacks {
    eventually(name, || Some(child.profile("cpu", 0.3)).filter(|profile| profile.under(name) > 0.0))
}

fn wait_until_seen(child: &mut Child, signal: i32, count: u64) {
    eventually("the host's handler", || (child.ask(&format!("seen {signal}")) == count).then_some(()));
}

#[test]
fn the_hosts_handlers_and_ours_are_both_served() {
    let number = SIGUSR2.to_string();
    for (how, is_before) in
        [("raw", true), ("hook", true), ("tokio", true), ("hook", false), ("tokio", false)]
    {
        let mut child = Host::new("process").args(if is_before { [how, &number] } else { ["", ""] }).start();
        if !is_before {
            child.ask(&format!("handle {how} {number}"));
        }
        child.signal(SIGUSR2);
        child.wait_for_snapshot(1);
        wait_until_seen(&mut child, SIGUSR2, 1);
    }
}

#[test]
fn a_raw_handler_that_takes_our_place_is_reported() {
    let mut child = Host::new("process").set("USR1", "memory").start();
    child.ask(&format!("handle raw {SIGUSR2}"));
    child.signal(libc::SIGUSR1);
    child.wait_for("other code has installed a handler for SIGUSR2");
}

#[test]
fn a_signal_that_the_host_blocks_everywhere_is_still_served() {
    let child = Host::new("process").args(["block", &SIGUSR2.to_string()]).start();
    child.signal(SIGUSR2);
    assert_eq!(child.wait_for_snapshot(1)["trigger"], "SIGUSR2");
}

#[test]
fn our_threads_take_no_signal_that_the_host_blocks_later() {
    let mut child = Host::new("process").start();
    child.ask("start wall 200");
    child.ask(&format!("handle block {}", libc::SIGTERM));
    child.signal(libc::SIGTERM);
    assert_eq!(child.ask("stop")["status"], "Finished");
}

#[test]
fn the_hosts_own_sigurg_is_passed_on() {
    for (how, is_before) in [("raw", true), ("hook", true), ("raw", false), ("hook", false)] {
        let number = SIGURG.to_string();
        let mut child = Host::new("process").args(if is_before { [how, &number] } else { ["", ""] }).start();
        if !is_before {
            child.profile("cpu", 0.01);
            child.ask(&format!("handle {how} {SIGURG}"));
        }
        child.ask("busy");
        profile_with(&mut child, "own_work");
        child.signal(SIGURG);
        wait_until_seen(&mut child, SIGURG, 1);
    }
}

#[test]
fn a_host_that_runs_pprof_itself_keeps_it() {
    let mut child = busy(Host::new("process"));
    child.ask("own_profiler");
    assert_has(
        child.ask("profile itimer 1"),
        &["another profiler in this process handles SIGPROF", "use the cpu mode"],
    );
    profile_with(&mut child, "own_work");
    child.profile("cpu", 1.0);
    assert!(child.ask("own_samples").as_u64().unwrap() > 0);
}

#[test]
fn spawned_and_executed_programs_inherit_nothing() {
    let mut child = busy(Host::new("process").set("FREQUENCY", "1000"));
    child.ask("start cpu 200");
    for command in ["spawn", "exec"] {
        let seen = child.ask(command);
        // The three streams, and the listing's own.
        assert_eq!(
            [&seen["resources"]["fds"], &seen["resources"]["timers"], &seen["mask"]],
            [4, 0, 0],
            "{command}"
        );
        assert!(command == "exec" || child.reply() == true);
    }
    assert!(child.wait().success());
}

#[test]
fn a_forked_child_is_inert_until_it_starts_its_own() {
    for command in ["fork", "daemonise"] {
        let mut child = busy(Host::new("process").set("FREQUENCY", "1000"));
        child.ask("start cpu 200");
        let seen = child.ask(command);
        assert_eq!([&seen["inherited"]["timers"], &seen["mask"]], [0, 0]);
        // A file that one of our threads has open for a moment can be caught by the fork.
        assert!(seen["inherited"]["fds"].as_u64().unwrap() <= 4 + 1, "{seen}");
        assert_has(&seen["refused"], &["before this process was forked"]);
        let profile = Stacks::of(seen["profile"].clone());
        assert!(profile.under("in_the_child") > 0.0 && profile.under("own_work") == 0.0, "{profile:?}");
        if command == "fork" {
            assert_eq!(child.reply(), 0);
            assert!(Stacks::of(child.ask("stop")).under("own_work") > 0.0);
        }
        child.finish();
        assert!(child.snapshots().is_empty() && !child.log().contains("SIGUSR1:"), "{}", child.log());
    }
}

#[test]
fn a_deleted_or_replaced_executable_keeps_its_names() {
    for replacement in [None, Some(build("plain", &["--release"]))] {
        let host = Host::new("process");
        let executable = host.executable.clone();
        let mut child = busy(host);
        fs::remove_file(&executable).unwrap();
        replacement.inspect(|other| _ = fs::copy(other, &executable).unwrap());
        assert_eq!(profile_with(&mut child, "process::own_work").message(), "");
    }
}

#[test]
fn a_stripped_executable_gives_offsets_and_advice_and_its_debug_file_gives_names() {
    for keeps_debug_file in [false, true] {
        let host = Host::new("process");
        let objcopy = |arguments: &[&str]| {
            output(Command::new("objcopy").current_dir(host.home.path()).args(arguments))
        };
        objcopy(&["--only-keep-debug", "process", "process.debug"]);
        objcopy(&["--strip-all", "--add-gnu-debuglink=process.debug", "process"]);
        if keeps_debug_file {
            profile_with(&mut busy(host), "process::own_work");
        } else {
            fs::remove_file(host.home.path().join("process.debug")).unwrap();
            let profile = profile_with(&mut busy(host), "process+0x");
            assert_has(profile.message(), &["is stripped", "build id", "debug file"]);
        }
    }
}

#[test]
fn a_library_keeps_its_names_when_unloaded_and_takes_none_from_its_replacement() {
    let mut child = Host::new("process").start();
    let path = library(child.home.path(), "liba.so", "in_first");
    for is_replaced in [false, true] {
        child.ask(&format!("load {path}"));
        child.ask("start cpu 200");
        child.ask("enter");
        child.ask("unload");
        if is_replaced {
            library(child.home.path(), "liba.so", "in_other");
        }
        let profile = Stacks::of(child.ask("stop"));
        assert!(profile.percent(if is_replaced { "liba.so+0x" } else { "in_first" }) > 50.0, "{profile:?}");
        assert_eq!(
            (profile.under("in_other"), profile.message().contains("was deleted or replaced")),
            (0.0, is_replaced)
        );
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_never_swap_names() {
    let mut child = Host::new("process").set("FREQUENCY", "1000").start();
    let [first, second] = [("liba.so", "in_first"), ("libb.so", "in_other")]
        .map(|(file, function)| library(child.home.path(), file, function));
    child.ask("start cpu 200");
    child.ask(&format!("swap {first} {second}"));
    let profile = Stacks::of(child.ask("stop"));
    let is_wrong = |stack: &str| {
        stack.contains("via_first") && stack.contains("in_other")
            || stack.contains("via_second") && stack.contains("in_first")
    };
    assert!(profile.samples() > 20 && profile.sum(is_wrong) == 0.0, "{profile:?}");
}

#[test]
fn without_timers_cpu_names_the_cause_and_the_rest_works() {
    let mut child = busy(Host::new("process"));
    child.ask("deny timers");
    assert_has(child.ask("profile cpu 1"), &["timer_create", "Operation not permitted"]);
    assert_has(thread(&child.snapshot(), "busy"), &["timer_create"]);
    assert_eq!(child.ask("profile lock 0.1")["status"], "Finished");
}

#[test]
fn without_process_vm_readv_stacks_are_read_another_way() {
    let mut child = Host::new("process").start();
    child.ask("deny reading");
    assert_has(functions(thread(&child.snapshot(), "process")), &["process::main"]);
}

#[test]
fn out_of_threads_a_signal_still_gives_a_snapshot() {
    let mut child = Host::new("process").start();
    child.ask("deny threads");
    assert_has(child.ask("profile cpu 1"), &["cannot start a thread"]);
    child.signal(SIGUSR2);
    let snapshot = child.wait_for_snapshot(1);
    assert_has(&snapshot["errors"]["plain"], &["cannot start a thread"]);
    assert!(snapshot["memory"]["rss_bytes"].is_u64());
    child.wait_for("memory stats:");
    child.finish();
}

#[test]
fn an_unwritable_temporary_directory_leaves_the_log_actions() {
    let mut host = Host::new("process").set("DIR", "");
    host.command.env("TMPDIR", "/proc/no-such-place");
    let child = host.start();
    child.wait_for("cannot write to /proc/no-such-place/sigdump-");
    child.signal(SIGUSR2);
    child.wait_for("memory stats:");
}
