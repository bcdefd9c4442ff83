//! Snapshots of state that misbehaves, and text that must stay text.

use crate::common::*;
use serde_json::json;

#[test]
fn a_provider_that_blocks_costs_only_its_section_and_one_thread() {
    let mut child = Host::new("state").set("STATE_TIMEOUT", "1s").set("STACKS", "off").start();
    child.ask("add blocks blocks_halfway last");
    let snapshot = child.snapshot();
    assert_eq!(snapshot["state"], json!({ "good": [1, 2], "last": "plain" }));
    assert_eq!(
        snapshot["errors"],
        json!({ "blocks": "timed out after 1s", "blocks_halfway": "timed out after 1s" })
    );
    for _ in 0..20 {
        assert_has(&child.snapshot()["errors"]["blocks"], &["still blocked"]);
    }
    assert_eq!(child.ask("calls"), 1);
    let stuck =
        |snapshot: serde_json::Value| snapshot["threads"].to_string().matches("sigdump-state").count();
    child.ask("remove good");
    assert!(stuck(child.snapshot()) <= 2 + 3);

    child.ask("release");
    let recovered =
        eventually("recovery", || Some(child.snapshot()).filter(|snapshot| snapshot["errors"] == json!({})));
    assert_eq!((&recovered["state"]["blocks"], recovered["state"].get("good")), (&json!(true), None));
}

#[test]
fn providers_that_panic_fail_or_call_the_dumper_harm_no_other() {
    let mut child = Host::new("state").set("USR2", "snapshot,log").start();
    child.ask("add panics fails fails_halfway reenters spin");
    child.ask("spin_workers");
    child.signal(libc::SIGUSR2);
    let snapshot = child.wait_for_snapshot(1);
    let errors = json!({ "panics": "panicked: no state today", "fails": "the cache is cold", "fails_halfway": "row 301 is broken" });
    assert_eq!(snapshot["errors"], errors);
    assert_eq!(
        snapshot["state"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["good", "reenters", "spin"]
    );
    assert_has(&snapshot["state"]["reenters"], &["a state provider cannot take a snapshot", "true,false"]);
    child.wait_for("state fails failed: the cache is cold");
}

#[test]
fn what_a_provider_says_of_its_failure_stays_out_of_the_log() {
    let mut child = Host::new("state").start();
    child.ask("add panics fails fails_halfway");
    child.signal(libc::SIGUSR2);
    child.wait_for("memory stats:");
    let (log, errors) = (child.log(), child.wait_for_snapshot(1)["errors"].to_string());
    for words in ["no state today", "the cache is cold", "row 301"] {
        assert!(errors.contains(words) && !log.contains(words), "{words}: {errors}\n{log}");
    }
    assert_has(
        log,
        &["state fails is missing: it returned an error", "a state provider panicked at ", "state.rs:"],
    );
}

#[test]
fn the_message_of_a_panic_is_in_its_snapshot_and_not_in_our_lines_or_the_history() {
    let mut child = Host::new("stalls").set("WATCH", "true").start();
    child.ask("panic");
    assert_has(&child.wait_for_snapshot(1)["trigger"], &["out of luck"]);
    let (line, history) = (child.wait_for("taking a snapshot"), child.ask("history").to_string());
    for text in [line, history] {
        assert!(text.contains("stalls.rs:") && !text.contains("out of luck"), "{text}");
    }
}

#[test]
fn files_do_not_wait_for_a_logger_that_blocks() {
    let mut child = Host::new("state").args(["stuck-logger"]).set("DURATION", "100ms").start();
    child.signal(libc::SIGUSR1);
    child.signal(libc::SIGUSR2);
    child.wait_for_snapshot(1);
    child.wait_for_profile(1);
    assert_eq!(child.log(), "ready");
    child.ask("release");
    child.wait_for("logged by sigdump: memory stats:");
}

#[test]
fn shutdown_is_bounded_with_a_stuck_provider_and_logger() {
    let mut child = Host::new("state").args(["stuck-logger"]).set("STATE_TIMEOUT", "100ms").start();
    child.ask("add blocks");
    assert_has(child.ask("snapshot"), &["state blocks is missing"]);
    child.ask("shutdown");
    child.finish();
}

#[test]
fn what_json_cannot_hold_stays_recognisable() {
    let mut child = Host::new("state").start();
    child.ask("add keys numbers paths cycle megabytes");
    let snapshot = child.snapshot();
    let state = &snapshot["state"];
    assert_eq!(state["keys"], json!([{ "[1,2]": 3 }, { r#"{"zone":"a","rack":4}"#: 5 }]));
    assert_eq!(state["numbers"].as_array().unwrap()[..3], ["NaN", "Infinity", "-Infinity"]);
    assert_has(std::fs::read_to_string(&child.snapshots()[0]).unwrap(), &[&u128::MAX.to_string()]);
    assert_eq!(state["paths"], json!(["/ok", "<path is not UTF-8>"]));
    assert_eq!(state["megabytes"].as_array().unwrap().len(), 5 << 10);
    assert_has(&snapshot["errors"]["cycle"], &["is there a cycle?"]);
}

#[test]
fn large_sections_are_whole_or_absent_in_any_company() {
    for names in [
        "megabytes more_megabytes",
        "fails_halfway",
        "blocks_halfway",
        "fails_halfway blocks_halfway megabytes",
    ] {
        let mut child = Host::new("state").start();
        child.ask(&format!("add {names}"));
        let snapshot = child.snapshot();
        assert_eq!(snapshot["state"]["good"], json!([1, 2]));
        for name in names.split(' ') {
            let rows = snapshot["state"][name].as_array().map(Vec::len);
            assert_eq!(rows, name.ends_with("megabytes").then_some(5 << 10), "{name}");
            assert_eq!(snapshot["errors"][name].is_string(), rows.is_none(), "{name}");
        }
    }
}

#[test]
fn a_gigabyte_of_state_is_an_error_for_its_section_and_is_cut_in_the_log() {
    let mut child = Host::new("state").set("USR1", "log").set("STATE_TIMEOUT", "30s").start();
    child.ask("add gigabyte megabytes");
    let snapshot = child.snapshot();
    assert_eq!(snapshot["errors"], json!({ "gigabyte": "larger than 256.0 MiB (SIGDUMP_STATE_BYTES)" }));
    assert!(child.snapshot()["memory"]["peak_rss_bytes"].as_u64().unwrap() < 64 << 20);
    child.signal(libc::SIGUSR1);
    let line = child.wait_for("state gigabyte: [");
    assert!(line.len() < 5000 && line.contains("cut short"));
    assert_eq!(child.files("").len(), 2);
}

const NASTY: &str = "</script><b>'\";\n\x1b[2J../x";

#[test]
fn names_of_services_labels_and_sections_stay_text() {
    let host = Host::new("state")
        .args(["named", NASTY])
        .set("SERVICE", NASTY)
        .set("LABELS", format!("{NASTY}={NASTY}"));
    let mut child = host.set("FORMATS", "pprof,html,svg,folded").start();
    child.signal(libc::SIGUSR2);
    let snapshot = child.wait_for_snapshot(1);
    assert_eq!([&snapshot["service"], &snapshot["labels"][NASTY], &snapshot["state"][NASTY]], [NASTY; 3]);
    child.wait_for("memory stats:");
    check_files(&child.profile("wall", 0.1));
    assert_eq!(child.files("").len(), 6);
    assert_eq!(std::fs::read_dir(child.home.path()).unwrap().count(), 2, "a file has left the directory");
    let log = child.log();
    assert!(
        !log.contains('\x1b')
            && log
                .lines()
                .all(|line| ["[", " ", "100.0% ", "re"].iter().any(|start| line.starts_with(start))),
        "{log}"
    );
}

#[test]
fn names_of_threads_and_symbols_stay_text() {
    let host = Host::new("work")
        .args(["named", "<b>;\n\x1b[2J\"'"])
        .set("USR1", "threads")
        .set("FORMATS", "pprof,html,svg,folded");
    let symbols = output(std::process::Command::new("nm").arg(&host.executable));
    let leaf = symbols.split_whitespace().find(|symbol| symbol.contains("4work4leaf")).unwrap();
    output(
        std::process::Command::new("objcopy")
            .arg(format!("--redefine-sym={leaf}={NASTY} 7"))
            .arg(&host.executable),
    );
    let mut child = host.start();
    let profile = eventually("samples", || {
        Some(child.profile("cpu", 0.3)).filter(|profile| profile.under("</script>") > 0.0)
    });
    assert!(profile.under(r#";</script><b>'",\n\u{1b}[2J../x_7"#) > 0.0, "{profile:?}");
    check_files(&profile);
    child.signal(libc::SIGUSR1);
    child.wait_for(r#"running: <b>;\n\u{1b}[2J"' ("#);
    assert!(!child.log().contains('\x1b'));
}

fn check_files(profile: &Stacks) {
    for (ending, scripts) in [(".html", 2), (".svg", 1)] {
        let text = std::fs::read_to_string(Stacks::file_of(&profile.dump, ending)).unwrap();
        assert!(!text.contains("<b>") && !text.contains('\x1b'), "{ending}");
        assert_eq!(text.matches("</script>").count(), scripts, "{ending}");
    }
}
