//! `memory-near-limit`: the cgroup's limit, the machine's memory or `ulimit -v` is nearly reached.

use super::words;
use crate::model::snapshot::MemoryFigures;
use crate::model::{Finding, code, text};

const NEAR: f64 = 0.85;

pub(super) fn find(memory: &MemoryFigures) -> Option<Finding> {
    let (cgroup, limit) = (memory.cgroup.as_ref(), memory.limit.as_ref());
    // The page cache fills any cgroup that reads files, and the kernel takes it back as needed.
    let of_cgroup = cgroup.and_then(|group| Some(group.usage_bytes?.saturating_sub(group.file_bytes?)));
    let limits = [
        ("the cgroup uses", of_cgroup, cgroup.and_then(|group| group.limit_bytes), "its limit"),
        (
            "the process uses",
            memory.anon_bytes,
            limit.and_then(|limit| limit.machine_bytes),
            "the machine's memory",
        ),
        (
            "the process has mapped",
            memory.virtual_bytes,
            limit.and_then(|limit| limit.virtual_bytes),
            "its limit (ulimit -v)",
        ),
    ];
    let (who, used, limit, what) = limits.into_iter().find_map(|(who, used, limit, what)| {
        let (used, limit) = used.zip(limit)?;
        (used as f64 >= NEAR * limit as f64).then_some((who, used, limit, what))
    })?;
    let heap = memory.heap.as_ref().and_then(|heap| heap.live_bytes);
    let of_heap = heap.map(|heap| format!(", and {} on Rust's heap", text::bytes(heap))).unwrap_or_default();
    let mut evidence = Vec::from_iter(
        memory.rss_bytes.map(|rss| format!("this process has {} resident{of_heap}", text::bytes(rss))),
    );
    let kills = cgroup.and_then(|group| group.oom_kills).filter(|kills| *kills > 0);
    evidence.extend(kills.map(|kills| {
        format!("the kernel has killed in this cgroup {} already", text::counted(kills, "time"))
    }));
    let advice = match heap {
        Some(_) => "a heap profile shows what holds the memory (sigdump profile -m heap); or raise the limit",
        None => "raise the limit; with sigdump::Allocator, a heap profile would show what holds the memory",
    };
    Some(Finding {
        code: code::MEMORY_NEAR_LIMIT.into(),
        summary: format!(
            "{who} {} of {}, which is {} of {what}",
            text::bytes(used),
            text::bytes(limit),
            words::percent(used, limit)
        ),
        evidence,
        advice: advice.to_owned(),
        subject: String::new(),
    })
}
