//! Dumps under the limits of real cgroups, v1 or v2. These need root.

mod cpu;
mod figures;
mod leftovers;
mod memory;

use std::fs;
use std::process::{Command, Output};

use crate::common::*;
use crate::root::{Cgroup, unshared};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// A running service in a cgroup of its own. The service ends before the group is removed.
struct Limited {
    child: Child,
    group: Cgroup,
}

impl Limited {
    fn start(host: Host, group: Cgroup) -> Self {
        let script = format!("echo $$ > {}/cgroup.procs; exec \"$0\" \"$@\"", group.0.display());
        Self { child: unshared(host, &[], &script).start(), group }
    }

    /// With a memory limit that is out of reach.
    fn with_memory(host: Host) -> Self {
        Self::start(host, Cgroup::with_limit(4096 * MIB))
    }

    /// The first of these files that the group has: v1's, or v2's.
    fn file(&self, names: [&str; 2]) -> std::path::PathBuf {
        names.map(|name| self.group.0.join(name)).into_iter().find(|path| path.exists()).unwrap()
    }

    /// The bytes that the group cannot do without.
    fn needed(&self) -> u64 {
        // Either empties the caches, and the kernel's batches of charged pages. v2 fails once nothing is left.
        _ = fs::write(self.file(["memory.force_empty", "memory.reclaim"]), "1G");
        self.usage()
    }

    fn usage(&self) -> u64 {
        fs::read_to_string(self.file(["memory.usage_in_bytes", "memory.current"]))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    fn limit_memory(&self, bytes: u64) {
        fs::write(self.file(["memory.limit_in_bytes", "memory.max"]), bytes.to_string()).unwrap();
    }

    fn leave_spare(&self, bytes: u64) {
        self.limit_memory(self.needed() + bytes);
    }

    /// A figure from a file of keys and values.
    fn figure(&self, files: [&str; 2], key: &str) -> u64 {
        let text = fs::read_to_string(self.file(files)).unwrap();
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()).unwrap()
    }

    fn kills(&self) -> u64 {
        self.figure(["memory.oom_control", "memory.events"], "oom_kill")
    }

    /// Runs the command on the service, from outside its group.
    fn command(&self, verb: &str, options: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sigdump"));
        command.current_dir(self.child.home.path()).env("TMPDIR", self.child.home.path());
        command.args([verb, &self.child.pid().to_string()]).args(options).output().unwrap()
    }
}

/// The service with `count` of `thing`.
fn crowded(thing: &str, count: u64) -> Host {
    let host = if thing == "debug information" { Host::full_debug("crowded") } else { Host::new("crowded") };
    host.args([thing, &count.to_string()]).set("DURATION", "300ms").set("MAX_DURATION", "1s")
}
