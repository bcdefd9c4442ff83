//! Crashes in the history: the next start, the command, and crash loops.

use std::fs;

use libc::SIGSEGV;

use super::*;

#[test]
fn the_next_start_tells_of_the_crash_once() {
    let mut child = host().start();
    crash(&mut child, "crash null", SIGSEGV);
    let mut next = next_run(&child).start();
    let path = reports(&child).remove(0);
    assert_has(
        next.wait_for("the last run"),
        &["WARN", "null pointer", "write_through_null", path.to_str().unwrap()],
    );
    let entry = next.ask("history")[0].take();
    assert_has(entry, &["\"Crash\"", "\"SIGSEGV\"", "write_through_null"]);
    next.finish();
    let mut third = next_run(&child).start();
    third.finish();
    assert!(!third.log().contains("crashed"));
}

#[test]
fn a_crash_loop_keeps_the_first_and_the_latest_and_pushes_out_nothing_else() {
    for (setting, value, latest) in [("HISTORY_SIZE", "3", 2), ("HISTORY_BYTES", "1MiB", 1)] {
        let mut first = host().start();
        first.snapshot();
        first.snapshot();
        first.ask("profile cpu 0.05");
        if setting == "HISTORY_BYTES" {
            // The other dumps now leave no room.
            let used: u64 = first.files("").iter().map(|file| file.metadata().unwrap().len()).sum();
            let file = fs::OpenOptions::new().append(true).open(&first.snapshots()[0]).unwrap();
            file.set_len(file.metadata().unwrap().len() + (1 << 20) - used).unwrap();
        }
        let others = first.files("");
        crash(&mut first, "crash null", SIGSEGV);
        // A crash from long ago is not the first of this loop.
        fs::copy(&reports(&first)[0], first.dumps.join("crash-crashes-20200101T000000.000Z-1.json")).unwrap();
        let old = fs::File::open(&reports(&first)[0]).unwrap();
        old.set_modified(std::time::UNIX_EPOCH).unwrap();
        let mut pids = vec![first.pid()];
        for _ in 0..5 {
            let mut next = next_run(&first).set(setting, value).set("RECENT", "1m").start();
            next.send("crash null");
            dies_of(&mut next, SIGSEGV);
            pids.push(next.pid());
        }
        pids.drain(1..pids.len() - latest);
        assert_eq!(Vec::from_iter(reports(&first).iter().map(|path| read_json(path)["pid"].take())), pids);
        assert!(others.iter().all(|file| file.exists()));
        assert_eq!(first.files(".told").len(), latest);
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_lists_shows_and_completes_reports() {
    let mut child = host().start();
    child.ask("fork overflow");
    let raw = reports(&child).remove(0);
    let (run, program) = (|mut host: Host| output(&mut host.command), child.home.path().join("crashes"));

    // Another build gives no names, rather than wrong ones.
    let elsewhere = child.home.path().join("elsewhere");
    fs::rename(&program, &elsewhere).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_sigdump"), &program).unwrap();
    let show = |path: &PathBuf| run(sigdump(["show"]).args([path]));
    assert_has(show(&raw), &["CRASHED: stack overflow", "crashes+0x", "lacks names"]);
    fs::rename(&elsewhere, &program).unwrap();
    assert_has(
        show(&raw),
        &["CRASHED: stack overflow, in crashes::p", "this cycle, ", "> crashes::enter_recursion"],
    );
    assert_eq!(read_json(&raw)["crash"]["named"], true);

    child.ask("fork trap");
    child.send("crash null");
    dies_of(&mut child, SIGSEGV);
    let shown = show(&reports(&child)[2]);
    assert_has(shown.lines().next().unwrap(), &["CRASHED: null pointer", "crashes::write_through_null"]);
    assert_has(shown, &["SIGSEGV in thread doomed", "route=/pay", "stand_by", "state orders: 7"]);
    assert_has(
        run(sigdump(["list"]).args([&child.dumps])),
        &["stack overflow, in", " crash ", "in crashes::run_a_trap"],
    );
    assert_has(run(sigdump(["list", "--json"]).args([&child.dumps])), &["\"crash\"", "SIGILL"]);
}

#[cfg(all(feature = "cli", feature = "http"))]
#[test]
fn a_panics_message_is_in_the_file_alone() {
    let (message, place) =
        ("order 17 has no \"price\" at all", "panic at tests/hosts/src/bin/crashes/main.rs:");
    let mut child = host().start();
    assert_eq!(crash(&mut child, "crash panic", libc::SIGABRT)["crash"]["message"], message);
    let path = reports(&child).remove(0);
    assert_has(output(&mut sigdump(["show"]).args([&path]).command), &[message]);

    let check = |told: String| assert!(told.contains(place) && !told.contains("order 17"), "{told}");
    check(child.log().lines().filter(|line| line.starts_with("sigdump: ")).collect());
    let check_readers = || {
        let mut next = next_run(&child).set("HTTP", ":0").start();
        check(next.wait_for("the last run"));
        check(next.ask("history").to_string());
        check(http::request(next.http_port(), "GET", "/snapshots", &[], "").text());
        check(output(&mut sigdump(["list"]).args([&child.dumps]).command));
        check(output(&mut sigdump(["list", "--json"]).args([&child.dumps]).command));
    };
    check_readers();

    // sigdump 0.1.0 had the message in the summary.
    let old = fs::read_to_string(&path).unwrap().replacen(", in crashes::", ": order 17, in crashes::", 1);
    fs::write(&path, old).unwrap();
    fs::remove_file(&child.files(".told")[0]).unwrap();
    check_readers();
}

#[cfg(feature = "http")]
#[test]
fn the_page_lists_and_serves_crashes() {
    let mut child = host().start();
    let report = crash(&mut child, "crash null", SIGSEGV);
    let next = next_run(&child).set("HTTP", ":0").start();
    let get = |path: &str| http::request(next.http_port(), "GET", path, &[], "").json();
    let lists = get("/snapshots");
    assert_eq!(
        (&lists["crashList"][0]["message"], lists["snapshotList"].get(0)),
        (&report["crash"]["summary"], None)
    );
    assert_eq!(get(&format!("/snapshots/{}", lists["crashList"][0]["outputFile"].as_str().unwrap())), report);
}
