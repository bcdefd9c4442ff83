//! Asking running services.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use super::{json, ok, refused, run_command, sigdump};
use crate::common::{Child, DEADLINE, Host, assert_has, eventually, read_json, scratch_dir};

fn start(host: Host) -> (Child, String) {
    let child = host.start();
    let pid = child.pid().to_string();
    (child, pid)
}

/// Connects to the socket of a service that the test started.
fn connect(pid: &str) -> BufReader<UnixStream> {
    let table = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).into_owned();
    let name = table.split(['@', '\n']).find(|name| name.starts_with(&format!("sigdump.{pid}."))).unwrap();
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut stream = BufReader::new(stream);
    assert_has((&mut stream).lines().next().unwrap().unwrap(), &["\"hello\""]);
    stream
}

fn status(pid: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap()
}

#[test]
fn a_name_or_a_pid_is_enough_whatever_the_directory() {
    let (home, name) = (scratch_dir(), format!("cli\x1b[2J-{}", std::process::id()));
    let directory = (0..8).fold(home.path().to_owned(), |path, _| path.join("long".repeat(50)));
    let service =
        || Host::new("plain").args(["1"]).set("SERVICE", &name).set("RECENT", "10s").dir(&directory);
    let (child, pid) = start(service());
    let listed = ok(&["ps"]);
    assert_has(
        listed.lines().find(|line| line.contains(&format!(" {pid} "))).unwrap(),
        &["cli\\u{1b}[2J", "longlong", "keeping"],
    );
    assert_eq!(read_json(ok(&["snapshot", &name]).trim())["trigger"], "command");
    assert_has(ok(&["snapshot", &pid, "-o", "-"]), &["\"a1\""]);
    assert_has(ok(&["threads", &pid]), &["2 threads", "busy_loop"]);
    assert_has(json(&["threads", &pid])["threads"].to_string(), &["busy_loop"]);
    assert_has(ok(&["memory", &pid]), &["peak_rss", "MiB"]);
    assert!(json(&["memory", &pid])["rss_bytes"].as_u64().unwrap() > 0);
    let graph = home.path().join("out.svg");
    assert_has(
        ok(&["profile", &pid, "-d", "1", "-o", graph.to_str().unwrap()]),
        &["hottest", "busy_loop", ".pb.gz", "out.svg"],
    );
    assert_has(std::fs::read_to_string(graph).unwrap(), &["<svg", "busy_loop"]);
    assert_eq!(json(&["recent", &pid])["status"], "FINISHED");
    assert_has(ok(&["list", directory.to_str().unwrap()]), &["snapshot", "cpu", "FINISHED", "KiB"]);
    assert_eq!(json(&["list", &pid]).as_array().unwrap().len(), 4);

    let (_twin, twin) = start(service());
    refused(&["memory", &name], &["2 processes", &pid, &twin]);
    std::fs::remove_dir_all(&directory).unwrap();
    ok(&["snapshot", &pid]);
    assert_eq!(child.snapshots().len(), 1);
}

#[test]
fn a_second_profile_is_told_and_ctrl_c_ends_the_first_whole() {
    let (mut child, pid) = start(Host::new("plain").args(["1"]));
    refused(&["profile", &pid, "-d", "1h"], &["SIGDUMP_MAX_DURATION"]);
    refused(&["profile", &pid, "-m", "heap"], &["allocator"]);
    refused(&["profile", &pid, "-o", "/nowhere/x.svg"], &["cannot write /nowhere/x.svg"]);
    let mut first = sigdump(&["profile", &pid, "-d", "5m"]).spawn();
    first.wait_for("Ctrl-C");
    refused(&["profile", &pid], &["another profile (cpu) is running and ends in"]);
    let listed = json(&["ps"]);
    let ours = listed.as_array().unwrap().iter().find(|entry| entry["pid"] == child.pid()).unwrap();
    assert_eq!(ours["profiling"]["mode"], "cpu");
    let before = child.ask("cpu").as_f64().unwrap();
    eventually("some work", || (child.ask("cpu").as_f64().unwrap() > before + 0.3).then_some(()));
    first.signal(libc::SIGINT);
    assert!(first.wait().success());
    assert_has(first.log(), &["stopped early", "busy_loop", ".html"]);
    assert!(child.wait_for_profile(1).under("busy_loop") > 0.0);
}

#[test]
fn a_process_without_the_library_is_never_signalled() {
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    let mut bystander = Child::spawn(sleep, Arc::new(scratch_dir()), "".into());
    let pid = bystander.pid().to_string();
    for verb in ["snapshot", "profile", "threads", "memory", "recent"] {
        let arguments = [verb, &pid, "-d", "0.2"];
        let mut command = sigdump(&arguments[..if verb == "profile" { 4 } else { 2 }]);
        // Whether it may be read from outside depends on the user, and on Yama.
        let ran = run_command(&mut command.command);
        assert!(["does not run sigdump", "sudo"].iter().any(|text| ran.err.contains(text)), "{ran:?}");
    }
    refused(&["recent", &pid], &["does not run sigdump"]);
    let stale = UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("sigdump.{pid}.0")).unwrap())
        .unwrap();
    refused(&["recent", &pid], &["stale"]);
    let mut heard = Vec::new();
    stale.accept().unwrap().0.read_to_end(&mut heard).unwrap();
    assert!(heard.is_empty());
    assert_has(status(&pid), &["S (sleeping)"]);
    bystander.signal(libc::SIGKILL);
    bystander.wait();
    refused(&["snapshot", &pid], &["there is no process"]);
    let (_off, pid) = start(Host::new("plain").set("CONTROL", "off"));
    refused(&["recent", &pid], &["SIGDUMP_CONTROL"]);
}

#[test]
fn a_stopped_process_is_named_and_is_left_no_request() {
    let (child, pid) = start(Host::new("plain"));
    child.signal(libc::SIGSTOP);
    eventually("the stop", || status(&pid).contains("T (stopped)").then_some(()));
    refused(&["recent", &pid], &["is stopped", "kill -CONT"]);
    child.signal(libc::SIGCONT);
    ok(&["snapshot", &pid]);
    assert_eq!(child.snapshots().len(), 1);
}

#[test]
fn stalled_and_wrong_clients_hold_up_nobody() {
    let (mut child, pid) = start(Host::new("plain"));
    let mut stalled: Vec<_> = (0..100).map(|_| connect(&pid)).collect();
    stalled[99].get_mut().write_all(b"{\"snap").unwrap();
    // This one asks for megabytes, and reads none of them.
    let mut deaf = connect(&pid);
    writeln!(deaf.get_mut(), "{}", serde_json::json!({ "snapshot": { "fetch": vec!["json"; 500] } }))
        .unwrap();
    child.wait_for("wrote");
    for (request, answer) in
        [("{\"dance\":{}}\n".to_owned(), "does not know"), ("x".repeat(5000), "at most 4096")]
    {
        let mut wrong = connect(&pid);
        wrong.get_mut().write_all(request.as_bytes()).unwrap();
        assert_has(wrong.lines().next().unwrap().unwrap(), &[answer]);
    }
    ok(&["snapshot", &pid]);
    assert!(child.ask("resources")["fds"].as_u64().unwrap() < 50);
    child.ask("shutdown");
    eventually("one thread", || (child.ask("resources")["threads"] == 1).then_some(()));
    refused(&["recent", &pid], &["does not run sigdump"]);
    assert!(!child.log().contains("unfinished"));
}

#[test]
#[ignore = "needs root"]
fn only_its_own_user_and_root_are_served() {
    let mut host = Host::new("plain");
    host.command.uid(60001).gid(60001);
    let (_child, pid) = start(host);
    let as_user = |uid: u32| run_command(sigdump(&["memory", &pid]).command.uid(uid).gid(60001));
    assert_eq!([0, 60001, 60002].map(|uid| as_user(uid).code), [Some(0), Some(0), Some(1)]);
    assert_has(&as_user(60002).err, &["only its own user (uid 60001) and root"]);
}

#[test]
#[ignore = "needs root and unshare"]
fn root_reaches_a_service_in_a_container() {
    let (host, name) = (Host::new("plain"), format!("contained-{}", std::process::id()));
    let mut unshare = Command::new("unshare");
    let script = "mount -t tmpfs none /mnt && exec \"$0\"";
    unshare
        .args(["--pid", "--net", "--mount-proc", "--kill-child", "sh", "-c", script])
        .arg(&host.executable);
    unshare.env("SIGDUMP_SERVICE", &name).env("SIGDUMP_DIR", "/mnt/dumps");
    let child = Child::spawn(unshare, host.home, "".into());
    child.wait_for("ready");
    let copy = run_command(sigdump(&["snapshot", &name, "-o", "-"]).command.uid(0));
    assert_has(&copy.out, &["\"pid\": 1,"]);
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_a_progress_bar() {
    let (_child, pid) = start(Host::new("plain"));
    let line = format!("{} profile {pid} -d 2s", env!("CARGO_BIN_EXE_sigdump"));
    assert_has(
        &run_command(Command::new("script").args(["-qec", &line, "/dev/null"]).env("TERM", "xterm")).out,
        &["█", "s left"],
    );
    assert!(!super::run(&["profile", &pid, "-d", "0.5"]).err.contains('█'));
}
