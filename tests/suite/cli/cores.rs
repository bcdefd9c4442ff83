//! Core files, from the kernel and from `gcore`.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{json, ok, refused, run};
use crate::common::{Child, Host, assert_has, output};

const POOL_DEADLOCK: [&str; 2] = ["deadlock: 4 tasks wait in hangs::pools::transfer at ", "(App.pool)"];

/// The tests need a `kernel.core_pattern` that is a plain name, which is the kernel's default.
fn dumping(mut host: Host) -> Child {
    let allow = || {
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 1 << 32, rlim_max: 1 << 32 }) };
        Ok(())
    };
    unsafe { host.command.pre_exec(allow) };
    host.start()
}

fn hung(name: &str) -> Child {
    dumping(Host::full_debug("hangs").args([name]))
}

fn in_home(child: &Child, name: &str) -> String {
    child.home.path().join(name).to_str().unwrap().to_owned()
}

fn core_of(child: &mut Child) -> String {
    child.wait();
    let mut names =
        ["core".to_owned(), format!("core.{}", child.pid())].into_iter().map(|name| in_home(child, &name));
    names.find(|path| Path::new(path).exists()).expect("no core; set kernel.core_pattern to `core`")
}

fn aborted(child: &mut Child) -> String {
    child.signal(libc::SIGABRT);
    core_of(child)
}

fn by_gcore(child: &Child) -> String {
    output(Command::new("gcore").args(["-o", &in_home(child, "live"), &child.pid().to_string()]));
    in_home(child, &format!("live.{}", child.pid()))
}

#[test]
#[ignore = "needs gdb, zstd and cores"]
fn every_kind_of_core_names_the_line_that_the_live_process_does() {
    let mut child = hung("deadpool-twice");
    let live = json(&["tasks", &child.pid().to_string()])["findings"][0].take();
    let (stopped, killed) = (by_gcore(&child), aborted(&mut child));
    // In two frames.
    let compress = "(head -c 100000 $0 | zstd -1; tail -c +100001 $0 | zstd -1) >$0.zst";
    output(Command::new("sh").args(["-c", compress, &killed]));
    for core in [&stopped, &killed, &format!("{killed}.zst")] {
        let text = ok(&["diagnose", core]);
        assert_has(&text, &POOL_DEADLOCK);
        assert!(!["at least", "stood still", "has not moved"].iter().any(|it| text.contains(it)), "{text}");
        assert_eq!(text.contains("CRASHED"), *core != stopped, "{text}");
        assert_eq!(json(&["diagnose", core])["findings"][0]["places"], live["places"]);
    }
    assert_has(ok(&["threads", &killed]), &["idle in tokio, under hangs::main"]);
    assert!(!ok(&["threads", &stopped]).contains("sigdump::"));
    assert_has(ok(&["tasks", &killed]), &["6 tasks of hangs::pools::transfer waiting for a deadpool"]);
    assert_has(ok(&["memory", &killed]), &["App.pool"]);
    assert_has(
        ok(&["profile", &killed, "-m", "tasks", "--format", "folded", "-o", "-"]),
        &["pools::transfer"],
    );
    refused(&["profile", &killed, "-m", "cpu"], &["core file"]);
    let stored = in_home(&child, "snapshot.json");
    ok(&["snapshot", &killed, "-o", &stored]);
    assert_has(ok(&["show", &stored]), &POOL_DEADLOCK);
    refused(&["show", &killed], &["is a core file", "sigdump diagnose"]);
    assert_eq!(run(&["diagnose", "--check", &stopped]).code, Some(3));
}

#[test]
#[ignore = "needs gdb"]
fn one_moment_proves_no_stall_but_shows_who_holds() {
    for (name, holder) in
        [("deadpool", "export"), ("moving", "take_turns"), ("reply-under-lock", "call_backend")]
    {
        let child = hung(name);
        let ran = run(&["diagnose", "--check", &by_gcore(&child)]);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        assert_has(&ran.out, &["no finding that one moment can prove", holder]);
        assert!(!ran.out.contains("at least") && !ran.out.contains("stood still"), "{}", ran.out);
    }
    let child = hung("read-again");
    child.wait_until_still_for(std::time::Duration::from_millis(200));
    assert_has(ok(&["threads", &by_gcore(&child)]), &["deadlock: "]);
}

#[test]
#[ignore = "needs cores"]
fn a_crash_has_its_cause_with_and_without_the_library() {
    let crashes = [
        ("null", "null pointer", "write_through_null"),
        ("jump", "a jump to 0x0", "call_null"),
        ("overflow", "stack overflow", "crashes::p"),
        ("abort", "abort", "give_up"),
    ];
    for ((kind, cause, function), is_on) in crashes.into_iter().flat_map(|it| [(it, "true"), (it, "false")]) {
        let mut child = dumping(Host::full_debug("crashes").set("ENABLED", is_on));
        child.send(&format!("crash {kind}"));
        let core = core_of(&mut child);
        let text = ok(&["diagnose", &core]);
        assert_has(
            format!("{kind}, {is_on}: {}", text.lines().nth(1).unwrap()),
            &["CRASHED: ", cause, function],
        );
        assert_has(ok(&["threads", &core]), &["stand_by"]);
    }
}

#[test]
#[ignore = "needs cores"]
fn another_machine_needs_only_the_debug_file_and_refuses_another_build() {
    let mut child =
        dumping(Host::at(&crate::common::build("hangs", &["--release"])).args(["deadpool-twice"]));
    let (core, program, debug) = (aborted(&mut child), in_home(&child, "hangs"), in_home(&child, "symbols"));
    output(Command::new("objcopy").args(["--only-keep-debug", &program, &debug]));
    fs::remove_file(&program).unwrap();
    refused(&["diagnose", &core], &[&program, "build id", "--debug"]);
    assert_has(ok(&["diagnose", &core, "--debug", &debug]), &POOL_DEADLOCK);
    fs::copy(&Host::full_debug("crashes").executable, &program).unwrap();
    refused(&["diagnose", &core], &[&program, "another build"]);
}

#[test]
#[ignore = "needs cores"]
fn a_cut_or_damaged_core_gives_what_it_has() {
    let mut child = hung("deadpool-twice");
    let (whole, damaged) = (fs::read(aborted(&mut child)).unwrap(), in_home(&child, "damaged"));
    fs::write(&damaged, &whole[..whole.len() / 2]).unwrap();
    let ran = run(&["tasks", &damaged]);
    assert_has(format!("{ran:?}"), &["cut off", "hangs::pools::transfer"]);
    fs::write(&damaged, &whole[..3000]).unwrap();
    refused(&["diagnose", &damaged], &["cut off", "ulimit -c"]);

    // The headers and the notes are at the start.
    let mut random = fastrand::Rng::with_seed(7);
    fs::write(&damaged, &whole).unwrap();
    let file = fs::OpenOptions::new().write(true).open(&damaged).unwrap();
    for round in 0..24 {
        let mut start = whole[..if round % 2 == 0 { 4 << 10 } else { 32 << 10 }].to_vec();
        for _ in 0..start.len() / 200 {
            let at = random.usize(64..start.len());
            start[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        std::os::unix::fs::FileExt::write_all_at(&file, &whole[..32 << 10], 0).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &start, 0).unwrap();
        let ran = run(&["diagnose", &damaged]);
        assert!(matches!(ran.code, Some(0 | 1)) && !ran.err.contains("panicked"), "round {round}: {ran:?}");
    }
}
