//! `memory-outside-heap`: most of the memory is where no heap profile can show it.

use crate::model::finding::{Certainty, Facts, MemoryOutsideHeap, OutsideCause};
use crate::model::{Finding, Observation};

/// Allocators keep this much in reserve in any service.
const LEAST_BYTES: u64 = 64 << 20;
/// What a thread's stack and the allocator's cache for it may take.
const THREAD_BYTES: u64 = 64 << 10;

pub(super) fn find(seen: &Observation) -> Option<Finding> {
    let memory = &seen.memory;
    let (heap, private) = (memory.heap.as_ref()?, memory.anon_bytes? + memory.swap_bytes.unwrap_or(0));
    let live = heap.live_bytes?;
    let outside = private.checked_sub(live + heap.dump_live_bytes.unwrap_or(0))?;
    // `malloc` adds up to this much to each block.
    let overhead = 16 * heap.live_objects.unwrap_or(0);
    let threads = seen.process.threads.unwrap_or(0);
    let unexplained = outside.saturating_sub(overhead + threads * THREAD_BYTES);
    if unexplained < LEAST_BYTES || unexplained < private / 2 {
        return None;
    }
    let malloc_bytes = memory.malloc.as_ref().and_then(|malloc| malloc.in_use_bytes.zip(malloc.free_bytes));
    let cause = match malloc_bytes {
        Some((_, free)) if free > outside / 2 => OutsideCause::KeptByMalloc,
        Some((used, _)) if used.saturating_sub(live) > outside / 2 => OutsideCause::InUseByC,
        Some(_) => OutsideCause::NotMalloc,
        None => OutsideCause::Unknown,
    };
    let facts = MemoryOutsideHeap {
        outside_bytes: outside,
        private_bytes: private,
        heap_bytes: live,
        malloc_bytes,
        cause,
    };
    let certainty = Certainty::certain_if(cause == OutsideCause::KeptByMalloc);
    Some(Finding::new(Facts::MemoryOutsideHeap(facts), certainty, String::new()))
}
