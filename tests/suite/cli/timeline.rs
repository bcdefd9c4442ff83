//! When samples fell: `--from` and `--to`, spikes and long polls.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::labels::{by, pprof, start};
use super::{json, ok, refused};
use crate::common::{Child, Host, assert_has, eventually, near, read_json, run_alone};

/// Seconds since 1970, as `--from` takes them.
fn time(seconds: f64) -> String {
    chrono::DateTime::<chrono::Utc>::from(UNIX_EPOCH + Duration::from_secs_f64(seconds)).to_rfc3339()
}

fn span(answer: Value) -> [f64; 2] {
    serde_json::from_value(answer).unwrap()
}

fn findings(dump: &Value, code: &str) -> Vec<Value> {
    let meta = read_json(pprof(dump).replace(".pb.gz", ".meta.json"));
    meta["findings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|finding| finding["code"] == code)
        .cloned()
        .collect()
}

/// The total of what `arguments` leave of the stacks with `function`.
fn total(function: &str, arguments: &[&str]) -> f64 {
    let top = json(&[&["top"], arguments].concat());
    let rows = top["functions"].as_array().unwrap().iter();
    rows.filter(|row| row["name"].as_str().unwrap().ends_with(function))
        .map(|row| row["total"].as_f64().unwrap())
        .sum()
}

#[test]
fn each_mode_keeps_when_its_samples_fell() {
    for (mode, work, function) in [
        ("cpu", "spike 400", "rebuild_index"),
        ("wall", "spike 400", "rebuild_index"),
        ("alloc", "hoard acme 64", "hoard"),
    ] {
        let mut child = start();
        child.ask(&format!("start {mode} 60"));
        child.ask("sleep 600");
        let [began, ended] = span(child.ask(work));
        child.ask("sleep 600");
        let file = pprof(&child.ask("stop"));
        let (whole, from, to) = (total(function, &[&file]), time(began - 0.2), time(ended + 0.2));
        assert!(whole > 0.0, "{mode}");
        near(mode, total(function, &["--from", &from, "--to", &to, &file]), whole, whole / 20.0).unwrap();
        // A merge goes by the clock, and the values that are not shown follow.
        let value = if mode == "cpu" {
            "samples"
        } else if mode == "wall" {
            "wall"
        } else {
            "alloc_objects"
        };
        let twice = total(function, &["--value", value, "--from", &from, "--to", &to, &file, &file]);
        near(mode, twice, 2.0 * total(function, &["--value", value, &file]), twice / 20.0).unwrap();
        assert_eq!(total(function, &["--to", &from, &file]), 0.0, "{mode}");
        near(mode, total(function, &["--from", &to, &file]), 0.0, whole / 20.0).unwrap();
    }
}

#[test]
fn a_long_wait_is_spread_over_its_time_and_bad_times_are_refused() {
    run_alone();
    let mut child = start();
    child.ask("start lock 60");
    child.ask("sleep 600");
    child.ask("stick acme");
    child.wait_until_asleep("stuck", 1);
    child.ask("sleep 1000");
    let file = pprof(&child.ask("stop"));
    near("the wait", by("tenant", &["--from", "-0.7s", "--to", "-0.2s", &file])["acme"], 0.5e9, 0.1e9)
        .unwrap();
    refused(&["top", "--to", "0.3s", "--label", "tenant=acme", &file], &["no "]);
    refused(&["top", "--from", "1h", &file], &["outside the profile, which runs from"]);
    refused(&["top", "--from", "1s", "--to", "0.5s", &file], &["--from must be before --to"]);
    refused(&["top", "--from", "1s", &pprof(&child.ask("profile heap 1"))], &["does not say when"]);
}

#[test]
fn a_recorded_run_keeps_its_time_across_slices() {
    let host = Host::new("labelled");
    let [program, file] =
        [host.executable.clone(), host.home.path().join("run.pb.gz")].map(|path| path.display().to_string());
    let mut child = super::sigdump(&["record", "-o", &file, "--", &program]).start();
    child.ask("sleep 1500");
    let [began, _] = span(child.ask("spike 300"));
    child.finish();
    assert_eq!(total("rebuild_index", &["--to", &time(began - 0.3), &file]), 0.0);
    assert!(by("job", &["--from", &time(began - 0.3), &file])["index"] > 0.2e9);
}

#[test]
fn recent_names_a_spike_unasked_and_none_before_it() {
    run_alone();
    let mut child = Host::new("labelled").set("RECENT", "60s").start();
    child.ask("steady");
    child.ask("sleep 3000");
    assert_eq!(findings(&child.ask("recent"), "cpu-spike"), [] as [Value; 0]);
    let [began, ended] = span(child.ask("surge 2000"));
    child.ask(&format!("sleep {}", (1e3 * (ended - began)) as u64));
    let ran = super::run(&["recent", &child.pid().to_string()]);
    let said = ran.out + &ran.err;
    let line = said.lines().find(|line| line.contains("cpu-spike: ")).unwrap_or_else(|| panic!("{said}"));
    assert_has(line, &["labelled::rebuild_index"]);
    assert_has(&said, &["job=index"]);
    let times = line.split(' ').filter_map(|word| word.parse::<chrono::NaiveTime>().ok());
    let times = Vec::from_iter(times.map(|time| (time - chrono::NaiveTime::MIN).as_seconds_f64()));
    for (found, expected) in [(times[0], began), (times[1], ended)] {
        let off = (found - expected + 43_200.0).rem_euclid(86_400.0) - 43_200.0;
        near(line, off, 0.0, 0.3 + (ended - began) / 3.0).unwrap();
    }
}

/// The one long poll that a profile finds while `work` is done.
#[track_caller]
fn long_poll(child: &mut Child, mode: &str, work: &str) -> (Value, f64) {
    child.ask(&format!("start {mode} 60"));
    let [began, ended] = span(child.ask(work));
    let found = findings(&child.ask("stop"), "long-poll");
    let [finding] = &found[..] else { panic!("{mode}, {work}: {found:#?}") };
    (finding.clone(), ended - began)
}

#[test]
fn with_labels_or_spans_one_blocked_worker_of_two_is_an_exact_long_poll() {
    run_alone();
    let mut child = start();
    for (mode, work, function) in [
        ("cpu", "hog labelled 600", "hog_the_worker"),
        ("cpu", "hog span 600", "hog_the_worker"),
        ("cpu", "block labelled 1000", "block_the_worker"),
        ("wall", "block span 1000", "block_the_worker"),
    ] {
        let (finding, seconds) = long_poll(&mut child, mode, work);
        let summary = finding["summary"].as_str().unwrap();
        assert!(summary.contains(function) && !summary.contains("may"), "{summary}");
        assert_has(&finding["evidence"], &["tenant=acme", "tokio-", function]);
        let length = summary.split_once("at least ").unwrap().1.split(' ').next().unwrap();
        let length = humantime::parse_duration(length).unwrap().as_secs_f64();
        assert!(length <= seconds && length > seconds / 2.0, "{summary}, but it took {seconds}");
    }
}

#[test]
fn without_labels_a_long_poll_is_a_may() {
    run_alone();
    let mut child = start();
    for (work, function) in [("hog bare 1500", "hog_the_worker"), ("block bare 1000", "block_the_worker")] {
        assert_has(&long_poll(&mut child, "cpu", work).0["summary"], &[function, "may have kept a worker"]);
    }
}

#[test]
fn the_recent_past_has_a_long_poll_among_short_ones() {
    let mut child = Host::new("labelled").set("RECENT", "60s").start();
    child.ask("share labelled");
    child.ask("block span 2000");
    let found = eventually("the poll", || findings(&child.ask("recent"), "long-poll").pop());
    assert_has(&found["summary"], &["block_the_worker kept a worker"]);
}

#[test]
fn a_healthy_service_has_no_spike_and_no_long_poll() {
    for how in ["labelled", "span", "bare"] {
        let mut child = start();
        child.ask(&format!("share {how}"));
        child.ask("start cpu 60");
        child.ask("allowed 1000");
        let dump = child.ask("stop");
        let found = [findings(&dump, "long-poll"), findings(&dump, "cpu-spike")].concat();
        assert!(found.is_empty(), "{how}: {found:#?}\n{}", ok(&["top", &pprof(&dump)]));
    }
}
