//! `SIGDUMP_WATCH`, the one setting for production.

use std::os::unix::process::CommandExt;

use crate::common::*;

fn rules(child: &Child) -> Vec<String> {
    child.wait_for("writes dumps to");
    child.log().lines().filter_map(|line| Some(line.split_once("watching: ")?.1.to_owned())).collect()
}

#[test]
#[allow(unsafe_code)]
fn it_keeps_the_past_and_dumps_near_the_limit_on_descriptors() {
    let mut host = Host::new("stalls").set("WATCH", "true");
    let limit = || {
        // SAFETY: the call only reads the limit.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 200, rlim_max: 200 }) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { host.command.pre_exec(limit) };
    let mut child = host.start();
    let [memory, descriptors, cpu, stalls] = &rules(&child)[..] else { panic!("{}", child.log()) };
    assert!(memory.starts_with("rss > ") && memory.ends_with("snapshot"), "{memory}");
    assert!(
        descriptors.starts_with("fds > 80% ") && cpu.starts_with("cpu > 90% for 10s"),
        "{descriptors}, {cpu}"
    );
    assert!(cpu.ends_with("do recent"), "{cpu}");
    assert_eq!(stalls, "stalled for 5s cooldown 5m max 3/h do snapshot");
    assert_eq!(child.ask("recent")["status"], "Finished");
    child.ask("open 170");
    assert_has(&child.wait_for_snapshot(1)["trigger"], &["rule fds > 80% at 1", "% of 200"]);
}

#[test]
fn it_writes_a_snapshot_on_panic() {
    let mut child = Host::new("stalls").set("WATCH", "on").start();
    child.send("panic");
    assert_has(&child.wait_for_snapshot(1)["trigger"], &["panic in thread"]);
}

#[test]
fn what_is_set_by_its_own_name_wins() {
    let host = || Host::new("stalls").set("WATCH", "true");
    let child = host().set("RECENT", "off").set("DUMP_WHEN", "fds > 5000; threads > 900").start();
    let conditions = Vec::from_iter(rules(&child).iter().map(|rule| rule[..7].to_owned()));
    assert_eq!(conditions[..2], ["fds > 5", "threads"]);
    assert_eq!(conditions.len(), 5);
    assert!(rules(&child)[3].ends_with("do profile:cpu") && !child.log().contains("keeping the last"));
    let child = host().set("DUMP_WHEN", "none").start();
    assert!(rules(&child).is_empty() && child.log().contains("keeping the last 1m"), "{}", child.log());
}
