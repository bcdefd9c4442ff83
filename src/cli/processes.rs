//! Other processes, as Linux's `/proc` shows them.

use std::collections::BTreeSet;
use std::fs;

use crate::sys::process::read_text;
use crate::wire::control::NAME_PREFIX;

#[derive(Clone)]
pub(super) struct Process {
    pub(super) pid: i32,
    /// Its pid in its own pid namespace.
    pub(super) inner_pid: i32,
    pub(super) parent: i32,
    pub(super) name: String,
    pub(super) is_stopped: bool,
    pub(super) has_exited: bool,
}

impl Process {
    /// A thread's id gives its process.
    pub(super) fn read(pid: i32) -> Option<Self> {
        let status = read_text(format!("/proc/{pid}/status")).ok()?;
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let number = |name: &str| field(name)?.split_whitespace().last()?.parse::<i32>().ok();
        let (pid, state) = (number("Tgid:")?, field("State:")?);
        Some(Self {
            pid,
            inner_pid: number("NStgid:").unwrap_or(pid),
            parent: number("PPid:")?,
            name: field("Name:")?.to_owned(),
            is_stopped: state.starts_with(['T', 't']),
            has_exited: state.starts_with(['Z', 'X']) && number("Threads:")? <= 1,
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
        let table = read_text(format!("/proc/{}/net/unix", self.pid)).unwrap_or_default();
        let names = table.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name);
        names.filter(|name| name.starts_with(NAME_PREFIX)).map(str::to_owned).collect()
    }

    /// Those of `sockets` whose names say that they are this process's.
    pub(super) fn claims(&self, sockets: &BTreeSet<String>) -> Vec<String> {
        let start = format!("{NAME_PREFIX}{}.", self.inner_pid);
        sockets.iter().filter(|name| name.starts_with(&start)).cloned().collect()
    }
}

fn network_of(process: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/net/unix"))
        .ok()
        .map(|found| std::os::unix::fs::MetadataExt::ino(&found))
}

/// The living descendants of this process, but for `strangers` and theirs.
pub(super) fn descendants(strangers: &[Process]) -> Vec<Process> {
    let mut others = Process::all();
    others.retain(|process| strangers.iter().all(|stranger| stranger.pid != process.pid));
    let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            found.extend((!child.has_exited).then_some(child));
        }
    }
    found
}
