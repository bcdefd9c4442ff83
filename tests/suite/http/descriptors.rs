//! The built-in server and push, in a host that uses up its descriptors or closes them all.

use super::{Service, rest_of, text};
use crate::common::pyroscope::{Mood, Server};
use crate::common::{Host, assert_has, eventually};

/// A busy host that serves, and has pushed to `name`.
fn start(server: &Server, name: &str) -> Service {
    let url = format!("http://{name}:{}", server.port);
    let host = Host::new("strained").set("HTTP", ":0").set("PYROSCOPE_URL", url);
    let mut service = Service::start(host.set("PYROSCOPE_INTERVAL", "200ms"));
    service.child.ask("busy");
    server.requests(1);
    service
}

#[track_caller]
fn assert_all_works(service: &Service, server: &Server) {
    server.forget();
    let file = text(&service.post("/snapshots", "").json()["outputFile"]).to_owned();
    assert_eq!(service.get(&format!("/snapshots/{file}")).json()["state"]["plain"], 1);
    assert_eq!(service.ended(&service.order("CPU", 0.2))["status"], "FINISHED");
    assert_has(service.get("/threads").text(), &["strained::main"]);
    for path in ["/memory", "/debug/pprof/profile?seconds=0.2", "/debug/pprof/mutex"] {
        assert_eq!(service.get(path).status, 200, "{path}");
    }
    server.requests(3);
    eventually("a pushed profile with names", || (server.total("cpu", "own_work") > 0.0).then_some(()));
    assert!(!service.child.log().contains("cannot"), "{}", service.child.log());
}

#[test]
fn at_the_hosts_limit_the_server_answers_and_push_delivers() {
    let server = Server::start(Mood::Well);
    // Looking this name up takes a descriptor of the host's.
    let mut service = start(&server, "localhost");
    service.child.ask("leak_descriptors");
    assert_all_works(&service, &server);

    // The limit of 64 holds for our table too, and clients must not fill that.
    let _held = Vec::from_iter((0..64).map(|_| service.connect("")));
    assert_has(rest_of(service.connect("")), &[" 503 ", "32 connections are open"]);
    assert_eq!(service.child.snapshot()["state"]["plain"], 1);
}

#[test]
fn after_the_host_closes_all_descriptors_both_go_on_and_leave_its_new_ones_alone() {
    let server = Server::start(Mood::Well);
    let mut service = start(&server, "127.0.0.1");
    let scrape = service.begin("/debug/pprof/profile?seconds=300");
    service.wait_for_threads("serve", 1);
    service.child.ask("close_and_reopen");
    assert_all_works(&service, &server);
    service.child.ask("shutdown");
    assert_has(rest_of(scrape), &[" 503 ", "shut down"]);
    assert_eq!(service.child.ask("own_files"), serde_json::json!(vec![0; 12]));
}

#[test]
fn no_socket_is_left_of_requests_and_pushes() {
    let server = Server::start(Mood::Well);
    let host =
        Host::new("strained").set("HTTP", ":0").set("CONTROL", "off").set("PYROSCOPE_INTERVAL", "100ms");
    let service = Service::start(host.set("PYROSCOPE_URL", format!("http://127.0.0.1:{}", server.port)));
    (0..5).for_each(|_| assert_eq!(service.get("/status").status, 200));
    server.requests(5);
    eventually("only the listener to be left", || (service.sockets() == 1).then_some(()));
}
