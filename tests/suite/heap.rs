//! Heap statistics, and the heap and alloc modes. `cpu.rs` tests that the allocator's hook never hangs.

use std::process::Command;

use crate::common::*;

fn check_known_amounts(host: Host) {
    // At this interval the smallest site draws some 2,000 samples, so 10% is over four deviations.
    let mut child = host.set("ALLOC_INTERVAL", "16K").start();
    let held = child.ask("hold");
    let bytes = |name: &str| held[name][1].as_f64().unwrap();
    let check = |profile: &Stacks, name: &str, expected: f64| {
        near(name, profile.sum(|stack| stack.ends_with(name)), expected, expected * 0.1).unwrap()
    };
    let profile = child.profile("heap", 0.0);
    held.as_object().unwrap().keys().for_each(|name| check(&profile, name, bytes(name)));
    assert_eq!(
        profile.under("sigdump::") + profile.under("__rust_alloc") + profile.under("[truncated]"),
        0.0,
        "{profile:?}"
    );

    child.ask("free_elsewhere hold_small");
    child.ask("grow hold_medium");
    let profile = child.profile("heap", 0.0);
    assert_eq!(profile.under("hold_small") + profile.under("hold_medium"), 0.0);
    check(&profile, "grow_each", 3.0 * bytes("hold_medium"));
    check(&profile, "hold_huge", bytes("hold_huge"));
}

#[test]
fn known_amounts_come_out_and_freed_memory_leaves() {
    check_known_amounts(Host::new("heap"));
}

#[test]
#[ignore = "needs make and a C compiler"]
fn it_works_over_jemalloc_and_mimalloc() {
    for name in ["heap_jemalloc", "heap_mimalloc"] {
        check_known_amounts(Host::at(&build(name, &["--release", "--features", "other-allocators"])));
    }
}

#[test]
fn alloc_shows_its_window_only_and_runs_beside_a_cpu_recording() {
    let mut child = Host::new("heap").set("RECENT", "60s").start();
    child.ask("threads 50");
    child.ask("start alloc 200");
    child.ask("churn 2000000000");
    assert!(child.profile("heap", 0.0).under("leak_a_megabyte") > 0.0);
    let profile = Stacks::of(child.ask("stop"));
    near("churn_through", profile.under("churn_through"), 2e9, 2e8).unwrap();
    assert_eq!(profile.under("leak_a_megabyte"), 0.0);
    assert!(Stacks::of(child.ask("recent")).total() > 0.0);
}

#[test]
fn statistics_are_exact_across_threads_that_have_exited() {
    let mut child = Host::new("heap").set("STACKS", "off").start();
    let before = child.snapshot();
    child.ask("threads 300");
    let after = child.snapshot();
    let figure =
        |snapshot: &serde_json::Value, name: &str| snapshot["memory"]["heap"][name].as_f64().unwrap();
    // The rest is what the dumper itself holds at the two moments.
    near(
        "live_bytes",
        figure(&after, "live_bytes") - figure(&before, "live_bytes"),
        300.0 * 1048576.0,
        20_000.0,
    )
    .unwrap();
    near("live_objects", figure(&after, "live_objects") - figure(&before, "live_objects"), 300.0, 50.0)
        .unwrap();
    assert_eq!(figure(&after, "allocations") - figure(&after, "frees"), figure(&after, "live_objects"));
    child.signal(libc::SIGUSR2);
    assert_has(
        child.wait_for("memory stats:"),
        &[" heap_live_bytes=", " heap_allocated_bytes=", " heap_frees="],
    );
}

#[test]
fn zeroed_memory_stays_untouched() {
    let mut child = Host::new("heap").start();
    assert_eq!(child.ask("zeroed"), 1 << 30);
    assert!(child.ask("resources")["anon_bytes"].as_u64().unwrap() < 64 << 20);
}

#[test]
fn full_tables_show_as_overflow_and_keep_the_total() {
    let mut child = Host::new("heap").set("ALLOC_INTERVAL", "1").set("FORMATS", "folded").start();
    child.ask("branch 18");
    let profile = child.profile("heap", 0.0);
    assert_has(profile.message(), &["is [overflow]", "raise SIGDUMP_ALLOC_INTERVAL"]);
    near("the total", profile.total(), 64.0 * 262_144.0, 64.0 * 26_000.0).unwrap();
}

#[test]
fn a_block_from_an_unloaded_library_is_not_named_after_its_successor() {
    let host = Host::new("heap");
    let [first, second] = [("liba.so", "in_first"), ("libb.so", "in_other")]
        .map(|(file, function)| library(host.home.path(), file, function));
    let mut child = host.start();
    child.ask(&format!("through {first}"));
    child.ask(&format!("through {second}"));
    let profile = child.profile("heap", 0.0);
    near("both blocks", profile.under("called_from_library"), 64.0 * 1048576.0, 1.0).unwrap();
    assert!(
        profile.under("in_other") <= 32.0 * 1048576.0 && profile.under("in_first") <= 32.0 * 1048576.0,
        "{profile:?}"
    );
}

#[test]
fn without_the_allocator_the_message_shows_the_line_to_add() {
    let mut child = Host::new("plain").start();
    for mode in ["heap", "alloc"] {
        let line = "#[global_allocator] static ALLOC: sigdump::Allocator = sigdump::Allocator::system();";
        assert_has(child.ask(&format!("profile {mode} 1")), &[line]);
    }
}

#[test]
#[ignore = "needs go"]
fn go_pprof_reads_bytes_and_objects() {
    let mut child = Host::new("heap").set("ALLOC_INTERVAL", "16K").start();
    let held = child.ask("hold");
    let file = Stacks::file_of(&child.ask("profile heap 0"), ".pb.gz");
    let top =
        output(Command::new("go").args(["tool", "pprof", "-top", "-sample_index=inuse_objects", &file]));
    let objects: f64 = top
        .lines()
        .find(|line| line.ends_with("hold_tiny"))
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    near("objects", objects, held["hold_tiny"][0].as_f64().unwrap(), 200_000.0).unwrap();
    assert_has(go_pprof(&["-top", &file]), &["Type: inuse_space", "256MB"]);
}
