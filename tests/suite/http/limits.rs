//! Caps on size, number and time, and what is left after shutdown.

use std::io::Read;
use std::net::TcpStream;

use super::{Service, assert_refused, host, rest_of, text};
use crate::common::eventually;

const LONG_SCRAPE: &str = "/debug/pprof/profile?seconds=300";
const POST: &str = "POST /profiler HTTP/1.1\r\nHost: localhost\r\n";

#[track_caller]
fn assert_answer(stream: TcpStream, status: u16, words: &str) {
    let answer = rest_of(stream);
    assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.contains(words), "{answer}");
}

#[test]
fn large_and_malformed_requests_are_refused() {
    let service = Service::start(host());
    assert_eq!(service.send("GET", "/status", &[("Cookie", &"x".repeat(100_000))], "").status, 431);
    assert_eq!(service.send("GET", "/status", &[("A", "b"); 200], "").status, 431);
    assert_refused(&service.post("/profiler", &" ".repeat(300_000)), 413, "at most 256.0 KiB");
    assert_answer(service.connect(&format!("{POST}Content-Length: 1000000000000\r\n\r\n")), 413, "at most");
    let chunks = format!("1000\r\n{}\r\n", " ".repeat(0x1000)).repeat(70);
    assert_answer(
        service.connect(&format!("{POST}Transfer-Encoding: chunked\r\n\r\n{chunks}")),
        413,
        "at most",
    );
    assert_answer(service.connect("\x16\x03\x01 hello\r\n\r\n"), 400, "");
    assert_eq!(service.get("/status").status, 200);
}

#[test]
fn slow_requests_time_out() {
    let service = Service::start(host());
    let slow = ["", POST, &format!("{POST}Content-Length: 10\r\n\r\n{{")].map(|text| service.connect(text));
    assert_eq!(service.get("/status").status, 200);
    slow.into_iter().for_each(|stream| assert_answer(stream, 408, "did not arrive within 5s"));
}

#[test]
fn connections_are_capped() {
    let service = Service::start(host());
    let held = Vec::from_iter((0..64).map(|_| service.connect("")));
    assert_answer(service.connect(""), 503, "64 connections are open");
    drop(held);
    eventually("a free place", || rest_of(service.begin("/status")).contains(" 200 OK").then_some(()));
}

#[test]
fn scrapes_are_capped_and_end_when_their_clients_leave() {
    for service in [Service::start(host()), Service::mounted(host(), "/ops/profiler")] {
        let held = Vec::from_iter((0..16).map(|_| service.begin(LONG_SCRAPE)));
        service.wait_for_threads("serve", 16);
        assert_answer(service.begin(LONG_SCRAPE), 503, "16 scrapes are under way");
        assert_eq!(service.post("/snapshots", "").status, 200);
        drop(held);
        service.wait_for_threads("serve", 0);
        service.wait_for_threads("sample", 0);
    }
}

#[test]
fn a_large_file_is_streamed_and_a_client_that_stops_reading_is_dropped() {
    let mut service = Service::start(host());
    let sockets = service.sockets();
    service.child.ask("grow 48");
    let file = text(&service.post("/snapshots", "").json()["outputFile"]).to_owned();
    let (path, before) = (format!("/snapshots/{file}"), service.child.ask("resources"));
    let mut stalled = service.begin(&path);
    stalled.read_exact(&mut [0; 4096]).unwrap();
    let held = service.child.ask("resources")["anon_bytes"].as_i64().unwrap()
        - before["anon_bytes"].as_i64().unwrap();
    assert!(held < 8 << 20, "{held} bytes are held");
    assert!(service.get(&path).body == std::fs::read(service.child.dumps.join(file)).unwrap());

    service.wait_for_threads("serve", 0);
    eventually("the connection to be closed", || (service.sockets() <= sockets).then_some(()));
    assert!(rest_of(stalled).len() < 48 << 20);
}

#[test]
fn shutdown_ends_scrapes_and_leaves_nothing_behind() {
    let mut service = Service::start(host());
    assert_eq!(service.get("/debug/pprof/mutex").status, 200);
    // That request's thread outlives its answer, and must not be taken for the scrape's.
    service.wait_for_threads("serve", 0);
    let (scrape, _silent) = (service.begin(LONG_SCRAPE), service.connect(""));
    service.wait_for_threads("serve", 1);
    service.child.ask("shutdown");
    assert_answer(scrape, 503, "shut down");
    assert!(!service.child.log().contains("unfinished"));

    // The program has three threads of its own.
    let mut settled = || {
        let resources = eventually("our threads' end", || {
            Some(service.child.ask("resources")).filter(|now| now["threads"] == 3)
        });
        service.child.ask("again");
        [resources["fds"].clone(), resources["timers"].clone()]
    };
    let base = settled();
    assert_eq!((settled(), &base[1]), (base.clone(), &0.into()));
    service.child.finish();
}

#[test]
fn a_forked_child_keeps_neither_the_port_nor_a_connection() {
    let mut service = Service::start(host());
    let scrape = service.begin(LONG_SCRAPE);
    service.wait_for_threads("serve", 1);
    let child = service.child.ask("fork");
    // The kernel lists each socket with its local address second, and its inode tenth.
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let ours = rows.filter(|row| row[1] == format!("0100007F:{:04X}", service.port) && row[9] != "0");
    let sockets = Vec::from_iter(ours.map(|row| std::path::PathBuf::from(format!("socket:[{}]", row[9]))));
    assert!(sockets.len() >= 2, "{sockets:?}");
    eventually("the child to close them", || {
        let descriptors = std::fs::read_dir(format!("/proc/{child}/fd")).unwrap().flatten();
        let mut targets = descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok());
        targets.all(|target| !sockets.contains(&target)).then_some(())
    });
    assert_eq!(service.get("/status").status, 200);
    service.child.ask("shutdown");
    assert_answer(scrape, 503, "shut down");
}
