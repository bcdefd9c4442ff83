//! Each verb, on a program that has never heard of sigdump.

use serde_json::Value;

use super::{WAYS, Way, command, profile, status_of, stranger, stranger_host, succeeds, threads};
use crate::cli::{json, ok, refused, sigdump};
use crate::common::*;

#[test]
fn running_and_waiting_threads_have_whole_stacks() {
    let (child, pid) = stranger(&["busy", "sleeper", "contended"]);
    child.wait_until_asleep("sleeper", 1);
    child.wait_until_asleep("waiter", 1);
    for way in WAYS {
        let seen = threads(way, &pid);
        for (name, function) in
            [("busy", "one_round"), ("sleeper", "sleep_for_good"), ("waiter", "wait_for_ledger")]
        {
            let stack = functions(thread(&seen, name));
            assert!(stack.contains(function) && !stack.contains("[truncated]"), "{way:?}: {seen:#}");
        }
        assert_eq!(thread(&seen, "waiter")["lock"]["kind"], "std::sync::Mutex");
    }
    let ran = succeeds(sigdump(&["threads", &pid]));
    assert_has(&ran.out, &["stranger::wait_for_ledger at", "stranger.rs:"]);
    assert_has(
        &ran.err,
        &["looking at stranger", "from outside, as it does not run sigdump", "state, heap and labels"],
    );
    assert_eq!(ran.err.lines().count(), 1, "{ran:?}");
}

#[test]
fn figures_and_snapshots_are_those_of_the_process() {
    let (child, pid) = stranger(&["sleeper", "deadlock"]);
    child.wait_until_asleep("deadlocked", 2);
    child.wait_until_asleep("s", 2);
    let kibibytes =
        |key: &str| status_of(&pid, "stranger", key)[0].trim_end_matches(" kB").parse::<u64>().unwrap();
    let memory = json(&["memory", &pid]);
    assert!(
        memory["virtual_bytes"] == kibibytes("VmSize:") << 10 && memory.get("heap").is_none(),
        "{memory}"
    );

    let stored = sigdump(&["snapshot", &pid]).set("INCLUDE", "command_line");
    let (home, path) = (stored.home.clone(), succeeds(stored).out.trim().to_owned());
    assert!(
        path.starts_with(home.path().join("dumps/snapshot-stranger-").to_str().unwrap())
            && path.ends_with(&format!("-{pid}.json"))
    );
    let snapshot = read_json(&path);
    assert!(snapshot["pid"] == child.pid() && snapshot["trigger"] == "outside", "{snapshot:#}");
    assert!(
        snapshot["process"]["threads"] == 4 && snapshot["descriptors"]["kinds"]["pipe"] == 3,
        "{snapshot:#}"
    );
    assert_eq!(snapshot["process"]["command_line"][2], "deadlock");
    assert_eq!(snapshot["findings"][0]["code"], "deadlock");

    let copied = sigdump(&["snapshot", &pid, "-o", "copy.json"]);
    let home = copied.home.clone();
    assert_eq!(succeeds(copied).out, "copy.json\n");
    assert_eq!(read_json(home.path().join("copy.json"))["pid"], child.pid());
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 2, "only the command and the copy");
}

#[test]
fn a_known_split_is_found_either_way() {
    run_alone();
    for way in WAYS {
        let (_child, pid) = stranger(&["busy"]);
        // Pauses rest in between, and so give fewer samples in a second.
        for_longer_if_noisy(if way == Way::Pauses { 5.0 } else { 2.0 }, |seconds| {
            let asked = command(way, &["profile", &pid, "--json", "-d", &seconds.to_string()]);
            let stacks = super::profile_of(asked.set("FREQUENCY", "500"));
            assert!(way == Way::Any || stacks.message().contains("paused by ptrace"), "{}", stacks.dump);
            assert_eq!(stacks.under("[truncated]"), 0.0, "{stacks:?}");
            let share = |name: &str| 100.0 * stacks.under(name) / stacks.under("one_round");
            [("sixty", 60.0), ("thirty", 30.0), ("::ten", 10.0)]
                .into_iter()
                .try_for_each(|(name, expected)| near(name, share(name), expected, 3.0))
        });
    }
}

#[test]
fn wall_and_lock_profiles_show_the_waits() {
    let (child, pid) = stranger(&["busy", "sleeper", "contended"]);
    child.wait_until_asleep("waiter", 1);
    child.wait_until_asleep("sleeper", 1);
    for way in WAYS {
        let wall = profile(way, &pid, "wall", 1.0);
        let length = wall.dump["duration_seconds"].as_f64().unwrap() * 1e9;
        near("the sleep", wall.under("sleep_for_good"), length, 0.2 * length).unwrap();
        assert!(
            wall.sum(|stack| stack.contains("[running]") && stack.contains("one_round")) > 0.5 * length,
            "{wall:?}"
        );
    }
    let lock = profile(Way::Any, &pid, "lock", 0.5);
    assert!(lock.total() > 0.0 && lock.percent("wait_for_ledger") == 100.0, "{lock:?}");
    refused(&["profile", &pid, "-m", "heap"], &["the heap mode needs the library in the process"]);
}

#[test]
fn a_hung_handler_is_named_with_its_line() {
    let (child, pid) = stranger(&["handler"]);
    let place = format!("stranger.rs:{}", child.wait_for("charging at line").rsplit(' ').next().unwrap());
    assert_has(ok(&["tasks", &pid]), &["stranger::charge", &place, "tokio::sync::Mutex"]);
    assert!(profile(Way::Any, &pid, "tasks", 1.0).under("stranger::charge") > 0.0);
}

#[test]
fn diagnose_finds_the_deadlock_and_the_hot_function() {
    let (child, pid) = stranger(&["deadlock", "busy"]);
    child.wait_until_asleep("deadlocked", 2);
    let ran = succeeds(command(Way::Pauses, &["diagnose", &pid]));
    assert_has(&ran.out, &["deadlock: 2 threads", "stranger::spin at"]);
    // A pause is not a wait of the thread's.
    assert!(!ran.out.contains("threads  stranger::spin"), "{}", ran.out);
    assert_eq!(ran.err.matches("from outside").count(), 1, "{ran:?}");
}

#[test]
fn the_library_is_used_unless_it_is_stopped_or_passed_over() {
    let mut child = Host::new("plain").start();
    let pid = child.pid().to_string();
    assert_eq!(succeeds(sigdump(&["threads", &pid])).err, "");
    assert_has(succeeds(sigdump(&["threads", &pid, "--outside"])).err, &["from outside; state"]);
    succeeds(sigdump(&["snapshot", "--outside", &pid]));
    child.signal(libc::SIGSTOP);
    eventually("the stop", || (status_of(&pid, "plain", "State:") == ["T (stopped)"]).then_some(()));
    let ran = succeeds(sigdump(&["threads", &pid]));
    assert_has(&ran.err, &["from outside, as it is stopped;"]);
    assert_has(&ran.out, &["plain::main"]);
    assert_eq!(status_of(&pid, "plain", "State:"), ["T (stopped)"]);
    child.signal(libc::SIGCONT);
    child.finish();
    assert!(child.snapshots().is_empty());
}

#[test]
fn a_thread_that_was_stopped_as_it_ran_has_its_stack() {
    let (child, pid) = stranger(&["busy"]);
    eventually("work", || {
        functions(thread(&threads(Way::Any, &pid), "busy")).contains("one_round").then_some(())
    });
    child.signal(libc::SIGSTOP);
    eventually("the stop", || (status_of(&pid, "busy", "State:") == ["T (stopped)"]).then_some(()));
    let stack = functions(thread(&threads(Way::Pauses, &pid), "busy"));
    assert!(stack.contains("stranger::start") && !stack.contains("[truncated]"), "{stack}");
}

#[test]
fn an_exit_or_exec_midway_gives_what_was_seen() {
    for (way, ending) in WAYS.into_iter().flat_map(|way| [(way, "exec"), (way, "kill")]) {
        let (mut child, pid) = stranger(&["busy"]);
        let mut profiling = command(way, &["profile", &pid, "-d", "80s", "-o", "seen.folded"]).spawn();
        profiling.wait_for("Ctrl-C ends it early");
        let rounds = |child: &mut Child| child.ask("counts")["rounds"].as_u64().unwrap();
        let before = rounds(&mut child);
        eventually("work", || (rounds(&mut child) > before + 200).then_some(()));
        std::fs::remove_file(child.home.path().join("stranger")).unwrap();
        if ending == "exec" {
            child.send("exec")
        } else {
            drop(child)
        }
        profiling.finish();
        assert_has(profiling.log(), &["the process exited or called exec after"]);
        let stacks = Stacks::read(profiling.home.path().join("seen.folded").to_str().unwrap(), Value::Null);
        assert!(stacks.percent("stranger::one_round") > 50.0, "{way:?}, {ending}: {stacks:?}");
    }
}

#[test]
fn a_process_is_found_by_name_and_read_without_its_file_or_first_thread() {
    let (mut host, name) = (stranger_host(), format!("odd-{}", std::process::id()));
    let renamed = host.home.path().join(&name);
    std::fs::rename(&host.executable, &renamed).unwrap();
    let mut child = Host::at(&renamed).args(["sleeper", "odd"]).start();
    host.executable = child.home.path().join(&name);
    std::fs::remove_file(&host.executable).unwrap();
    child.send("leave");
    let pid = child.pid().to_string();
    eventually("the first thread's end", || {
        (status_of(&pid, &name, "State:") == ["Z (zombie)"]).then_some(())
    });
    child.wait_until_asleep("sleeper", 1);
    let ran = succeeds(sigdump(&["threads", &name]));
    assert_has(&ran.out, &["stranger::sleep_for_good", ") R <b>"]);
    assert!(!ran.out.contains('\x1b'), "{ran:?}");
}

#[test]
fn a_library_of_another_version_is_passed_over() {
    let directory = crate::common::scratch_dir();
    let child = crate::common::Host::at(&super::c_source(directory.path(), "older_library", &[])).start();
    let ran = super::succeeds(crate::cli::sigdump(&["threads", &child.pid().to_string()]));
    assert_has(ran.out + &ran.err, &["from outside, as it runs another version of sigdump", "main"]);
}
