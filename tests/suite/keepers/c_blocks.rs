//! `track_malloc!`: C's blocks in profiles.

use super::*;

pub(super) fn check(host: Host) {
    // At this interval each site draws some 2,000 samples, so 10% is over four deviations.
    let mut child = host.set("ALLOC_INTERVAL", "8K").start();
    child.ask("take-and-free-in-c 16000000");
    assert!(child.profile("heap", 0.0).under("::by_") < MIB);

    child.ask("start alloc 200");
    let taken = child.ask("take-in-c 16000000");
    child.ask("burst 16000000 1000 1");
    let (allocated, live) = (Stacks::of(child.ask("stop")), child.profile("heap", 0.0));
    for (name, bytes) in taken.as_object().unwrap() {
        let bytes = bytes.as_f64().unwrap();
        near(name, live.under(name), bytes, bytes / 10.0).unwrap();
        assert!(allocated.under(name) > 0.9 * bytes, "{name}");
    }
    near("by_malloc as the leaf", live.sum(|stack| stack.ends_with("by_malloc")), 16e6, 16e5).unwrap();
    // Rust's blocks pass through `malloc` too, and count once.
    let of_rust = 16e6 * (1.0 + 24.0 / 1000.0);
    near("Rust's", live.total() - live.under("::by_"), of_rust, of_rust / 10.0).unwrap();
    near("C's row", row(&child.snapshot(), "c_bytes") * MIB, 6.0 * 16e6, 6.0 * 16e5).unwrap();
}

#[test]
fn each_function_of_the_family_is_sampled_and_no_block_twice() {
    check(keepers(""));
}

#[test]
#[ignore = "needs Debian's libjemalloc2"]
fn it_passes_calls_on_to_a_preloaded_jemalloc() {
    let mut host = keepers("");
    host.command.env("LD_PRELOAD", "libjemalloc.so.2");
    check(host);
}
