//! What the formats hold: negative values, deep and long-named stacks, other tools' files, and
//! snapshots of other versions.

use std::fs::{self, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::Command;

use prost::encoding::{bytes, uint64};
use serde_json::json;

use super::files::{at, file};
use super::{json, ok, refused, run, sigdump};
use crate::common::browser::Browser;
use crate::common::{Host, Stacks, assert_has, go_pprof, output, scratch_dir};

const CHANGES: &str = "main;grew 20\nmain;shrank -70\nmain;same 5\nmain;same -5\nmain 10\n";

/// A pprof message with a count for each stack. A stack has numbers of `names` from 1, the leaf first.
fn pprof(names: &[String], stacks: impl Iterator<Item = Vec<u64>>) -> Vec<u8> {
    let numbers = |fields: &[(u32, u64)]| {
        let mut message = Vec::new();
        fields.iter().for_each(|(tag, number)| uint64::encode(*tag, number, &mut message));
        message
    };
    let mut file = Vec::new();
    bytes::encode(1, &numbers(&[(1, 1), (2, 2)]), &mut file);
    for stack in stacks {
        let mut sample = numbers(&[(2, 1)]);
        uint64::encode_packed(1, &stack, &mut sample);
        bytes::encode(2, &sample, &mut file);
    }
    for id in 1..=names.len() as u64 {
        let mut location = numbers(&[(1, id)]);
        bytes::encode(4, &numbers(&[(1, id)]), &mut location);
        bytes::encode(4, &location, &mut file);
        bytes::encode(5, &numbers(&[(1, id), (2, id + 2)]), &mut file);
    }
    for text in ["", "samples", "count"].into_iter().chain(names.iter().map(String::as_str)) {
        bytes::encode(6, &text.as_bytes().to_vec(), &mut file);
    }
    file
}

/// Runs the command with 24 MiB for all its data.
fn in_little_memory(arguments: &[&str]) -> String {
    output(&mut with_little_memory(arguments).command)
}

fn with_little_memory(arguments: &[&str]) -> Host {
    let mut command = sigdump(arguments);
    let limit = rustix::process::Rlimit { current: Some(24 << 20), maximum: Some(24 << 20) };
    let set_limit = move || Ok(rustix::process::setrlimit(rustix::process::Resource::Data, limit)?);
    #[allow(unsafe_code)]
    // SAFETY: the closure makes one system call.
    unsafe {
        command.command.pre_exec(set_limit)
    };
    command
}

#[test]
fn negative_values_are_shown_and_sorted_by_size() {
    let home = scratch_dir();
    let [packed, folded, graph] = ["a.pb.gz", "a.folded", "a.svg"].map(|name| at(&home, name));
    ok(&["flamegraph", &file(&home, "changes", CHANGES), "-o", &packed]);
    ok(&["flamegraph", &packed, "-o", &folded]);
    assert_eq!(read_to_string(folded).unwrap(), "main 10\nmain;grew 20\nmain;shrank -70\n");
    for order in [&[][..], &["--total"]] {
        let first = run(&[&["top", &packed, "-n", "1"], order].concat());
        assert_has(first.out, &["total: -40", "-70.0%", "shrank"]);
        assert_has(first.err, &["some values are negative", "shares are of 100,"]);
    }
    ok(&["flamegraph", &packed, "-o", &graph]);
    let shrank = r#"data-x="30" data-w="70"><title>shrank (-70 weight, -70.00%)"#;
    assert_has(read_to_string(graph).unwrap(), &[shrank, "main (-40 weight", "blue shrank"]);
}

#[test]
#[ignore = "needs go, chromium and chromedriver"]
fn a_difference_by_go_is_drawn_and_the_graph_zooms_and_searches() {
    let home = scratch_dir();
    let [old, new, change, page, graph] =
        ["old.pb.gz", "new.pb.gz", "change.pb.gz", "a.html", "a.svg"].map(|name| at(&home, name));
    ok(&["flamegraph", &file(&home, "old", "main;shrank 80\nmain;same 500\n"), "-o", &old]);
    ok(&["flamegraph", &file(&home, "new", "main;shrank 5\nmain;same 500\nmain;grew;grew 25\n"), "-o", &new]);
    go_pprof(&["-proto", "-output", &change, "-diff_base", &old, &new]);
    for out in [&page, &graph] {
        ok(&["flamegraph", &change, "-o", out]);
    }

    let browser = Browser::open(&format!("file://{page}"));
    assert_has(browser.text("#notes"), &["negative"]);
    assert_has(browser.text("#top tr"), &["-75.0%", "shrank"]);
    let boxes =
        "[...document.querySelectorAll('#flame div')].map(box => box.textContent + ' ' + box.style.width)";
    assert_has(browser.eval(boxes), &["shrank 75%", "grew 25%"]);

    browser.go(&format!("file://{graph}?s=GRE"));
    assert_eq!(browser.eval("document.getElementById('matched').textContent"), "Matched: 25.0%");
    let shrank = "g[data-w='75'] rect";
    let width = || browser.eval(&format!("document.querySelector({shrank:?}).getAttribute('width')"));
    assert_eq!(width(), "885");
    browser.click(shrank);
    assert_eq!(width(), "1180");
    browser.click("#unzoom");
    assert_eq!(width(), "885");
    assert!(browser.errors().is_empty());
}

#[test]
fn a_graph_has_each_frame_once_and_its_changes() {
    let home = scratch_dir();
    let old = file(&home, "old", "m;run 1\nm;run;work 1\nm;gone 90\n");
    let new = file(&home, "new", "m;run 1\nm;run::{{closure}} 3\nm;run;work 6\n");
    let graph = ok(&["diff", &old, &new, "-o", "-"]);
    assert_eq!(graph.matches("<title>run (").count(), 1);
    assert_has(&graph, &["run (7 weight, 70.00%; itself 0, +0.00%; with callees +5, +50.00%)"]);
    // The largest change that is drawn has the full colour.
    assert_has(graph.lines().find(|line| line.contains("<title>work")).unwrap(), &["rgb(255,110,110)"]);
}

#[test]
fn recursion_gives_a_small_graph_in_little_memory() {
    let home = scratch_dir();
    let names =
        ["value", "list", "map", "hot"].map(|name| format!("serde_json::{name}{}", "::<T>".repeat(30)));
    let mut random = fastrand::Rng::with_seed(1);
    let recursive = (0..1500).map(|_| (0..200).map(|_| random.u64(1..=3)).collect());
    let hot = std::iter::repeat_n(vec![4; 200], 500);
    let profile = file(&home, "deep.pb", pprof(&names, recursive.chain(hot)));
    let [graph, page, packed] = ["a.svg", "a.html", "a.pb.gz"].map(|name| at(&home, name));
    for out in [&graph, &page, &packed, "/dev/null"] {
        let format = if out == "/dev/null" { &["--format", "folded"][..] } else { &[] };
        in_little_memory(&[&["flamegraph", &profile, "-o", out], format].concat());
    }
    let graph = read_to_string(graph).unwrap();
    assert!(graph.len() < 4 << 20, "{}", graph.len());
    assert_has(&graph, &["frames are left out, none wider than 0.05%", "all (2,000 samples, 100.00%)"]);
    assert_eq!(graph.matches("(500 samples, 25.00%)").count(), 200);
}

#[test]
fn a_long_name_in_many_stacks_takes_its_memory_once() {
    let home = scratch_dir();
    let names = Vec::from_iter(["x".repeat(20_000)].into_iter().chain((0..500).map(|n| format!("f{n}"))));
    let stacks = |last| (2..=last).map(|leaf| [vec![leaf], vec![1; 20]].concat());
    let [old, new] = [300, 501].map(|last| file(&home, &format!("{last}.pb"), pprof(&names, stacks(last))));
    let graph = at(&home, "a.svg");
    in_little_memory(&["diff", &old, &new, "-o", &graph]);
    assert!(fs::metadata(graph).unwrap().len() < 300_000);

    let state =
        |value: u8| json!({ "format": 1, "state": { names[0].clone(): vec![value; 3000] } }).to_string();
    in_little_memory(&["diff", &file(&home, "old.json", state(1)), &file(&home, "new.json", state(2))]);
}

#[test]
fn snapshots_of_many_small_values_are_compared_in_little_memory() {
    let home = scratch_dir();
    let zeros = "0,".repeat(1_000_000);
    let [old, new] = [u128::MAX - 1, u128::MAX].map(|last| {
        file(
            &home,
            &format!("{last}.json"),
            format!(r#"{{"format": 1, "state": {{"zeros": [{zeros}{last}]}}}}"#),
        )
    });
    let changes = in_little_memory(&["diff", &old, &new]);
    assert!(changes.lines().count() == 2 && changes.contains(".state.zeros[1000000]"), "{changes}");
    assert_has(in_little_memory(&["show", &old]), &["state zeros"]);
}

#[test]
fn a_file_that_needs_more_memory_than_there_is_gets_a_message() {
    let home = scratch_dir();
    let folded = file(&home, "many.folded", "a 1\n".repeat(1_000_000));
    let snapshot = file(
        &home,
        "a.json",
        format!(r#"{{"format": 1, "state": {{}}, "later": [{}0]}}"#, "0,".repeat(1_000_000)),
    );
    for arguments in [
        &["top", &folded][..],
        &["flamegraph", &folded],
        &["show", &snapshot],
        &["diff", &snapshot, &snapshot],
    ] {
        let ran = super::run_command(&mut with_little_memory(arguments).command);
        assert!(ran.code == Some(1) && ran.err.contains("out of memory; raise ulimit"), "{ran:?}");
    }
}

#[test]
fn an_empty_stack_counts_and_older_formats_are_named() {
    let home = scratch_dir();
    let top = json(&["top", &file(&home, "py-spy", "a;b 5\n 2\n")]);
    assert_eq!((&top["total"], &top["functions"][1]["name"]), (&json!(7), &json!("[unknown]")));
    let cpu = [0_u64, 3, 0, 10_000, 0, 5, 1, 0x40_1000, 0, 1, 0].map(u64::to_le_bytes).concat();
    for (content, format) in [
        (&b"heap profile: 1: 16 [2: 32] @ heap/1048576\n1: 16 [2: 32] @ 0x401000\n"[..], "Go's heap profile"),
        (b"goroutine profile: total 1\n1 @ 0x401000\n", "a Go profile as text"),
        (b"--- mutex:\ncycles/second=1000\n", "a Go profile as text"),
        (b"heap profile:  1:  16 [  2:  32] @ heapprofile\n", "a heap profile of gperftools"),
        (&cpu, "a CPU profile of gperftools"),
    ] {
        refused(&["top", &file(&home, "older", content)], &[format, "go tool pprof -proto"]);
    }
}

#[test]
fn a_snapshot_reads_back_with_fields_added_or_removed() {
    let mut child = Host::new("plain").set("INCLUDE", "environment,command_line,smaps,mallinfo").start();
    let written = child.snapshot();
    let text = read_to_string(&child.snapshots()[0]).unwrap();
    let fields = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("  \"")?.split('"').next()));
    assert_eq!(
        fields.join(" "),
        "format service pid hostname time trigger labels process memory state findings errors descriptors modules threads"
    );
    assert_has(&text, &["\n    \"nodes\": [\"a1\", \"a2\"]\n", "\n        {\"function\": \""]);

    // Against a file with nothing in it, every figure shows as it was read.
    let bare = file(&*child.home, "bare.json", r#"{"format": 1, "state": {}}"#);
    let mut later = written.clone();
    later["newer"] = json!({ "total": 3 });
    later["threads"][0]["added"] = true.into();
    let changes =
        json(&["diff", &bare, &file(&*child.home, "later.json", later.to_string())])["changes"].take();
    let read = |path: &str| {
        &changes.as_array().unwrap().iter().find(|change| change["path"] == path).unwrap()["new"]
    };
    for group in ["process", "memory", "state"] {
        for (name, value) in written[group].as_object().unwrap() {
            assert_eq!(read(&format!(".{group}.{name}")), value);
        }
    }
    assert_eq!(
        (read(".newer"), &read(".threads")[0]["tid"]),
        (&later["newer"], &written["threads"][0]["tid"])
    );
    let other = file(&*child.home, "other.json", r#"{"format": 2, "state": {}}"#);
    refused(&["diff", &bare, &other], &["not a snapshot of format 1"]);
    refused(&["diff", &bare, &file(&*child.home, "empty.json", "")], &["empty.json is empty"]);
}

#[test]
#[cfg(all(feature = "http", feature = "pyroscope"))]
#[ignore = "needs go"]
fn whoever_has_the_symbols_can_name_a_stripped_program() {
    use crate::common::pyroscope::{Mood, Server};

    let server = Server::start(Mood::Well);
    let host = server.host().set("HTTP", ":0");
    let symbols = output(Command::new("nm").args(["-CS"]).arg(&host.executable));
    output(Command::new("strip").arg(&host.executable));
    let mut child = host.start();
    child.ask("start cpu 99");
    child.ask("crunch 0.5");
    let stacks = Stacks::of(child.ask("stop"));
    let packed = Stacks::file_of(&stacks.dump, ".pb.gz");

    // Our own readers still have one name for each function.
    let crunch = symbols.lines().find(|line| line.ends_with("::crunch")).unwrap();
    let [start, size] = [0, 1].map(|at| u64::from_str_radix(crunch.split(' ').nth(at).unwrap(), 16).unwrap());
    assert!(stacks.percent(&format!("push_service+{start:#x}")) > 50.0, "{stacks:?}");
    let folded = ok(&["flamegraph", &packed, "-f", "folded", "-o", "-"]);
    assert_eq!(folded, read_to_string(Stacks::file_of(&stacks.dump, ".folded")).unwrap());

    // `[FN]` marks a mapping that needs no names, and a location without lines ends in its mapping.
    let raw = |path: &str| go_pprof(&["-raw", "-symbolize=none", path]);
    let stored = raw(&packed);
    let mapping =
        |name: &str| stored.split("Mappings").last().unwrap().lines().find(|line| line.contains(name));
    assert!(
        !mapping("push_service").unwrap().contains("[FN]") && mapping("libc.so").unwrap().contains("[FN]")
    );
    assert!(!stored.contains("push_service+0x"), "{stored}");
    assert_has(go_pprof(&["-top", &packed]), &["[push_service]"]);
    let url = format!("http://127.0.0.1:{}/debug/pprof/wall?seconds=1", child.http_port());
    assert_has(go_pprof(&["-top", &url]), &["push_service+0x"]);

    // Pyroscope looks an address up in the debug file as it is.
    child.finish();
    let in_crunch = |line: &str| {
        let address = line.trim_end().strip_suffix(" M=1")?.rsplit_once("0x")?.1;
        Some((start..start + size).contains(&u64::from_str_radix(address, 16).ok()?))
    };
    let pushed = server
        .stored("process_cpu")
        .into_iter()
        .map(|pushed| raw(&file(&*child.home, "pushed", pushed.raw_profile)));
    assert!(pushed.collect::<String>().lines().filter_map(in_crunch).any(|found| found));
}
