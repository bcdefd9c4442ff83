//! Processes that move their code, swap their libraries or lose their main thread.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::Value;

use super::{WAYS, Way, c_source, command, profile, profile_of, succeeds};
use crate::common::*;

/// Without the C library's start files, such as `_init`. They have no unwind tables, so a sample that falls
/// in them while a library is loaded is rightly marked as cut.
const LIBRARY: [&str; 4] = ["-shared", "-fPIC", "-fno-optimize-sibling-calls", "-nostartfiles"];

fn recorded(child: &mut Child) -> Stacks {
    child.finish();
    Stacks::read(child.home.path().join("run.folded").to_str().unwrap(), ().into())
}

#[test]
fn code_that_was_moved_to_anonymous_memory_keeps_its_names() {
    let directory = scratch_dir();
    let program = c_source(directory.path(), "moved_code", &[]);
    let is_named =
        |stacks: &Stacks| stacks.under("main;after_the_move") > 0.0 && stacks.under("[unknown]") == 0.0;
    for way in WAYS {
        let child = Host::at(&program).args(["60000"]).start();
        let sampled =
            || Some(profile(way, &child.pid().to_string(), "cpu", 0.5)).filter(|seen| seen.samples() > 0);
        let stacks = eventually("samples", sampled);
        assert!(is_named(&stacks), "{way:?}: {stacks:#?}");
        drop(child);
        let arguments = ["record", "-o", "run.folded", "--", program.to_str().unwrap(), "300"];
        let stacks = recorded(&mut command(way, &arguments).spawn());
        assert!(is_named(&stacks), "{way:?}: {stacks:#?}");
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_each_get_their_own_time() {
    run_alone();
    let host = Host::new("names");
    let arguments = ["record", "-o", "run.folded", "--", host.executable.to_str().unwrap()];
    let recorder = command(Way::Any, &arguments).set("FREQUENCY", "500");
    let home = recorder.home.path().to_owned();
    for (file, function) in [("long.so", "-DPLUGIN=plug_a"), ("short.so", "-DPLUGIN=plug_b")] {
        fs::rename(c_source(&home, "plugins", &[&LIBRARY[..], &[function]].concat()), home.join(file))
            .unwrap();
    }
    let library = c_source(&home, "plugins", &LIBRARY);
    let mut child = recorder.start();
    child.ask(&format!("wait_in {}", library.display()));
    child.wait_for("plugins done");
    let stacks = recorded(&mut child);
    let [long, short] =
        ["use_long;use;run;plug_a", "use_short;use;run;plug_b"].map(|path| stacks.under(path));
    assert_eq!([long, short], ["plug_a", "plug_b"].map(|name| stacks.under(name)), "{stacks:#?}");
    assert_eq!(stacks.under("[unknown]") + stacks.sum(is_wrongly_cut), 0.0, "{stacks:#?}");
    near("the longer one's share", 100.0 * long / (long + short), 75.0, 5.0).unwrap();
}

#[test]
fn a_process_whose_main_thread_has_exited_is_read_from_inside_and_from_outside() {
    let mut child = Host::new("names").start();
    let (home, pid) = (child.home.path().to_owned(), child.pid().to_string());
    child.ask(&format!("wait_in {}", c_source(&home, "changed_process", &LIBRARY).display()));
    fs::write(home.join("go"), "").unwrap();
    let state = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    eventually("the main thread's exit", || state().contains(") Z ").then_some(()));
    let open = fs::read_dir(child.threads_named("waiter")[0].join("fd")).unwrap().count();
    assert!(open > 100);

    for (way, from) in [(Way::Any, &[][..]), (Way::Any, &["--outside"]), (Way::Pauses, &["--outside"])] {
        let directory = scratch_dir();
        let file = directory.path().join("snapshot.json");
        let ran = succeeds(command(way, &[&["snapshot", &pid, "-o", file.to_str().unwrap()], from].concat()));
        let snapshot: Value = read_json(&file);
        assert_eq!(snapshot["trigger"] == "outside", !from.is_empty(), "{ran:?}");
        assert_eq!(snapshot["process"]["open_fds"], open, "{snapshot:#}");
        assert!(snapshot["memory"]["rss_bytes"].as_u64() > Some(1 << 20), "{snapshot:#}");
        let stack = functions(thread(&snapshot, "waiter"));
        assert!(
            stack.starts_with("enter;") && stack.contains("::thread_start;") && !stack.contains('['),
            "{stack}"
        );
        let arguments = [&["profile", &pid, "--json", "-d", "0.3"], from].concat();
        eventually("samples", || (profile_of(command(way, &arguments)).under(";enter") > 0.0).then_some(()));
    }
}

#[test]
#[ignore = "needs root"]
fn after_chroot_the_note_gives_that_reason_and_the_names_can_be_had_from_outside() {
    let (mut host, jail) = (Host::new("names"), scratch_dir());
    let home = host.home.path().to_owned();
    fs::create_dir_all(jail.path().join(home.strip_prefix("/").unwrap())).unwrap();
    host.command.env("JAIL", jail.path());
    let mut child = host.start();
    child.ask(&format!("wait_in {}", c_source(&home, "changed_process", &LIBRARY).display()));
    child.wait_for("changed");
    let message = eventually("samples", || {
        let dump = child.ask("profile cpu 0.5");
        dump["samples"].as_u64().filter(|samples| *samples > 2).map(|_| dump["message"].to_string())
    });
    assert_has(&message, &[&format!("{}/names (build id", home.display()), "changed its root directory"]);
    assert!(!message.contains("is stripped") && !message.contains("deleted"), "{message}");
    let threads = succeeds(command(Way::Any, &["threads", &child.pid().to_string(), "--json", "--outside"]));
    assert_has(
        functions(thread(&serde_json::from_str(&threads.out).unwrap(), "waiter")),
        &["enter;", "::thread_start;"],
    );
}

/// A program that the loader is asked to run is one of the loader's libraries.
#[test]
fn tokio_in_a_stripped_library_is_not_said_to_be_absent() {
    let mut host = Host::new("stranger");
    output(std::process::Command::new("strip").arg(&host.executable));
    let loader = if cfg!(target_arch = "x86_64") {
        "/lib64/ld-linux-x86-64.so.2"
    } else {
        "/lib/ld-linux-aarch64.so.1"
    };
    host.command = std::process::Command::new(loader);
    host.command.arg(&host.executable).arg("sleeper");
    if let Some(uid) = crate::common::test_uid() {
        host.command.uid(uid).gid(uid);
    }
    let child = host.start();
    let refusal = super::run_command(&mut command(Way::Any, &["tasks", &child.pid().to_string()]).command);
    assert_has(refusal.err, &["stranger cannot be found, as that library is stripped"]);
}
