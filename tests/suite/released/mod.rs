//! What worked with sigdump 0.1.0 (commit c14b71f) still does: its API, and the dumps that it wrote.
//!
//! That version wrote the files in `dumps`, and its command printed `list.jsonl` and `top.jsonl`
//! for them. Do not write them again with a later one.

#[cfg(feature = "cli")]
mod with_findings;

use std::fs;
use std::path::Path;

use crate::common::*;
use serde_json::Value;

#[test]
fn a_program_that_uses_the_whole_api_runs() {
    Host::new("released_api").spawn().finish();
}

fn old_dumps() -> tempfile::TempDir {
    copy_of("dumps")
}

/// A copy that children own of a folder beside this file.
fn copy_of(folder: &str) -> tempfile::TempDir {
    let (directory, here) =
        (scratch_dir(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/released"));
    for entry in fs::read_dir(here.join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let copy = directory.path().join(path.file_name().unwrap());
        fs::copy(path, &copy).unwrap();
        std::os::unix::fs::chown(copy, test_uid(), test_uid()).unwrap();
    }
    directory
}

/// The dumps as they were listed then, the oldest first.
fn listed(directory: &Path) -> Vec<Value> {
    let entry = |line: &str| {
        let mut dump: Value = serde_json::from_str(line).unwrap();
        for file in dump["files"].as_array_mut().unwrap() {
            *file = directory.join(file.as_str().unwrap()).to_str().into();
        }
        if dump["kind"] == "snapshot" {
            // It is the file's own time, which a checkout does not keep.
            dump.as_object_mut().unwrap().remove("finished");
        }
        dump
    };
    include_str!("list.jsonl").lines().rev().map(entry).collect()
}

#[test]
fn a_service_keeps_old_dumps_in_its_history() {
    let directory = old_dumps();
    let mut child = Host::new("plain").set("SERVICE", "shop").dir(directory.path()).start();
    let facts = |dump: &Value| {
        let fields = ["kind", "mode", "status", "trigger", "samples", "message", "files"];
        fields.map(|field| dump[field].to_string().to_lowercase())
    };
    let history = child.ask("history");
    let mut found = Vec::from_iter(history.as_array().unwrap().iter().map(facts));
    let mut expected = Vec::from_iter(listed(directory.path()).iter().map(facts));
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[cfg(feature = "http")]
#[test]
fn http_lists_and_serves_old_dumps() {
    let directory = old_dumps();
    let child = Host::new("plain").set("SERVICE", "shop").set("HTTP", ":0").dir(directory.path()).start();
    let get = |path: &str| http::request(child.http_port(), "GET", path, &[], "");
    for dump in listed(directory.path()) {
        let (route, list) = match dump["kind"] == "snapshot" {
            true => ("/snapshots", "snapshotList"),
            false => ("/profiler", "profilingList"),
        };
        let started = humantime::parse_rfc3339(dump["started"].as_str().unwrap()).unwrap();
        let millis = started.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64;
        let entries = get(route).json()[list].take();
        let entry = entries.as_array().unwrap().iter().find(|entry| entry["triggerTime"] == millis).unwrap();
        assert_eq!([&entry["status"], &entry["samples"]], [&dump["status"], &dump["samples"]]);
        assert!(dump["status"] != "FAILED" || entry["message"] == dump["message"], "{entry}");
        for path in dump["files"].as_array().unwrap().iter().map(|path| Path::new(path.as_str().unwrap())) {
            let name = path.file_name().unwrap().to_str().unwrap();
            assert_has(&entry["files"], &[name]);
            assert!(get(&format!("{route}/{name}")).body == fs::read(path).unwrap(), "{name}");
        }
    }
}

#[cfg(feature = "cli")]
mod command {
    use super::*;

    const CPU: &str = "profile-shop-cpu-20261225T131304.982Z-9";
    const LATER_CPU: &str = "profile-shop-cpu-20261225T131305.463Z-20.pb.gz";
    const SNAPSHOTS: [&str; 2] =
        ["snapshot-shop-20261225T131307.810Z-49.json", "snapshot-shop-20261225T131307.830Z-49.json"];

    #[track_caller]
    pub(super) fn sigdump(directory: impl AsRef<Path>, arguments: &[&str]) -> Value {
        let mut host = Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(["--json"]).args(arguments);
        serde_json::from_str(&output(host.command.current_dir(directory))).unwrap()
    }

    /// Whether `now` says all that `then` did, in any order. It may say more.
    pub(super) fn keeps(now: &Value, then: &Value) -> bool {
        match (now, then) {
            (Value::Object(_), Value::Object(then)) => then.iter().all(|(key, then)| keeps(&now[key], then)),
            (Value::Array(now), Value::Array(then)) => {
                then.iter().all(|then| now.iter().any(|now| keeps(now, then)))
            }
            _ => now == then,
        }
    }

    #[test]
    fn list_says_what_it_said() {
        let directory = old_dumps();
        let now = sigdump(&directory, &["list", directory.path().to_str().unwrap()]);
        for dump in listed(directory.path()) {
            assert!(keeps(&now, &vec![dump.clone()].into()), "{dump} is not in {now:#}");
        }
    }

    #[test]
    fn top_gives_the_same_figures_and_flamegraph_keeps_them() {
        let directory = old_dumps();
        for line in include_str!("top.jsonl").lines() {
            let then: Value = serde_json::from_str(line).unwrap();
            let (file, then) = (then["file"].as_str().unwrap(), &then["top"]);
            let now = sigdump(&directory, &["top", file]);
            assert!(keeps(&now, then), "{file} gave {then}, and now {now}");
            sigdump(&directory, &["flamegraph", file, "-o", "copy.pb.gz"]);
            assert!(keeps(&sigdump(&directory, &["top", "copy.pb.gz"])["functions"], &then["functions"]));
        }
    }

    #[test]
    fn flamegraph_draws_them_and_diff_compares_them() {
        let (directory, cpu) = (old_dumps(), format!("{CPU}.pb.gz"));
        let read = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap();
        for name in ["new.html", "new.svg", "new.folded"] {
            sigdump(&directory, &["flamegraph", &cpu, "-o", name]);
            assert_has(read(name), &["push_service::crunch", "[unsampled]"]);
        }
        let sorted = |text: String| std::collections::BTreeSet::from_iter(text.lines().map(str::to_owned));
        assert_eq!(sorted(read("new.folded")), sorted(read(&format!("{CPU}.folded"))));

        let change = sigdump(&directory, &["diff", &cpu, LATER_CPU, "-o", "diff.svg"]);
        let totals = [&*cpu, LATER_CPU].map(|file| sigdump(&directory, &["top", file])["total"].take());
        assert_eq!([&change["old"]["total"], &change["new"]["total"]], totals.each_ref());
        assert_has(read("diff.svg"), &["push_service::crunch"]);

        let [old, new] = SNAPSHOTS
            .map(|name| read_json(directory.path().join(name))["memory"]["heap"]["live_bytes"].take());
        let grown =
            serde_json::json!({ "changes": [{ "path": ".memory.heap.live_bytes", "old": old, "new": new }] });
        let change = sigdump(&directory, &["diff", SNAPSHOTS[0], SNAPSHOTS[1]]);
        assert!(keeps(&change, &grown), "{change:#}");
    }
}
