//! What a dump has taken goes back to the kernel.

use super::*;

fn private_bytes(child: &mut Child) -> u64 {
    child.ask("resources")["anon_bytes"].as_u64().unwrap()
}

/// Waits until `grown` is below `most`.
#[track_caller]
fn settles_below(most: u64, mut grown: impl FnMut() -> u64) {
    let mut last = None;
    eventually("the memory to go back", || {
        let now = grown();
        if last.replace(now) != Some(now) {
            println!("{} KiB stay", now / KIB);
        }
        (now < most).then_some(())
    });
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn the_kernel_forgets_our_reads_of_proc() {
    for thing in [("threads", 2000), ("descriptors", 19_000)] {
        let mut service = Limited::with_memory(crowded(thing.0, thing.1));
        let before = service.needed();
        let snapshot = service.child.snapshot();
        assert!(
            snapshot["descriptors"].get("sampled").is_none()
                && !snapshot.to_string().contains("memory is short")
        );
        service.child.profile("wall", 0.2);
        // The files that were written are page cache, which goes at once when memory is needed.
        let cached = |service: &Limited| service.figure(["memory.stat"; 2], "inactive_file");
        settles_below(2 * MIB, || service.usage().saturating_sub(before + cached(&service)));
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn profiles_beside_panics_libraries_and_children_leave_little() {
    let host = Host::full_debug("crowded").set("FREQUENCY", "1000");
    let plugin = library(host.home.path(), "plugin.so", "plugin_work");
    let mut child = host.start();
    child.ask(&format!("churn {plugin}"));
    let before = private_bytes(&mut child);
    for mode in ["cpu", "wall", "cpu", "lock"] {
        child.profile(mode, 1.0);
    }
    settles_below(2 * MIB, || private_bytes(&mut child).saturating_sub(before));
}

#[test]
fn itimer_gives_back_all_but_the_table_of_its_crate() {
    let mut child = Host::full_debug("crowded").start();
    let before = private_bytes(&mut child);
    for _ in 0..3 {
        child.profile("itimer", 0.2);
        settles_below(80 * MIB, || private_bytes(&mut child).saturating_sub(before));
    }
}

#[test]
fn the_table_of_itimer_counts_as_ours() {
    let mut child = Host::new("faults").start();
    child.profile("itimer", 0.2);
    let snapshot = child.snapshot();
    let figure = |name: &str| snapshot["memory"]["heap"][name].as_u64().unwrap();
    assert!(figure("live_bytes") < 2 * MIB && figure("dump_live_bytes") > 60 * MIB, "{}", snapshot["memory"]);
    assert!(snapshot["resident"]["dump_bytes"].as_u64() > Some(60 * MIB), "{}", snapshot["resident"]);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn itimer_is_refused_where_its_tables_do_not_fit() {
    let mut service = Limited::start(crowded("debug information", 0), Cgroup::with_limit(100 * MIB));
    assert_has(service.child.ask("profile itimer 0.2"), &["memory is short", "the cpu mode"]);
    assert_eq!(service.child.ask("profile cpu 0.2")["status"], "Finished");
}
