//! Work that is in step with a clock, time in the kernel, and threads that come and go.

use crate::common::*;

/// A profile, with the real time that the host has counted during it.
fn counted(child: &mut Child, mode: &str, seconds: f64) -> (Stacks, [f64; 2]) {
    let spent = |child: &mut Child| {
        let counts = child.ask("counts");
        assert_eq!(counts["interrupted"], 0);
        [0, 1].map(|at| counts["spent"][at].as_f64().unwrap())
    };
    let before = spent(child);
    let profile = child.profile(mode, seconds);
    let after = spent(child);
    (profile, [after[0] - before[0], after[1] - before[1]])
}

fn first_share(profile: &Stacks) -> f64 {
    100.0 * profile.under("first_part") / (profile.under("first_part") + profile.under("second_part"))
}

fn perf_events(child: &Child) -> usize {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", child.pid())).unwrap().flatten();
    let is_event = |fd: &std::fs::DirEntry| {
        fd.path().read_link().is_ok_and(|file| file.ends_with("anon_inode:[perf_event]"))
    };
    let count = |task: std::fs::DirEntry| {
        std::fs::read_dir(task.path().join("fd")).into_iter().flatten().flatten().filter(is_event).count()
    };
    tasks.map(count).max().unwrap()
}

#[test]
#[ignore = "needs perf events"]
fn periodic_work_is_split_truly() {
    run_alone();
    for workload in ["interval", "clock"] {
        let mut child = Host::new("periodic").args([workload]).set("FREQUENCY", "999").start();
        for_longer_if_noisy(3.0, |seconds| {
            let (profile, _) = counted(&mut child, "cpu", seconds);
            near("the first part", first_share(&profile), 50.0, 5.0)
        });
    }
}

#[test]
#[ignore = "needs perf events"]
fn wall_gives_periodic_work_its_true_time() {
    run_alone();
    let mut child = Host::new("periodic").args(["clock"]).set("FREQUENCY", "999").start();
    for_longer_if_noisy(3.0, |seconds| {
        let (profile, spent) = counted(&mut child, "wall", seconds);
        let points = seconds * 1e9 * 0.05;
        near("the first part", profile.under("first_part"), spent[0], points)?;
        near("the second part", profile.under("second_part"), spent[1], points)
    });
}

#[test]
fn time_in_the_kernel_goes_to_the_function_that_caused_it() {
    run_alone();
    let mut child = Host::new("periodic").args(["kernel"]).set("FREQUENCY", "499").start();
    for_longer_if_noisy(3.0, |seconds| {
        let profile = child.profile("cpu", seconds);
        ["in_user_code", "in_system_calls", "in_page_faults"]
            .into_iter()
            .try_for_each(|name| near(name, profile.percent(name), 33.3, 5.0))
    });
}

#[test]
#[ignore = "needs perf events"]
fn perf_events_are_bounded_and_none_is_the_hosts_descriptor() {
    let mut child = Host::new("periodic").args(["crowd"]).set("FREQUENCY", "999").start();
    let descriptors = child.ask("resources")["fds"].clone();
    child.ask("start cpu 200");
    eventually("64 events", || (perf_events(&child) >= 64).then_some(()));
    let start = child.ask("cpu").as_f64().unwrap();
    eventually("the others to run", || (child.ask("cpu").as_f64().unwrap() > start + 1.0).then_some(()));
    assert_eq!((perf_events(&child), &child.ask("resources")["fds"]), (64, &descriptors));
    assert!(Stacks::of(child.ask("stop")).under("crowd_work") > 0.0);
    assert_eq!(perf_events(&child), 0);
}

#[test]
fn without_perf_events_periodic_work_is_split_truly_and_no_call_fails() {
    run_alone();
    for workload in ["clock", "slow_clock", "woken", "careless"] {
        let mut child =
            Host::new("periodic").args([workload, "filtered", "two_cores"]).set("FREQUENCY", "999").start();
        for_longer_if_noisy(1.5, |seconds| {
            let (profile, _) = counted(&mut child, "cpu", seconds);
            near(workload, first_share(&profile), 50.0, 5.0)?;
            near("[unsampled]", profile.percent("[unsampled]"), 0.0, 25.0)
        });
    }
}

#[test]
fn without_perf_events_wall_gives_periodic_work_its_true_time() {
    run_alone();
    let mut child =
        Host::new("periodic").args(["clock", "filtered", "two_cores"]).set("FREQUENCY", "999").start();
    for_longer_if_noisy(2.0, |seconds| {
        let (profile, spent) = counted(&mut child, "wall", seconds);
        let points = seconds * 1e9 * 0.05;
        near("the first part", profile.under("first_part"), spent[0], points)?;
        near("the second part", profile.under("second_part"), spent[1], points)
    });
}

#[test]
fn periodic_work_that_cannot_be_signalled_is_under_no_function() {
    run_alone();
    for (workload, cores, mode) in [
        ("writer", "two_cores", "cpu"),
        ("writer", "two_cores", "wall"),
        ("slow_clock", "one_core", "cpu"),
        ("masking", "two_cores", "cpu"),
    ] {
        let mut child =
            Host::new("periodic").args([workload, "filtered", cores]).set("FREQUENCY", "999").start();
        for_longer_if_noisy(2.0, |seconds| {
            let (profile, spent) = counted(&mut child, mode, seconds);
            let (placed, spent) = (profile.under("_part"), spent[0] + spent[1]);
            near("the time under the two functions", placed, 0.0, spent * 0.25)?;
            near("[unsampled]", profile.under("[unsampled]").min(spent), spent, spent * 0.3)?;
            assert_has(profile.message(), &["in step with the kernel's tick", "a seccomp filter"]);
            Ok(())
        });
    }
}

/// Whether the process has a timer on its own CPU clock.
fn has_process_timer(child: &Child) -> bool {
    let timers = std::fs::read_to_string(format!("/proc/{}/timers", child.pid())).unwrap();
    timers.contains("notify: signal/pid.")
}

#[test]
fn short_lived_threads_are_sampled_without_failing_the_waits_of_others() {
    run_alone();
    let mut child = Host::new("periodic").args(["workers"]).set("FREQUENCY", "499").start();
    child.ask("start cpu 200");
    eventually("the process's timer", || has_process_timer(&child).then_some(()));
    (0..10).for_each(|_| assert_eq!(child.ask("poll 200")["interrupted"], 0));
    assert!(!has_process_timer(&child));
    assert!(Stacks::of(child.ask("stop")).under("short_work") > 0.0);
}

#[test]
fn before_linux_6_4_short_lived_threads_are_found_without_the_process_timer() {
    run_alone();
    let mut child = Host::new("periodic").args(["workers", "old"]).start();
    for_longer_if_noisy(2.0, |seconds| {
        child.ask(&format!("start cpu {}", 10.0 * seconds));
        let start = child.ask("cpu").as_f64().unwrap();
        eventually("enough work", || {
            assert!(!has_process_timer(&child));
            (child.ask("cpu").as_f64().unwrap() > start + seconds).then_some(())
        });
        let profile = Stacks::of(child.ask("stop"));
        let short_lived = profile.total() - profile.under("in_user_code");
        near("their time", profile.under("short_work"), short_lived, short_lived * 0.6)
    });
}

#[test]
fn threads_that_replace_each_other_are_followed() {
    run_alone();
    for (workload, mode, function) in [("sleepers", "wall", "short_life"), ("lockers", "lock", "short_wait")]
    {
        let mut child = Host::new("periodic").args([workload]).start();
        for_longer_if_noisy(2.0, |seconds| {
            let (profile, [spent, _]) = counted(&mut child, mode, seconds);
            near(function, profile.under(function), spent, spent * 0.05)
        });
    }
}

#[test]
fn light_work_keeps_its_weight_when_it_is_taken_in_slices() {
    let mut child = Host::new("periodic").args(["light"]).set("RECENT", "1m").start();
    // At this load most of the one-second slices have no sample.
    eventually("enough work", || (child.ask("counts")["spent"][0].as_f64().unwrap() > 0.25e9).then_some(()));
    let (spent, profile) =
        (child.ask("counts")["spent"][0].as_f64().unwrap(), Stacks::of(child.ask("recent")));
    assert!(profile.under("light_work") > 0.55 * spent, "{spent}: {profile:?}");
}

#[test]
#[ignore = "needs perf events"]
fn a_thread_that_sleeps_all_the_time_is_spared_its_perf_event() {
    let mut child = Host::new("periodic").args(["restless"]).start();
    child.ask("start cpu 200");
    eventually("an event", || (perf_events(&child) > 0).then_some(()));
    eventually("none", || (perf_events(&child) == 0).then_some(()));
    assert!(Stacks::of(child.ask("stop")).samples() > 0);
}
