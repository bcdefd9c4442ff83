//! The user's own code first: in the log, `threads`, `top`, `diff` and `show`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::diagnose::shop;
use super::{json, ok, refused, run, run_command, sigdump};
use crate::common::{Host, assert_has, eventually, output, read_json, scratch_dir, settled};

const HASH_ROUNDS: &str = "incidents::hash_rounds at examples/incidents.rs:";

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The first row of a table of `top`.
fn first_row(arguments: &[&str]) -> String {
    ok(&[&["top"], arguments].concat()).lines().nth(2).unwrap().to_owned()
}

#[test]
fn threads_of_an_idle_tokio_service_fit_in_ten_lines_with_and_without_debug_information() {
    let bare = shop("idle");
    output(Command::new("strip").arg("--strip-debug").arg(&bare.executable));
    for service in [shop("idle").start(), bare.start()] {
        let pid = service.pid().to_string();
        service.wait_until_asleep("tokio", 4);
        service.wait_until_asleep("incidents", 1);
        let threads = settled("all to be idle", || {
            Some(ok(&["threads", &pid])).filter(|threads| threads.contains(" 0 running"))
        });
        assert!(threads.lines().count() <= 10, "{threads}");
        assert_has(&threads, &["4 threads idle in tokio: ", "1 thread idle in tokio, under incidents::main"]);
        let all = ok(&["threads", "--all-frames", &pid]);
        assert!(all.lines().count() > 30 && !all.contains('…'), "{all}");
        assert_has(all, &["tokio::runtime::", "  > incidents::main"]);
    }
}

#[test]
fn threads_lead_with_own_frames_in_the_log_from_a_service_and_from_a_file() {
    let service = shop("deadlock").set("USR2", "snapshot,threads").start();
    let pid = service.pid().to_string();
    let live = eventually("the deadlock", || {
        Some(ok(&["threads", &pid])).filter(|threads| threads.starts_with("deadlock: "))
    });
    service.signal(libc::SIGUSR2);
    service.wait_for("threads idle in tokio");
    let file = &service.snapshots()[0];
    for threads in [live, service.log(), ok(&["threads", text(file)]), ok(&["show", text(file)])] {
        assert_has(
            &threads,
            &["  > incidents::move_money at examples/incidents.rs:", " frames in std, under std::"],
        );
        assert!(!threads.contains("lock_contended at"), "{threads}");
    }
    assert_has(ok(&["threads", text(file), "--all-frames"]), &["lock_contended"]);
    assert_eq!(json(&["threads", text(file)])["threads"], read_json(file)["threads"]);
    assert_has(read_json(file), &["lock_contended"]);
    let shown = ok(&["show", text(file)]);
    assert!(shown.lines().nth(2).unwrap().starts_with("deadlock: "), "{shown}");
}

#[test]
fn tasks_are_read_from_a_snapshot_too() {
    let service = shop("hung-lock").start();
    let pid = service.pid().to_string();
    let place = "> incidents::charge_card at examples/incidents.rs:";
    eventually("the hang", || ok(&["tasks", &pid]).contains(place).then_some(()));
    let file = ok(&["snapshot", &pid]);
    for verb in ["tasks", "show"] {
        assert_has(ok(&[verb, file.trim()]), &[place]);
    }
}

#[test]
fn inlined_std_is_charged_to_its_caller_and_lines_are_told_apart() {
    let service = shop("hot-loop").start();
    let taken = ok(&["profile", &service.pid().to_string(), "-d", "2s"]);
    // On a busy machine a request takes long enough for a finding, which then comes first.
    let mut table = taken.lines().skip_while(|line| !line.starts_with("hottest functions"));
    assert_has(table.nth(1).unwrap(), &[HASH_ROUNDS]);
    service.wait_for(HASH_ROUNDS);
    let file = &service.files(".pb.gz")[0];
    assert_has(first_row(&[text(file)]), &[HASH_ROUNDS]);
    assert_has(first_row(&[text(file), "--lines"]), &[HASH_ROUNDS]);
    // What programs read keeps every frame.
    let all = json(&["top", text(file)]).to_string();
    assert_has(&all, &["wrapping_mul", r#""name":"incidents::hash_rounds""#]);
    assert_has(ok(&["top", "--all-frames", "-n0", text(file)]), &["wrapping_mul"]);
    assert!(!ok(&["top", "-n0", text(file)]).contains("wrapping_mul"));
    let folded = ok(&["flamegraph", text(file), "--lines", "-o-", "-f", "folded"]);
    assert_has(folded, &[&format!(";{HASH_ROUNDS}")]);
    for ending in [".pb.gz", ".html", ".meta.json"] {
        let shown = ok(&["show", text(&service.files(ending)[0])]);
        assert_has(shown, &["cpu profile of shop", HASH_ROUNDS]);
    }
}

#[test]
fn wall_and_lock_are_led_by_callers() {
    let service = shop("slow-mutex").start();
    for mode in ["wall", "lock"] {
        let taken = ok(&["profile", &service.pid().to_string(), "-m", mode, "-d", "2s"]);
        let mut table = taken.lines().skip_while(|line| !line.starts_with("hottest functions"));
        assert_has(table.nth(1).unwrap(), &["incidents::update_stock at examples/incidents.rs:"]);
    }
    let wall = service.files(".pb.gz").into_iter().find(|file| text(file).contains("-wall-")).unwrap();
    let table = ok(&["top", text(&wall)]);
    assert_has(
        &table,
        &["incidents::ask_supplier at ", ", mostly in std::", "… outside your code, in tokio"],
    );
    assert!(!table.contains("syscall"), "{table}");
}

#[test]
fn a_list_of_own_crates_goes_with_the_dumps_and_the_commands_own_list_wins() {
    let service = shop("hot-loop").set("OWN", "axum, hyper").start();
    let pid = service.pid().to_string();
    ok(&["profile", &pid, "-d", "2s"]);
    let (profile, snapshot) = (service.files(".pb.gz").remove(0), ok(&["snapshot", &pid]));
    assert_has(first_row(&[text(&profile)]), &["axum", "mostly in incidents::"]);
    for source in [&pid, snapshot.trim()] {
        assert!(!ok(&["threads", source]).contains("incidents::main"));
        assert_has(
            output(&mut sigdump(&["threads", source]).set("OWN", "auto").command),
            &["incidents::main"],
        );
    }
    assert_has(
        output(&mut sigdump(&["top", text(&profile)]).set("OWN", "incidents").command),
        &[HASH_ROUNDS],
    );
    let ran = run_command(&mut sigdump(&["top", text(&profile)]).set("OWN", "shop::pay").command);
    assert_has(ran.err, &["SIGDUMP_OWN", "such as shop,billing"]);
    let mut refusing = shop("idle").set("OWN", "shop billing").spawn();
    assert!(!refusing.wait().success());
    assert_has(refusing.log(), &["SIGDUMP_OWN"]);
}

/// Two profiles of a shop, in a directory that lasts as long as the first value.
fn stacks() -> (tempfile::TempDir, [String; 2]) {
    let directory = scratch_dir();
    let files = [("old", 10), ("new", 50)].map(|(name, parsing)| {
        let path = directory.path().join(format!("{name}.folded"));
        let lines = format!(
            "tokio::run;shop::pay;shop::parse;serde_json::read {parsing}\ntokio::run;shop::pay 5\n\
             tokio::run;shop::list;shop::parse 7\ntokio::run;hyper::write;write 20\n"
        );
        fs::write(&path, lines).unwrap();
        text(&path).to_owned()
    });
    (directory, files)
}

/// The rows of a table, with single spaces.
fn rows(arguments: &[&str], heading: usize) -> Vec<String> {
    ok(arguments)
        .lines()
        .skip(heading)
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn top_and_diff_charge_other_code_to_its_caller_and_lose_nothing() {
    let (_directory, [old, new]) = stacks();
    assert_eq!(
        rows(&["top", &old], 2),
        [
            "17 40.5% 17 40.5% shop::parse, mostly in serde_json::read",
            "5 11.9% 15 35.7% shop::pay",
            "20 47.6% 20 47.6% … outside your code, in hyper; --all-frames shows it",
            "0 0.0% 7 16.7% shop::list"
        ]
    );
    assert_eq!(rows(&["diff", &old, &new], 3)[0], "+40 17 57 +40 shop::parse, mostly in serde_json::read");
    assert_eq!(rows(&["diff", &old, &new, "--all-frames"], 3)[0], "+40 10 50 +40 serde_json::read");
    assert_eq!(json(&["diff", &old, &new])["functions"][0]["name"], "serde_json::read");
}

#[test]
fn what_no_sample_shows_is_not_called_outside_the_users_code() {
    let directory = scratch_dir();
    let file = directory.path().join("stacks.folded");
    fs::write(&file, "shop::pay 1\n[unsampled] 3\n").unwrap();
    assert_eq!(rows(&["top", text(&file)], 2), ["3 75.0% 3 75.0% [unsampled]", "1 25.0% 1 25.0% shop::pay"]);
}

#[test]
fn focus_keeps_stacks_and_hide_takes_out_frames() {
    let (_directory, [old, _]) = stacks();
    let folded = |flags: &[&str]| ok(&[&["flamegraph", &old, "-o-", "-f", "folded"], flags].concat());
    assert_eq!(
        folded(&["--focus", "list", "--focus", "hyper", "--hide", "tokio::", "--hide", "parse"]),
        "hyper::write;write 20\nshop::list 7\n"
    );
    assert_eq!(folded(&["--hide", "o", "--hide", "r"]), "[hidden] 42\n");
    assert_has(first_row(&[&old, "--hide", "parse"]), &["15  35.7%", "shop::pay"]);
    let focused = run(&["top", &old, "--focus", "shop::pay", "--lines"]);
    assert_has(focused.out, &["total: 15 "]);
    assert_has(focused.err, &["which are 15 of 42", "has no lines"]);
    refused(&["top", &old, "--focus", "pay|list"], &["plain text, not a pattern"]);
}

#[test]
fn show_prints_every_file_that_the_first_release_stored() {
    let (released, copy) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/released/dumps"), scratch_dir());
    output(Command::new("cp").arg("-r").arg(released.join(".")).arg(copy.path()));
    let files: Vec<PathBuf> = fs::read_dir(&copy).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 20);
    let installed = sigdump(&[]);
    let executable = &installed.executable;
    for file in &files {
        let shown = output(Command::new(executable).arg("show").arg(file));
        let stem = text(file).rsplit_once("Z-").unwrap().0;
        let has_stacks =
            files.iter().any(|other| text(other).starts_with(stem) && text(other).ends_with(".pb.gz"));
        match (text(file).contains("/snapshot-"), has_stacks) {
            (true, _) => assert_has(shown, &["snapshot of shop", "memory: ", " waiting for a lock"]),
            (_, true) => assert_has(shown, &[" profile of shop", "hottest functions, of "]),
            _ => assert!(shown.contains("it failed: ") || shown.contains("still running"), "{shown}"),
        }
        let document = output(Command::new(executable).args(["show", "--json"]).arg(file));
        assert!(serde_json::from_str::<serde_json::Value>(&document).unwrap()["findings"].is_array());
    }
}

#[test]
fn show_says_what_is_wrong_with_a_file_and_keeps_its_text_from_steering_the_terminal() {
    let directory = scratch_dir();
    let file = |name: &str, content: &str| {
        fs::write(directory.path().join(name), content).unwrap();
        text(&directory.path().join(name)).to_owned()
    };
    refused(&["show", &file("cut.json", r#"{"format": 1, "state": {"#)], &["cut off or damaged"]);
    refused(&["show", &file("other.json", r#"{"name": 1}"#)], &["not a snapshot"]);
    refused(&["threads", &file("stacks.folded", "a;b 1\n")], &["not a snapshot"]);
    refused(&["threads", "missing.json"], &["cannot open missing.json"]);
    let bare = file(
        "bare.json",
        r#"{"format": 1, "service": "a\u001b[2J", "state": {"jobs": [1,
        2]}, "errors": {"cache": "timed out"}}"#,
    );
    refused(&["threads", &bare], &["has no threads"]);
    assert_has(
        ok(&["show", &bare]),
        &["a\\u{1b}[2J", "state jobs: [1,2]", "state cache is missing: timed out"],
    );
}

#[test]
fn show_reads_a_report_that_has_no_stacks_beside_it() {
    let service = Host::new("plain").args(["1"]).set("FORMATS", "html").start();
    ok(&["profile", &service.pid().to_string(), "-d", "1s"]);
    for ending in [".html", ".meta.json"] {
        assert_has(ok(&["show", text(&service.files(ending)[0])]), &["cpu profile of plain", "busy_loop"]);
    }
}
