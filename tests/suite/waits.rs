//! Thread stacks, and the wall and lock modes; that no wait of the host is interrupted.

use crate::common::*;

const LOCKERS: [&str; 9] = [
    "std_mutex",
    "std_read",
    "std_write",
    "parking_mutex",
    "parking_read",
    "parking_write",
    "c_mutex",
    "c_read",
    "c_write",
];

fn waiting_for_locks(host: Host) -> Child {
    let child = host.args(["locks"]).start();
    [("std_", 4), ("parking_", 3), ("c_", 3)]
        .into_iter()
        .for_each(|(name, count)| child.wait_until_asleep(name, count));
    child
}

#[test]
fn a_deadlock_is_named_while_the_providers_hang() {
    let mut child = Host::new("waits").args(["deadlock"]).set("STATE_TIMEOUT", "200ms").start();
    eventually("the deadlock", || {
        let snapshot = child.snapshot();
        (snapshot["threads"].as_array().unwrap().iter().filter(|thread| thread["lock"].is_object()).count()
            == 2)
            .then_some(())
    });
    let before = child.snapshots().len();
    child.signal(libc::SIGUSR2);
    child.wait_for("memory stats:");
    let snapshot = child.wait_for_snapshot((before + 1).min(10));
    assert_has(&snapshot["errors"]["left"], &["timed out"]);
    for (name, function) in [("one", "waits::left_then_right"), ("two", "waits::right_then_left")] {
        let thread = thread(&snapshot, name);
        assert_eq!(
            [&thread["state"], &thread["waits_in"], &thread["lock"]["kind"]],
            ["sleeping", "futex", "std::sync::Mutex"]
        );
        assert_has(functions(thread), &["lock_contended", function]);
    }
    assert_ne!(thread(&snapshot, "one")["lock"], thread(&snapshot, "two")["lock"]);
}

#[test]
fn every_kind_of_lock_is_known_by_its_address_and_its_caller() {
    for host in [Host::new("waits"), Host::debug("waits")] {
        let mut child = waiting_for_locks(host.set("USR1", "threads"));
        let (addresses, snapshot, profile) =
            (child.ask("addresses"), child.snapshot(), child.profile("lock", 1.0));
        for name in LOCKERS {
            let thread = thread(&snapshot, name);
            assert_eq!(thread["lock"]["address"], addresses[name.replace("write", "read")], "{thread:#}");
            assert!(!functions(thread).contains("[truncated]"), "{thread:#}");
            let waited =
                profile.dump["seconds"].as_f64().unwrap() * if name == "std_mutex" { 2e9 } else { 1e9 };
            near(
                name,
                profile.sum(|stack| stack.ends_with(&format!("waits::{name}"))),
                waited,
                waited * 0.05,
            )
            .unwrap();
        }
        child.signal(libc::SIGUSR1);
        child.wait_for("11 threads: 0 running, 10 waiting for a lock");
        child.wait_for("2 threads sleeping in futex: std_mutex (");
        child.wait_for(&format!(
            "parking_lot::RwLock at {} is waited for by 2 threads:",
            addresses["parking_read"].as_str().unwrap()
        ));
    }
}

#[test]
fn idle_waits_have_whole_stacks_and_are_no_contention() {
    let mut child = Host::new("waits").args(["idle"]).start();
    child.wait_until_asleep("idle_", 5);
    child.wait_until_asleep("tokio", 3);
    let snapshot = child.snapshot();
    for thread in snapshot["threads"].as_array().unwrap().iter().filter(|thread| thread["own"] != true) {
        let (name, stack) = (thread["name"].as_str().unwrap(), functions(thread));
        assert!(
            stack.contains(if name.starts_with("tokio") { "tokio" } else { name })
                && !stack.contains("[truncated]"),
            "{thread:#}"
        );
        assert!(thread["waits_in"].is_string() && thread.get("lock").is_none(), "{thread:#}");
    }
    let profile = child.profile("lock", 0.5);
    assert_eq!(profile.total(), 0.0, "{profile:?}");
    assert_has(profile.message(), &["no thread was seen waiting for a lock", "async"]);
}

#[test]
fn a_running_thread_is_caught_and_one_that_cannot_be_says_why() {
    let mut child = Host::new("work").args(["named", "spinner"]).start();
    let snapshot = settled("the thread to spin", || {
        Some(child.snapshot()).filter(|snapshot| snapshot.to_string().contains("work::leaf"))
    });
    assert_eq!(thread(&snapshot, "spinner")["state"], "running");

    let mut child = Host::new("work").args(["deaf"]).start();
    eventually("the reason", || child.snapshot().to_string().contains("it may block SIGURG").then_some(()));
}

#[test]
fn wall_tells_running_from_waiting_and_adds_up_for_each_thread() {
    run_alone();
    let mut child = Host::new("waits").args(["seventy"]).start();
    child.wait_until_asleep("worker", 1);
    for_longer_if_noisy(3.0, |seconds| {
        let profile = child.profile("wall", seconds);
        let duration = profile.dump["seconds"].as_f64().unwrap() * 1e9;
        // The main thread is in that module too, while it starts the profile's thread.
        let is_ours = |stack: &str| {
            stack.contains("sigdump::sys::thread") && !stack.contains("sigdump_hosts::serve_with")
        };
        assert_eq!(profile.sum(is_ours), 0.0, "our own threads are in it");
        let main = profile.under("sigdump_hosts::serve_with");
        near("the main thread", main, duration, duration * 0.05)?;
        near("the worker", profile.total() - main, duration, duration * 0.05)?;
        let share = |root: &str, name: &str| {
            100.0 * profile.sum(|stack| stack.starts_with(root) && stack.contains(name)) / duration
        };
        near("sleeping", share("[waiting]", "sleep_part"), 70.0, 5.0)?;
        near("computing", share("[running]", "compute_part"), 30.0, 5.0)
    });
}

#[test]
fn a_known_wait_for_a_lock_comes_out() {
    run_alone();
    let mut child = Host::new("waits").args(["contended"]).start();
    for_longer_if_noisy(3.0, |seconds| {
        child.ask("start lock 200");
        let before = child.ask("counts")["waited"].as_f64().unwrap();
        let waited = eventually("contention", || {
            Some(child.ask("counts")["waited"].as_f64().unwrap() - before)
                .filter(|waited| *waited > seconds * 0.5e9)
        });
        near("the wait", Stacks::of(child.ask("stop")).under("waits::contend"), waited, waited * 0.15)
    });
}

#[test]
fn wall_lowers_its_rate_for_many_threads_and_says_so() {
    let mut child = Host::new("waits").args(["many", "1000"]).set("FREQUENCY", "1000").start();
    child.wait_until_asleep("idle_sleep", 1000);
    let profile = child.profile("wall", 1.0);
    assert_has(profile.message(), &["the rate was lowered from 1000"]);
    let all = 1000.0 * profile.dump["seconds"].as_f64().unwrap() * 1e9;
    near("the threads' time", profile.under("idle_sleep"), all, all * 0.05).unwrap();
}

#[test]
fn without_symbols_lock_says_so() {
    let host = Host::new("waits");
    output(std::process::Command::new("strip").arg(&host.executable));
    let profile = waiting_for_locks(host).profile("lock", 0.3);
    assert_has(
        profile.message(),
        &["without symbols a wait for a lock cannot be told from an idle one", "is stripped"],
    );
    assert!(profile.under("[unknown wait: no symbols]") > 0.0);
}

/// Takes a profile in each mode, and snapshots, while threads make system calls that a signal would cut short.
fn assert_interrupts_nothing(host: Host, modes: &[&str]) {
    let mut child = host.args(["interruptible"]).start();
    for mode in modes {
        child.ask(&format!("start {mode} 200"));
        let before = child.ask("counts")["waits"].as_u64().unwrap();
        eventually("many waits", || {
            child.snapshot();
            (child.ask("counts")["waits"].as_u64().unwrap() > before + 2000).then_some(())
        });
        assert!(Stacks::of(child.ask("stop")).under("wait_and_work") > 0.0 || *mode == "lock", "{mode}");
        assert_eq!(child.ask("counts")["interrupted"], 0, "{mode}");
    }
    // The count is worth something only if a signal does move it.
    let poller = thread(&child.snapshot(), "poll")["tid"].clone();
    eventually("a signal to be counted", || {
        child.ask(&format!("interrupt {poller}"));
        (child.ask("counts")["interrupted"] != 0).then_some(())
    });
}

#[test]
fn no_wait_of_the_host_is_interrupted() {
    assert_interrupts_nothing(Host::new("waits").set("FREQUENCY", "1000"), &["cpu", "wall", "lock"]);
}

#[test]
fn allocation_sampling_interrupts_nothing_either() {
    assert_interrupts_nothing(Host::new("waits").set("ALLOC_INTERVAL", "1"), &["alloc"]);
}

#[test]
fn our_own_waits_outlast_sigstop() {
    let mut child = Host::new("waits").args(["seventy"]).start();
    child.ask("start wall 2");
    for _ in 0..5 {
        child.signal(libc::SIGSTOP);
        let stat = format!("/proc/{}/stat", child.pid());
        eventually("it to stop", || std::fs::read_to_string(&stat).unwrap().contains(") T ").then_some(()));
        child.signal(libc::SIGCONT);
    }
    assert!(child.ask("wait")["seconds"].as_f64().unwrap() >= 2.0);
    child.signal(libc::SIGUSR2);
    child.wait_for_snapshot(1);
}

#[test]
fn a_process_that_is_not_dumpable_says_so_or_signals_if_allowed() {
    for may_signal in [false, true] {
        let host = Host::new("waits")
            .args(["idle"])
            .set("SIGNAL_WAITING", may_signal.to_string())
            .set("DIR_MODE", "777");
        let mut child = host.start();
        child.wait_until_asleep("idle_", 5);
        assert_eq!(child.ask("undumpable"), 0);
        let expected = if may_signal { "waits::idle_socket" } else { "not dumpable" };
        assert_has(thread(&child.snapshot(), "idle_socket"), &[expected]);
        let profile = child.profile("wall", 0.5);
        assert!(profile.under(if may_signal { "idle_socket" } else { "[unreadable]" }) > 0.0, "{profile:?}");
        assert_has(profile.message(), &["SIGDUMP_SIGNAL_WAITING"]);
    }
}
