//! Who keeps the memory, and what the resident memory is made of.

mod allocators;
mod c_blocks;
mod growth;

use serde_json::{Value, json};

use crate::cli::{json, ok};
use crate::common::*;

const MIB: f64 = (1 << 20) as f64;

fn keepers(what: &str) -> Host {
    Host::full_debug("keepers").args([what])
}

/// Each place that the service has measured has those bytes under its frame, within a tenth.
fn check_against_truth(child: &mut Child, profile: &Stacks) {
    let truth = child.ask("truth");
    let check = |(frame, bytes): (&String, &Value)| {
        // What tasks share is under the first of them, and is measured apart.
        let is_under = |stack: &str| {
            stack.split(';').any(|it| it.ends_with(frame))
                && stack.contains("App.") == frame.starts_with("App.")
        };
        let (found, bytes) = (profile.sum(is_under), bytes.as_f64()?);
        near(frame, found, bytes, bytes / 10.0).err()
    };
    let faults = Vec::from_iter(truth.as_object().unwrap().iter().filter_map(check));
    assert!(faults.is_empty() && truth.as_object().unwrap().len() > 10, "{faults:#?}\n{profile:#?}");
}

#[track_caller]
fn keeper<'a>(dump: &'a Value, name: &str) -> &'a Value {
    let found = dump["keepers"]["largest"].as_array().unwrap().iter().find(|keeper| keeper["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {:#}", dump["keepers"]))
}

/// Checks that the rows add up, and returns one in MiB.
#[track_caller]
fn row(dump: &Value, name: &str) -> f64 {
    let rows = dump["resident"].as_object().unwrap();
    let parts = rows.iter().filter(|(name, _)| name.ends_with("_bytes") && *name != "rss_bytes");
    assert_eq!(parts.map(|(_, bytes)| bytes.as_u64().unwrap()).sum::<u64>(), rows["rss_bytes"]);
    rows[name].as_f64().unwrap() / MIB
}

#[test]
fn each_container_is_measured_within_a_tenth_and_no_value_is_written() {
    let mut child = keepers("containers").start();
    let profile = child.profile("retained", 0.0);
    check_against_truth(&mut child, &profile);
    assert!(profile.percent("[not reached]") < 5.0, "{profile:#?}");
    assert!(profile.under("Kept.emptied;[unused capacity]") > MIB);
    assert_has(profile.message(), &["an estimate, within"]);
    assert_has(
        child.wait_for("Kept.nested ("),
        &["(HashMap<u8, Vec<Event>>): 4 items; mostly in Vec<Event>, with 20,000 items"],
    );

    let snapshot = child.snapshot();
    assert_eq!((&snapshot["findings"], &snapshot["keepers"]["complete"]), (&json!([]), &json!(true)));
    for keeper in snapshot["keepers"]["largest"].as_array().unwrap() {
        let has_other_length = ["nested", "recursive", "shared_twice"]
            .iter()
            .any(|name| keeper["name"] == format!("Kept.{name}"));
        assert!(keeper["items"] == 5000 || has_other_length, "{keeper:#}");
    }
    assert_eq!(keeper(&snapshot, "Kept.pinning_bytes")["mostly_in"]["name"], "buffers that small slices pin");
    assert_eq!(keeper(&snapshot, "Kept.moka")["bounded"], true);
    assert!(row(&snapshot, "reached_bytes") > 100.0);
    for file in child.files("") {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("secret"));
    }
}

#[test]
fn each_kind_of_root_is_found_from_inside_and_from_outside() {
    let mut child = keepers("roots").start();
    child.wait_until_asleep("runtime", 1);
    let profile = child.profile("retained", 0.0);
    check_against_truth(&mut child, &profile);

    let (pid, file) = (child.pid().to_string(), child.home.path().join("outside.folded"));
    let printed = ok(&["profile", &pid, "--outside", "--mode", "retained", "-o", file.to_str().unwrap()]);
    check_against_truth(&mut child, &Stacks::read(file.to_str().unwrap(), Value::Null));
    assert_has(
        printed,
        &["who keeps the heap's", "unreaped in keepers::roots::in_block_on (JoinSet<Event>): 5,000 items"],
    );

    let report = json(&["memory", &pid]);
    assert_eq!(
        keeper(&report, "unreaped in keepers::roots::in_block_on")["mostly_in"]["name"],
        "finished tasks that nobody has joined"
    );
    assert_eq!(keeper(&report, "keepers::roots::serve")["items"], 5000);
    assert!(
        row(&report, "not_reached_bytes") < row(&report, "reached_bytes") / 10.0
            && report["rss_bytes"].is_u64()
    );
    let text = ok(&["memory", &pid]);
    assert!(text.starts_with("who keeps the heap's"), "{text}");
    assert_has(text, &["what the resident ", "reached from a root", "threads' stacks", "peak_rss"]);
}

#[test]
fn two_profiles_or_snapshots_are_compared_by_field() {
    let mut child = keepers("map").start();
    let mut take = |least: u64| {
        eventually("growth", || {
            (child.ask("resources")["anon_bytes"].as_u64() > Some(least << 20)).then_some(())
        });
        let profile = Stacks::file_of(&child.ask("profile retained 0"), ".pb.gz");
        [profile, Stacks::file_of(&child.ask("snapshot"), ".json")]
    };
    let ([old_profile, old_snapshot], [profile, snapshot]) = (take(10), take(30));
    let table = ok(&["diff", &old_profile, &profile]);
    let first = table.lines().skip_while(|line| !line.ends_with("KEEPER")).nth(1);
    assert!(first.is_some_and(|row| row.ends_with("keepers::growing::App.pending")), "{table}");
    assert_has(ok(&["diff", "--all-frames", &old_profile, &profile]), &["keepers::growing::Reply.body"]);
    let table = ok(&["diff", &old_snapshot, &snapshot]);
    assert!(table.lines().any(|row| row.contains("App.pending") && row.contains(" MiB")), "{table}");
    assert_has(ok(&["show", &snapshot]), &["App.pending (Mutex<HashMap<u64, Reply>>)", "what the resident"]);
}

#[test]
#[cfg(feature = "http")]
fn the_mode_is_served_over_http() {
    let child = keepers("roots").set("HTTP", "127.0.0.1:0").set("HTTP_TOKEN", "a-token-that-is-long").start();
    let token = [("Authorization", "Bearer a-token-that-is-long")];
    let page = http::request(child.http_port(), "GET", "/debug/pprof/retained?debug=1", &token, "");
    assert_has(page.text(), &["retained_space: ", "keepers::Event.body"]);
}

#[test]
fn without_types_the_rows_are_there_and_a_note_says_what_is_missing() {
    let child = Host::new("keepers").args(["containers"]).start();
    let report = json(&["memory", &child.pid().to_string()]);
    assert_eq!((&report["keepers"]["largest"], &report["keepers"]["complete"]), (&json!([]), &json!(false)));
    assert_has(&report["keepers"]["notes"], &["debug = true"]);
    assert!(row(&report, "not_reached_bytes") > 100.0);
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn near_the_limit_the_watchs_dump_names_the_keeper() {
    let group = crate::root::Cgroup::with_limit(248 << 20);
    let script = format!("echo $$ > {}/cgroup.procs; exec \"$0\" large", group.0.display());
    // The rule waits until the map is full and the service has begun to serve.
    let host = Host::full_debug("keepers").set("DUMP_WHEN", "rss > 86% for 2s");
    let child = crate::root::unshared(host, &[], &script).start();
    let snapshot = child.wait_for_snapshot(1);
    assert!(keeper(&snapshot, "App.pending")["bytes"].as_f64().unwrap() > 200.0 * MIB);
    let [first, second] = [0, 1].map(|index| &snapshot["findings"][index]);
    assert_eq!([&first["code"], &second["code"]], ["memory-retained", "memory-near-limit"]);
    assert_has(&second["evidence"], &["reached from a root"]);
    assert_has(child.wait_for("memory-retained: "), &["App.pending", "in 28,000 items", "near its limit"]);
}
