//! `symbolize`, on the dumps of a stripped service that is gone by then. They are held to what the
//! same build gives with its symbols.

mod files;
mod released;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{json, ok, refused, run};
use crate::common::*;

const SOURCE: &str = include_str!("../../../hosts/src/bin/counted/stripped.rs");

/// The place of the host's line that has `text`.
fn place(text: &str) -> String {
    format!("stripped.rs:{}", 1 + SOURCE.lines().position(|line| line.contains(text)).unwrap())
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn objcopy(option: &str, from: &Path, to: &Path) {
    output(Command::new("objcopy").arg(option).args([from, to]));
}

fn start(host: Host) -> Child {
    let child = host.start();
    ["holder", "waiter", "idler"].into_iter().for_each(|name| child.wait_until_asleep(name, 1));
    child
}

/// Another machine: it has the debug file, and gets copies of dumps.
struct Desk {
    directory: TempDir,
    debug: String,
}

impl Desk {
    /// With the service, from which `objcopy` has taken what `strip` says.
    fn and_service(strip: &str) -> (Self, Child) {
        let (host, directory) = (Host::full_debug("stripped"), scratch_dir());
        let debug = directory.path().join("kept.dbg");
        objcopy("--only-keep-debug", &host.executable, &debug);
        objcopy(strip, &host.executable, &host.executable);
        (Self { debug: text(&debug).to_owned(), directory }, start(host))
    }

    fn path(&self, name: &str) -> String {
        text(&self.directory.path().join(name)).to_owned()
    }

    /// Copies a dump's files, and returns the one that ends so.
    fn fetch(&self, dump: &Value, ending: &str) -> String {
        let copy = |file: &Path| {
            let copy = self.path(text(file.file_name().unwrap().as_ref()));
            output(Command::new("cp").arg("-p").args([text(file), &copy]));
            copy
        };
        let wanted = Stacks::file_of(dump, ending);
        let stem = wanted.strip_suffix(ending).unwrap();
        let files =
            fs::read_dir(Path::new(stem).parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| text(file).starts_with(stem)).for_each(|file| drop(copy(&file)));
        copy(wanted.as_ref())
    }

    #[track_caller]
    fn stacks(&self, dump: &str) -> Stacks {
        let folded = self.path("named.folded");
        let answer = json(&["symbolize", dump, "--debug", &self.debug, "-o", &folded]);
        Stacks::read(&folded, answer)
    }

    #[track_caller]
    fn snapshot(&self, dump: &str) -> Value {
        read_json(json(&["symbolize", dump, "--debug", &self.debug])["files"][0].as_str().unwrap())
    }
}

/// A snapshot from when the lock has been waited for long enough to be a finding.
fn late_snapshot(child: &mut Child) -> Value {
    let has_waited = |dump: &Value| {
        thread(&read_json(Stacks::file_of(dump, ".json")), "waiter")["waited_seconds"].as_f64() > Some(1.1)
    };
    eventually("a long wait", || Some(child.ask("snapshot")).filter(has_waited))
}

fn through(stacks: &Stacks, name: &str) -> BTreeSet<String> {
    stacks.lines.iter().map(|(stack, _)| stack.clone()).filter(|stack| stack.contains(name)).collect()
}

#[test]
fn profiles_come_out_as_they_do_with_symbols() {
    let ((desk, mut stripped), mut whole) =
        (Desk::and_service("--strip-all"), start(Host::full_debug("stripped")));
    let modes = [("heap", "stripped::remember"), ("lock", "stripped::charge"), ("wall", "stripped::audit")];
    let dumps = modes.map(|(mode, _)| desk.fetch(&stripped.ask(&format!("profile {mode} 1")), ".pb.gz"));
    drop(stripped);
    for ((mode, function), dump) in modes.into_iter().zip(&dumps) {
        assert!(!ok(&["flamegraph", dump, "-o", "-", "-f", "folded"]).contains(function));
        let (named, expected) = (desk.stacks(dump), whole.profile(mode, 1.0));
        assert!(named.under(function) > 0.0, "{named:?}");
        assert_eq!(through(&named, function), through(&expected, function), "{mode}");
        let notes = named.dump["notes"].to_string();
        assert!(!notes.contains("is stripped") && !notes.contains("without symbols"), "{notes}");
        match mode {
            "heap" => assert!(through(&named, function).iter().all(|stack| stack.ends_with(function))),
            // The idle thread is gone.
            "lock" => assert_eq!(named.under(function), named.total()),
            // It holds the threads at its end, so nothing is missing from its findings.
            _ => assert_has(&named.dump["findings"], &["lock-held", "stripped::audit"]),
        }
    }
}

#[test]
fn a_cpu_profile_gets_lines_inlined_functions_and_a_report() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    child.ask("burn");
    let dump =
        eventually("samples", || Some(child.profile("cpu", 0.5)).filter(|profile| profile.samples() > 10));
    assert_has(dump.message(), &["is stripped", "sigdump symbolize"]);
    let (report, pprof) = (desk.fetch(&dump.dump, ".html"), desk.fetch(&dump.dump, ".pb.gz"));
    drop(child);
    let before = fs::read(&pprof).unwrap();
    let ran = run(&["symbolize", &report, "--debug", &desk.debug]);
    assert_has(&ran.out, &["hottest functions", "stripped::", "stripped.rs:"]);
    assert_has(&ran.err, &["kept.dbg gave names and lines to", ".symbolized.html", ".symbolized.pb.gz"]);
    assert_eq!(fs::read(&pprof).unwrap(), before);

    let named = pprof.replace(".pb.gz", ".symbolized.pb.gz");
    assert_has(
        ok(&["flamegraph", &named, "-o", "-", "-f", "folded"]),
        &["stripped::burn;counted::stripped::checksum"],
    );
    assert_has(fs::read_to_string(named.replace(".pb.gz", ".html")).unwrap(), &["stripped::checksum"]);
    assert_has(ok(&["show", &named]), &["cpu profile of stripped", "stripped::"]);
    let [old, new] = [&pprof, &named].map(|file| json(&["top", file])["total"].clone());
    assert!(old == new && new.as_u64() > Some(0), "{old} {new}");
    assert_eq!(json(&["list", &desk.path("")]).as_array().unwrap().len(), 1, "the history takes no new file");
}

#[test]
fn profiles_of_several_processes_are_named_after_they_were_merged() {
    let ((desk, mut one), (_, mut other)) =
        (Desk::and_service("--strip-all"), Desk::and_service("--strip-all"));
    let dumps = [&mut one, &mut other].map(|child| desk.fetch(&child.ask("profile heap 0.1"), ".pb.gz"));
    let merged = desk.path("merged.pb.gz");
    ok(&["flamegraph", &dumps[0], &dumps[1], "-o", &merged]);
    let [one, other, both] =
        [&dumps[0], &dumps[1], &merged].map(|dump| desk.stacks(dump).under("stripped::remember"));
    assert!(one > 0.0 && other > 0.0 && both == one + other, "{one} {other} {both}");
}

#[test]
fn a_snapshot_gets_its_locks_holders_and_findings() {
    let mut whole = start(Host::full_debug("stripped"));
    for strip in ["--strip-all", "--strip-debug"] {
        let (desk, mut child) = Desk::and_service(strip);
        let dump = desk.fetch(&late_snapshot(&mut child), ".json");
        drop(child);
        let (old, named) = (read_json(&dump), desk.snapshot(&dump));
        let expected = read_json(Stacks::file_of(&late_snapshot(&mut whole), ".json"));
        assert_eq!(thread(&old, "waiter")["lock"].is_null(), strip == "--strip-all");
        for name in ["holder", "waiter", "idler"] {
            let [named, expected] = [&named, &expected].map(|snapshot| thread(snapshot, name));
            assert_eq!(named["stack"], expected["stack"], "{strip}: {name}");
            assert_eq!(named["lock"]["kind"], expected["lock"]["kind"], "{strip}: {name}");
            assert_eq!(named["may_hold"][0]["kind"], expected["may_hold"][0]["kind"], "{strip}: {name}");
        }
        assert_eq!(thread(&named, "waiter")["lock"]["kind"], "std::sync::Mutex");
        assert_eq!(thread(&named, "holder")["may_hold"][0], thread(&named, "waiter")["lock"]);
        let [finding] = &named["findings"].as_array().unwrap()[..] else { panic!("{}", named["findings"]) };
        assert_eq!(
            [&finding["code"], &finding["subject"]],
            ["code", "subject"].map(|field| &expected["findings"][0][field])
        );
        assert_has(&finding["summary"], &["stripped::audit", "may hold", &place("*ACCOUNTS.lock()")]);
        assert!(!named["notes"].to_string().contains("is stripped"), "{}", named["notes"]);

        let [old, new] = [dump.clone(), dump.replace(".json", ".symbolized.json")]
            .map(|file| fs::read_to_string(file).unwrap());
        let start = |text: &str| text[..text.find("\"findings\"").unwrap()].to_owned();
        assert_eq!(start(&old), start(&new));
        assert_has(new, &[&u128::MAX.to_string()]);
    }
}

#[test]
fn a_profile_gets_the_findings_of_the_threads_at_its_end() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    late_snapshot(&mut child);
    let dump = desk.fetch(&child.ask("profile cpu 0.2"), ".pb.gz");
    drop(child);
    assert_eq!(json(&["show", &dump])["findings"], Value::Array(Vec::new()));
    let named = json(&["symbolize", &dump, "--debug", &desk.debug]);
    assert_eq!(named["findings"][0]["code"], "lock-held", "{named:#}");
    assert_has(&named["findings"][0]["summary"], &["stripped::audit", &place("*ACCOUNTS.lock()")]);
    assert!(!named["notes"].to_string().contains("is stripped"), "{}", named["notes"]);
}

#[test]
fn a_library_is_named_in_a_second_round() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    let plugin = library(child.home.path(), "plugin.so", "hidden_work");
    let (source, kept) = (child.home.path().join("library.c"), desk.path("plugin.debug"));
    output(Command::new("cc").args([
        "-g",
        "-O1",
        "-shared",
        "-fPIC",
        "-Wl,--build-id",
        "-o",
        &kept,
        text(&source),
    ]));
    objcopy("--strip-all", kept.as_ref(), plugin.as_ref());
    child.ask(&format!("load {plugin}"));
    let is_inside = |dump: &Value| {
        functions(thread(&read_json(Stacks::file_of(dump, ".json")), "plugin")).contains("hidden_work")
    };
    let dump =
        desk.fetch(&eventually("the plugin", || Some(child.ask("snapshot")).filter(is_inside)), ".json");
    drop(child);
    let (first, second) = (desk.path("first.json"), desk.path("second.json"));
    ok(&["symbolize", &dump, "--debug", &desk.debug, "-o", &first]);
    assert!(!thread(&read_json(&first), "plugin").to_string().contains("library.c"));
    assert_has(
        ok(&["symbolize", &first, "--debug", &kept, "-o", &second, "--all-frames"]),
        &["library.c:3", "stripped::rest"],
    );
    let at_once = ok(&["symbolize", &dump, "--debug", &kept, "--debug", &desk.debug, "-o", "-"]);
    assert_eq!(at_once, fs::read_to_string(second).unwrap());
}

fn crash_report(command: &str) -> (Desk, String) {
    let (desk, mut child) = Desk::and_service("--strip-all");
    child.send(command);
    assert!(!child.wait().success());
    let [report]: [PathBuf; 1] = child.snapshots().try_into().unwrap();
    let report = desk.fetch(&serde_json::json!({ "files": [report] }), ".json");
    (desk, report)
}

#[test]
fn a_crash_report_gets_the_place_of_the_crash() {
    let (desk, report) = crash_report("crash");
    assert_has(ok(&["show", &report]), &["sigdump symbolize"]);
    let named = desk.snapshot(&report);
    assert_has(&named["crash"]["summary"], &["stripped::settle", &place("account.write_volatile")]);
    assert_eq!(named["crash"]["named"], true);
    assert_has(functions(&named["crash"]), &["stripped::main", "__libc_start_main"]);
    assert_eq!(thread(&named, "waiter")["lock"]["kind"], "std::sync::Mutex");
    assert_eq!(read_json(&report)["crash"]["named"], false);

    // Where a library had inlined functions, the stack is longer than the list of addresses.
    let mut longer = read_json(&report);
    longer["crash"]["stack"]
        .as_array_mut()
        .unwrap()
        .insert(0, serde_json::json!({ "function": "inlined", "line": 1 }));
    fs::write(&report, longer.to_string()).unwrap();
    assert_eq!(
        functions(&desk.snapshot(&report)["crash"]),
        format!("inlined;{}", functions(&named["crash"]))
    );
}

#[test]
fn a_stack_overflow_keeps_its_cycle() {
    let (desk, report) = crash_report("overflow");
    let crash = &desk.snapshot(&report)["crash"];
    let [start, end] =
        ["start", "end"].map(|end| crash["recursion"]["stack"][end].as_u64().unwrap() as usize);
    let cycle = Vec::from_iter((start..end).map(|at| &crash["stack"][at]["function"]));
    assert_eq!(cycle, ["counted::stripped::nest"], "{crash:#}");
    assert_has(&crash["summary"], &["stack overflow", &place("nest(depth + 1)")]);
}
