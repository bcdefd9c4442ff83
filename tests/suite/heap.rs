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
#[ignore = "needs Debian's libjemalloc2 and libmimalloc2.0"]
fn dumps_end_and_leave_little_behind_where_malloc_is_not_glibcs() {
    for library in ["libjemalloc.so.2", "libmimalloc.so.2"] {
        let preloaded = || {
            let mut host = Host::new("heap");
            host.command.env("LD_PRELOAD", library);
            host
        };
        check_known_amounts(preloaded());
        let mut child = preloaded().start();
        for _ in 0..5 {
            child.profile("heap", 0.0);
        }
        let memory = child.snapshot()["memory"].take();
        assert!(memory["virtual_bytes"].as_u64().unwrap() < 4 << 30, "{library}: {memory}");
    }
}

#[test]
#[ignore = "needs make, and over a minute to build the allocators"]
fn slow_it_works_over_jemalloc_and_mimalloc() {
    for name in ["heap_jemalloc", "heap_mimalloc"] {
        check_known_amounts(Host::with_other_allocator(name));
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
    let between = child.snapshot();
    child.ask(&format!("churn {}", 4096 * 1_000_000_u64));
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
    // A million blocks have come and gone. The rest is what it takes to make a snapshot.
    for (name, each) in [("allocations", 1.0), ("frees", 1.0), ("allocated_bytes", 4096.0)] {
        near(name, figure(&after, name) - figure(&between, name), 1e6 * each, 5000.0 * each).unwrap();
    }
    child.signal(libc::SIGUSR2);
    assert_has(
        child.wait_for("memory stats:"),
        &[" heap_live_bytes=", " heap_allocated_bytes=", " heap_frees="],
    );
}

#[test]
fn no_more_is_live_than_was_allocated() {
    // The recent past takes more memory than this small service has ever allocated.
    let mut child = Host::new("heap").set("RECENT", "60s").start();
    let mut allocated_before = 0;
    for _ in 0..3 {
        child.ask("recent");
        let heap = child.snapshot()["memory"]["heap"].take();
        let figure = |name: &str| heap[name].as_u64().unwrap();
        assert!(figure("live_bytes") <= figure("allocated_bytes"), "{heap}");
        assert!(figure("live_objects") <= figure("allocations"), "{heap}");
        assert!(
            std::mem::replace(&mut allocated_before, figure("allocated_bytes")) <= figure("allocated_bytes")
        );
    }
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
    child.ask(&format!("branch 18 0 {}", 1 << 18));
    let profile = child.profile("heap", 0.0);
    assert_has(profile.message(), &["is [overflow]", "raise SIGDUMP_ALLOC_INTERVAL"]);
    near("the total", profile.total(), 64.0 * 262_144.0, 64.0 * 26_000.0).unwrap();
}

/// How often the signal thread has gone to sleep, once it has done all that it was woken for.
fn naps_of_the_signal_thread(child: &Child) -> u64 {
    child.wait_until_asleep("sigdump-signal", 1);
    let status = std::fs::read_to_string(child.threads_named("sigdump-signal")[0].join("status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn a_leak_is_named_after_any_number_of_stacks_have_come_and_gone() {
    let mut child = Host::new("heap").set("ALLOC_INTERVAL", "2K").start();
    let before = child.ask("resources")["anon_bytes"].as_f64().unwrap();
    // Over 50,000 samples, most with a stack of their own.
    let mut naps = 0;
    for seed in 0..25 {
        child.ask(&format!("nested 1000 {seed}"));
        naps = naps_of_the_signal_thread(&child);
    }
    near("memory", child.ask("resources")["anon_bytes"].as_f64().unwrap(), before, 4.0 * 1048576.0).unwrap();
    assert!(naps > 10, "the logs of sites never filled");
    child.ask("threads 195");
    let profile = child.profile("heap", 0.0);
    assert_eq!(profile.sum(|stack| stack.ends_with("leak_a_megabyte")), 195.0 * 1048576.0, "{profile:?}");
    assert_eq!(profile.under("parse_nested") + profile.under("[overflow]"), 0.0);
}

#[test]
fn an_alloc_window_names_what_comes_after_more_stacks_than_it_can_hold() {
    let mut child = Host::new("heap").set("ALLOC_INTERVAL", "128").set("FORMATS", "folded").start();
    child.ask("start alloc 200");
    // Of 2^17 blocks of 64 bytes, each with a stack of its own, some 50,000 are sampled.
    // They come in parts that the logs can hold, so that all reach the window however late those are emptied.
    for from in (0..1 << 17).step_by(4096) {
        child.ask(&format!("branch 17 {from} {}", from + 4096));
        naps_of_the_signal_thread(&child);
    }
    child.ask("threads 100");
    let profile = Stacks::of(child.ask("stop"));
    let late = profile.sum(|stack| stack.ends_with("leak_a_megabyte"));
    assert_eq!(late, 100.0 * 1048576.0);
    near("the rest", profile.total() - late, 64.0 * 131_072.0, 64.0 * 6000.0).unwrap();
    assert_has(profile.message(), &["thinned"]);
}

#[test]
fn a_burst_of_allocations_under_new_stacks_is_still_charged_to_its_function() {
    let mut child = Host::new("heap").set("ALLOC_INTERVAL", "128").set("FORMATS", "folded").start();
    child.ask("start alloc 200");
    // Some 50,000 samples in a fraction of a second, each with a stack of its own.
    child.ask(&format!("branch 17 0 {}", 1 << 17));
    let profile = Stacks::of(child.ask("stop"));
    assert_eq!(profile.under("[overflow]"), 0.0);
    near("the function", profile.sum(|stack| stack.ends_with("branch")), 64.0 * 131_072.0, 64.0 * 13_000.0)
        .unwrap();
}

#[test]
fn generated_code_wakes_us_once_and_a_later_library_still_gets_whole_stacks() {
    // Our thread also naps while it waits for a thread that has lost its core in the middle of a sample.
    run_alone();
    let host = Host::new("heap");
    let library = library(host.home.path(), "liba.so", "in_first");
    let mut child = host.start();
    // The first time, the thread also sleeps while its code is read from the disk.
    child.ask("generated");
    let before = naps_of_the_signal_thread(&child);
    child.ask("generated");
    assert!(naps_of_the_signal_thread(&child) - before < 10, "it woke for each of 2,000 samples");
    for _ in 0..2 {
        child.ask(&format!("keep_open {library}"));
        naps_of_the_signal_thread(&child);
    }
    // The first block's stack ends in the library, which is how we learn of it.
    let profile = child.profile("heap", 0.0);
    let whole = profile.sum(|stack| stack.contains("serve_with") && stack.contains("in_first"));
    assert!(whole >= 32.0 * 1048576.0, "{profile:?}");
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

#[cfg(feature = "http")]
mod scrapes {
    use std::collections::HashMap;
    use std::io::Read;

    use prost::Message;

    use super::*;

    /// As much of `profile.proto` as it takes to tell stacks apart.
    #[derive(Message)]
    struct Profile {
        #[prost(message, repeated, tag = "2")]
        samples: Vec<Sample>,
        #[prost(message, repeated, tag = "4")]
        locations: Vec<Location>,
    }

    #[derive(Message)]
    struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        stack: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        values: Vec<i64>,
    }

    #[derive(Message)]
    struct Location {
        #[prost(uint64, tag = "1")]
        id: u64,
        #[prost(uint64, tag = "3")]
        address: u64,
    }

    fn get(child: &Child, path: &str) -> http::Response {
        http::request(child.http_port(), "GET", &format!("/debug/pprof/{path}"), &[], "")
    }

    /// The bytes that each stack has allocated. Markers have the address 0.
    fn allocated(child: &Child) -> HashMap<Vec<u64>, i64> {
        let mut message = Vec::new();
        flate2::read::GzDecoder::new(&*get(child, "allocs").body).read_to_end(&mut message).unwrap();
        let profile = Profile::decode(&*message).unwrap();
        let addresses: HashMap<u64, u64> = profile.locations.iter().map(|at| (at.id, at.address)).collect();
        let mut stacks = HashMap::new();
        for Sample { stack, values } in profile.samples {
            *stacks.entry(stack.iter().map(|id| addresses[id]).collect()).or_default() += values[1];
        }
        stacks
    }

    #[test]
    fn a_full_total_only_goes_up_and_hides_nothing_large() {
        let mut child = Host::new("heap").set("ALLOC_INTERVAL", "2K").set("HTTP", ":0").start();
        let mut before = HashMap::new();
        for documents in [3000, 6000, 9000, 12_000] {
            child.ask(&format!("nested {documents} 1"));
            let now = allocated(&child);
            assert!(before.iter().all(|(stack, bytes)| now.get(stack) >= Some(bytes)), "a stack went down");
            assert!(now.values().sum::<i64>() > before.values().sum());
            before = now;
        }
        assert_has(get(&child, "allocs?debug=1").text(), &["is [overflow]"]);
        child.ask("threads 100");
        for path in ["allocs?debug=1", "heap?debug=1"] {
            assert_has(get(&child, path).text(), &["leak_a_megabyte"]);
        }
    }
}
