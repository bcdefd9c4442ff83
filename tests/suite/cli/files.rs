//! Reading, merging and comparing files.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::{json, ok, refused, run_command, sigdump};
use crate::common::{Host, Stacks, assert_has, go_pprof, output, scratch_dir};

pub(super) fn at(directory: impl AsRef<Path>, name: &str) -> String {
    directory.as_ref().join(name).to_str().unwrap().to_owned()
}

pub(super) fn file(directory: impl AsRef<Path>, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = at(directory, name);
    std::fs::write(&path, content).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    path
}

fn total(path: &str) -> i64 {
    json(&["top", path])["total"].as_i64().unwrap()
}

fn go_total(unit: &str, files: &[&str]) -> i64 {
    let report = go_pprof(&[&["-top", "-unit", unit], files].concat());
    let figure = report.split(" total").next().unwrap().rsplit(' ').next().unwrap();
    figure.trim_end_matches(char::is_alphabetic).parse().unwrap()
}

#[test]
fn a_merge_adds_up_and_other_kinds_are_refused() {
    let mut child = Host::new("plain").args(["1"]).start();
    let [one, two, wall] = ["cpu", "cpu", "wall"].map(|mode| child.profile(mode, 0.5));
    let [first, second, other] = [&one, &two, &wall].map(|stacks| Stacks::file_of(&stacks.dump, ".pb.gz"));
    let [merged, folded, page] = ["all.pb.gz", "all.folded", "all.html"].map(|name| at(&*child.home, name));
    for out in [&merged, &folded, &page] {
        ok(&["flamegraph", &first, &Stacks::file_of(&two.dump, ".folded"), "-o", out]);
    }
    assert_eq!([total(&merged), total(&folded)], [(one.total() + two.total()) as i64; 2]);
    assert_has(std::fs::read_to_string(page).unwrap(), &["2 profiles", "busy_loop"]);
    refused(&["flamegraph", &second, &other], &[&second, "measures cpu", &other, "measures wall"]);
    refused(&["diff", &second, &other], &["measures cpu", "measures wall"]);
    let whole = std::fs::read(&first).unwrap();
    refused(&["top", &file(&*child.home, "cut.pb.gz", &whole[..whole.len() - 9])], &["cut.pb.gz is cut off"]);
    refused(&["top", &Stacks::file_of(&one.dump, ".html")], &["use the profile's .pb.gz"]);
}

#[test]
#[ignore = "needs go"]
fn totals_agree_with_go_on_our_profiles_and_on_its_own() {
    let mut child = Host::new("plain").args(["1"]).start();
    let [first, second] =
        [0.5, 0.7].map(|seconds| Stacks::file_of(&child.profile("cpu", seconds).dump, ".pb.gz"));
    let (home, merged) = (&*child.home, at(&*child.home, "all.pb.gz"));
    let program = r#"package main
import ("os"; "runtime"; "runtime/pprof"; "time")
var kept [][]byte
func main() {
    cpu, _ := os.Create("cpu.pprof"); pprof.StartCPUProfile(cpu)
    for began := time.Now(); time.Since(began) < time.Second; {}
    pprof.StopCPUProfile()
    for i := 0; i < 32; i++ { kept = append(kept, make([]byte, 1<<20)) }
    runtime.GC(); heap, _ := os.Create("heap.pprof"); pprof.WriteHeapProfile(heap)
}"#;
    let source = file(home, "main.go", program);
    output(Command::new("go").args(["run", &source]).current_dir(home));
    let [cpu, heap] = ["cpu.pprof", "heap.pprof"].map(|name| at(home, name));
    ok(&["flamegraph", &first, &second, &cpu, "-o", &merged]);
    assert_eq!([go_total("ns", &[&merged]), go_total("ns", &[&first, &second, &cpu])], [total(&merged); 2]);
    assert_eq!(go_total("B", &[&heap]), total(&heap));
    assert_has(ok(&["top", &heap, "--value", "alloc_objects"]), &["alloc_objects", "main.main"]);
}

#[test]
fn foreign_and_oversized_files_are_refused() {
    let home = scratch_dir();
    refused(&["top", "/bin/sh"], &["neither pprof nor folded"]);
    refused(&["top", "/dev/zero"], &["neither pprof nor folded"]);
    refused(&["top", &file(&home, "empty", "")], &["is empty"]);
    refused(&["top", &file(&home, "cut", "a;b 1\na;")], &["cut off", "line 2"]);
    let mut member = GzEncoder::new(Vec::new(), Compression::default());
    member.write_all("main;a 1\n".repeat(1 << 17).as_bytes()).unwrap();
    refused(
        &["top", &file(&home, "large.gz", member.finish().unwrap().repeat(500))],
        &["more than 512.0 MiB"],
    );
}

#[test]
fn top_and_diff_show_figures_and_keep_text_as_text() {
    let home = scratch_dir();
    let old = file(&home, "old.folded", "main;a 30\nmain;<b>\x1b[2J 10\nmain;gone 5\n");
    let new = file(&home, "new.folded", "main;a 10\r\nmain;<b>\x1b[2J 70\r\nmain;a;a 20\r\n");
    assert_eq!(json(&["top", &new])["functions"][1], json!({ "name": "a", "self": 30, "total": 30 }));
    assert_has(ok(&["top", &new, "-n", "1"]), &["70.0%", "<b>\\u{1b}[2J", "2 more"]);
    let graph = at(&home, "change.svg");
    assert_has(ok(&["diff", &old, &new, "-o", &graph]), &["+60", "-5", "gone"]);
    assert_has(std::fs::read_to_string(graph).unwrap(), &["&lt;b&gt;", "+60.00%"]);
    assert_eq!(json(&["diff", &old, &new, "--normalize"])["old"]["total"], 100);

    let mut closed = sigdump(&["top", &new]);
    let ran = run_command(closed.command.stdout(std::io::pipe().unwrap().1));
    assert_eq!((ran.code, ran.err.as_str()), (Some(0), ""));
}

#[test]
fn a_diff_of_snapshots_names_paths_and_figures() {
    let mut child = Host::new("plain").start();
    let mut document = child.snapshot();
    document["state"] = json!({ "jobs": [{ "id": 1, "n": 5 }, { "id": 2, "n": 5 }], "a b": 1 });
    let old = file(&*child.home, "old.json", document.to_string());
    document["state"] = json!({ "jobs": [{ "id": 2, "n": 8 }], "a b": 1 });
    document["memory"]["rss_bytes"] = (document["memory"]["rss_bytes"].as_u64().unwrap() + (1 << 20)).into();
    let new = file(&*child.home, "new.json", format!("\u{feff}{document:#}"));
    assert_has(
        ok(&["diff", &old, &new]),
        &[".state.jobs[id=1]", "(none)", ".state.jobs[id=2].n", "+3", "+1.0 MiB"],
    );
    assert_eq!(json(&["diff", &old, &new])["changes"].as_array().unwrap().len(), 3);
    refused(&["diff", &old, &file(&*child.home, "a.folded", "a 1")], &["is a snapshot", "is a profile"]);
    refused(&["diff", &old, &file(&*child.home, "cut.json", "{\"format\": 1, ")], &["cut off"]);
}
