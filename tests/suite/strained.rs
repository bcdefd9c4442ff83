//! A dump does no harm to a host that is short of something, and works all the same.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::common::*;

fn host(arguments: &[&str]) -> Host {
    Host::new("strained").args(arguments)
}

#[test]
fn at_the_descriptor_limit_both_signals_and_the_command_work_again_and_again() {
    let mut child = host(&[]).set("DURATION", "0.3s").start();
    child.ask("busy");
    child.ask("leak_descriptors");
    for round in 1..=3 {
        child.signal(SIGUSR2);
        let snapshot = child.wait_for_snapshot(round);
        assert_eq!([&snapshot["state"]["plain"], &snapshot["process"]["open_fds"]], [1, 64]);
        assert_has(functions(thread(&snapshot, "strained")), &["strained::main"]);
        child.signal(SIGUSR1);
        assert!(child.wait_for_profile(round).under("strained::own_work") > 0.0);
        #[cfg(feature = "cli")]
        assert_has(
            output(
                std::process::Command::new(env!("CARGO_BIN_EXE_sigdump"))
                    .args(["threads", &child.pid().to_string()]),
            ),
            &["strained::main"],
        );
        // A profile is listed as finished a moment before another may start.
        eventually("the profile's turn to end", || {
            child.ask("profile wall 0.01")["status"].as_str().map(drop)
        });
        std::fs::remove_file(
            child.files(".meta.json").iter().find(|path| path.to_string_lossy().contains("-wall-")).unwrap(),
        )
        .unwrap();
    }
    assert_eq!(child.ask("history").as_array().unwrap().len(), 9);
}

#[test]
fn after_the_host_closes_all_descriptors_its_new_ones_are_left_alone() {
    let mut child = host(&[]).start();
    child.ask("busy");
    child.ask("start cpu 200");
    child.ask("close_and_reopen");
    child.signal(SIGUSR2);
    child.wait_for_snapshot(1);
    assert_eq!(child.ask("stop")["status"], "Finished");
    child.ask("shutdown");
    assert_eq!(child.ask("own_files"), serde_json::json!(vec![0; 12]));
}

#[test]
fn with_little_address_space_dumps_get_poorer_and_leave_the_host_its_share() {
    for spare in [12, 40, 70, 130, 170, 190, 260] {
        let mut child = Host::debug("strained").start();
        // A thread takes its arena when it first runs, which must not come out of what is spare.
        child.wait_until_asleep("sigdump-", 5);
        child.ask("busy");
        child.ask(&format!("spare {spare}"));
        child.signal(SIGUSR2);
        child.wait_for("memory stats:");
        let snapshot = child.wait_for_snapshot(1);
        assert_has(functions(thread(&snapshot, "strained")), &["strained"]);
        if snapshot["state"]["plain"] != 1 {
            assert_has(&snapshot["errors"]["plain"], &["address space is short"]);
        }
        let profile = child.ask("profile cpu 0.1");
        assert!(
            profile["status"] == "Finished" || profile.to_string().contains("address space is short"),
            "{profile}"
        );
        child.ask(&format!("allocate {}", spare / 6));
        child.finish();
    }
}

#[test]
#[ignore = "needs root"]
fn locked_memory_grows_by_a_few_mebibytes() {
    let mut child = host(&["locked"]).start();
    let (before, idle) = (child.reply().as_u64().unwrap(), child.ask("rss").as_u64().unwrap());
    child.snapshot();
    assert_eq!(child.ask("profile cpu 0.2")["status"], "Finished");
    let after = child.ask("rss").as_u64().unwrap();
    assert!(idle - before < 4 << 20 && after - before < 8 << 20, "{before}, {idle}, {after}");
}

#[test]
fn a_fork_waits_until_we_have_left_the_hosts_logger() {
    let mut child = host(&["logger"]).start();
    assert_eq!(child.ask("fork"), serde_json::json!(vec![0; 5]));
    child.wait_for_nth("logged from the child", 5);
}

#[test]
fn a_signal_is_answered_on_stderr_only_if_the_logger_would_hide_the_answer() {
    for (logger, mark) in [("quiet", "INFO  sigdump] "), ("logger", "logged ")] {
        let mut child = host(&[logger]).set("DURATION", "0.1s").start();
        child.signal(SIGUSR2);
        child.wait_for(&format!("{mark}memory stats:"));
        child.signal(SIGUSR1);
        child.wait_for_nth(&format!("{mark}wrote "), 2);
        child.snapshot();
        child.ask("shutdown");
        child.finish();
        // What the program asked for itself is the logger's to hide.
        let lines = if logger == "quiet" { (2, 0) } else { (3, 1) };
        assert_eq!(
            (child.log().matches("wrote ").count(), child.log().matches("writes dumps to").count()),
            lines
        );
    }
}

#[test]
fn a_providers_panic_does_not_reach_a_hook_that_exits() {
    let mut child = host(&["exiting_hook"]).start();
    let snapshot = child.snapshot();
    assert_eq!(
        (&snapshot["state"]["plain"], &snapshot["errors"]["broken"]),
        (&1.into(), &"panicked: no state".into())
    );
    child.wait_for("a state provider panicked at tests/hosts/src/bin/basic/strained.rs");
    child.send("panic");
    assert_eq!(child.wait().code(), Some(3));
}

#[test]
fn a_signal_that_asks_to_end_dumps_and_then_ends_the_process() {
    let mut child = host(&["ending"]).start();
    child.signal(SIGTERM);
    assert_eq!(child.wait().signal(), Some(SIGTERM));
    assert_eq!(read_json(&child.snapshots()[0])["trigger"], "SIGTERM");
    child.wait_for("wrote ");

    let mut child = host(&["ending"]).start();
    child.signal(SIGINT);
    assert_eq!(child.wait().signal(), Some(SIGINT));
    assert!(child.wait_for_profile(1).dump["duration_seconds"].as_f64().unwrap() >= 0.2);

    for (enabled, command) in [("false", "rss"), ("true", "shutdown")] {
        let mut child = host(&["ending"]).set("ENABLED", enabled).start();
        child.ask(command);
        child.signal(SIGTERM);
        assert_eq!((child.wait().signal(), child.snapshots().len()), (Some(SIGTERM), 0));
    }
}

#[test]
fn a_host_that_handles_sigterm_decides_for_itself() {
    let mut child = host(&["ending"]).start();
    child.ask("handle_sigterm");
    for round in 1..=2 {
        child.signal(SIGTERM);
        child.wait_for_snapshot(round);
    }
    child.finish();
}

#[test]
fn an_exit_runs_no_code_of_the_hosts_and_does_not_wait_for_a_silent_server() {
    run_alone();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut child =
        host(&["logger"]).set("PYROSCOPE_URL", format!("http://{}", silent.local_addr().unwrap())).start();
    child.ask("start cpu 200");
    child.wait_for("profile started");
    let began = Instant::now();
    child.send("exit");
    assert!(child.wait().success());
    assert!(began.elapsed() < Duration::from_millis(2900), "{:?}", began.elapsed());
    assert!(!child.log().contains("after the destructors"), "{}", child.log());
    assert_has(child.wait_for_profile(1).message(), &["cut short"]);
    child.wait_for("sigdump] wrote ");
}

#[test]
fn turned_off_or_on_it_starts_whatever_stderr_is() {
    for (how, enabled) in [("full", "false"), ("closed", "false"), ("full", "true"), ("closed", "true")] {
        host(&["stderr", how]).set("ENABLED", enabled).start().finish();
    }
}

#[test]
fn a_profile_in_memory_leaves_no_file_and_runs_beside_another() {
    let mut child = host(&[]).start();
    child.ask("busy");
    child.ask("start wall 200");
    eventually("a sample", || {
        child.ask("bytes 0.2").to_string().contains("strained::own_work ").then_some(())
    });
    assert_eq!(child.ask("history").as_array().unwrap().len(), 1);
    assert_has(child.ask("bytes 0"), &["cannot profile for 0s"]);
}

#[test]
fn a_handler_of_the_hosts_always_has_the_hosts_descriptors() {
    for signal in [SIGUSR2, libc::SIGURG] {
        let mut child = host(&[]).start();
        child.ask(&format!("hear_on_a_socket {signal}"));
        child.ask("start cpu 200");
        for round in 1..=20 {
            child.signal(signal);
            child.wait_for_nth("heard", round);
        }
    }
}

#[test]
fn out_of_threads_an_exit_still_writes_the_running_profile() {
    let mut child = host(&[]).start();
    child.ask("start cpu 200");
    child.ask("deny_threads");
    child.finish();
    assert_has(child.wait_for_profile(1).message(), &["cut short"]);
}
