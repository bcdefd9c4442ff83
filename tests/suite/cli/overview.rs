//! Many dumps at once, and the history of an incident.

use std::path::Path;

use super::diagnose::shop;
use super::{json, ok, refused, run};
use crate::common::{Child, Host, assert_has, eventually, read_json, scratch_dir};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn take_snapshot(child: &Child) {
    let earlier = child.log().matches("] wrote ").count();
    child.signal(libc::SIGUSR2);
    child.wait_for_nth("] wrote ", earlier + 1);
}

#[test]
fn of_five_replicas_the_sick_one_is_picked_out() {
    let night = scratch_dir();
    let start = |(number, incident): (usize, &str)| {
        shop(incident).dir(&night.path().join(format!("pod-{number}"))).start()
    };
    let replicas =
        Vec::from_iter(["idle", "idle", "hung-lock", "idle", "idle"].into_iter().enumerate().map(start));
    let sick = &replicas[2];
    eventually("the hang", || {
        ok(&["tasks", &sick.pid().to_string()]).starts_with("lock-held: ").then_some(())
    });
    replicas.iter().chain([sick]).for_each(take_snapshot);
    std::fs::write(night.path().join("notes.json"), "{}").unwrap();
    let cut = sick.snapshots()[0].with_file_name("snapshot-shop-20200101T000000.000Z-1.json");
    std::fs::write(&cut, "{\"format\": 1,").unwrap();

    let ran = run(&["show", text(night.path())]);
    let (process, times) =
        (format!("(pid {})", sick.pid()), [1, 2].map(|n| sick.snapshots()[n].clone()).map(read_json));
    let span = format!("in 2 dumps, from {} to {}", times[0]["time"], times[1]["time"]).replace('"', "");
    assert!(
        ran.out.starts_with("6 dumps of 5 processes") && ran.out.matches("lock-held: ").count() == 1,
        "{ran:?}"
    );
    assert_has(&ran.out, &["in 1 of 5 processes", &span, &format!("{process} differs from the other 4")]);
    assert_has(&ran.out, &["tasks in incidents::checkout", ": 24, against 0"]);
    assert!(ran.err.contains(text(&cut)) && !ran.err.contains("notes.json"), "{ran:?}");
    let all = json(&["show", text(night.path())]);
    assert_eq!(all["differences"][0]["process"]["pid"], sick.pid(), "{all:#}");

    let healthy = [0, 1, 3].map(|number| replicas[number].snapshots().remove(0));
    let shown = ok(&["show", text(&healthy[0]), text(&healthy[1]), text(&healthy[2])]);
    assert_has(shown, &["none of them has a finding", "no process stands out"]);
    refused(&["show", text(scratch_dir().path())], &["there is no snapshot"]);

    for place in [text(&sick.dumps), &sick.pid().to_string()] {
        let listed = ok(&["list", place]);
        assert_has(&listed, &["TRIGGER", "FINDINGS"]);
        assert_has(listed.lines().nth(1).unwrap(), &["SIGUSR2", "lock-held"]);
    }
}

#[test]
fn a_profile_is_named_though_it_has_no_finding() {
    let service = shop("idle").set("DURATION", "1s").start();
    service.signal(libc::SIGUSR1);
    service.wait_for("] wrote ");
    let shown = ok(&["show", text(&service.dumps)]);
    assert_has(&shown, &["none of them has a finding", "1 profile, at "]);
    let latest = shown.lines().find_map(|line| line.strip_prefix("    the latest: ")).unwrap();
    assert!(ok(&["show", latest]).starts_with("cpu profile of shop"), "{shown}");
}

#[test]
fn the_history_keeps_the_first_dump_of_an_incident() {
    let host = || Host::full_debug("hangs").args(["deadpool-twice"]).set("HISTORY_SIZE", "2");
    let first_run = host().start();
    take_snapshot(&first_run);
    let first = first_run.snapshots().remove(0);
    for _ in 0..3 {
        let restarted = host().dir(&first_run.dumps).start();
        take_snapshot(&restarted);
        let kept = eventually("the roll", || Some(restarted.snapshots()).filter(|kept| kept.len() == 2));
        assert_eq!((&kept[0], read_json(&kept[1])["pid"].as_i64()), (&first, Some(restarted.pid().into())));
    }
}
