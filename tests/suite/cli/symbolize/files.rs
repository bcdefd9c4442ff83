//! Which files `symbolize` takes, which it refuses, and which it writes.

use std::os::unix::fs::{MetadataExt, symlink};

use super::*;
use crate::cli::{run_command, sigdump};

fn listing(desk: &Desk) -> BTreeSet<PathBuf> {
    fs::read_dir(&desk.directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_wrong_file_is_refused_and_nothing_is_written() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    let profile = desk.fetch(&child.ask("profile heap 0.1"), ".pb.gz");
    let snapshot = desk.fetch(&child.ask("snapshot"), ".json");
    let modules = read_json(&snapshot)["modules"].clone();
    let id = modules[0]["build_id"].as_str().unwrap();
    let [other, cut, no_id, empty, missing] =
        ["other", "cut", "no-id", "empty", "missing"].map(|name| desk.path(name));
    // Its code and symbols are the right ones. Only one bit of its build id is not.
    let mut bytes = fs::read(&desk.debug).unwrap();
    fs::write(&cut, &bytes[..bytes.len() / 2]).unwrap();
    let raw =
        Vec::from_iter((0..id.len()).step_by(2).map(|at| u8::from_str_radix(&id[at..at + 2], 16).unwrap()));
    let at = bytes.windows(raw.len()).position(|window| window == raw).unwrap();
    bytes[at] ^= 1;
    fs::write(&other, bytes).unwrap();
    objcopy("--remove-section=.note.gnu.build-id", desk.debug.as_ref(), no_id.as_ref());
    fs::create_dir(&empty).unwrap();
    let (stripped, before) = (child.home.path().join("stripped"), listing(&desk));
    for dump in [&profile, &snapshot] {
        for (debug, causes) in [
            (&*other, &["is from another build", id][..]),
            (&no_id, &["has no build id", id]),
            (&cut, &["is cut off"]),
            (dump, &["not a 64-bit ELF file"]),
            (&empty, &["no file under", id]),
            (&missing, &["cannot open", "No such file"]),
            ("/dev/null", &["a pipe or a device"]),
            (text(&stripped), &["is the right build", "stripped too"]),
        ] {
            refused(&["symbolize", dump, "--debug", debug], causes);
        }
        refused(&["symbolize", dump, "--debug", &desk.debug, "--debug", &other], &["is from another build"]);
    }
    assert_eq!(listing(&desk), before);
    refused(&["symbolize", &profile], &["give --debug", id]);
}

#[test]
fn a_directory_is_searched_for_the_file_that_tells_most() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    let dump = desk.fetch(&child.ask("profile heap 0.1"), ".pb.gz");
    let (builds, deep) = (desk.path("old builds"), desk.path("old builds/.build-id/zz"));
    fs::create_dir_all(&deep).unwrap();
    symlink(&builds, format!("{builds}/circle")).unwrap();
    output(Command::new("mkfifo").arg(format!("{builds}/pipe")));
    fs::copy(child.home.path().join("stripped"), format!("{builds}/a")).unwrap();
    objcopy("--strip-debug", &Host::full_debug("stripped").executable, format!("{builds}/b").as_ref());
    let ran = run(&["symbolize", &dump, "--debug", &builds]);
    assert_has(ran.out + &ran.err, &["stripped::remember", "/b gave names to", "line-tables-only"]);

    symlink(&desk.debug, format!("{deep}/link.debug")).unwrap();
    let answer = json(&["symbolize", &dump, "--debug", &builds]);
    assert_has(&answer["modules"], &["link.debug"]);
    assert_has(ok(&["show", answer["files"][1].as_str().unwrap()]), &[&place("kept.push")]);
}

#[test]
fn the_dump_is_never_overwritten_and_its_copy_is_as_private() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    let profile = desk.fetch(&child.ask("profile heap 0.1"), ".pb.gz");
    let snapshot = desk.fetch(&child.ask("snapshot"), ".json");
    let (soft, hard) = (desk.path("soft.json"), desk.path("hard.json"));
    symlink(&snapshot, &soft).unwrap();
    fs::hard_link(&snapshot, &hard).unwrap();
    let contents = || Vec::from_iter(listing(&desk).iter().map(|file| fs::read(file).unwrap()));
    let (before, report) = (contents(), profile.replace(".pb.gz", ".html"));
    for (dump, to) in [
        (&snapshot, &snapshot),
        (&snapshot, &soft),
        (&snapshot, &hard),
        (&snapshot, &desk.debug),
        (&profile, &profile),
        (&profile, &report),
    ] {
        refused(&["symbolize", dump, "--debug", &desk.debug, "-o", to], &["never overwritten"]);
    }
    let from_stdin = |to: &[&str]| {
        let mut command = sigdump(&[&["symbolize", "-", "--debug", &desk.debug], to].concat());
        run_command(command.command.stdin(fs::File::open(&snapshot).unwrap()))
    };
    assert_has(from_stdin(&["-o", &snapshot]).err, &["never overwritten"]);
    assert_has(from_stdin(&[]).err, &["add -o FILE"]);
    assert_has(from_stdin(&["-o", "-"]).out, &["\"function\": \"counted::stripped::charge\""]);
    assert!(contents() == before);

    output(Command::new("chmod").args(["600", &snapshot]));
    desk.snapshot(&snapshot);
    assert_eq!(fs::metadata(snapshot.replace(".json", ".symbolized.json")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_dump_without_addresses_is_refused_with_what_to_do() {
    let (desk, mut child) = Desk::and_service("--strip-all");
    let profile = desk.fetch(&child.ask("profile heap 0.1"), ".pb.gz");
    fs::remove_file(&profile).unwrap();
    for ending in [".folded", ".meta.json", ".html"] {
        refused(&["symbolize", &profile.replace(".pb.gz", ending), "--debug", &desk.debug], &[".pb.gz"]);
    }
    let snapshot = desk.fetch(&child.ask("snapshot"), ".json");
    refused(&["symbolize", &snapshot, "--debug", &desk.debug, "-o", &desk.path("a.svg")], &["stays JSON"]);
    let mut older = read_json(&snapshot);
    older.as_object_mut().unwrap().remove("modules").unwrap();
    fs::write(&snapshot, older.to_string()).unwrap();
    refused(&["symbolize", &snapshot, "--debug", &desk.debug], &["older sigdump", "addr2line"]);
}
