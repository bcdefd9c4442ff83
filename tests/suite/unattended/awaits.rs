//! The mode `await`, on requests that wait for 70, 20 and 10 parts of their time.

use serde_json::Value;

use super::*;
use crate::cli::{json, ok};

fn check_split(stacks: &Stacks, seconds: f64) -> Result<(), String> {
    assert_eq!([stacks.under("wait_for_jobs"), stacks.under("[socket]")], [0.0; 2]);
    let requests = stacks.under("handle_request");
    for (function, share) in [("query_database", 70.0), ("call_billing", 20.0), ("write_cache", 10.0)] {
        near(function, 100.0 * stacks.under(function) / requests, share, 5.0)?;
    }
    near("requests that wait", requests / 1e9 / seconds, 20.0, 3.0)
}

#[test]
fn the_split_is_right_inside_and_from_outside_and_idle_tasks_are_left_out() {
    let child = service("requests").start();
    let (pid, file) = (child.pid().to_string(), child.home.path().join("await.folded"));
    let file = file.to_str().unwrap();
    for way in [&[][..], &["--outside"]] {
        for_longer_if_noisy(4.0, |seconds| {
            ok(&[&["profile", &pid, "-m", "await", "-d", &seconds.to_string(), "-o", file], way].concat());
            check_split(&Stacks::read(file, Value::Null), seconds)
        });
    }
}

#[test]
fn a_signal_writes_every_format_with_labels_and_a_timeline() {
    let host = service("requests").set("USR1", "profile:await:2s").set("FORMATS", "pprof,html,svg,folded");
    let child = host.start();
    child.signal(libc::SIGUSR1);
    assert!(child.wait_for_profile(1).percent("query_database") > 25.0);
    child.wait_for("query_database");
    assert_has(std::fs::read_to_string(&child.files(".svg")[0]).unwrap(), &["query_database"]);
    let file = child.files(".pb.gz")[0].to_str().unwrap().to_owned();
    assert_has(ok(&["top", "--by", "tenant", &file]), &["large", "small"]);
    let total = |range: &[&str]| json(&[&["top", &file], range].concat())["total"].as_f64().unwrap();
    let share = total(&["--to", "1s"]) / total(&[]);
    assert!(share > 0.2 && share < 0.8, "{share}");
}

#[test]
fn diagnose_shows_where_requests_wait_when_nothing_is_stuck() {
    let child = service("requests").start();
    let text = ok(&["diagnose", &child.pid().to_string()]);
    let mut rest =
        text.lines().skip_while(|line| !line.starts_with("where requests spend their time waiting"));
    assert_has(rest.nth(1).expect(&text), &["query_database", "unattended.rs:"]);
}

#[test]
fn a_request_of_axum_counts_where_its_handler_waits_and_an_idle_connection_does_not() {
    let child = Host::full_debug("incidents").args(["pool-deadlock", "healthy"]).start();
    let pid = child.pid().to_string();
    eventually("the hang", || ok(&["tasks", &pid]).starts_with("deadlock: ").then_some(()));
    let file = child.home.path().join("await.folded").to_str().unwrap().to_owned();
    ok(&["profile", &pid, "-m", "await", "-d", "1", "-o", &file]);
    let stacks = Stacks::read(&file, Value::Null);
    let waiting =
        stacks.sum(|stack| stack.contains("handle_connection") && !stack.contains("[a free worker]"));
    assert_eq!(waiting, stacks.under("[deadpool]"));
    near("the holders' share", stacks.under("write_audit_record") / waiting, 4.0 / 25.0, 0.01).unwrap();
}

#[test]
fn a_build_without_types_is_refused_with_the_cure() {
    let child = Host::new("hangs").args(["requests"]).set("USR1", "profile:await:1s").start();
    child.signal(libc::SIGUSR1);
    child.wait_for("build with debug = true");
}

#[test]
#[ignore = "needs go"]
fn go_reads_a_scrape() {
    let child = service("requests").set("HTTP", ":0").set("HTTP_TOKEN", "a-long-token").start();
    let bearer = [("Authorization", "Bearer a-long-token")];
    let scraped = http::request(child.http_port(), "GET", "/debug/pprof/await?seconds=2", &bearer, "");
    let file = child.home.path().join("await.pb.gz");
    std::fs::write(&file, scraped.body).unwrap();
    assert_has(go_pprof(&["-top", "-cum", file.to_str().unwrap()]), &["Type: await", "query_database"]);
}

#[test]
#[cfg(feature = "pyroscope")]
fn it_is_pushed() {
    let server = pyroscope::Server::start(pyroscope::Mood::Well);
    let host = server.pushed_to_by(service("requests")).set("PYROSCOPE_MODES", "await");
    let _child = host.set("PYROSCOPE_INTERVAL", "1s").start();
    eventually("a push", || (server.total("await:await", "query_database") > 0.0).then_some(()));
    assert_eq!(server.total("", "wait_for_jobs"), 0.0);
}
