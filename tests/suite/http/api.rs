//! Flink's profiler API, and the routes beside it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{Service, assert_refused, host, text};
use crate::common::{Host, output, scratch_dir};

#[test]
fn a_profile_is_created_polled_and_downloaded_under_each_of_flinks_paths() {
    let service = Service::start(host());
    let paths = ["/profiler", "/v1/profiler", "/jobmanager/profiler", "/v1/jobmanager/profiler"];
    for (path, mode) in paths.into_iter().zip(["CPU", "WALL", "LOCK", "ALLOC"]) {
        let started = service.post(path, &format!(r#"{{"duration":1,"mode":"{mode}","unknown":true}}"#));
        assert_eq!(started.header("content-type"), Some("application/json; charset=UTF-8"));
        let running = started.json();
        for (field, value) in [
            ("status", json!("RUNNING")),
            ("mode", json!(mode)),
            ("profilingMode", json!(mode)),
            ("duration", json!(1)),
            ("finishedTime", Value::Null),
            ("message", Value::Null),
            ("outputFile", Value::Null),
        ] {
            assert_eq!(running.get(field), Some(&value), "{running}");
        }

        let info = service.ended(&started);
        assert_eq!([text(&info["status"]), text(&info["message"])], ["FINISHED", "Profiling Successful"]);
        assert!(info["finishedTime"].as_u64().unwrap() > info["triggerTime"].as_u64().unwrap());
        assert_eq!(service.get(path).json()["profilingList"][0], info, "the newest is first");
        assert!(text(&info["outputFile"]).ends_with(".html"));
        assert_eq!(info["files"].as_array().unwrap().len(), 3);
        for file in info["files"].as_array().unwrap().iter().map(text) {
            assert_eq!(
                service.get(&format!("{path}/{file}")).body,
                fs::read(service.child.dumps.join(file)).unwrap()
            );
        }
    }
}

#[test]
fn bad_orders_are_refused_in_flinks_error_body() {
    let service = Service::start(host());
    for (body, words) in [
        ("", "not JSON"),
        ("mode=CPU", "not JSON"),
        ("[]", "mode is missing"),
        (r#"{"duration":1}"#, "mode is missing"),
        (r#"{"mode":"GPU","duration":1}"#, "the modes are"),
        (r#"{"mode":"CPU"}"#, "duration is missing"),
        (r#"{"mode":"CPU","duration":0}"#, "more than 0s"),
        (r#"{"mode":"CPU","duration":301}"#, "SIGDUMP_MAX_DURATION"),
        (r#"{"mode":"CPU","duration":-1}"#, "number of seconds"),
        (r#"{"mode":"CPU","duration":1e99}"#, "number of seconds"),
        (r#"{"mode":"CPU","duration":"soon"}"#, "number of seconds"),
    ] {
        assert_refused(&service.post("/profiler", body), 400, words);
    }
    assert_eq!(service.get("/profiler").json(), json!({ "profilingList": [] }));
    assert_refused(&service.get("/v1/snapshots"), 404, "no such route");
    assert_refused(&service.post("/recent", ""), 501, "SIGDUMP_RECENT");
    let wrong_method = service.get("/recent");
    assert_refused(&wrong_method, 405, "POST");
    assert_eq!(wrong_method.header("allow"), Some("POST"));
}

#[test]
fn what_the_program_lacks_is_named() {
    let service = Service::start(Host::new("plain").set("HTTP", ":0"));
    assert_refused(&service.order("ALLOC", 1.0), 501, "global_allocator");
    let scraped = service.get("/debug/pprof/heap");
    assert!(scraped.status == 501 && scraped.text().contains("global_allocator"));
    let modes = service.get("/status").json()["modes"].take();
    assert_eq!(modes[0], json!({ "mode": "CPU", "unavailable": null }));
    assert!(text(&modes[3]["unavailable"]).contains("global_allocator"));
}

#[test]
fn of_overlapping_orders_one_runs_and_the_rest_are_told_when_it_ends() {
    let service = Service::start(host());
    let answers = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| service.order("CPU", 300.0))).map(|order| order.join().unwrap())
    });
    let refused = Vec::from_iter(answers.iter().filter(|answer| answer.status != 200));
    assert_eq!(refused.len(), 7);
    for answer in refused {
        assert_refused(answer, 409, "ends in");
        assert!(answer.header("retry-after").unwrap().parse::<u32>().unwrap() > 200);
    }
    assert_eq!(service.post("/profiler", r#"{"mode":"heap"}"#).json()["status"], "FINISHED");
}

#[test]
fn back_to_back_orders_are_all_taken() {
    let service = Service::start(host());
    for _ in 0..10 {
        assert_eq!(service.ended(&service.order("CPU", 0.01))["status"], "FINISHED");
    }
}

#[test]
fn no_earlier_deadline_ends_a_new_profile() {
    let mut service = Service::start(host());
    service.child.ask("start cpu 2");
    service.child.ask("stop");
    let started = service.order("CPU", 4.0);
    assert_eq!(service.get("/debug/pprof/profile?seconds=1").status, 200);
    let info = service.ended(&started);
    assert!(info["duration"].as_u64().unwrap() >= 4, "{info}");
}

#[test]
fn snapshots_threads_memory_and_the_recent_past_are_served() {
    let service = Service::start(host().set("RECENT", "60s"));
    service.child.signal(libc::SIGUSR2);
    service.child.wait_for_snapshot(1);
    let taken = service.post("/snapshots", "").json();
    let list = service.get("/snapshots").json()["snapshotList"].take();
    assert_eq!([text(&list[0]["trigger"]), text(&list[1]["trigger"])], ["http", "SIGUSR2"]);
    assert_eq!(list[0]["outputFile"], taken["outputFile"]);
    let snapshot = service.get(&format!("/snapshots/{}", text(&taken["outputFile"]))).json();
    assert_eq!(snapshot["state"]["nodes"], json!(["a1", "a2"]));

    let threads = service.get("/threads").json()["threads"].take();
    let waiter =
        threads.as_array().unwrap().iter().find(|thread| thread["name"] == "<b>\"x\"\n\x1b[2J").unwrap();
    assert!(waiter["stack"].to_string().contains("wait_for_the_lock"), "{waiter}");
    assert!(service.get("/memory").json()["heap"]["live_bytes"].as_u64().unwrap() > 0);
    let recent = service.post("/recent", "").json();
    assert_eq!([text(&recent["status"]), text(&recent["mode"])], ["FINISHED", "CPU"]);
    let head = super::rest_of(service.connect("HEAD /memory HTTP/1.0\r\n\r\n"));
    assert!(head.contains(" 200 OK") && head.ends_with("\r\n\r\n"), "{head}");
}

#[test]
fn only_files_in_the_history_are_downloaded() {
    let service = Service::start(host());
    let ours = text(&service.post("/snapshots", "").json()["outputFile"]).to_owned();
    let (dumps, outside) = (&service.child.dumps, service.child.home.path().join("outside.txt"));
    let link = "snapshot-http_service-20200101T000000.000Z-1.json";
    let foreign = "snapshot-other-20200101T000000.000Z-1.json";
    for path in [outside.clone(), dumps.join("notes.txt"), dumps.join(foreign)] {
        fs::write(path, "private").unwrap();
    }
    std::os::unix::fs::symlink(&outside, dumps.join(link)).unwrap();
    let absolute = outside.to_str().unwrap();
    let through = format!("../dumps/{ours}");
    for name in
        ["notes.txt", foreign, link, "..", "../outside.txt", "..%2Foutside.txt", absolute, &through, "%00"]
    {
        for route in ["snapshots", "profiler"] {
            assert_eq!(service.get(&format!("/{route}/{name}")).status, 404, "{name}");
        }
    }
    assert_refused(&service.get(&format!("/profiler/{ours}")), 404, "not a file in the history");
    assert_eq!(service.get(&format!("/snapshots/{ours}")).status, 200);
}

#[test]
#[ignore = "needs curl and jq"]
fn the_script_for_flink_works() {
    let (service, directory) = (Service::start(host()), scratch_dir());
    let mut script = Command::new("sh");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flink-profile.sh")).env("no_proxy", "*");
    let file = output(script.args([&service.url(""), "ITIMER", "1"]).current_dir(&directory));
    assert!(fs::read_to_string(directory.path().join(file.trim())).unwrap().contains("itimer profile"));
}
