//! Processes in containers, read from the host.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{WAYS, command, profile_of, stranger_host, succeeds};
use crate::common::*;

#[test]
#[ignore = "needs root and unshare"]
fn files_and_lock_owners_are_found_inside() {
    let host = stranger_host();
    // The program and its debug file exist only in the container, and its pids are its own.
    let script = "mount -t tmpfs none /mnt; cd /mnt; objcopy --only-keep-debug $0 inner.debug
                  objcopy --strip-all --add-gnu-debuglink=inner.debug $0 inner; exec ./inner busy deadlock";
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--pid", "--net", "--mount-proc", "--kill-child", "sh", "-ec", script])
        .arg(&host.executable);
    let child = Child::spawn(unshare, host.home, "".into());
    child.wait_for("ready");
    let pid = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.pid()))
        .unwrap()
        .trim()
        .to_owned();
    assert!(!std::fs::exists("/mnt/inner").unwrap());
    let as_root = |mut command: Host| {
        command.command.uid(0);
        command
    };
    for way in WAYS {
        let stacks = profile_of(as_root(command(way, &["profile", &pid, "--json", "-d", "1"])));
        assert!(stacks.percent("stranger::one_round") > 50.0, "{stacks:?}");
    }
    let text = succeeds(as_root(command(WAYS[0], &["threads", &pid]))).out;
    assert!(text.lines().next().unwrap().contains("deadlock") && text.contains("stranger.rs:"), "{text}");
}

/// lxcfs lists only the container's cores in `/proc/stat`, and numbers them from 0.
#[test]
#[ignore = "needs root, unshare, perf events and two cores"]
fn a_process_is_sampled_on_a_core_that_proc_stat_does_not_list() {
    let (child, pid) = super::stranger(&["busy"]);
    let last_core =
        output(Command::new("grep").args(["-oP", "^Cpus_allowed_list:.*\\b\\K\\d+$", "/proc/self/status"]));
    assert_ne!(last_core.trim(), "0");
    output(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", last_core.trim(), &pid]));
    let script = "grep -v '^cpu[1-9]' /proc/stat > stat; mount --bind stat /proc/stat; exec \"$0\" \"$@\"";
    let sigdump = command(WAYS[0], &["profile", &pid, "--json", "-d", "1"]);
    let stacks = profile_of(crate::root::unshared(sigdump, &[], script));
    assert!(stacks.percent("stranger::one_round") > 50.0, "{stacks:?}");
    drop(child);
}

#[test]
#[ignore = "needs root and a cgroup freezer"]
fn a_frozen_service_is_read() {
    let child = Host::new("plain").start();
    let (pid, name) = (child.pid().to_string(), format!("sigdump-frozen-{}", std::process::id()));
    let (root, file, frozen, thawed) = match std::fs::exists("/sys/fs/cgroup/freezer").unwrap() {
        true => ("/sys/fs/cgroup/freezer", "freezer.state", "FROZEN", "THAWED"),
        false => ("/sys/fs/cgroup", "cgroup.freeze", "1", "0"),
    };
    let group = std::path::Path::new(root).join(name);
    std::fs::create_dir(&group).unwrap();
    std::fs::write(group.join("cgroup.procs"), &pid).unwrap();
    std::fs::write(group.join(file), frozen).unwrap();
    let ran = crate::cli::run(&["threads", &pid]);
    std::fs::write(group.join(file), thawed).unwrap();
    drop(child);
    std::fs::remove_dir(group).unwrap();
    assert_has(&ran.err, &["from outside, as no answer in 5s"]);
    assert_has(&ran.out, &["plain::main"]);
}
