//! The host's own signal handlers and unwinding, beside ours: no crash, no hang, no slow exit.

use std::time::{Duration, Instant};

use crate::common::*;
use libc::{SIGALRM, SIGTERM, SIGURG};

fn builds() -> [Host; 2] {
    [Host::new("handlers"), Host::debug("handlers")].map(|host| host.set("FREQUENCY", "1000"))
}

/// Has the host call `exit` in a signal handler. We may hold that back for two seconds; the rest
/// is for a busy machine.
#[track_caller]
fn exit_from_a_handler(child: &mut Child) {
    let began = Instant::now();
    child.signal(SIGTERM);
    assert_eq!(child.wait().code(), Some(7));
    assert!(began.elapsed() < Duration::from_secs(4), "the exit took {:?}", began.elapsed());
}

#[test]
fn an_exit_from_a_handler_that_interrupts_the_allocator_ends_the_process() {
    for round in 0..20 {
        let mut child =
            Host::new("handlers").set("ALLOC_INTERVAL", if round % 2 == 0 { "1" } else { "1G" }).start();
        child.ask("allocate");
        exit_from_a_handler(&mut child);
    }
}

#[test]
fn an_exit_from_a_handler_writes_the_running_profile() {
    let mut child = Host::new("handlers").start();
    child.ask("start cpu 300");
    exit_from_a_handler(&mut child);
    assert_has(child.wait_for_profile(1).message(), &["cut short"]);
}

#[test]
fn an_exit_does_not_wait_for_a_provider_that_is_stuck() {
    let mut child = Host::new("handlers").set("STATE_TIMEOUT", "1m").start();
    child.ask("add_stuck_state");
    child.signal(libc::SIGUSR2);
    child.wait_for("the provider is stuck");
    exit_from_a_handler(&mut child);
}

#[test]
fn the_hosts_sigurg_handler_keeps_the_stack_and_the_mask_that_it_asked_for() {
    for host in builds() {
        let mut child = host.args(["sigurg"]).start();
        child.ask("start cpu 300");
        assert_eq!(child.ask(&format!("raise {SIGURG}")), 0);
        assert_eq!(child.ask("blocked_in_handler"), 1 << (SIGURG - 1));
        child.finish();
    }
}

#[test]
fn ids_may_change_while_threads_are_sampled() {
    for host in builds() {
        let mut child = host.start();
        child.ask("work");
        child.ask("start cpu 300");
        assert_eq!(child.ask("change_ids"), true);
        assert!(Stacks::of(child.ask("stop")).under("descend") > 0.0);
    }
}

#[test]
fn a_handler_may_call_ours_with_the_signal_alone() {
    let mut child = Host::new("handlers").start();
    child.ask("start cpu 300");
    child.ask("call_with_signal_alone");
    child.finish();
}

#[test]
fn a_handler_may_allocate_on_the_alternate_stack_while_it_is_sampled() {
    for host in builds() {
        let mut child = host.set("ALLOC_INTERVAL", "1").start();
        child.ask("large_alternate_stack");
        child.ask("start cpu 300");
        assert_eq!(child.ask(&format!("raise {SIGALRM}")), 0);
        assert!(Stacks::of(child.ask("stop")).under("allocates") > 0.0);
    }
}

#[test]
fn itimer_survives_a_host_that_unwinds_all_the_time() {
    for host in builds() {
        let mut child = host.start();
        child.ask("unwind");
        let mut samples = 0;
        eventually("enough samples", || {
            samples += child.profile("itimer", 2.0).samples();
            (samples > 100).then_some(())
        });
        child.finish();
    }
}
