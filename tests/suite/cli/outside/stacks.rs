//! Unusual stacks, read from inside and from outside. Each is right, or is marked as cut.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{WAYS, Way, c_source, command, succeeds, threads};
use crate::common::*;

const HANDLER: &str = "stay;on_signal;?;interrupted;in_handler";

/// The cases of `programs/unusual_stacks.c`, each with its frames from the innermost one on. The names of
/// frames in libc depend on the machine, so `?` stands for one frame, and `*` for any number.
fn cases() -> Vec<(&'static str, String)> {
    let whole = |frames: &str| format!("{frames};thread_main;?;?");
    let mut cases = vec![
        ("in_handler", whole(HANDLER)),
        ("in_two_handlers", whole("stay;on_signal;?;*;on_first_signal;?;interrupted;in_two_handlers")),
        ("on_lower_stack", whole(&format!("{HANDLER};on_lower_stack"))),
        ("on_higher_stack", whole(&format!("{HANDLER};on_higher_stack"))),
        ("after_a_fault", whole("stay;on_signal;?;write_to_null;after_a_fault")),
        ("realigned", whole("stay;realigned")),
    ];
    if cfg!(target_arch = "x86_64") {
        cases.extend([
            ("in_vdso", whole("in_vdso")),
            ("on_own_context", "stay;with_fp;coroutine;?;[truncated]".to_owned()),
            ("calls_by_rbx", whole("stay;overwrites_rbx;by_rbx;calls_by_rbx")),
            ("calls_by_r11", whole("by_r11;calls_by_r11")),
            ("calls_by_expression", whole("stay;by_expression;calls_by_expression")),
            ("calls_bare_frames", whole("stay;bare_with_pushes;bare_with_fp;calls_bare_frames")),
            ("calls_bare_leaf", whole("bare_leaf;calls_bare_leaf")),
            ("calls_bare_and_odd", "bare_and_odd;[truncated]".to_owned()),
            ("calls_bare_stub", whole("bare_stub;calls_bare_stub")),
            ("calls_null", whole("stay;on_signal;?;[unknown];calls_null")),
            ("calls_plt_stub", whole("calls_plt_stub")),
            ("with_bare_restorer", whole("stay;on_signal;bare_restorer;interrupted;with_bare_restorer")),
        ]);
    }
    cases
}

fn matches(frames: &[&str], pattern: &[&str]) -> bool {
    match (frames, pattern) {
        (_, ["*", rest @ ..]) => (0..=frames.len()).any(|skipped| matches(&frames[skipped..], rest)),
        ([frame, frames @ ..], [wanted, pattern @ ..]) => {
            (frame == wanted || *wanted == "?" && !frame.starts_with("[trunc")) && matches(frames, pattern)
        }
        _ => frames.is_empty() && pattern.is_empty(),
    }
}

/// Frames in libc may come before those of the pattern.
fn has_frames(stack: &str, pattern: &str) -> bool {
    matches(&Vec::from_iter(stack.split(';')), &Vec::from_iter(["*"].into_iter().chain(pattern.split(';'))))
}

fn library(directory: &Path) -> String {
    let flags = ["-shared", "-fPIC", "-fno-optimize-sibling-calls", "-Wl,-z,lazy,-z,norelro"];
    c_source(directory, "unusual_stacks", &flags).display().to_string()
}

fn host(case: &str) -> Host {
    let mut host = Host::new("names");
    host.command.env("CASE", case);
    host
}

/// Returns the names of the threads that are in the case's stack.
fn enter(child: &mut Child, library: &str) -> Vec<&'static str> {
    child.ask(&format!("wait_in {library}"));
    child.wait_for("in place");
    child.wait_until_asleep("waits", child.threads_named("waits").len());
    ["spins", "waits"].into_iter().filter(|name| !child.threads_named(name).is_empty()).collect()
}

/// The process's threads as the library sees them, and as the command does in both ways.
fn all_views(child: &mut Child) -> [(&'static str, Value); 3] {
    let pid = child.pid().to_string();
    let outside = |way| {
        serde_json::from_str(&succeeds(command(way, &["threads", &pid, "--json", "--outside"])).out).unwrap()
    };
    [("inside", child.snapshot()), ("outside", outside(Way::Any)), ("paused", outside(Way::Pauses))]
}

#[test]
fn unusual_stacks_are_whole_or_marked_as_cut() {
    let directory = scratch_dir();
    let (library, mut wrong) = (library(directory.path()), Vec::new());
    for (case, pattern) in cases() {
        let mut child = host(case).start();
        let names = enter(&mut child, &library);
        for (view, snapshot) in all_views(&mut child) {
            let stacks = names.iter().map(|name| (name, functions(thread(&snapshot, name))));
            let differing = stacks.filter(|(_, stack)| !has_frames(stack, &pattern));
            wrong.extend(differing.map(|(name, stack)| format!("{case}, {name}, {view}: {stack}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The address of each of the thread's frames, and whether `eu-stack` has come to the root.
fn by_eu_stack(tid: &Value) -> (Vec<u64>, bool) {
    let ran = Command::new("eu-stack").args(["-1", "-q", "-a", "-p", &tid.to_string()]).output().unwrap();
    let frame = |line: &str| {
        let address = u64::from_str_radix(line.split_once(" 0x")?.1.get(..16)?, 16).ok()?;
        Some(address - u64::from(line.ends_with("- 1")))
    };
    (
        String::from_utf8(ran.stdout).unwrap().lines().map(str::trim_end).filter_map(frame).collect(),
        ran.status.success(),
    )
}

#[test]
#[ignore = "needs eu-stack"]
fn unusual_stacks_have_the_addresses_that_eu_stack_gives() {
    // In these, `eu-stack` follows a frame pointer through code without tables, and misses frames.
    let is_beyond_eu_stack = |case: &str| case.contains("bare") || case == "calls_null";
    let directory = scratch_dir();
    let library = library(directory.path());
    // In the vDSO, a thread is never twice at the same place.
    for (case, _) in cases().into_iter().filter(|(case, _)| !is_beyond_eu_stack(case) && *case != "in_vdso") {
        let mut child = host(case).start();
        let names = enter(&mut child, &library);
        for (view, snapshot) in all_views(&mut child) {
            for thread in names.iter().map(|name| thread(&snapshot, name)) {
                let words =
                    thread["raw"]["addresses"].as_str().unwrap_or_else(|| panic!("{thread:#}")).split(' ');
                let ours = Vec::from_iter(
                    words.filter_map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()),
                );
                let (theirs, is_whole) = by_eu_stack(&thread["tid"]);
                let context = format!("{case}, {view}: {ours:x?} and {theirs:x?} for {thread:#}");
                // The innermost frame moves.
                if functions(thread).ends_with("[truncated]") {
                    assert!(theirs[1..].starts_with(&ours[1..]), "{context}");
                } else {
                    assert!(is_whole && ours[1..] == theirs[1..], "{context}");
                }
            }
        }
    }
}

#[test]
fn profiles_follow_a_handler_off_its_alternate_stack() {
    let directory = scratch_dir();
    let mut child = host("on_lower_stack").start();
    enter(&mut child, &library(directory.path()));
    let (pid, whole) = (child.pid().to_string(), "thread_main;on_lower_stack;in_handler;interrupted;");
    let inside =
        eventually("samples", || Some(child.profile("cpu", 0.3)).filter(|seen| seen.under(";stay") > 0.0));
    assert_eq!(inside.under(whole), inside.under(";stay"), "{inside:#?}");
    for way in WAYS {
        // The first samples show where the interrupted stack is, and are cut.
        let arguments = ["profile", &pid, "--json", "--outside", "-d", "0.5"];
        let outside = eventually("a whole stack", || {
            Some(super::profile_of(command(way, &arguments))).filter(|seen| seen.under(whole) > 0.0)
        });
        assert_eq!(
            outside.under(whole) + outside.under("[truncated]"),
            outside.under(";stay"),
            "{outside:#?}"
        );
    }
}

#[test]
fn a_crash_in_a_handler_shows_what_the_signal_interrupted() {
    let directory = scratch_dir();
    let library = library(directory.path());
    for (case, pattern) in cases().into_iter().filter(|(_, pattern)| pattern.contains("on_signal")) {
        let mut host = host(case);
        host.command.env("CRASH", "1");
        let mut child = host.start();
        child.send(&format!("wait_in {library}"));
        child.wait();
        let stack = functions(&read_json(&child.snapshots()[0])["crash"]);
        assert!(has_frames(&stack, &pattern), "{case}: {stack}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_crash_has_every_register_for_the_stacks_of_its_threads() {
    let directory = scratch_dir();
    let mut child = host("crashes_by_r11").start();
    child.send(&format!("wait_in {}", library(directory.path())));
    child.wait();
    let report = read_json(&child.snapshots()[0]);
    for (thread, leaf) in [(&report["crash"], "fails_by_r11"), (thread(&report, "spins"), "by_r11")] {
        let stack = functions(thread);
        assert!(has_frames(&stack, &format!("{leaf};crashes_by_r11;thread_main;?;?")), "{stack}");
    }
}

#[test]
fn a_stack_in_the_dynamic_loaders_start_is_whole() {
    let directory = scratch_dir();
    let child = Host::at(&c_source(directory.path(), "stuck_in_loader", &[])).start();
    for way in WAYS {
        let stack = functions(&threads(way, &child.pid().to_string())["threads"][0]);
        assert!(stack.contains("choose;") && has_frames(&stack, "choose;?;?;?;*"), "{stack}");
        assert!(!stack.contains("[truncated]") && !stack.contains("[unknown]"), "{stack}");
    }
}
