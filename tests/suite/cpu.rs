//! CPU profiles against known workloads and the CPU clock: true shares, whole stacks, no crash, no
//! memory kept.

use crate::common::*;

/// A profile, if it adds up to the process's CPU clock.
fn clocked(child: &mut Child, mode: &str, seconds: f64) -> Result<Stacks, String> {
    let profile = Stacks::of(child.ask(&format!("clocked {mode} {seconds}")));
    let clock = profile.dump["clock_nanoseconds"].as_f64().unwrap();
    near("the total", profile.total(), clock, clock * 0.05).map(|()| profile)
}

fn check_split(profile: &Stacks) -> Result<(), String> {
    [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)]
        .into_iter()
        .try_for_each(|(name, share)| near(name, profile.percent(&format!("work::{name}")), share, 5.0))
}

#[test]
fn a_known_split_comes_out_and_adds_up_to_the_clock() {
    run_alone();
    for (frequency, threads) in
        ["99", "999"].into_iter().flat_map(|rate| [(rate, "1"), (rate, "2"), (rate, "16")])
    {
        let mut child = Host::new("work").args(["split", threads]).set("FREQUENCY", frequency).start();
        for_longer_if_noisy(3.0, |seconds| {
            let profile = clocked(&mut child, "cpu", seconds)?;
            near("[unsampled]", profile.percent("[unsampled]"), 0.0, 10.0)?;
            near("[truncated]", profile.percent("[truncated]"), 0.0, 2.0)?;
            check_split(&profile)
        });
    }
}

#[test]
fn itimer_is_scaled_to_the_clock() {
    run_alone();
    let mut child = Host::new("work").args(["split", "1"]).set("FREQUENCY", "999").start();
    for_longer_if_noisy(3.0, |seconds| {
        let profile = Stacks::of(child.ask(&format!("profile itimer {seconds}")));
        assert_eq!(profile.under("pprof::backtrace"), 0.0);
        check_split(&profile)
    });
    for_longer_if_noisy(3.0, |seconds| clocked(&mut child, "itimer", seconds).map(drop));
}

#[test]
fn a_hot_leaf_in_libc_or_the_vdso_keeps_its_callers() {
    run_alone();
    for (workload, caller) in [("memcpy", "work::copy_much"), ("vdso", "work::read_the_clock")] {
        let mut child = Host::new("work").args([workload]).start();
        for_longer_if_noisy(2.0, |seconds| {
            let profile = clocked(&mut child, "cpu", seconds)?;
            near("[truncated]", profile.percent("[truncated]"), 0.0, 2.0)?;
            near(caller, profile.percent(caller), 100.0, 10.0)
        });
    }
}

#[test]
fn threads_that_are_born_late_or_live_briefly_are_sampled() {
    run_alone();
    let mut child = Host::new("work").args(["idle"]).start();
    child.ask("start cpu 200");
    child.ask("late");
    let profile = Stacks::of(child.ask("stop"));
    near("born_late", profile.under("born_late"), 1.5e9, 0.3e9).unwrap();

    let mut child = Host::new("work").args(["brief"]).start();
    for_longer_if_noisy(3.0, |seconds| {
        near("brief", clocked(&mut child, "cpu", seconds)?.percent("work::brief"), 100.0, 20.0)
    });
}

#[test]
fn what_is_missed_is_shown() {
    run_alone();
    for host in
        [Host::new("work").args(["deaf"]), Host::new("work").args(["brief"]).set("PROCESS_TIMER", "off")]
    {
        let mut child = host.start();
        for_longer_if_noisy(1.0, |seconds| {
            let profile = clocked(&mut child, "cpu", seconds)?;
            assert!(
                ["[unsampled]", "SIGURG"].iter().any(|cause| profile.message().contains(cause)),
                "{profile:?}"
            );
            near("[unsampled]", profile.percent("[unsampled]"), 100.0, 30.0)
        });
    }
}

/// The host under gVisor, which gives the limit on pending signals as 0 and has no `pagemap`.
pub(crate) fn in_gvisor(host: Host) -> Host {
    let script =
        "exec runsc --network=none --ignore-cgroups --root=runsc do --force-overlay=false \"$0\" \"$@\"";
    // The sandbox ends with its pid namespace, however the test ends.
    crate::root::unshared(host, &["--pid", "--kill-child", "--mount-proc"], script)
}

#[test]
#[ignore = "needs root and runsc"]
fn under_gvisor_the_busy_function_gets_the_time() {
    // gVisor's CPU clocks count real time, in which a thread may only be waiting for a core of the machine. So
    // what sigdump's own threads seem to use depends on the machine, and the share is that of the rest.
    run_alone();
    let mut child = in_gvisor(Host::new("work").args(["named", "spinner"])).start();
    for_longer_if_noisy(2.0, |seconds| {
        let profile = child.profile("cpu", seconds);
        let of_host = profile.total() - profile.under("sigdump::");
        near("the leaf", 100.0 * profile.under("work::leaf") / of_host, 100.0, 15.0)
            .map_err(|error| format!("{error}: {profile:?}"))
    });
    child.finish();
}

#[test]
fn an_idle_profile_is_a_valid_file_that_says_so() {
    let mut child = Host::new("work")
        .args(["idle"])
        .set("FREQUENCY", "1")
        .set("FORMATS", "pprof,html,svg,folded")
        .start();
    // Our own start-up can draw a sample, though rarely at this rate.
    let profile = eventually("a profile without samples", || {
        Some(child.profile("cpu", 0.2)).filter(|profile| profile.samples() == 0)
    });
    for ending in [".html", ".svg"] {
        assert_has(
            std::fs::read_to_string(Stacks::file_of(&profile.dump, ending)).unwrap(),
            &["the process was idle"],
        );
    }
}

#[test]
fn stacks_are_whole_up_to_1024_frames_and_marked_beyond() {
    for (workload, depth, function, frames, is_cut) in [
        ("deep", "500", "descend", 500, false),
        ("large", "", "large_frames", 5, false),
        ("deep", "5000", "descend", 1000, true),
    ] {
        let check = |stack: &str| {
            let found = stack.matches(function).count();
            assert!(if is_cut { found >= frames } else { found == frames }, "{found} frames of {function}");
            assert_eq!(stack.contains("[truncated]"), is_cut);
        };
        let mut running = Host::new("work").args([workload, depth]).start();
        let profile = eventually("samples", || {
            Some(running.profile("cpu", 0.5)).filter(|profile| profile.under("work::leaf") > 0.0)
        });
        profile
            .lines
            .iter()
            .filter(|(stack, _)| stack.contains("work::leaf"))
            .for_each(|(stack, _)| check(stack));
        assert_eq!(read_json(running.files(".meta.json").last().unwrap())["truncated_samples"] != 0, is_cut);

        let mut waiting = Host::new("work").args([workload, depth, "waiting"]).start();
        waiting.wait_until_asleep("deep", 1);
        check(&eventually("it to sleep", || {
            Some(functions(thread(&waiting.snapshot(), "deep"))).filter(|stack| stack.contains("sleep"))
        }));
    }
}

#[test]
fn debug_information_gives_inlined_frames_files_and_lines() {
    let mut child = Host::debug("work").args(["named", "spinner"]).start();
    let inlined = |snapshot: &serde_json::Value| {
        functions(thread(snapshot, "spinner")).contains("sigdump_hosts::spin;basic::work::leaf;")
    };
    let snapshot =
        eventually("a stack through the inlined function", || Some(child.snapshot()).filter(inlined));
    let stack = thread(&snapshot, "spinner")["stack"].as_array().unwrap();
    let frame = stack.iter().find(|frame| frame["function"] == "basic::work::spin_for_good").unwrap();
    assert!(frame["file"].as_str().unwrap().ends_with("src/bin/basic/work.rs"));
    let line = include_str!("../hosts/src/bin/basic/work.rs")
        .lines()
        .nth(frame["line"].as_u64().unwrap() as usize - 1);
    assert_eq!(line.unwrap().trim(), "leaf();");
}

/// Every allocation is sampled as well.
#[test]
fn the_handler_and_the_allocator_hook_survive_a_hostile_host() {
    for host in [Host::new("hostile"), Host::debug("hostile")] {
        let library = library(host.home.path(), "libchurn.so", "in_library");
        let mut child = host.args([library]).set("FREQUENCY", "1000").set("ALLOC_INTERVAL", "1").start();
        let mut samples = 0;
        let profile = eventually("enough samples", || {
            let profile = child.profile("cpu", 3.0);
            samples += profile.samples();
            (samples > 1000).then_some(profile)
        });
        assert!(profile.under("on_a_tiny_stack") > 0.0 && profile.under("keep_errno") > 0.0);
        assert!(child.profile("alloc", 1.0).under("on_a_tiny_stack") > 0.0);
        assert!(child.profile("wall", 1.0).samples() > 0);
        assert!(child.profile("heap", 0.0).samples() > 0);
        let before = child.ask("counts");
        assert_eq!([&before["in_handler"], &before["errno_changed"]], [0, 0]);
        eventually("every thread to go on", || {
            let now = child.ask("counts");
            (0..8).all(|work| now["rounds"][work].as_u64() > before["rounds"][work].as_u64()).then_some(())
        });
        child.finish();
    }
}

#[test]
fn memory_is_flat_over_fifty_profiles() {
    let mut child = Host::new("work").args(["split", "1"]).set("FREQUENCY", "999").start();
    let mut after = |profiles: u32| {
        (0..profiles).for_each(|_| _ = child.ask("profile cpu 0.05"));
        child.ask("resources")["anon_bytes"].as_f64().unwrap()
    };
    let (before, one, fifty) = (after(0), after(1), after(49));
    assert!(one - before < 3e6 && fifty - before < 3e6, "{before}, {one}, {fifty}");
}
