//! `memory-outside-heap`: most of the memory is where no heap profile can show it.

use super::{Facts, words};
use crate::model::{Finding, code, text};

/// Allocators keep this much in reserve in any service.
const LEAST_BYTES: u64 = 64 << 20;
/// What a thread's stack and the allocator's cache for it may take.
const THREAD_BYTES: u64 = 64 << 10;

pub(super) fn find(facts: Facts<'_>) -> Option<Finding> {
    let memory = facts.memory?;
    let (heap, private) = (memory.heap.as_ref()?, memory.anon_bytes? + memory.swap_bytes.unwrap_or(0));
    let live = heap.live_bytes?;
    let outside = private.checked_sub(live + heap.dump_live_bytes.unwrap_or(0))?;
    // `malloc` adds up to this much to each block.
    let overhead = 16 * heap.live_objects.unwrap_or(0);
    let threads = facts.process.and_then(|process| process.threads).unwrap_or(0);
    let unexplained = outside.saturating_sub(overhead + threads * THREAD_BYTES);
    if unexplained < LEAST_BYTES || unexplained < private / 2 {
        return None;
    }
    let mut evidence =
        vec![format!("Rust code holds {}, which is all that a heap profile can show", text::bytes(live))];
    let malloc = memory.malloc.as_ref().and_then(|malloc| malloc.in_use_bytes.zip(malloc.free_bytes));
    evidence.extend(malloc.map(|(used, free)| {
        format!("malloc has {} in use, and keeps {} that was freed", text::bytes(used), text::bytes(free))
    }));
    let (cause, advice) = match malloc {
        Some((_, free)) if free > outside / 2 => (
            "malloc keeps most of it after it was freed",
            "set MALLOC_ARENA_MAX=2, or use an allocator that gives memory back",
        ),
        Some((used, _)) if used.saturating_sub(live) > outside / 2 => (
            "C code may have leaked it through malloc",
            "look at what the C libraries allocate, with heaptrack or the like",
        ),
        Some(_) => (
            "it may be mapped directly, or kept by another allocator",
            "look for the large mappings in /proc/PID/smaps",
        ),
        None => (
            "C code may have leaked it, or the allocator may keep it",
            "if it grows, suspect the C libraries; SIGDUMP_INCLUDE=mallinfo tells their memory from what was freed",
        ),
    };
    Some(Finding {
        code: code::MEMORY_OUTSIDE_HEAP.into(),
        summary: format!(
            "{} of the process's {} ({}) is outside Rust's heap; {cause}",
            text::bytes(outside),
            text::bytes(private),
            words::percent(outside, private)
        ),
        evidence,
        advice: advice.to_owned(),
        subject: String::new(),
    })
}
