//! The process comes to no harm, whatever becomes of the command.

use super::{WAYS, Way, command, profile, status_of, stranger, threads};
use crate::common::*;

fn count(child: &mut Child, what: &str) -> u64 {
    child.ask("counts")[what].as_u64().unwrap()
}

/// A profile that pauses the threads as often as it can.
fn eager_profile(way: Way, pid: &str) -> Child {
    let profiling = command(way, &["profile", pid, "-d", "80s"]).set("FREQUENCY", "1000").spawn();
    profiling.wait_for("Ctrl-C ends it early");
    profiling
}

/// Waits until a busy thread is seen in a pause, and calls `meanwhile` as it does.
fn catch_a_pause(pid: &str, mut meanwhile: impl FnMut()) {
    eventually("a pause", || {
        (0..200).find(|_| {
            meanwhile();
            status_of(pid, "busy", "TracerPid:").iter().any(|tracer| tracer != "0")
        })
    });
}

#[track_caller]
fn assert_runs_freely(child: &mut Child, pid: &str) {
    let is_free = || status_of(pid, "busy", "TracerPid:").iter().all(|tracer| tracer == "0");
    eventually("the tracer to be gone", || is_free().then_some(()));
    assert!(status_of(pid, "busy", "State:").iter().all(|state| !state.contains("stop")));
    let before = count(child, "rounds");
    eventually("more work", || (count(child, "rounds") > before).then_some(()));
}

#[test]
fn waiting_threads_are_not_woken() {
    let (child, pid) = stranger(&["busy", "sleeper", "contended"]);
    child.wait_until_asleep("sleeper", 1);
    child.wait_until_asleep("waiter", 1);
    let switches = || ["sleeper", "waiter"].map(|name| status_of(&pid, name, "voluntary_ctxt_switches:"));
    // By now both have settled in their last wait.
    threads(Way::Any, &pid);
    let before = switches();
    for way in WAYS {
        threads(way, &pid);
        assert!(profile(way, &pid, "wall", 0.3).under("sleep_for_good") > 0.0);
    }
    assert_eq!(switches(), before);
}

#[test]
fn a_killed_command_leaves_it_running_and_loses_no_signal() {
    let (mut child, pid) = stranger(&["busy", "busy"]);
    let mut sent = 0;
    for way in [Way::Any].into_iter().chain([Way::Pauses; 12]) {
        let mut profiling = eager_profile(way, &pid);
        // Each of these signals is queued, and only the busy threads take them.
        let mut send = || {
            child.signal(libc::SIGRTMIN());
            sent += 1;
        };
        if way == Way::Pauses {
            catch_a_pause(&pid, &mut send);
        }
        send();
        profiling.signal(libc::SIGKILL);
        profiling.wait();
        assert_runs_freely(&mut child, &pid);
        eventually("every signal", || (count(&mut child, "signals") == sent).then_some(()));
    }
}

#[test]
fn a_suspended_command_holds_no_thread() {
    use std::os::unix::process::CommandExt;

    let (mut child, pid) = stranger(&["busy", "busy"]);
    let mut asked = command(Way::Pauses, &["profile", &pid, "-d", "80s"]).set("FREQUENCY", "1000");
    // The kernel does not suspend a group that no shell could continue.
    asked.command.process_group(0);
    let profiling = asked.spawn();
    let ours = profiling.pid().to_string();
    for _ in 0..10 {
        catch_a_pause(&pid, || ());
        profiling.signal(libc::SIGTSTP);
        eventually("the command to stop", || {
            (status_of(&ours, "sigdump", "State:") == ["T (stopped)"]).then_some(())
        });
        assert_runs_freely(&mut child, &pid);
        profiling.signal(libc::SIGCONT);
    }
}

#[test]
fn a_stop_and_a_continue_work_as_ever() {
    let (mut child, pid) = stranger(&["busy"]);
    let mut profiling = eager_profile(Way::Pauses, &pid);
    for _ in 0..10 {
        catch_a_pause(&pid, || ());
        child.signal(libc::SIGSTOP);
        eventually("the stop", || (status_of(&pid, "busy", "State:") == ["T (stopped)"]).then_some(()));
        child.signal(libc::SIGCONT);
        child.ask("counts");
    }
    profiling.signal(libc::SIGINT);
    profiling.finish();
    assert_runs_freely(&mut child, &pid);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn no_wait_is_interrupted() {
    let (mut child, pid) = stranger(&["poller"]);
    for way in WAYS {
        let mut samples = 0;
        eventually("200 samples of the poller", || {
            let asked = command(way, &["profile", &pid, "--json", "-d", "1"]);
            let stacks = super::profile_of(asked.set("FREQUENCY", "1000"));
            samples += if stacks.under("poll_for_good") > 0.0 { stacks.samples() } else { 0 };
            (samples >= 200).then_some(())
        });
    }
    let counts = child.ask("counts");
    assert!(counts["interrupted"] == 0 && counts["waits"].as_u64() > Some(100), "{counts}");
}
