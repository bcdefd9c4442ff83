//! Files that are saved with `-o`, and options that cannot have their usual effect.

use std::process::Stdio;

use super::files::{at, file};
use super::{json, ok, refused, run, sigdump};
use crate::common::{Host, Stacks, assert_has, scratch_dir};

#[test]
fn a_snapshot_is_saved_as_its_name_says_and_list_finds_it() {
    let (service, home) = (Host::new("plain").args(["1"]).start(), scratch_dir());
    let (pid, directory) = (service.pid().to_string(), home.path().to_str().unwrap());
    let [page, copy, profile] = ["night.html", "night.json", "now.pb.gz"].map(|name| at(&home, name));
    for name in [&page, &copy] {
        ok(&["snapshot", &pid, "-o", name]);
        assert_has(ok(&["show", name]), &[&format!("(pid {pid}")]);
    }
    assert!(std::fs::read_to_string(&page).unwrap().starts_with("<!DOCTYPE html>"));
    refused(&["snapshot", &pid, "-o", &profile], &[".json or .html"]);

    let ran = run(&["profile", &pid, "-m", "retained", "-d", "5s", "-o", &profile]);
    assert_has(&ran.err, &["retained shows one moment, so -d has no effect"]);

    file(&home, "package.json", r#"{"name":"shop"}"#);
    let listed = run(&["list", directory]).err;
    assert_has(&listed, &["night.html", "night.json", "now.pb.gz"]);
    assert!(!listed.contains("package.json") && !listed.contains("no dumps"), "{listed}");
}

#[test]
fn the_labels_of_a_whole_service_split_a_sum_of_profiles() {
    let mut services = ["north", "south"]
        .map(|zone| Host::new("plain").args(["1"]).set("LABELS", format!("zone={zone}")).start());
    let dumps = services.each_mut().map(|service| service.profile("wall", 0.3).dump);
    let [north, south] = dumps.each_ref().map(|dump| Stacks::file_of(dump, ".pb.gz"));
    let rows = json(&["top", "--by", "zone", &north, &south])["by"].take();
    for (zone, file) in [("north", &north), ("south", &south)] {
        let row = rows.as_array().unwrap().iter().find(|row| row["labels"]["zone"] == zone).unwrap();
        assert_eq!(row["total"], json(&["top", file])["total"]);
        assert_eq!(row["total"], json(&["top", &north, &south, "--label", &format!("zone={zone}")])["total"]);
    }

    let home = scratch_dir();
    let (folded, pprof) = (file(&home, "a.folded", "main;work 5\n"), at(&home, "a.pb.gz"));
    refused(&["top", "--by", "zone", &folded], &["use the .pb.gz"]);
    ok(&["flamegraph", &folded, "-o", &pprof]);
    assert!(!run(&["top", "--by", "zone", &pprof]).err.contains(".pb.gz"));
}

#[test]
fn notes_come_after_the_table() {
    let home = scratch_dir();
    let (stacks, screen) =
        (file(&home, "a.folded", "main;work 5\nmain;rest 1\n"), home.path().join("screen"));
    let both = std::fs::File::create(&screen).unwrap();
    let mut top = sigdump(&["top", &stacks, "--focus", "work"]);
    top.command.stdout(Stdio::from(both.try_clone().unwrap())).stderr(both).status().unwrap();
    let screen = std::fs::read_to_string(screen).unwrap();
    assert!(
        screen.starts_with("total: ") && screen.lines().last().unwrap().starts_with("note: "),
        "{screen}"
    );
}
