//! Telling in a signal handler how much memory this process's cgroup has to spare.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{self, Mode, OFlags};

use super::{Group, reclaimable};
use crate::sys::process::Process;

/// The paths are made beforehand, so that reading needs no heap.
#[derive(Default)]
pub(crate) struct MemoryGauge {
    v1: bool,
    /// The files of the limit, the usage and the statistics, for the group and for each ancestor.
    levels: Vec<[CString; 3]>,
}

impl MemoryGauge {
    pub(crate) fn new() -> Self {
        let Some(group) = Group::of(Process::THIS, "memory") else { return Self::default() };
        let names = match group.v1 {
            true => ["memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"],
            false => ["memory.max", "memory.current", "memory.stat"],
        };
        let levels = group.levels().map(|level| {
            names.map(|name| CString::new(level.join(name).into_os_string().into_vec()).unwrap_or_default())
        });
        Self { v1: group.v1, levels: levels.collect() }
    }

    /// Whether a limit is known to leave less than `bytes`. Safe in a signal handler; changes `errno`.
    pub(crate) fn has_less_than(&self, bytes: u64) -> bool {
        self.levels.iter().any(|[limit, usage, stat]| {
            let number = |path: &CStr| read(path, &mut [0; 32])?.trim().parse::<u64>().ok();
            let Some((limit, usage)) = number(limit).zip(number(usage)) else { return false };
            let is_short = |caches: u64| limit.saturating_sub(usage.saturating_sub(caches)) < bytes;
            // The statistics cost more to read, so they are read only where the caches decide.
            is_short(0)
                && read(stat, &mut [0; 8 << 10]).is_some_and(|stat| is_short(reclaimable(self.v1, stat)))
        })
    }
}

fn read<'a>(path: &CStr, room: &'a mut [u8]) -> Option<&'a str> {
    let file = fs::openat(fs::CWD, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = rustix::io::read(file, &mut *room).ok()?;
    str::from_utf8(room.get(..length)?).ok()
}
