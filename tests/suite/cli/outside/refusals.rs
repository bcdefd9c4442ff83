//! Each refusal names its cause and the fix.

use std::os::unix::process::CommandExt;

use super::{Way, command, profile_of, stranger, stranger_host, succeeds, threads};
use crate::cli::{run_command, sigdump};
use crate::common::*;

#[track_caller]
fn is_refused(mut command: Host, causes: &[&str]) {
    let ran = run_command(&mut command.command);
    assert!(ran.code == Some(1) && ran.out.is_empty(), "{ran:?}");
    assert_has(ran.err, causes);
}

/// Root may read anything, so where the tests run as root, this is another user.
fn ordinary(mut host: Host) -> Host {
    if rustix::process::geteuid().is_root() && test_uid().is_none() {
        std::os::unix::fs::chown(host.home.path(), Some(60001), Some(60001)).unwrap();
        host.command.uid(60001).gid(60001);
    }
    host
}

#[test]
fn a_process_that_is_not_dumpable() {
    let child = ordinary(stranger_host()).args(["undumpable"]).start();
    let pid = child.pid().to_string();
    for verb in ["threads", "tasks", "snapshot", "profile", "diagnose"] {
        is_refused(ordinary(sigdump(&[verb, &pid])), &["not dumpable", "sudo"]);
    }
    assert_has(succeeds(ordinary(sigdump(&["memory", &pid]))).out, &["peak_rss"]);
}

#[test]
#[ignore = "needs root"]
fn another_users_process() {
    let mut host = stranger_host();
    host.command.uid(60002).gid(60002);
    let child = host.args(["sleeper"]).start();
    let pid = child.pid().to_string();
    is_refused(ordinary(sigdump(&["threads", &pid])), &["another user (uid 60002)", "sudo"]);
    let mut as_root = sigdump(&["threads", &pid]);
    as_root.command.uid(0);
    assert_has(succeeds(as_root).out, &["sleeper"]);
}

#[test]
fn a_process_that_is_already_traced() {
    let (child, pid) = stranger(&["busy", "sleeper"]);
    child.wait_until_asleep("sleeper", 1);
    let (tracee, (attached, is_attached), (done, is_done)) =
        (child.pid(), std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    let debugger = std::thread::Builder::new().name("debugger".to_owned()).spawn(move || {
        // SAFETY: the request touches no memory. It ends with this thread.
        attached.send(unsafe { libc::ptrace(libc::PTRACE_SEIZE, tracee, 0_usize, 0_usize) }).unwrap();
        _ = is_done.recv();
    });
    assert_eq!(is_attached.recv(), Ok(0));
    is_refused(
        command(Way::Pauses, &["profile", &pid]),
        &["already traced, by debugger", "detach", "Perf events cannot be used"],
    );
    let seen = threads(Way::Pauses, &pid);
    assert_has(&thread(&seen, "busy")["error"], &["already traced"]);
    assert_has(functions(thread(&seen, "sleeper")), &["sleep_for_good"]);
    drop(done);
    debugger.unwrap().join().unwrap();
}

#[test]
fn a_filter_that_kills_is_found_out_first() {
    let (_child, pid) = stranger(&["busy"]);
    let killing = |calls: &[i64], arguments: &[&str]| {
        calls
            .iter()
            .fold(sigdump(arguments), |host, call| host.forbidding(*call, libc::SECCOMP_RET_KILL_PROCESS))
    };
    let both = [libc::SYS_perf_event_open, libc::SYS_ptrace];
    is_refused(
        killing(&both, &["profile", &pid]),
        &["seccomp filter forbids ptrace", "SystemCallFilter=@debug"],
    );
    let ran = run_command(&mut killing(&both, &["record", "echo", "ran"]).command);
    assert!(ran.out == "ran\n" && ran.err.contains("seccomp filter forbids ptrace"), "{ran:?}");
    let others = [libc::SYS_perf_event_open, libc::SYS_process_vm_readv];
    assert!(profile_of(killing(&others, &["profile", &pid, "--json", "-d", "1"])).under("one_round") > 0.0);
}

#[test]
fn a_process_that_has_exited() {
    let (child, pid) = stranger(&[]);
    child.signal(libc::SIGKILL);
    eventually("its end", || (super::status_of(&pid, "stranger", "State:") == ["Z (zombie)"]).then_some(()));
    is_refused(sigdump(&["threads", &pid]), &["it has exited"]);
}
