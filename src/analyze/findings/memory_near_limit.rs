//! `memory-near-limit`: the cgroup's limit, the machine's memory or `ulimit -v` is nearly reached.

use crate::model::Finding;
use crate::model::finding::{Facts, MemoryLimit, MemoryNearLimit};
use crate::model::snapshot::MemoryFigures;

const NEAR: f64 = 0.85;

pub(super) fn find(memory: &MemoryFigures) -> Option<Finding> {
    let (cgroup, limit) = (memory.cgroup.as_ref(), memory.limit.as_ref());
    // The page cache fills any cgroup that reads files, and the kernel takes it back as needed.
    let of_cgroup = cgroup.and_then(|group| Some(group.usage_bytes?.saturating_sub(group.file_bytes?)));
    let limits = [
        (MemoryLimit::Cgroup, of_cgroup, cgroup.and_then(|group| group.limit_bytes)),
        (MemoryLimit::Machine, memory.anon_bytes, limit.and_then(|limit| limit.machine_bytes)),
        (MemoryLimit::AddressSpace, memory.virtual_bytes, limit.and_then(|limit| limit.virtual_bytes)),
    ];
    let (kind, used_bytes, limit_bytes) = limits.into_iter().find_map(|(kind, used, limit)| {
        let (used, limit) = used.zip(limit)?;
        (used as f64 >= NEAR * limit as f64).then_some((kind, used, limit))
    })?;
    Some(Finding::of_process(Facts::MemoryNearLimit(MemoryNearLimit {
        kind,
        used_bytes,
        limit_bytes,
        rss_bytes: memory.rss_bytes,
        heap_bytes: memory.heap.as_ref().and_then(|heap| heap.live_bytes),
        oom_kills: cgroup.and_then(|group| group.oom_kills).unwrap_or(0),
        hottest: None,
    })))
}
