//! What a build without types still tells of a stall, and what it says of the next level.

use std::process::Command;
use std::time::Duration;

use super::{Ran, ok, run};
use crate::common::*;

fn symbols_only(hang: &str) -> Host {
    Host::new("hangs").args([hang]).set("MAX_DURATION", "2s")
}

fn stripped(hang: &str) -> Host {
    let host = symbols_only(hang);
    output(Command::new("strip").arg(&host.executable));
    host
}

/// What `diagnose` prints once the service has been still for long enough. It has one note.
#[track_caller]
fn diagnosis(child: &Child) -> Ran {
    child.wait_until_still_for(Duration::from_millis(2200));
    let ran = run(&["diagnose", &child.pid().to_string()]);
    let notes = Vec::from_iter(ran.err.lines().filter(|line| !line.contains("watching")));
    assert!(notes.len() == 1 && notes[0].contains("`sigdump pack`"), "{ran:?}");
    ran
}

#[track_caller]
fn line_with<'a>(text: &'a str, part: &str) -> &'a str {
    text.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("no {part} in\n{text}"))
}

#[test]
fn symbols_give_the_silent_peer_and_the_tasks_that_stand_still() {
    let child = symbols_only("silent-peer").start();
    let ran = diagnosis(&child);
    assert!(ran.out.lines().nth(1).unwrap().starts_with("cannot tell"), "{ran:?}");
    assert_has(line_with(&ran.out, "127.0.0.1:"), &["has not answered for"]);
    assert_has(line_with(&ran.out, "20 tasks"), &["hangs::", "all seem to stand still"]);
    assert_has(ran.err, &["debug = true", "who holds what"]);
    let stored = ok(&["snapshot", &child.pid().to_string()]);
    assert_has(ok(&["show", stored.trim()]), &["cannot tell", "has not answered for"]);
}

#[test]
fn tasks_that_get_their_turn_do_not_stand_still_and_idle_peers_owe_nothing() {
    let child = symbols_only("moving").start();
    let text = ok(&["diagnose", &child.pid().to_string()]);
    // Of a long queue, only those at its head get anywhere.
    let counts = Vec::from_iter(
        line_with(&text, "hangs::healthy::query")
            .split_whitespace()
            .filter_map(|word| word.parse::<u32>().ok()),
    );
    assert!(matches!(counts[..], [tasks, still] if (1..20).contains(&(tasks - still))), "{text}");
    let ran = diagnosis(&symbols_only("quiet-peers").start());
    assert_has(line_with(&ran.out, "may be idle"), &["127.0.0.1:", "has sent nothing"]);
}

#[test]
fn a_stripped_build_gives_peers_and_the_address_that_threads_share() {
    let child = stripped("peer-under-lock").start();
    let ran = diagnosis(&child);
    assert_has(line_with(&ran.out, "3 threads  "), &["in futex on 0x", ", for "]);
    assert_has(ran.out, &["has not answered for", "in recvfrom for 127.0.0.1:"]);
    assert_has(ran.err, &["is stripped", "--debug"]);

    let stored = ok(&["snapshot", &child.pid().to_string()]);
    assert_has(ok(&["show", stored.trim()]), &["silent peers:", "    3 on 0x", "which is silent"]);
    child.wait_for("wrote ");
    assert_has(child.log(), &["has not answered for"]);
    assert_eq!(child.log().matches("sigdump pack").count(), 1, "{}", child.log());
}

#[test]
fn a_stripped_build_gives_children_and_the_rows_of_memory() {
    let child = stripped("unread-stderr").start();
    child.wait_until_children_are_still_for(Duration::from_millis(2200));
    assert_has(line_with(&diagnosis(&child).out, "the child sh ("), &["blocked on a full pipe"]);

    let host = Host::new("keepers").args(["containers"]).set("MAX_DURATION", "1s");
    output(Command::new("strip").arg(&host.executable));
    let child = host.start();
    assert_has(ok(&["diagnose", &child.pid().to_string()]), &["what the resident", "live in Rust's heap"]);
}
