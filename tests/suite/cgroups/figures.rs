//! The figures of a cgroup are the service's own, and rules judge what can get it killed.

use super::*;

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn a_mapped_file_that_fills_the_cgroup_is_no_leak() {
    // The rule on descriptors is checked after the one on memory, so its dump shows that both were checked.
    let host = crowded("nothing", 0).set("DUMP_WHEN", "rss > 50%; fds > 50");
    let mut service = Limited::start(host, Cgroup::with_limit(64 * MIB));
    service.child.ask("map_file 48");
    service.child.ask("open 100");
    service.child.wait_for("wrote ");
    assert!(!service.child.log().contains("rule rss"), "{}", service.child.log());
    service.child.ask(&format!("keep {}", 34 * KIB));
    service.child.wait_for("rule rss > 50% at 3");
}

#[test]
#[ignore = "needs root and a memory cgroup to write to"]
fn a_sidecar_with_its_own_cgroup_namespace_gives_the_limit_of_the_service_or_none() {
    let (sidecar, group) = (Cgroup::with_limit(500 * MIB), Cgroup::with_limit(300 * MIB));
    let limit_seen = |service: &Limited| {
        let (program, pid) = (env!("CARGO_BIN_EXE_sigdump"), service.child.pid().to_string());
        let script = in_container(&sidecar);
        let printed = output(Command::new("sh").args(["-ec", &script, program, "--json", "memory", &pid]));
        serde_json::from_str::<serde_json::Value>(&printed).unwrap()["cgroup"]["limit_bytes"].as_u64()
    };
    let host = || crowded("nothing", 0).set("ENABLED", "false");
    let contained = Limited { child: unshared(host(), &[], &in_container(&group)).start(), group };
    assert_eq!(limit_seen(&contained), Some(300 * MIB));
    // This service has only the machine's mount. The sidecar cannot tell the way from there to its group.
    let seen = limit_seen(&Limited::start(host(), Cgroup::with_limit(300 * MIB)));
    assert!(seen.is_none_or(|limit| limit == 300 * MIB), "{seen:?}");
}

/// A script that runs its arguments as a container would: its group is the root of the only mount that it has.
fn in_container(group: &Cgroup) -> String {
    let (kind, options, mount) = match group.0.join("memory.max").exists() {
        true => ("cgroup2", "rw", "/sys/fs/cgroup"),
        false => ("cgroup", "memory", "/sys/fs/cgroup/memory"),
    };
    let inner = format!(r#"umount -l {mount}; mount -t {kind} -o {options} none {mount}; exec "$0" "$@""#);
    let join = format!("echo $$ > {}/cgroup.procs", group.0.display());
    format!(r#"{join}; exec unshare --cgroup --mount sh -ec '{inner}' "$0" "$@""#)
}
