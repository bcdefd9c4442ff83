//! `sigdump diagnose`, on the example service with its ten incidents.

use std::thread;

use super::{json, ok, refused, run, sigdump};
use crate::common::{Child, Host, assert_has, eventually, run_alone, section};

/// Each incident, and what one of the first 15 lines must hold. `{NAME}` is a line of that function.
const INCIDENTS: [(&str, &[&str]); 10] = [
    ("hung-lock", &["lock-held: ", "{checkout}", " holds a tokio::sync::Mutex"]),
    ("pool-deadlock", &["deadlock: ", "{write_audit_record}", "(Shop.database)"]),
    ("task-leak", &["tasks", "{forward_news}"]),
    ("blocking-call", &["blocking-in-async: ", "{render_pdf}"]),
    ("slow-mutex", &["lock-held: ", "{update_stock}", "{ask_supplier}"]),
    ("deadlock", &["deadlock: ", "{move_money}"]),
    ("hot-loop", &["% ", "incidents::hash_rounds at examples/incidents.rs:"]),
    ("heap-leak", &["memory-retained: Shop.results", " MiB"]),
    ("descriptor-leak", &["descriptors grew by ", " files at /dev/null"]),
    ("c-leak", &["memory-outside-heap: ", " MiB is in use by C code"]),
];

pub(super) fn shop(incident: &str) -> Host {
    Host::full_debug("incidents").args([incident])
}

/// Whether `line` names a line that is within this function of the example.
fn has_place(line: &str, function: &str) -> bool {
    let source = Vec::from_iter(include_str!("../../../examples/incidents.rs").lines());
    let first = source.iter().position(|line| line.contains(&format!("fn {function}("))).unwrap();
    let last = first + source[first..].iter().position(|line| *line == "}").unwrap();
    let start = format!("incidents::{function} at examples/incidents.rs:");
    let mut places = line
        .split(&start)
        .skip(1)
        .map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse::<usize>().unwrap());
    places.any(|number| (first + 1..=last + 1).contains(&number))
}

fn diagnosis(service: &Child) -> String {
    let ran = run(&["diagnose", &service.pid().to_string()]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    println!("{}{}", ran.out, ran.err);
    assert!(ran.out.lines().count() <= 30, "more than a screen:\n{}", ran.out);
    ran.out
}

#[test]
fn the_first_lines_hold_the_fault_of_each_incident() {
    let manual = section("first-five-minutes.md", "## Practise");
    // They mostly wait, so they can share the ten seconds.
    thread::scope(|scope| {
        for (incident, parts) in INCIDENTS {
            assert_has(&manual, &[&format!("`{incident}`")]);
            scope.spawn(move || {
                let service = shop(incident).start();
                let text = diagnosis(&service);
                let has = |line: &str, part: &str| match part.strip_prefix('{') {
                    Some(function) => has_place(line, function.trim_end_matches('}')),
                    None => line.contains(part),
                };
                let is_found = text.lines().take(15).any(|line| parts.iter().all(|part| has(line, part)));
                assert!(is_found, "{incident}: no line with {parts:?} among the first 15 of\n{text}");
                assert_eq!(service.files(""), Vec::<std::path::PathBuf>::new());
            });
        }
    });
}

#[test]
fn a_healthy_service_gets_no_finding_and_no_growth_even_beside_another_profile() {
    // Beside other tests it would truly be `cpu-starved`.
    run_alone();
    let service = shop("healthy").set("USR1", "profile:5m").set("FORMATS", "svg").start();
    service.signal(libc::SIGUSR1);
    service.wait_for("profile started");
    let text = diagnosis(&service);
    assert!(text.lines().nth(1).unwrap().starts_with("no findings"), "{text}");
    assert!(!text.contains("growing") && !text.contains("incidents::main"), "{text}");
    assert_has(text, &["shop (pid ", " cores, ", " tasks\n", "memory: ", " descriptors are open"]);
}

#[test]
fn its_json_has_the_findings_and_the_hottest_code_within_the_services_limit_on_duration() {
    let service = shop("hot-loop").args(["deadlock"]).set("MAX_DURATION", "2s").start();
    let found = json(&["diagnose", &service.pid().to_string()]);
    assert_eq!(found["cpu"]["functions"][0]["name"], "incidents::hash_rounds", "{found:#}");
    let deadlock = &found["findings"][0];
    assert_eq!(deadlock["code"], "deadlock", "{found:#}");
    assert!(has_place(deadlock["summary"].as_str().unwrap(), "move_money"), "{deadlock:#}");
    assert_has(&deadlock["evidence"], &["transfers"]);
    assert!(found["cores"].as_f64().unwrap() > 0.0, "{found:#}");
    refused(&["diagnose", "no-such-service"], &["no service is called"]);
}

#[test]
fn a_service_that_dies_meanwhile_leaves_what_was_seen() {
    let service = shop("deadlock").start();
    let pid = service.pid().to_string();
    eventually("the deadlock", || ok(&["threads", &pid]).starts_with("deadlock: ").then_some(()));
    let mut command = sigdump(&["diagnose", &pid]).spawn();
    // A thread of the library's samples from when the first moment has been taken.
    let is_sampling =
        || std::fs::read_to_string(format!("/proc/{pid}/timers")).is_ok_and(|timers| !timers.is_empty());
    eventually("the sampling", || is_sampling().then_some(()));
    drop(service);
    assert!(command.wait().success());
    assert_has(command.log(), &["deadlock: ", "there is no cpu profile", "only how it was at first"]);
}
