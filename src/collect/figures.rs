//! Measuring the process and memory figures. What cannot be measured is left out.

use crate::model::snapshot::{
    CgroupFigures, LimitFigures, MallocFigures, MemoryFigures, ProcessFigures, SmapsFigures, Throttling,
    seconds,
};
use crate::sys::{cgroup, process};

/// What a snapshot holds only when asked to, being secret or costly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) environment: bool,
    pub(crate) command_line: bool,
    pub(crate) smaps: bool,
    pub(crate) mallinfo: bool,
}

impl ProcessFigures {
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
            throttling: Throttling::read(),
            command_line: extras.command_line.then(|| std::env::args_os().map(text).collect()),
            environment: extras
                .environment
                .then(|| crate::sys::fork::hold_off(std::env::vars_os).map(variable).collect()),
        }
    }
}

impl Throttling {
    /// `None` without a CPU quota.
    pub(crate) fn read() -> Option<Self> {
        cgroup::throttling().map(|group| Self {
            quota_cores: group.quota,
            periods: group.periods,
            throttled_periods: group.throttled_periods,
            throttled_seconds: seconds(group.throttled),
        })
    }
}

impl MemoryFigures {
    pub(crate) fn read(extras: Extras) -> Self {
        let status = process::sizes(&process::own("status"));
        let size = |name: &str| status.get(name).copied();
        Self {
            rss_bytes: size("VmRSS"),
            peak_rss_bytes: size("VmHWM").or_else(process::peak_rss),
            anon_bytes: size("RssAnon"),
            file_bytes: size("RssFile"),
            swap_bytes: size("VmSwap"),
            virtual_bytes: size("VmSize"),
            heap: super::heap_figures::read(),
            cgroup: cgroup::memory().map(|group| CgroupFigures {
                version: Some(group.version.into()),
                usage_bytes: Some(group.usage_bytes),
                limit_bytes: group.limit_bytes,
                peak_bytes: group.peak_bytes,
                anon_bytes: group.anon_bytes,
                file_bytes: group.file_bytes,
                oom_kills: group.oom_kills,
            }),
            limit: Some(LimitFigures {
                machine_bytes: process::sizes("/proc/meminfo").get("MemTotal").copied(),
                virtual_bytes: process::address_space_limit(),
            })
            .filter(|limit| *limit != LimitFigures::default()),
            smaps: extras.smaps.then(smaps).filter(|smaps| *smaps != SmapsFigures::default()),
            malloc: extras.mallinfo.then(process::mallinfo).flatten().map(|info| {
                let [arena, _, _, _, mapped, _, _, used, free, _] = info.0.map(|figure| figure as u64);
                MallocFigures {
                    in_use_bytes: Some(used + mapped),
                    free_bytes: Some(free),
                    system_bytes: Some(arena + mapped),
                }
            }),
        }
    }
}

fn smaps() -> SmapsFigures {
    let sizes = process::sizes(&process::own("smaps_rollup"));
    let size = |name: &str| sizes.get(name).copied();
    SmapsFigures {
        pss_bytes: size("Pss"),
        private_dirty_bytes: size("Private_Dirty"),
        lazy_free_bytes: size("LazyFree"),
        anon_huge_pages_bytes: size("AnonHugePages"),
    }
}
