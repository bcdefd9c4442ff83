//! The process and memory figures. What cannot be measured is left out.

use std::collections::BTreeMap;
use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::probe::alloc;
use crate::sys::{cgroup, process};

/// What a snapshot holds only when asked to, being secret or costly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) environment: bool,
    pub(crate) command_line: bool,
    pub(crate) smaps: bool,
    pub(crate) mallinfo: bool,
}

#[derive(Serialize)]
pub(crate) struct Process {
    #[serde(skip_serializing_if = "Option::is_none")]
    uptime_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    open_fds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command_line: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: Option<BTreeMap<String, String>>,
}

/// To the microsecond, which prints without a tail of digits.
pub(crate) fn seconds(span: std::time::Duration) -> f64 {
    span.as_micros() as f64 / 1e6
}

impl Process {
    pub(crate) fn read(extras: Extras) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variable = |(name, value)| {
            let name = text(name);
            let is_our_secret = ["SIGDUMP_HTTP_", "SIGDUMP_PYROSCOPE_"]
                .iter()
                .any(|start| name.to_ascii_uppercase().starts_with(start));
            (name, if is_our_secret { "***".to_owned() } else { text(value) })
        };
        Self {
            uptime_seconds: process::uptime().map(seconds),
            cpu_seconds: process::cpu_time().map(seconds),
            threads: process::thread_count(),
            open_fds: process::open_fds(),
            command_line: extras.command_line.then(|| std::env::args_os().map(text).collect()),
            environment: extras.environment.then(|| std::env::vars_os().map(variable).collect()),
        }
    }
}

/// Named numbers, in the order in which they are shown.
#[derive(Default)]
struct Figures(Vec<(&'static str, u64)>);

impl Figures {
    fn of<const N: usize>(figures: [(&'static str, Option<u64>); N]) -> Self {
        Self(figures.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

/// Prints as the log's memory line, and serializes as a snapshot's `memory`.
pub(crate) struct Memory {
    process: Figures,
    groups: Vec<(&'static str, Figures)>,
}

impl Memory {
    pub(crate) fn read(extras: Extras) -> Self {
        let status = process::sizes("/proc/self/status");
        let size = |name: &str| status.get(name).copied();
        let cgroup = cgroup::memory().map(|group| {
            Figures::of([
                ("version", Some(group.version.into())),
                ("usage_bytes", Some(group.usage_bytes)),
                ("limit_bytes", group.limit_bytes),
                ("peak_bytes", group.peak_bytes),
                ("anon_bytes", group.anon_bytes),
                ("file_bytes", group.file_bytes),
                ("oom_kills", group.oom_kills),
            ])
        });
        let heap = alloc::stats().map(|heap| {
            Figures(vec![
                ("live_bytes", heap.live_bytes),
                ("live_objects", heap.live_objects),
                ("allocated_bytes", heap.allocated_bytes),
                ("allocations", heap.allocations),
                ("frees", heap.frees),
            ])
        });
        let smaps = extras.smaps.then(|| process::sizes("/proc/self/smaps_rollup")).map(|sizes| {
            let names = [
                ("pss_bytes", "Pss"),
                ("private_dirty_bytes", "Private_Dirty"),
                ("lazy_free_bytes", "LazyFree"),
                ("anon_huge_pages_bytes", "AnonHugePages"),
            ];
            Figures::of(names.map(|(name, source)| (name, sizes.get(source).copied())))
        });
        let malloc = extras.mallinfo.then(process::mallinfo).flatten().map(|info| {
            let [arena, _, _, _, mapped, _, _, used, free, _] = info.0.map(|figure| figure as u64);
            Figures(vec![
                ("in_use_bytes", used + mapped),
                ("free_bytes", free),
                ("system_bytes", arena + mapped),
            ])
        });
        let groups = [("heap", heap), ("cgroup", cgroup), ("smaps", smaps), ("malloc", malloc)];
        Self {
            process: Figures::of([
                ("rss_bytes", size("VmRSS")),
                ("peak_rss_bytes", size("VmHWM").or_else(process::peak_rss)),
                ("anon_bytes", size("RssAnon")),
                ("file_bytes", size("RssFile")),
                ("swap_bytes", size("VmSwap")),
                ("virtual_bytes", size("VmSize")),
            ]),
            groups: groups
                .into_iter()
                .filter_map(|(name, figures)| Some((name, figures.filter(|figures| !figures.0.is_empty())?)))
                .collect(),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory stats:")?;
        self.process.0.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        self.groups.iter().try_for_each(|(group, figures)| {
            figures.0.iter().try_for_each(|(name, value)| write!(f, " {group}_{name}={value}"))
        })
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.process.0.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        self.groups.iter().try_for_each(|(name, figures)| map.serialize_entry(name, figures))?;
        map.end()
    }
}
