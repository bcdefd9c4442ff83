//! `pack`, and services that are packed. `.ci/run` also runs the tests of hangs and keepers on packed builds.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{json, ok, refused};
use crate::common::*;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn readelf(option: &str, file: &Path) -> String {
    output(Command::new("readelf").args([option, "-W"]).arg(file))
}

/// A small program with debug information, which prints a backtrace.
fn small_program(directory: &Path, flags: &[&str]) -> std::path::PathBuf {
    let code = "#[inline(never)] fn charge() { print!(\"{}\", std::backtrace::Backtrace::force_capture()); }
                fn main() { charge(); std::hint::black_box(vec![1]); }";
    fs::write(directory.join("shop.rs"), code).unwrap();
    output(Command::new("rustc").current_dir(directory).args(["-O", "shop.rs"]).args(flags));
    std::os::unix::fs::chown(directory.join("shop"), test_uid(), test_uid()).unwrap();
    directory.join("shop")
}

#[test]
fn a_packed_program_runs_as_before_with_its_build_id_its_mode_and_its_backtraces() {
    let directory = scratch_dir();
    let (program, link) = (small_program(directory.path(), &["-g"]), directory.path().join("a link"));
    fs::set_permissions(&program, fs::Permissions::from_mode(0o750)).unwrap();
    symlink(&program, &link).unwrap();
    let (notes, segments, size) =
        (readelf("-n", &program), readelf("-l", &program), fs::metadata(&program).unwrap().len());
    assert_has(ok(&["pack", text(&link)]), &["packed ", "lines and types take"]);

    let after = fs::metadata(&program).unwrap();
    assert!(link.is_symlink() && after.mode() & 0o7777 == 0o750 && after.len() < size / 4);
    assert_eq!((readelf("-n", &program), readelf("-l", &program)), (notes, segments));
    assert!(!readelf("-S", &program).contains(".debug_info"));
    assert_has(output(&mut Command::new(&program)), &["shop::charge", "shop::main"]);
    assert_has(ok(&["pack", text(&program)]), &["packed already"]);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 3);
}

#[test]
fn a_refusal_names_the_cause_and_changes_nothing() {
    let directory = scratch_dir();
    for flags in [&["-Cstrip=debuginfo"][..], &["-Cdebuginfo=line-tables-only"], &["-g", "-Cstrip=symbols"]] {
        let program = small_program(directory.path(), flags);
        let before = fs::read(&program).unwrap();
        refused(
            &["pack", text(&program)],
            &["was not packed", "debug = true and strip = false", "Cargo.toml"],
        );
        assert!(fs::read(&program).unwrap() == before);
    }
    let (program, source) = (small_program(directory.path(), &["-g"]), directory.path().join("shop.rs"));
    refused(&["pack", text(&source)], &["not a program or shared library"]);
    refused(&["pack", text(directory.path())], &["is not a file"]);
    refused(&["pack", "/nowhere"], &["cannot open /nowhere"]);
    refused(
        &["pack", text(&program), "-o", "/nowhere/shop"],
        &["cannot write /nowhere/shop", "nothing was changed"],
    );
    refused(&["pack", text(&program), "-o", "/dev/null"], &["is not a file"]);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_the_program_whole() {
    let command = super::sigdump(&[]);
    let before = fs::read(small_program(command.home.path(), &["-g"])).unwrap();
    let script = format!(
        "mkdir small; mount -t tmpfs -o size={} none small; cp shop small
         if \"$0\" pack small/shop; then exit 1; fi 2>&1; cmp shop small/shop; ls -A small",
        before.len() + 8192
    );
    let printed = output(&mut crate::root::unshared(command, &[], &script).command);
    assert!(
        printed.contains("No space left") && printed.ends_with("nothing was changed\nshop\n"),
        "{printed}"
    );
}

/// What does not depend on addresses or times.
fn places(dump: &Value) -> Value {
    let stacks =
        |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|item| item["stack"].clone()));
    let groups = dump["tasks"]["groups"].as_array().unwrap().iter();
    let awaits =
        Vec::from_iter(groups.map(|group| (&group["future"], &group["count"], stacks(&group["awaits"]))));
    serde_json::json!([
        dump["findings"][0]["places"],
        dump["findings"][0]["code"],
        awaits,
        thread(dump, "hangs")["stack"]
    ])
}

#[test]
fn a_packed_service_tells_what_the_full_build_tells_from_inside_and_from_outside() {
    let hosts = [Host::at(&build("hangs", &["--release"])), Host::packed("hangs")];
    let [full, packed] = hosts.map(|host| {
        let child = host.args(["deadpool"]).start();
        child.wait_until_asleep("hangs", 1);
        let pid = child.pid().to_string();
        [&[][..], &["--outside"]].map(|way| {
            places(&serde_json::from_str(&ok(&[&["snapshot", &pid, "-o", "-"], way].concat())).unwrap())
        })
    });
    assert_has(&full[0], &["\"stalled\"", "hangs::pools::export", "pools.rs"]);
    assert_eq!(packed, full);
}

#[test]
fn a_crash_of_a_packed_service_has_lines_and_awaits() {
    let mut child = Host::packed("crashes").start();
    child.ask("tasks");
    child.send("crash null");
    child.wait();
    assert_has(child.log(), &["> crashes::write_through_null at src/bin/crashes/main.rs:"]);
    let shown = json(&["show", text(&child.files(".json")[0])]);
    assert_has(&shown["tasks"]["groups"][0]["awaits"][0]["waits_on"], &["Pending"]);
}
