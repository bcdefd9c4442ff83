//! The memory figures, CPU quota and throttling of a process's control group, v1 or v2.

use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs_core::ProcessCGroups;
use procfs_core::process::MountInfo;

use super::process::{Process, own, read_text};

/// v1 shows "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

/// Figures for the nearest group that counts memory, which may hold other processes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Memory {
    pub(crate) version: u8,
    pub(crate) usage_bytes: u64,
    /// The lowest limit of the group and its ancestors. `memory.high`, above which the kernel
    /// slows the group to a crawl, counts as one.
    pub(crate) limit_bytes: Option<u64>,
    pub(crate) peak_bytes: Option<u64>,
    pub(crate) anon_bytes: Option<u64>,
    pub(crate) file_bytes: Option<u64>,
    pub(crate) oom_kills: Option<u64>,
    /// The least room under any limit, counting idle page cache as room.
    pub(crate) headroom: Option<u64>,
}

pub(crate) fn memory(process: Process) -> Option<Memory> {
    Group::of(process, "memory")?.memory()
}

/// The group's CPU quota, in cores.
pub(crate) fn cpu_quota() -> Option<f64> {
    Group::of(Process::THIS, "cpu")?.cpu_quota()
}

/// The figures of the group that has the lowest CPU quota.
#[derive(Debug, PartialEq)]
pub(crate) struct Throttling {
    pub(crate) quota: f64,
    pub(crate) periods: u64,
    pub(crate) throttled_periods: u64,
    pub(crate) throttled: Duration,
}

pub(crate) fn throttling(process: Process) -> Option<Throttling> {
    Group::of(process, "cpu")?.throttling()
}

struct Group {
    v1: bool,
    mount: PathBuf,
    directory: PathBuf,
}

impl Group {
    /// The kernel names any process's group as we would see it, so our mounts lead there.
    fn of(process: Process, controller: &str) -> Option<Self> {
        Self::find(controller, &process.parse("cgroup")?, &read_text(own("mountinfo")).ok()?)
    }

    /// On a hybrid system a controller that has a v1 line is on v1.
    fn find(controller: &str, memberships: &ProcessCGroups, mounts: &str) -> Option<Self> {
        let groups = || memberships.0.iter();
        let group = groups()
            .find(|group| group.controllers.iter().any(|name| name == controller))
            .or_else(|| groups().find(|group| group.controllers.is_empty()))?;
        let v1 = !group.controllers.is_empty();
        // Line by line: a machine may have thousands of mounts, and one odd line must not hide ours.
        mounts.lines().filter(|line| line.contains("cgroup")).find_map(|line| {
            let found = MountInfo::from_line(line).ok()?;
            let fits = match found.fs_type.as_str() {
                "cgroup" => v1 && found.super_options.contains_key(controller),
                kind => !v1 && kind == "cgroup2",
            };
            let unescape = |field: &str| PathBuf::from(field.replace("\\040", " ").replace("\\134", "\\"));
            let (root, mount) = (unescape(&found.root), unescape(found.mount_point.to_str()?));
            let directory = mount.join(Path::new(&group.pathname).strip_prefix(root).ok()?);
            fits.then_some(Self { v1, mount, directory })
        })
    }

    /// The group, then each ancestor that we can see.
    fn levels(&self) -> impl Iterator<Item = &Path> {
        self.directory.ancestors().take_while(|level| level.starts_with(&self.mount))
    }

    fn memory(&self) -> Option<Memory> {
        let name = |v1: &'static str, v2: &'static str| if self.v1 { v1 } else { v2 };
        let usage = |level: &Path| number(level, name("memory.usage_in_bytes", "memory.current"));
        // On v2 a group has no memory files unless its parent hands the controller down.
        let (own, usage_bytes) = self.levels().find_map(|level| Some((level, usage(level)?)))?;
        let files: &[&str] =
            if self.v1 { &["memory.limit_in_bytes"] } else { &["memory.max", "memory.high"] };
        let mut limits: Vec<(&Path, u64)> = self
            .levels()
            .filter_map(|level| Some((level, files.iter().filter_map(|file| number(level, file)).min()?)))
            .collect();
        // v1 also tells of limits above the mount.
        limits.extend(keyed(own, "memory.stat", "hierarchical_memory_limit").map(|limit| (own, limit)));
        limits.retain(|(_, limit)| *limit < UNLIMITED);
        let room = |&(level, limit): &(&Path, u64)| {
            let idle = keyed(level, "memory.stat", name("total_inactive_file", "inactive_file")).unwrap_or(0);
            Some(limit.saturating_sub(usage(level)?.saturating_sub(idle)))
        };
        Some(Memory {
            version: if self.v1 { 1 } else { 2 },
            usage_bytes,
            limit_bytes: limits.iter().map(|(_, limit)| *limit).min(),
            peak_bytes: number(own, name("memory.max_usage_in_bytes", "memory.peak")),
            anon_bytes: keyed(own, "memory.stat", name("total_rss", "anon")),
            file_bytes: keyed(own, "memory.stat", name("total_cache", "file")),
            oom_kills: keyed(own, name("memory.oom_control", "memory.events"), "oom_kill"),
            headroom: limits.iter().filter_map(room).min(),
        })
    }

    fn cpu_quota(&self) -> Option<f64> {
        self.lowest_cpu_quota().map(|(_, quota)| quota)
    }

    fn throttling(&self) -> Option<Throttling> {
        let (level, quota) = self.lowest_cpu_quota()?;
        let figure = |key: &str| keyed(level, "cpu.stat", key);
        let throttled = match self.v1 {
            true => Duration::from_nanos(figure("throttled_time")?),
            false => Duration::from_micros(figure("throttled_usec")?),
        };
        let (periods, throttled_periods) = (figure("nr_periods")?, figure("nr_throttled")?);
        Some(Throttling { quota, periods, throttled_periods, throttled })
    }

    fn lowest_cpu_quota(&self) -> Option<(&Path, f64)> {
        let quota = |level: &Path| {
            let (quota, period): (u64, u64) = if self.v1 {
                (number(level, "cpu.cfs_quota_us")?, number(level, "cpu.cfs_period_us")?)
            } else {
                let text = read_text(level.join("cpu.max")).ok()?;
                let (quota, period) = text.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            };
            (period > 0).then(|| quota as f64 / period as f64)
        };
        self.levels().filter_map(|level| Some((level, quota(level)?))).min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

fn number(directory: &Path, file: &str) -> Option<u64> {
    read_text(directory.join(file)).ok()?.trim().parse().ok()
}

fn keyed(directory: &Path, file: &str, key: &str) -> Option<u64> {
    let text = read_text(directory.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use procfs_core::FromRead;

    use super::*;

    fn find(memberships: &str, mounts: &str) -> Option<Group> {
        Group::find("memory", &ProcessCGroups::from_read(memberships.as_bytes()).unwrap(), mounts)
    }

    fn tree(files: &[(&str, &str)]) -> (tempfile::TempDir, String) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let at = root.path().display();
        let mounts = format!(
            "an odd cgroup line\n40 36 0:36 /docker/x {at}/v1 rw shared:1 - cgroup cgroup rw,cpu,memory\n46 36 0:42 / {at}/v\\0402 rw - cgroup2 cgroup2 rw\n"
        );
        (root, mounts)
    }

    #[test]
    fn v2_takes_the_lowest_limit_of_the_ancestors() {
        let (_root, mounts) = tree(&[
            ("v 2/pod/memory.max", "1000\n"),
            ("v 2/pod/memory.current", "900\n"),
            ("v 2/pod/memory.stat", "inactive_file 50\n"),
            ("v 2/pod/cpu.max", "50000 100000\n"),
            ("v 2/pod/cpu.stat", "usage_usec 9\nnr_periods 40\nnr_throttled 30\nthrottled_usec 2000000\n"),
            ("v 2/pod/app/cpu.max", "max 100000\n"),
            ("v 2/pod/app/memory.max", "max\n"),
            ("v 2/pod/app/memory.current", "400\n"),
            ("v 2/pod/app/memory.stat", "anon_thp 1\nanon 300\nfile 100\n"),
            ("v 2/pod/app/memory.events", "oom 3\noom_kill 2\n"),
        ]);
        let group = find("0::/pod/app\n", &mounts).unwrap();
        let expected = Memory {
            version: 2,
            usage_bytes: 400,
            limit_bytes: Some(1000),
            peak_bytes: None,
            anon_bytes: Some(300),
            file_bytes: Some(100),
            oom_kills: Some(2),
            headroom: Some(150),
        };
        assert_eq!(group.memory(), Some(expected));
        assert_eq!(group.cpu_quota(), Some(0.5));
        let throttled = Duration::from_secs(2);
        assert_eq!(
            group.throttling(),
            Some(Throttling { quota: 0.5, periods: 40, throttled_periods: 30, throttled })
        );
    }

    #[test]
    fn a_v2_leaf_without_the_controller_has_its_parents_figures() {
        let (_root, mounts) = tree(&[
            ("v 2/pod/memory.max", "1000\n"),
            ("v 2/pod/memory.current", "900\n"),
            ("v 2/pod/app/cgroup.procs", "1\n"),
        ]);
        let found = find("0::/pod/app\n", &mounts).unwrap().memory().unwrap();
        assert_eq!((found.usage_bytes, found.limit_bytes, found.headroom), (900, Some(1000), Some(100)));
    }

    #[test]
    fn memory_high_is_a_limit() {
        for max in ["max\n", "1000\n"] {
            let (_root, mounts) = tree(&[
                ("v 2/app/memory.max", max),
                ("v 2/app/memory.high", "600\n"),
                ("v 2/app/memory.current", "400\n"),
            ]);
            let found = find("0::/app\n", &mounts).unwrap().memory().unwrap();
            assert_eq!((found.limit_bytes, found.headroom), (Some(600), Some(200)));
        }
    }

    #[test]
    fn hybrid_prefers_v1_and_unlimited_is_left_out() {
        let (_root, mounts) = tree(&[
            ("v1/memory.limit_in_bytes", "9223372036854771712\n"),
            ("v1/memory.usage_in_bytes", "700\n"),
            ("v1/cpu.cfs_quota_us", "-1\n"),
            ("v1/cpu.cfs_period_us", "100000\n"),
            ("v 2/memory.current", "1\n"),
        ]);
        let group = find("4:cpu,memory:/docker/x\n0::/\n", &mounts).unwrap();
        assert_eq!(group.memory(), Some(Memory { version: 1, usage_bytes: 700, ..Memory::default() }));
        assert_eq!(group.cpu_quota(), None);
        assert!(find("", &mounts).is_none());
    }
}
