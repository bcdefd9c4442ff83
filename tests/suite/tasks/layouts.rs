//! Other crates' types: each one that we know is read, also after it has moved, and one that has changed is
//! reported. `slow` runs [`check_known_types`] against the other versions that we support.

use serde_json::{Value, json};

use super::{MUTEX, at_rest, awaited, check_awaits, count, groups, through, waiting_tasks};
use crate::common::{Child, Host, assert_has};

/// With [`check_awaits`], this meets every type in `src/layouts`. A dump is complete only if each type that
/// was met has all the members that are expected of it.
#[track_caller]
pub(super) fn check_known_types(child: &mut Child) {
    child.ask("rare");
    child.ask("wordy");
    let tasks = at_rest(child);
    assert_eq!(tasks["notes"], Value::Null);
    for (mark, kind) in [
        ("read_half", "socket read"),
        ("readable", "socket"),
        ("drain", "tokio::sync::mpsc receive"),
        ("resize", "signal"),
        ("wordy", "tokio::sync::Notify"),
        ("queue_up", "tokio::sync::RwLock write"),
    ] {
        assert_eq!(awaited(&tasks, mark), [kind], "at {mark}");
    }
    let holders = |kind: &str, to: Value| {
        let holds = |group: &&Value| {
            let guard = &group["holds"][0];
            group["future"] == "tasks::keep"
                && guard["kind"] == kind
                && guard["to"] == to
                && guard["maybe"].is_null()
        };
        count(groups(&tasks).filter(holds))
    };
    let (lock, semaphore) = ("tokio::sync::RwLock", "tokio::sync::Semaphore");
    let guards =
        [(MUTEX, Value::Null), (lock, json!("read")), (lock, json!("write")), (semaphore, Value::Null)];
    assert_eq!(guards.map(|(kind, to)| holders(kind, to)), [3, 2, 3, 1], "{tasks:#}");
    assert_eq!(through(&tasks, "peek")[0].0["holds"], json!([]), "a free lock with few readers is free");

    // The mode `await` takes its tasks from the lists of the runtimes and of the local set.
    #[cfg(feature = "cli")]
    {
        let pid = child.pid().to_string();
        let profile = crate::cli::json(&["profile", &pid, "-m", "await", "-d", "200ms"])["profile"].take();
        assert!(profile["total"].as_u64() > Some(0) && profile["notes"] == json!([]), "{profile:#}");
    }
}

#[test]
fn every_known_type_has_the_members_that_we_expect() {
    check_known_types(&mut Host::full_debug("tasks").start());
}

/// The host, with other names in its debug information.
fn renamed(names: &[(&str, &str)]) -> Child {
    let whole = |name: &str| format!("\0{name}\0");
    let names = Vec::from_iter(
        names.iter().map(|(old, new)| (whole(old), whole(&format!("{new:\0<0$}", old.len())))),
    );
    Host::full_debug("tasks").with_bytes_replaced(&names).start()
}

#[test]
fn types_are_known_after_they_have_moved() {
    // `Arc` and `Vec` go to another crate of the standard library, and the rest to other modules.
    let mut child = renamed(&[
        ("alloc", "core"),
        ("wake", "woke"),
        ("scheduled_io", "io_state"),
        ("registration", "source"),
        ("idle_notified_set", "set"),
        ("futures_unordered", "unordered"),
    ]);
    check_awaits(&mut child);
    check_known_types(&mut child);
}

#[test]
fn a_known_type_that_lacks_a_member_is_not_recognised() {
    let lacking = [
        ("Acquire", "num_permits"),
        ("MutexGuard", "permits"),
        ("Sleep", "tv_nsec"),
        ("Registration", "reader"),
        ("Rx", "rx_waker"),
        ("Recv", "receiver"),
        ("IdleNotifiedSet", "lists"),
        ("FuturesUnordered", "head_all"),
    ];
    let child = renamed(&lacking.map(|(_, member)| (member, "other")));
    let notes =
        lacking.map(|(name, member)| format!("::{name} is not recognised, as it lacks the member {member},"));
    let tasks = waiting_tasks(&child);
    assert_has(&tasks["notes"], &notes.each_ref().map(String::as_str));
    assert_eq!(tasks["complete"], false);
    assert_eq!(awaited(&tasks, "charge"), ["tokio::sync::batch_semaphore::Acquire"]);
    assert_eq!(awaited(&tasks, "await_reply"), ["tokio::sync::oneshot receive"]);
}
