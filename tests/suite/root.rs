//! Containers made of real namespaces and cgroups: pid 1, small disks, no `/proc`, memory limits.
//! These need root.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::common::*;

/// `host`, run by `script` in namespaces of its own. There, `$0` is the program.
pub(crate) fn unshared(mut host: Host, namespaces: &[&str], script: &str) -> Host {
    let mut command = Command::new("unshare");
    command
        .args(namespaces)
        .args(["--mount", "sh", "-ec", script])
        .arg(&host.executable)
        .args(host.command.get_args());
    command
        .current_dir(host.home.path())
        .envs(host.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    host.command = command;
    host
}

#[test]
#[ignore = "needs root"]
fn processes_that_are_all_pid_1_share_a_directory() {
    let shared = tempfile::tempdir().unwrap();
    let start = || {
        let host = Host::new("state").dir(shared.path()).set("STACKS", "off").set("HISTORY_SIZE", "1000");
        unshared(host, &["--pid", "--kill-child", "--mount-proc"], "exec \"$0\"").start()
    };
    let mut children = [start(), start()];
    children[0].ask("start cpu 200");
    children.iter_mut().for_each(|child| child.send("burst 100"));
    children.iter_mut().for_each(|child| _ = child.reply());
    assert_eq!(children[0].files("Z-1.json").len(), 200);
    let [doomed, mut other] = children;
    assert_has(other.ask("history"), &["Running"]);
    drop(doomed);
    eventually("the profile to read as failed", || {
        other.ask("history").to_string().contains("Failed").then_some(())
    });
}

#[test]
#[ignore = "needs root"]
fn a_small_disk_is_never_filled_and_a_full_one_costs_no_earlier_dump() {
    let mut child =
        unshared(Host::new("state"), &[], "mkdir dumps; mount -t tmpfs -o size=4m none dumps; exec \"$0\"")
            .start();
    child.dumps = format!("/proc/{}/root{}", child.pid(), child.dumps.display()).into();
    // One goes into the snapshot itself, and the other into a file of its own.
    child.ask("add megabytes more_megabytes");
    assert_has(
        child.ask("snapshot"),
        &["Finished", "the disk is nearly full", "too large for the free space"],
    );

    let filler = child.dumps.join("filler");
    assert!(fs::write(&filler, vec![0; 5 << 20]).is_err());
    assert_has(child.ask("snapshot"), &["the disk is nearly full"]);
    assert_has(child.ask("profile cpu 0.1"), &["the disk is nearly full"]);
    fs::remove_file(filler).unwrap();
    assert_eq!(child.files("").len(), 1);
    assert_eq!(child.ask("profile cpu 0.1")["status"], "Finished");
}

#[test]
#[ignore = "needs root"]
fn without_proc_it_leaves_out_what_it_cannot_measure() {
    let mut child =
        unshared(Host::new("plain").args(["1"]), &[], "mount -t tmpfs none /proc; exec \"$0\" \"$@\"")
            .start();
    let snapshot = child.snapshot();
    assert_eq!(
        (snapshot.get("threads"), snapshot["memory"].get("rss_bytes"), &snapshot["state"]["nodes"][0]),
        (None, None, &"a1".into())
    );
    assert_has(&snapshot["notes"], &["/proc/self/task"]);
    assert_has(child.ask("profile wall 1"), &["/proc/self/task"]);
    let profile = child.profile("cpu", 1.0);
    assert!(profile.under("busy_loop") > 0.0 && profile.message().contains("/proc/self/task"), "{profile:?}");
}

#[test]
#[ignore = "needs root"]
fn a_share_of_a_limit_that_does_not_exist_is_refused_with_a_right_rule() {
    let host = Host::new("plain").set("DUMP_WHEN", "rss > 80%");
    let mut child = unshared(host, &[], "mount -t tmpfs none /sys/fs/cgroup; exec \"$0\"").spawn();
    assert!(!child.wait().success());
    assert_has(child.log(), &["SIGDUMP_DUMP_WHEN", "no memory limit", "rss > 2GiB"]);
}

/// A cgroup under our own.
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    pub(crate) fn with_limit(bytes: u64) -> Self {
        Self::new("memory", ["memory.limit_in_bytes", "memory.max"], bytes)
    }

    /// `files` hold the limit on v1 and on v2.
    pub(crate) fn new(controller: &str, files: [&str; 2], value: u64) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let v1 = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|name| name == controller)
                .then(|| (format!("{controller}{path}"), files[0]))
        });
        let (path, limit) = v1.unwrap_or_else(|| (own.trim().trim_start_matches("0::").to_owned(), files[1]));
        let name = format!("sigdump-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let group = Self(format!("/sys/fs/cgroup/{path}/{name}").into());
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(limit), value.to_string()).unwrap();
        group
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn a_leak_is_named_before_the_limit_is_reached_and_debug_information_fits_in_what_is_left() {
    // The leak reaches the limit in a few seconds, and a debug build needs a core to name it by then.
    run_alone();
    let group = Cgroup::with_limit(300 << 20);
    let host = Host::debug("heap").set("DUMP_WHEN", "rss > 50%");
    let mut child =
        unshared(host, &[], &format!("echo $$ > {}/cgroup.procs; exec \"$0\"", group.0.display())).start();
    child.ask("leak");
    let (profile, snapshot) = (child.wait_for_profile(1), child.wait_for_snapshot(1));
    assert!(profile.percent("leak_a_megabyte") > 90.0, "{profile:?}");
    assert_has(&snapshot["threads"], &["hosts/src/lib.rs"]);
    assert_has(&snapshot["trigger"], &["rule rss > 50% at 1", "% of 300.0 MiB"]);
    assert_eq!(
        [&snapshot["memory"]["cgroup"]["limit_bytes"], &snapshot["memory"]["cgroup"]["oom_kills"]],
        [300 << 20, 0]
    );
}
