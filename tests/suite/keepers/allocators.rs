//! What each allocator has in use and keeps free.

use super::*;

const BURST: f64 = 160.0;

/// A service that has freed all but one in `kept` of its blocks of this size.
fn after_burst(host: Host, size: u32, kept: u32) -> Value {
    let mut child = host.start();
    child.ask(&format!("burst {} {size} {kept}", BURST * MIB));
    child.snapshot()
}

/// `remedy` is what the finding names where whole pages are free.
fn check(host: impl Fn() -> Host, name: &str, remedy: &str) {
    for (size, kept, cause) in [(2000, 1000, remedy), (1000, 3, "no setting gives it back")] {
        let snapshot = after_burst(host(), size, kept);
        let (figures, finding) = (&snapshot["resident"], &snapshot["findings"][0]);
        let freed = BURST * (1.0 - 1.0 / f64::from(kept));
        // The rows add up, so what is free can be too large only if what is in use is too small.
        assert!(row(&snapshot, "free_bytes") > 0.9 * freed, "{figures:#}");
        assert!(row(&snapshot, "not_reached_bytes") > 0.95 * (BURST - freed), "{figures:#}");
        assert!(row(&snapshot, "other_bytes") + row(&snapshot, "c_bytes") < BURST / 10.0, "{figures:#}");
        assert_eq!(finding["code"], "allocator-retains", "{figures:#}");
        assert_has(&finding["summary"], &[name, cause]);
    }
}

#[test]
fn glibc_keeps_whole_pages_or_only_gaps() {
    check(|| Host::new("heap"), "glibc's malloc", "malloc_trim(0)");
}

#[test]
fn the_smallest_free_blocks_of_glibc_are_counted_too() {
    let mut child = Host::new("heap").start();
    child.ask("burst 20000000 100 1000");
    let snapshot = child.snapshot();
    assert!(
        row(&snapshot, "free_bytes") > 19.0 && row(&snapshot, "c_bytes") < 3.0,
        "{:#}",
        snapshot["resident"]
    );
}

fn with_variable(mut host: Host, name: &str, value: &str) -> Host {
    host.command.env(name, value);
    host
}

#[test]
#[ignore = "needs Debian's libjemalloc2"]
fn a_preloaded_jemalloc_is_read_without_its_symbols() {
    let host = || with_variable(Host::new("heap"), "LD_PRELOAD", "libjemalloc.so.2");
    check(|| with_variable(host(), "MALLOC_CONF", "dirty_decay_ms:-1"), "jemalloc", "background_thread:true");
}

#[test]
#[ignore = "needs make, and over a minute to build the allocators"]
fn slow_jemalloc_and_mimalloc_from_their_crates() {
    let host = Host::with_other_allocator;
    let jemalloc = || with_variable(host("heap_jemalloc"), "_RJEM_MALLOC_CONF", "dirty_decay_ms:-1");
    check(jemalloc, "jemalloc", "background_thread:true");
    check(
        || with_variable(host("heap_mimalloc"), "MIMALLOC_PURGE_DELAY", "-1"),
        "mimalloc",
        "MIMALLOC_PURGE_DELAY=0",
    );
    super::c_blocks::check(host("heap_jemalloc"));
}
