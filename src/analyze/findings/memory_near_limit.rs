//! `memory-near-limit`: the cgroup's limit, the machine's memory or `ulimit -v` is nearly reached.

use super::memory_retained;
use crate::model::finding::{Facts, MemoryLimit, MemoryNearLimit};
use crate::model::{Finding, Observation};

const NEAR: f64 = 0.85;

/// The finding that memory is near its limit, and a finding for each keeper that has much of that memory.
pub(super) fn find(seen: &Observation) -> Vec<Finding> {
    let Some(facts) = facts(seen) else { return Vec::new() };
    let mut all = memory_retained::near_limit(seen, facts.used_bytes);
    all.push(Finding::of_process(Facts::MemoryNearLimit(facts)));
    all
}

fn facts(seen: &Observation) -> Option<MemoryNearLimit> {
    let memory = &seen.memory;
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
    Some(MemoryNearLimit {
        kind,
        used_bytes,
        limit_bytes,
        rss_bytes: memory.rss_bytes,
        heap_bytes: memory.live_bytes(),
        oom_kills: cgroup.and_then(|group| group.oom_kills).unwrap_or(0),
        resident: seen.resident.clone().map(Box::new),
        hottest: None,
    })
}
