//! The dump directory under stress: files stay whole, and the history is neither lost nor unbounded.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::Path;

use crate::common::*;

fn host() -> Host {
    Host::new("state").set("STACKS", "off").set("FORMATS", "pprof,folded")
}

fn names(child: &Child) -> Vec<String> {
    child.files("").iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

fn plant(directory: &Path, name: &str) {
    fs::write(directory.join(name), "{}").unwrap();
    chown(directory.join(name), test_uid(), test_uid()).unwrap();
}

#[test]
fn a_hundred_dumps_from_each_of_two_processes_have_unique_names_and_the_cap_holds() {
    let shared = scratch_dir();
    let mut children = [host().dir(shared.path()).start(), host().dir(shared.path()).start()];
    children.iter_mut().for_each(|child| child.send("burst 100"));
    let written: HashSet<String> = children
        .iter_mut()
        .flat_map(|child| child.reply().as_array().unwrap().clone())
        .map(|file| file.as_str().unwrap().to_owned())
        .collect();
    assert_eq!(written.len(), 200);
    children[0].snapshot();
    assert_eq!(names(&children[0]).len(), 7);
    children[0].snapshots().iter().for_each(|file| assert_eq!(read_json(file)["format"], 1));
}

#[test]
fn history_rolls_across_restarts_with_the_kinds_counted_apart() {
    let shared = scratch_dir();
    for run in 1..=4 {
        let mut child = host().dir(shared.path()).set("HISTORY_SIZE", "2").start();
        child.profile("cpu", 0.01);
        child.ask("burst 3");
        assert_eq!(names(&child).len(), 2 + 3 * run.min(2));
        assert_eq!(child.ask("history").as_array().unwrap().len(), 2 + run.min(2));
        child.finish();
    }
}

#[test]
fn the_byte_cap_holds_but_the_newest_of_each_kind_stays() {
    let mut child = host().set("HISTORY_BYTES", "12M").start();
    child.profile("cpu", 0.01);
    child.ask("add megabytes");
    child.ask("burst 4");
    assert_eq!((child.snapshots().len(), child.files(".pb.gz").len()), (2, 1));

    let mut small = host().dir(&child.dumps).set("HISTORY_BYTES", "1").start();
    let newest = small.ask("snapshot")["files"][0].clone();
    assert_eq!((small.snapshots().len(), small.files(".pb.gz").len()), (1, 1));
    assert_eq!(small.snapshots()[0].to_str(), newest.as_str());
}

#[test]
fn foreign_files_and_links_are_left_alone() {
    let shared = scratch_dir();
    let foreign = [
        "notes.txt",
        "snapshot-state-2-20200101T000000.000Z-1.json",
        "snapshot-state-20200101T000000.000Z-1.json.keep",
        ".other.tmp",
    ];
    foreign.iter().for_each(|name| plant(shared.path(), name));
    symlink("notes.txt", shared.path().join("snapshot-state-20200101T000000.000Z-2.json")).unwrap();
    fs::create_dir(shared.path().join("snapshot-state-20200101T000000.000Z-3.json")).unwrap();
    let mut child = host().dir(shared.path()).set("HISTORY_SIZE", "1").start();
    let before = names(&child);
    child.ask("burst 3");
    assert!(before.len() == 6 && before.iter().all(|name| names(&child).contains(name)));
    assert_eq!((names(&child).len(), child.ask("history").as_array().unwrap().len()), (7, 1));
}

#[test]
fn after_the_clock_is_set_back_new_dumps_push_out_the_old() {
    let shared = scratch_dir();
    (1..=3).for_each(|day| plant(shared.path(), &format!("snapshot-state-2999010{day}T000000.000Z-1.json")));
    let mut child = host().dir(shared.path()).set("HISTORY_SIZE", "3").start();
    let written = child.ask("burst 2");
    let files: Vec<_> =
        child.ask("history").as_array().unwrap().iter().map(|dump| dump["files"][0].clone()).collect();
    assert_eq!(files[..2], [written[1].clone(), written[0].clone()]);
    assert_has(&files[2], &["29990103"]);
}

#[test]
fn a_killed_writer_leaves_no_partial_dump_and_its_profile_reads_as_failed() {
    let shared = scratch_dir();
    let mut first = host().dir(shared.path()).start();
    first.profile("cpu", 0.01);
    for _ in 0..5 {
        let mut doomed = host().dir(shared.path()).set("STATE_TIMEOUT", "5m").start();
        doomed.ask("start cpu 200");
        doomed.ask("add blocks_halfway");
        doomed.send("snapshot");
        eventually("a draft", || (!doomed.files(".json.tmp").is_empty()).then_some(()));
        // While it lives, another process neither fails its profile nor removes its draft.
        first.snapshot();
        assert_has(first.ask("history"), &["Running"]);
        assert!(!doomed.files(".json.tmp").is_empty());
        doomed.signal(libc::SIGKILL);
        doomed.wait();
    }
    first.snapshot();
    let history = first.ask("history").to_string();
    assert_eq!(history.matches("the process ended before the profile was written").count(), 3);
    assert_eq!((first.files(".tmp").len(), first.files(".pb.gz").len(), first.snapshots().len()), (0, 1, 6));
}

#[test]
fn a_dump_that_fails_is_logged_costs_no_earlier_one_and_the_next_works() {
    let mut child = host().set("HISTORY_SIZE", "1").set("FORMATS", "pprof,html,folded").start();
    child.snapshot();
    child.profile("cpu", 0.01);
    let before = names(&child);
    child.ask("limit_files 600");
    assert_has(child.ask("snapshot"), &["File too large"]);
    assert_has(child.ask("profile cpu 0.01"), &["File too large"]);
    assert_has(
        child.wait_for("snapshot failed"),
        &["ERROR", "File too large", child.dumps.to_str().unwrap()],
    );
    let added: Vec<String> = names(&child).into_iter().filter(|name| !before.contains(name)).collect();
    assert!(names(&child).len() == before.len() + 1 && added[0].ends_with(".meta.json"), "{added:?}");
    assert_has(&child.ask("history")[0], &["Failed", "File too large"]);
    child.ask("limit_files none");
    assert_eq!(child.snapshot()["format"], 1);
}

#[test]
fn a_removed_directory_is_made_again_even_in_mid_profile() {
    let mut child = host().start();
    child.ask("start cpu 200");
    fs::remove_dir_all(&child.dumps).unwrap();
    assert_eq!(child.ask("stop")["status"], "Finished");
    assert_eq!(names(&child).len(), 3);
}

#[test]
fn a_directory_that_cannot_be_written_is_a_warning_and_is_tried_again() {
    let host = host();
    let obstacle = host.home.path().join("obstacle");
    fs::write(&obstacle, "").unwrap();
    let mut child = host.dir(&obstacle.join("dumps")).set("USR2", "snapshot,log").start();
    assert_has(child.wait_for("tried again at each dump"), &["WARN", "obstacle/dumps", "Not a directory"]);
    child.signal(libc::SIGUSR2);
    child.wait_for("state good: [1,2]");
    fs::remove_file(&obstacle).unwrap();
    assert_eq!(child.snapshot()["format"], 1);
}

#[test]
fn the_default_directory_must_not_be_a_link() {
    let host = host().set("DIR", "");
    let uid = test_uid()
        .unwrap_or_else(|| std::os::unix::fs::MetadataExt::uid(&fs::metadata("/proc/self").unwrap()));
    let (default, elsewhere) = (host.home.path().join(format!("sigdump-{uid}")), scratch_dir());
    symlink(elsewhere.path(), &default).unwrap();
    let mut child = host.start();
    assert_has(child.ask("snapshot"), &["it is a link"]);
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    fs::remove_file(&default).unwrap();
    assert_has(child.ask("snapshot"), &[default.to_str().unwrap(), "Finished"]);
}
