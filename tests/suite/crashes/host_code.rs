//! What the host's code allocates is the host's, also where sigdump has called that code.

use super::*;

#[test]
fn a_panic_hook_a_provider_and_a_logger_are_in_the_heap_profile() {
    let mut child = host().args(["hoarding_hook", "hoarding_logger"]).start();
    let hoarded = |child: &mut Child| (child.profile("heap", 0.0).under("hoard_in") / 1048576.0).round();
    assert_eq!(child.ask("survive_a_panic"), true);
    assert_eq!(hoarded(&mut child), 20.0);
    child.ask("hoard provider");
    child.snapshot();
    child.wait_for("the logger has hoarded");
    assert_eq!(hoarded(&mut child), 20.0 + 40.0 + 80.0);
}

#[test]
fn the_backtrace_of_stds_panic_hook_is_in_the_heap_profile() {
    let mut host = host().set("ALLOC_INTERVAL", "4KiB");
    host.command.env("RUST_BACKTRACE", "1");
    let mut child = host.start();
    assert_eq!(child.ask("survive_a_panic"), true);
    let profile = child.profile("heap", 0.0);
    assert!(profile.under("default_hook") > 0.0, "{profile:?}");
}
