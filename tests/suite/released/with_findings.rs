//! The dumps of commit 4132947, which have tasks, findings, labels and timelines, open whole.
//!
//! That version wrote the files in `4132947/dumps`, and its command printed `answers.jsonl` for them.
//! Do not write them again with a later one. `bank` and `importer` were stripped, and `4132947/debug`
//! has the symbols that their dumps meet. `importer` was killed once its raw crash report was written.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::command::{keeps, sigdump};
use super::copy_of;
use crate::common::*;

const DEBUG_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released/4132947/debug");

struct Stored(tempfile::TempDir);

impl Stored {
    fn new() -> Self {
        Self(copy_of("4132947/dumps"))
    }

    /// The files whose names begin and end so, of which there must be `count`.
    #[track_caller]
    fn files(&self, start: &str, end: &str, count: usize) -> Vec<String> {
        let names =
            fs::read_dir(&self.0).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let names = BTreeSet::from_iter(names.filter(|name| name.starts_with(start) && name.ends_with(end)));
        assert_eq!(names.len(), count, "{names:?}");
        names.into_iter().collect()
    }

    fn read(&self, name: &str) -> Value {
        read_json(self.0.path().join(name))
    }

    /// Each profile's pprof file, and the content of its `.meta.json`.
    fn profiles(&self) -> Vec<(String, Value)> {
        let with_meta = |name: String| (name.replace(".meta.json", ".pb.gz"), self.read(&name));
        self.files("profile-", ".meta.json", 6).into_iter().map(with_meta).collect()
    }

    #[track_caller]
    fn assert_answer_keeps(&self, arguments: &[&str], then: &Value) {
        let now = sigdump(&self.0, arguments);
        assert!(keeps(&now, then), "{arguments:?} should give {then}, but gave {now}");
    }

    /// All that the command prints for people.
    #[track_caller]
    fn text(&self, arguments: &[&str]) -> String {
        let mut host = Host::at(env!("CARGO_BIN_EXE_sigdump").as_ref()).args(arguments);
        let ran = host.command.current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert!(ran.status.success(), "{arguments:?}: {text}");
        text
    }
}

/// Every string in a value, at any depth.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// The sentences of a snapshot's or a profile's findings, notes and errors.
fn sentences(dump: &Value) -> Vec<&str> {
    let findings = dump["findings"].as_array().unwrap().iter();
    let of_findings =
        findings.flat_map(|found| ["code", "summary", "evidence", "advice"].map(|part| &found[part]));
    let all = of_findings.chain([&dump["notes"], &dump["errors"]]).flat_map(strings);
    all.chain(notes_of_profile(dump)).collect()
}

/// `.meta.json` has the notes in one message.
fn notes_of_profile(meta: &Value) -> Vec<&str> {
    meta["message"].as_str().into_iter().flat_map(|notes| notes.split("; ")).collect()
}

#[test]
fn show_gives_all_of_a_snapshot_and_a_crash_report() {
    let stored = Stored::new();
    for name in [stored.files("snapshot-", ".json", 3), stored.files("crash-", ".json", 2)].concat() {
        let mut dump = stored.read(&name);
        // Only a raw report writes this list when it is empty.
        dump.as_object_mut().unwrap().retain(|field, value| field != "own_crates" || *value != json!([]));
        stored.assert_answer_keeps(&["show", &name], &dump);
        let text = stored.text(&["show", &name, "--all-frames"]);
        assert_has(&text, &sentences(&dump));
        let frames = dump["crash"]["stack"].as_array().into_iter().flatten();
        let crash =
            frames.map(|frame| &frame["function"]).chain([&dump["crash"]["labels"], &dump["crash"]["cause"]]);
        assert_has(&text, &Vec::from_iter(crash.flat_map(strings)));
    }
}

#[test]
fn threads_and_tasks_give_those_of_a_snapshot() {
    let stored = Stored::new();
    for name in stored.files("snapshot-shop", ".json", 2) {
        let dump = stored.read(&name);
        let findings = dump["findings"].as_array().unwrap();
        let lock_held = findings.iter().find(|found| found["code"] == "lock-held").unwrap();
        stored.assert_answer_keeps(
            &["threads", &name],
            &json!({ "threads": dump["threads"], "findings": findings }),
        );
        stored.assert_answer_keeps(
            &["tasks", &name],
            &json!({ "tasks": dump["tasks"], "findings": [lock_held] }),
        );
        assert_has(
            stored.text(&["threads", &name]),
            &["deadlock: ", "incidents::move_money at examples/incidents.rs:166"],
        );
        assert_has(
            stored.text(&["tasks", &name]),
            &[lock_held["summary"].as_str().unwrap(), "incidents::charge_card"],
        );
    }
}

#[test]
fn show_and_list_give_the_findings_and_notes_of_a_profile() {
    let stored = Stored::new();
    for (name, meta) in stored.profiles() {
        stored.assert_answer_keeps(&["show", &name], &json!({ "meta": meta, "findings": meta["findings"] }));
        assert_has(stored.text(&["show", &name]), &sentences(&meta));
        if meta["findings"] != json!([]) {
            let listed = json!([{ "started": meta["started"], "findings": meta["findings"] }]);
            stored.assert_answer_keeps(&["list", "."], &listed);
        }
    }
}

#[test]
fn top_diff_and_list_say_what_they_said() {
    let stored = Stored::new();
    for line in include_str!("4132947/answers.jsonl").lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        stored.assert_answer_keeps(&strings(&then["arguments"]), &then["answer"]);
    }
}

#[test]
fn flamegraph_keeps_the_stacks_labels_times_and_notes() {
    let stored = Stored::new();
    for line in include_str!("4132947/answers.jsonl").lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        if let ["top", options @ .., name] = &strings(&then["arguments"])[..] {
            sigdump(&stored.0, &["flamegraph", name, "-o", "copy.pb.gz"]);
            stored.assert_answer_keeps(&[&["top", "copy.pb.gz"], options].concat(), &then["answer"]);
        }
    }
    for (name, meta) in stored.profiles() {
        sigdump(&stored.0, &["flamegraph", &name, "-o", "copy.html"]);
        let report = fs::read_to_string(stored.0.path().join("copy.html")).unwrap();
        let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
        let report = entities.iter().fold(report, |text, (entity, sign)| text.replace(entity, sign));
        assert_has(report, &sentences(&meta));
    }
}

#[test]
fn symbolize_names_a_snapshot_a_raw_crash_report_and_a_profile() {
    let stored = Stored::new();
    let symbolize = |start: &str, end: &str, debug: &str| {
        let (name, named) = (stored.files(start, end, 1).remove(0), format!("named{end}"));
        fs::copy(Path::new(DEBUG_FILES).join(debug), stored.0.path().join(debug)).unwrap();
        let answer = sigdump(&stored.0, &["symbolize", &name, "--debug", debug, "-o", &named]);
        assert_eq!(answer["modules"][0]["nameless"], 0, "{answer}");
        (name, answer)
    };
    let assert_keeps = |name: &str, fields: &[&str]| {
        let (then, now) = (stored.read(name), stored.read("named.json"));
        for field in
            ["/service", "/pid", "/hostname", "/time", "/trigger", "/memory", "/errors"].iter().chain(fields)
        {
            assert!(
                keeps(now.pointer(field).unwrap(), then.pointer(field).unwrap()),
                "{field} of {name}: {now}"
            );
        }
        now
    };

    let (name, answer) = symbolize("snapshot-bank", ".json", "bank.debug");
    let named = assert_keeps(&name, &["/process", "/descriptors", "/labels"]);
    assert!(keeps(&named["findings"], &json!([{ "code": "deadlock" }])), "{named}");
    assert_has(&named["findings"], &["deadlock::withdraw", "deadlock::deposit"]);
    assert_has(functions(thread(&named, "withdrawals")), &["deadlock::withdraw"]);
    assert!(!answer["notes"].to_string().contains("is stripped"), "{answer}");

    let (name, _) = symbolize("crash-importer", ".json", "importer.debug");
    let named = assert_keeps(&name, &["/notes", "/crash/cause", "/crash/labels", "/crash/registers"]);
    assert_has(functions(&named["crash"]), &["crash::greet_customer"]);

    let (name, answer) = symbolize("profile-bank", ".pb.gz", "bank.debug");
    assert_has(&answer["notes"], &["the rate was lowered from 99 to 45.4 Hz"]);
    assert!(!answer["notes"].to_string().contains("is stripped"), "{answer}");
    let total = sigdump(&stored.0, &["top", &name])["total"].take();
    let named = json!({ "total": total, "functions": [{ "name": "deadlock::withdraw" }] });
    stored.assert_answer_keeps(&["top", "named.pb.gz"], &named);
}
