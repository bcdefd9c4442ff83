//! What each kind of build tells of its tasks.

use std::process::Command;

use serde_json::Value;

use super::{ALIVE, LOCAL, at_rest, check_awaits, count, groups, snapshot};
use crate::common::{Host, assert_has, build, output, run_alone};

fn built_with(flags: &[&str]) -> Host {
    Host::at(&build("tasks", &[&["--release", "--"], flags].concat()))
}

fn objcopy(host: &Host, arguments: &[&str]) {
    output(Command::new("objcopy").current_dir(host.home.path()).args(arguments));
}

/// Returns the tasks, whose total is exact and which have one note. A hundred have a type with a huge name.
fn counted(host: Host, note: &str) -> Value {
    let mut child = host.start();
    child.ask("wordy");
    let tasks = at_rest(&mut child);
    assert_eq!(tasks["total"], ALIVE + LOCAL + 100);
    assert_eq!(tasks["notes"].as_array().unwrap().len(), 1, "{tasks:#}");
    assert_has(&tasks["notes"], &[note]);
    assert!(groups(&tasks).all(|group| group["awaits"].as_array().unwrap().is_empty()));
    tasks
}

#[test]
fn symbols_alone_give_counts_and_names() {
    let host = Host::full_debug("tasks");
    objcopy(&host, &["--strip-debug", "tasks"]);
    let tasks = counted(host, "sigdump pack");
    let of = |name: &str| count(groups(&tasks).filter(|group| group["future"] == name));
    assert_eq!(["tasks::charge", "tasks::local", "tasks::bulky"].map(of), [25, 3, 1], "{tasks:#}");
    // Each name that is given is the one that the debug information has for those tasks.
    let mut child = Host::full_debug("tasks").start();
    child.ask("wordy");
    let exact = at_rest(&mut child);
    for name in
        groups(&tasks).map(|group| &group["future"]).filter(|name| !name.as_str().unwrap().starts_with('['))
    {
        let [found, right] =
            [&tasks, &exact].map(|tasks| count(groups(tasks).filter(|group| group["future"] == *name)));
        assert!(found <= right, "{name}: {tasks:#}");
    }
}

#[test]
#[ignore = "compiles the program twice more"]
fn slow_line_tables_or_v0_symbols_give_names() {
    let v0 = ["-Csymbol-mangling-version=v0", "-Cdebuginfo=0", "-Cstrip=debuginfo"];
    for flags in [&["-Cdebuginfo=line-tables-only"][..], &v0] {
        let tasks = counted(built_with(flags), "debug = true");
        let of = |name: &str| count(groups(&tasks).filter(|group| group["future"] == name));
        assert_eq!(
            ["tasks::charge", "tasks::idle", "tasks::bulky", "tasks::local", "tasks::wordy"].map(of),
            [25, 6, 1, 3, 100],
            "{tasks:#}"
        );
    }
}

#[test]
fn a_separate_compressed_debug_file_gives_everything_and_its_lack_a_note() {
    let stripped = || {
        let host = Host::full_debug("tasks");
        objcopy(&host, &["--only-keep-debug", "--compress-debug-sections=zlib", "tasks", "tasks.debug"]);
        objcopy(&host, &["--strip-all", "--add-gnu-debuglink=tasks.debug", "tasks"]);
        host
    };
    check_awaits(&mut stripped().start());
    let host = stripped();
    std::fs::remove_file(host.home.path().join("tasks.debug")).unwrap();
    let snapshot = snapshot(&host.start());
    assert_eq!(snapshot.get("tasks"), None);
    assert_has(&snapshot["notes"], &["tasks cannot be found in a stripped executable"]);
}

#[test]
fn a_debug_build_gives_everything() {
    // A debug build needs much of the time that reading tasks may take.
    run_alone();
    check_awaits(&mut Host::debug("tasks").start());
}

#[test]
#[ignore = "needs Debian's libjemalloc2 and libmimalloc2.0"]
fn other_allocators_hide_no_task_and_leave_no_stale_one() {
    for library in ["libjemalloc.so.2", "libmimalloc.so.2"] {
        let mut host = Host::full_debug("tasks");
        host.command.env("LD_PRELOAD", library);
        let mut child = host.start();
        assert_has(std::fs::read_to_string(format!("/proc/{}/maps", child.pid())).unwrap(), &[library]);
        check_awaits(&mut child);
    }
}

#[test]
#[ignore = "compiles the program once more"]
fn slow_split_debug_information_gives_everything() {
    check_awaits(&mut built_with(&["-Csplit-debuginfo=unpacked", "-Copt-level=1"]).start());
}
