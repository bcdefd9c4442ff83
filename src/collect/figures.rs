//! Measuring the process and memory figures. What cannot be measured is left out.

use crate::model::snapshot::{
    CgroupFigures, LimitFigures, MallocFigures, MemoryFigures, ProcessFigures, SmapsFigures, Throttling,
    seconds,
};
use crate::sys::cgroup;
use crate::sys::process::{self, Process};

/// What a snapshot holds only when asked to, being secret or costly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) environment: bool,
    pub(crate) command_line: bool,
    pub(crate) smaps: bool,
    pub(crate) mallinfo: bool,
}

impl ProcessFigures {
    pub(crate) fn read(of: Process, extras: Extras) -> Self {
        let variable = |(name, value): (String, String)| {
            let is_our_secret = ["SIGDUMP_HTTP_", "SIGDUMP_PYROSCOPE_"]
                .iter()
                .any(|start| name.to_ascii_uppercase().starts_with(start));
            (name, if is_our_secret { "***".to_owned() } else { value })
        };
        Self {
            uptime_seconds: of.uptime().map(seconds),
            cpu_seconds: of.cpu_time().map(seconds),
            threads: of.thread_count(),
            open_fds: of.open_fds(),
            throttling: Throttling::read(of),
            command_line: extras.command_line.then(|| command_line(of)),
            environment: extras.environment.then(|| environment(of).into_iter().map(variable).collect()),
        }
    }
}

fn text(text: std::ffi::OsString) -> String {
    text.to_string_lossy().into_owned()
}

fn words_in(of: Process, file: &str) -> Vec<String> {
    process::read_text(of.file(file)).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

fn command_line(of: Process) -> Vec<String> {
    if of.is_this() { std::env::args_os().map(text).collect() } else { words_in(of, "cmdline") }
}

/// A process's environment. For another process, this is the environment that it was started with.
fn environment(of: Process) -> Vec<(String, String)> {
    if of.is_this() {
        return crate::sys::fork::hold_off(std::env::vars_os)
            .map(|(name, value)| (text(name), text(value)))
            .collect();
    }
    let pair = |word: &String| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    words_in(of, "environ").iter().filter_map(pair).collect()
}

impl Throttling {
    /// `None` without a CPU quota.
    pub(crate) fn read(of: Process) -> Option<Self> {
        cgroup::throttling(of).map(|group| Self {
            quota_cores: group.quota,
            periods: group.periods,
            throttled_periods: group.throttled_periods,
            throttled_seconds: seconds(group.throttled),
            period_seconds: seconds(group.period),
            own_cpu_seconds: seconds(own_cpu_time(of)),
        })
    }
}

/// The CPU time of ours that counts against the quota of the process.
fn own_cpu_time(of: Process) -> std::time::Duration {
    let groups = |process: Process| process::read_text(process.file("cgroup")).ok();
    let all = process::cpu_time().unwrap_or_default();
    if of.is_this() {
        all.saturating_sub(process::host_cpu_time())
    } else if groups(of) == groups(Process::THIS) {
        // The command runs in the service's container.
        all
    } else {
        std::time::Duration::ZERO
    }
}

impl MemoryFigures {
    pub(crate) fn read(of: Process, extras: Extras) -> Self {
        let status = process::sizes(&of.file("status"));
        let size = |name: &str| status.get(name).copied();
        Self {
            rss_bytes: size("VmRSS"),
            peak_rss_bytes: size("VmHWM").or_else(|| of.is_this().then(process::peak_rss)?),
            anon_bytes: size("RssAnon"),
            file_bytes: size("RssFile"),
            swap_bytes: size("VmSwap"),
            virtual_bytes: size("VmSize"),
            heap: of.is_this().then(super::heap_figures::read).flatten(),
            cgroup: cgroup::memory(of).map(|group| CgroupFigures {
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
                virtual_bytes: of.address_space_limit(),
            })
            .filter(|limit| *limit != LimitFigures::default()),
            smaps: extras.smaps.then(|| smaps(of)).filter(|smaps| *smaps != SmapsFigures::default()),
            malloc: (extras.mallinfo && of.is_this()).then(process::mallinfo).flatten().map(|info| {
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

fn smaps(of: Process) -> SmapsFigures {
    let sizes = process::sizes(&of.file("smaps_rollup"));
    let size = |name: &str| sizes.get(name).copied();
    SmapsFigures {
        pss_bytes: size("Pss"),
        private_dirty_bytes: size("Private_Dirty"),
        lazy_free_bytes: size("LazyFree"),
        anon_huge_pages_bytes: size("AnonHugePages"),
    }
}
