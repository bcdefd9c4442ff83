//! Other processes, as Linux's `/proc` shows them.

use std::collections::BTreeSet;
use std::fs;

use procfs_core::FromRead;
use procfs_core::net::UnixNetEntries;
use procfs_core::process::{Stat, Status};

use crate::sys::living_thread;
use crate::sys::process::read_text;
use crate::wire::control::NAME_PREFIX;

#[derive(Clone)]
pub(super) struct OtherProcess {
    pub(super) pid: i32,
    /// The process's pid in its own pid namespace.
    pub(super) inner_pid: i32,
    pub(super) parent: i32,
    pub(super) name: String,
    pub(super) is_stopped: bool,
    pub(super) has_exited: bool,
}

impl OtherProcess {
    /// A thread's id gives its process.
    pub(super) fn read(pid: i32) -> Option<Self> {
        // `status` alone has the ids. Its parser cuts a name at a colon, and fails in some sandboxes.
        let (stat, status) = (parse::<Stat>(pid, "stat")?, parse::<Status>(pid, "status"));
        let pid = status.as_ref().map_or(pid, |status| status.tgid);
        let living =
            (stat.state == 'Z').then(|| parse::<Stat>(living_thread::in_place_of_main(pid)?, "stat"));
        Some(Self {
            pid,
            inner_pid: status.and_then(|status| status.nstgid?.pop()).unwrap_or(pid),
            parent: stat.ppid,
            name: stat.comm,
            is_stopped: matches!(living.flatten().map_or(stat.state, |thread| thread.state), 'T' | 't'),
            has_exited: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
        })
    }

    pub(super) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// What tells its network namespace from others. Unlike `ns/net`, anyone may look at this.
    pub(super) fn network(&self) -> Option<u64> {
        network_of(&self.pid.to_string())
    }

    pub(super) fn shares_our_network(&self) -> bool {
        self.network() == network_of("self")
    }

    /// The names of all control sockets in its network namespace.
    pub(super) fn visible_sockets(&self) -> BTreeSet<String> {
        control_sockets(&self.pid.to_string())
    }

    /// The `sockets` whose names say that they belong to this process.
    pub(super) fn claims(&self, sockets: &BTreeSet<String>) -> Vec<String> {
        let start = format!("{NAME_PREFIX}{}.", self.inner_pid);
        sockets.iter().filter(|name| name.starts_with(&start)).cloned().collect()
    }
}

/// A process's name need not be UTF-8, which the parsers require.
fn parse<T: FromRead>(pid: i32, file: &str) -> Option<T> {
    T::from_read(read_text(format!("/proc/{pid}/{file}")).ok()?.as_bytes()).ok()
}

/// The names of the control sockets in the network namespace of a pid, or of `self`.
pub(super) fn control_sockets(process: &str) -> BTreeSet<String> {
    let table = read_text(living_thread::path(process, "net/unix")).unwrap_or_default();
    // A line at a time, under an empty heading: any socket with a newline in its name spoils the table.
    let name = |line: &str| {
        let path = UnixNetEntries::from_read(format!("\n{line}").as_bytes()).ok()?.0.pop()?.path?;
        Some(path.to_str()?.strip_prefix('@').filter(|name| name.starts_with(NAME_PREFIX))?.to_owned())
    };
    table.lines().filter(|line| line.contains(NAME_PREFIX)).filter_map(name).collect()
}

fn network_of(process: &str) -> Option<u64> {
    fs::metadata(living_thread::path(process, "net/unix"))
        .ok()
        .map(|found| std::os::unix::fs::MetadataExt::ino(&found))
}

/// The living descendants of this process, but for `earlier_children` and theirs.
pub(super) fn descendants(earlier_children: &[OtherProcess]) -> Vec<OtherProcess> {
    let mut others = OtherProcess::all();
    others.retain(|process| earlier_children.iter().all(|earlier| earlier.pid != process.pid));
    let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            found.extend((!child.has_exited).then_some(child));
        }
    }
    found
}
