//! Servers that fail, refuse or stall.

use std::time::{Duration, Instant};

use crate::common::pyroscope::{Mood, Server};
use crate::common::{Child, eventually, near};

fn says(status: u16, body: &str) -> Mood {
    Mood::Says(status, "", body.to_owned())
}

/// The profiles pushed and dropped, by its last line.
fn totals(child: &Child) -> (usize, usize) {
    let line = child.wait_for("pyroscope: stopped;").replace(',', "");
    let mut figures = line.split(' ').filter_map(|word| word.parse().ok());
    (figures.next().unwrap(), figures.next().unwrap())
}

#[test]
fn an_outage_is_logged_once_and_loses_nothing() {
    for mood in [says(503, "down"), says(429, "slower"), says(408, ""), Mood::Stalled] {
        let server = Server::start(mood);
        let mut child = server.host().start();
        child.ask("crunch 0.5");
        child.wait_for("cannot push to http://127.0.0.1");
        let tries = server.requests(2);
        assert!(tries[0].body == tries[1].body);
        server.set(Mood::Well);
        assert!(child.wait_for("works again").ends_with("; 0 profiles dropped"));
        child.finish();
        assert_eq!(child.log().matches("cannot push").count(), 1, "{}", child.log());
        let stored = server.stored("");
        assert_eq!(totals(&child), (stored.len(), 0));
        assert!(stored.is_sorted_by(|a, b| a.start < b.start) && server.total("cpu", "") >= 0.5e9);
    }
}

#[test]
fn a_long_outage_drops_the_oldest_and_counts_them() {
    let server = Server::start(Mood::Stalled);
    let host = server.host().set("PYROSCOPE_MODES", "cpu,wall,lock,alloc,heap");
    let mut child = host.set("PYROSCOPE_INTERVAL", "100ms").start();
    let first = crate::common::pyroscope::protocol::accept(&server.requests(1)[0].body).unwrap();
    child.wait_for("the queue is full");
    // Threads that name a window come and go, so the fewest are compared.
    let before = (0..20).map(|_| child.ask("resources")).min_by_key(|now| now["threads"].as_u64()).unwrap();
    let next_try = server.requests(0).len() + 1;
    server.requests(next_try);
    let after = eventually("no more threads than before", || {
        Some(child.ask("resources")).filter(|now| now["threads"].as_u64() <= before["threads"].as_u64())
    });
    let memory = [&after, &before].map(|figures| figures["anon_bytes"].as_f64().unwrap());
    near("memory", memory[0], memory[1], 2e6).unwrap();
    server.set(Mood::Well);
    child.wait_for("works again");
    child.finish();

    let ((pushed, dropped), stored) = (totals(&child), server.stored(""));
    assert!(pushed == stored.len() && dropped > 0 && (pushed + dropped) % 5 == 0, "{}", child.log());
    assert!(stored.iter().all(|pushed| pushed.id != first.id));
    assert_eq!(child.log().matches("the queue is full").count(), 1);
}

#[test]
fn a_stalled_server_holds_up_neither_dumps_nor_shutdown_and_leaves_no_thread() {
    let server = Server::start(Mood::Stalled);
    let mut child = server.host().start();
    server.requests(1);
    assert_eq!(child.profile("wall", 0.1).dump["status"], "Finished");
    let asked = Instant::now();
    child.ask("shutdown");
    // Past the bound of a flush, and short of the dumper's own.
    assert!(asked.elapsed() < Duration::from_secs(8));
    assert!(matches!(totals(&child), (0, 2..)));
    let before = child.ask("before");
    eventually("threads, descriptors and timers to end", || {
        let now = child.ask("resources");
        ["threads", "fds", "timers"].iter().all(|name| now[name] == before[name]).then_some(())
    });
}

#[test]
fn a_refusal_is_explained_once_and_not_tried_again() {
    let invalid = r#"{"code":"invalid_argument","message":"too\nmany\u001b[2J"}"#;
    for (mood, advice) in [
        (says(400, invalid), r#"status 400 ("too\nmany\u{1b}[2J")"#),
        (says(401, ""), "SIGDUMP_PYROSCOPE_USER"),
        (says(404, "404 page not found\n"), "check the port and path"),
        (Mood::Says(307, "Location: /elsewhere\r\n", String::new()), "not followed"),
        (Mood::Says(200, "Content-Type: text/html\r\n", "<html>".to_owned()), "not Pyroscope"),
    ] {
        let server = Server::start(mood);
        let mut child = server.host().start();
        server.requests(3);
        child.finish();
        let requests = server.requests(3);
        assert!(requests.windows(2).all(|pair| pair[0].body != pair[1].body) && server.stored("").is_empty());
        assert!(child.wait_for("refused a profile").contains(advice), "{}", child.log());
        assert_eq!((child.log().matches("refused").count(), totals(&child)), (1, (0, requests.len())));
    }
}

#[test]
fn a_profile_that_the_server_cannot_read_does_not_hold_up_the_next() {
    let server = Server::start(says(500, ""));
    let child = server.host().start();
    let requests = server.requests(6);
    assert!(requests[4].body == requests[0].body && requests[5].body != requests[0].body);
    child.wait_for("refused a profile: status 500");
}

#[test]
fn retry_after_is_heeded_but_not_at_exit() {
    let server = Server::start(Mood::Says(429, "Retry-After: 60\r\n", String::new()));
    let mut child = server.host().start();
    child.wait_for("status 429");
    server.set(Mood::Well);
    child.ask("crunch 1");
    assert_eq!(server.requests(1).len(), 1);
    child.finish();
    assert!(matches!(totals(&child), (2.., 0)));
}
