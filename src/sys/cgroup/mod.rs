//! The memory figures, CPU quota and throttling of a process's control group, v1 or v2.

#[cfg(native)]
mod gauge;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use procfs_core::ProcessCGroups;
use procfs_core::process::MountInfo;

#[cfg(native)]
pub(crate) use self::gauge::MemoryGauge;
use super::process::{Process, own};

/// No file of a cgroup that we read is longer.
const MOST_FILE_BYTES: u64 = 64 << 10;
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
    /// The least room under any limit, counting what the kernel can reclaim as room.
    pub(crate) headroom: Option<u64>,
}

pub(crate) fn memory(process: Process) -> Option<Memory> {
    Group::of(process, "memory")?.memory()
}

/// The group's CPU quota, in cores.
pub(crate) fn cpu_quota() -> Option<f64> {
    Some(throttling(Process::THIS)?.quota)
}

/// The figures of the group that has the lowest CPU quota.
#[derive(Debug, PartialEq)]
pub(crate) struct Throttling {
    /// The quota, in cores.
    pub(crate) quota: f64,
    pub(crate) period: Duration,
    pub(crate) periods: u64,
    pub(crate) throttled_periods: u64,
    pub(crate) throttled: Duration,
    /// The CPU time of all its processes. v1 tells it only where `cpuacct` is mounted with `cpu`.
    pub(crate) used: Option<Duration>,
}

pub(crate) fn throttling(process: Process) -> Option<Throttling> {
    Quota::of(process)?.throttling()
}

/// The group that has the lowest CPU quota. Finding it costs far more than reading its figures.
pub(super) struct Quota {
    v1: bool,
    directory: PathBuf,
}

impl Quota {
    pub(super) fn of(process: Process) -> Option<Self> {
        Group::of(process, "cpu")?.lowest_quota()
    }

    /// The cores that the group may use, and the period in which the kernel counts them.
    fn limit(&self) -> Option<(f64, Duration)> {
        let (quota, period): (u64, u64) = if self.v1 {
            (number(&self.directory, "cpu.cfs_quota_us")?, number(&self.directory, "cpu.cfs_period_us")?)
        } else {
            let text = read(&self.directory, "cpu.max");
            let (quota, period) = text.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        };
        (quota > 0 && period > 0).then(|| (quota as f64 / period as f64, Duration::from_micros(period)))
    }

    pub(super) fn throttling(&self) -> Option<Throttling> {
        let ((quota, period), stat) = (self.limit()?, read(&self.directory, "cpu.stat"));
        let (throttled, used) = if self.v1 {
            let used = number(&self.directory, "cpuacct.usage");
            (Duration::from_nanos(keyed(&stat, "throttled_time")?), used.map(Duration::from_nanos))
        } else {
            let used = keyed(&stat, "usage_usec");
            (Duration::from_micros(keyed(&stat, "throttled_usec")?), used.map(Duration::from_micros))
        };
        let (periods, throttled_periods) = (keyed(&stat, "nr_periods")?, keyed(&stat, "nr_throttled")?);
        Some(Throttling { quota, period, periods, throttled_periods, throttled, used })
    }
}

struct Group {
    v1: bool,
    mount: PathBuf,
    directory: PathBuf,
}

impl Group {
    /// The kernel gives a process's group, and the root of each mount, relative to the reader's cgroup
    /// namespace. A group outside that namespace begins with `/..`, and our mounts may not reach it
    /// (<https://man7.org/linux/man-pages/man7/cgroup_namespaces.7.html>). The process's own mounts may.
    fn of(process: Process, controller: &str) -> Option<Self> {
        let memberships = process.parse("cgroup")?;
        // Line by line: a machine may have thousands of mounts.
        let among = |mountinfo: String, root: &str| {
            let lines = BufReader::new(File::open(mountinfo).ok()?).split(b'\n').map_while(Result::ok);
            Self::find(controller, &memberships, lines.filter_map(|line| String::from_utf8(line).ok()), root)
        };
        among(own("mountinfo"), "").or_else(|| {
            (!process.is_this()).then(|| among(process.file("mountinfo"), &process.file("root")))?
        })
    }

    /// `mounts` are lines of `mountinfo`, whose mount points lie below the directory `below`.
    fn find(
        controller: &str,
        memberships: &ProcessCGroups,
        mounts: impl Iterator<Item = String>,
        below: &str,
    ) -> Option<Self> {
        // On a hybrid system a controller that has a v1 line is on v1.
        let groups = || memberships.0.iter();
        let group = groups()
            .find(|group| group.controllers.iter().any(|name| name == controller))
            .or_else(|| groups().find(|group| group.controllers.is_empty()))?;
        let v1 = !group.controllers.is_empty();
        mounts.filter(|line| line.contains("cgroup")).find_map(|line| {
            let found = MountInfo::from_line(&line).ok()?;
            let fits = match found.fs_type.as_str() {
                "cgroup" => v1 && found.super_options.contains_key(controller),
                kind => !v1 && kind == "cgroup2",
            };
            let unescape = |field: &str| field.replace("\\040", " ").replace("\\134", "\\");
            let mount = PathBuf::from(format!("{below}{}", unescape(found.mount_point.to_str()?)));
            let inside = Path::new(&group.pathname).strip_prefix(unescape(&found.root)).ok()?;
            let is_reached = inside.components().all(|part| part != Component::ParentDir);
            (fits && is_reached).then(|| Self { v1, directory: mount.join(inside), mount })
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
        let stat = read(own, "memory.stat");
        // cgroup v1 also reports limits that are set above the mount.
        limits.extend(keyed(&stat, "hierarchical_memory_limit").map(|limit| (own, limit)));
        limits.retain(|(_, limit)| *limit < UNLIMITED);
        let room = |&(level, limit): &(&Path, u64)| {
            let reclaimable = if level == own {
                reclaimable(self.v1, &stat)
            } else {
                reclaimable(self.v1, &read(level, "memory.stat"))
            };
            Some(limit.saturating_sub(usage(level)?.saturating_sub(reclaimable)))
        };
        Some(Memory {
            version: if self.v1 { 1 } else { 2 },
            usage_bytes,
            limit_bytes: limits.iter().map(|(_, limit)| *limit).min(),
            peak_bytes: number(own, name("memory.max_usage_in_bytes", "memory.peak")),
            anon_bytes: keyed(&stat, name("total_rss", "anon")),
            file_bytes: keyed(&stat, name("total_cache", "file")),
            oom_kills: keyed(&read(own, name("memory.oom_control", "memory.events")), "oom_kill"),
            headroom: limits.iter().filter_map(room).min(),
        })
    }

    fn lowest_quota(&self) -> Option<Quota> {
        let levels = self.levels().map(|level| Quota { v1: self.v1, directory: level.to_owned() });
        let limited = levels.filter_map(|level| Some((level.limit()?.0, level)));
        limited.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, level)| level)
    }
}

/// The kernel reclaims caches before it kills. Those in use count by half, as the host needs them too.
/// `stat` is the text of `memory.stat`. Safe in a signal handler.
fn reclaimable(v1: bool, stat: &str) -> u64 {
    let keys = match v1 {
        true => ["total_inactive_file", "total_active_file", "total_slab_reclaimable"],
        false => ["inactive_file", "active_file", "slab_reclaimable"],
    };
    let [idle, in_use, slab] = keys.map(|key| keyed(stat, key).unwrap_or(0));
    idle.saturating_add(in_use / 2 + slab / 2)
}

/// Empty if it cannot be read. Another process's mounts could lead to a pipe, or to a file without an end.
fn read(directory: &Path, file: &str) -> String {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(directory.join(file));
    let mut text = String::new();
    opened
        .and_then(|file| file.take(MOST_FILE_BYTES).read_to_string(&mut text))
        .map(|_| text)
        .unwrap_or_default()
}

fn number(directory: &Path, file: &str) -> Option<u64> {
    read(directory, file).trim().parse().ok()
}

fn keyed(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use procfs_core::FromRead;

    use super::*;

    fn find(memberships: &str, mounts: &str) -> Option<Group> {
        let memberships = ProcessCGroups::from_read(memberships.as_bytes()).unwrap();
        Group::find("memory", &memberships, mounts.lines().map(str::to_owned), "")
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
        let expected = Throttling {
            quota: 0.5,
            period: Duration::from_millis(100),
            periods: 40,
            throttled_periods: 30,
            throttled: Duration::from_secs(2),
            used: Some(Duration::from_micros(9)),
        };
        assert_eq!(group.lowest_quota().unwrap().throttling(), Some(expected));
    }

    #[test]
    fn a_group_outside_our_namespace_does_not_get_our_figures() {
        let (_root, mounts) = tree(&[("v 2/memory.max", "1000\n"), ("v 2/memory.current", "900\n")]);
        assert!(find("0::/../shop\n", &mounts).is_none());
        let its_own = mounts.replace("0:42 / ", "0:42 /../shop ");
        assert_eq!(find("0::/../shop\n", &its_own).unwrap().memory().unwrap().limit_bytes, Some(1000));
    }

    #[test]
    fn a_group_that_is_full_of_caches_has_room() {
        let (_root, mounts) = tree(&[
            ("v 2/memory.max", "1000\n"),
            ("v 2/memory.current", "1000\n"),
            ("v 2/memory.stat", "inactive_file 10\nactive_file 600\nslab_reclaimable 200\n"),
        ]);
        assert_eq!(find("0::/\n", &mounts).unwrap().memory().unwrap().headroom, Some(410));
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
        assert!(group.lowest_quota().is_none());
        assert!(find("", &mounts).is_none());
    }
}
