//! The words of the findings about memory.

use std::time::Duration;

use super::figures::goes_to;
use super::phrases::{figures, percent, seconds};
use crate::model::finding::{
    AllocatorRetains, Gain, MemoryLimit, MemoryNearLimit, MemoryRetained, MemoryWithoutKeeper, StoredFinding,
    Unkept,
};
use crate::model::resident::{AllocatorName, Resident};
use crate::model::text::{self, bytes};

/// `gained 40.0 MiB in 8s`.
fn gained(gain: &Gain) -> String {
    let span = Duration::from_secs(gain.span.as_secs_f64().round() as u64);
    format!("gained {} in {}", bytes(gain.bytes), crate::model::text::duration(span))
}

fn largest_rows(resident: &Resident) -> String {
    let rows = resident.in_words().into_iter().take(3).map(|(size, what)| format!("{} {what}", bytes(size)));
    format!("of {} resident: {}", bytes(resident.rss_bytes), Vec::from_iter(rows).join("; "))
}

pub(super) fn retained(MemoryRetained { keeper, heap_bytes, gain }: &MemoryRetained) -> StoredFinding {
    let why = gain.as_ref().map_or("memory is near its limit".to_owned(), gained);
    let allocated_by = gain.as_ref().and_then(|gain| gain.allocated_by.as_ref());
    let evidence = [
        Some(keeper.way_from_root()),
        allocated_by.map(|function| format!("most of the gain was allocated by {function}")),
        keeper.error_in_words().map(|error| format!("its size is estimated from a sample, {error}")),
    ];
    StoredFinding {
        summary: format!(
            "{} keeps {}{}, {} of the heap, and {why}{}",
            keeper.field,
            keeper.size_in_words(),
            keeper.items_in_words(),
            percent(keeper.field.bytes, (*heap_bytes).max(keeper.field.bytes)),
            keeper.mostly_in.as_ref().map(|inner| format!("; most of it is in {}", inner.with_items())).unwrap_or_default(),
        ),
        evidence: evidence.into_iter().flatten().collect(),
        advice: "remove what is no longer needed from it, or give it a limit; a queue needs a bound or a faster consumer, and finished tasks must be joined".to_owned(),
        figures: figures(&[
            ("kept_bytes", keeper.field.bytes.into()),
            ("error_bytes", keeper.error_bytes.into()),
            ("items", keeper.field.items.into()),
            ("heap_bytes", (*heap_bytes).into()),
            ("gained_bytes", gain.as_ref().map(|gain| gain.bytes).into()),
            ("watched_seconds", seconds(gain.as_ref().map(|gain| gain.span).unwrap_or_default())),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn without_keeper(facts: &MemoryWithoutKeeper) -> StoredFinding {
    let MemoryWithoutKeeper { kind, bytes: size, gain, resident } = facts;
    let (what, cause, advice) = match (kind, &gain.allocated_by) {
        (Unkept::InRustsHeap, _) => (
            "is live in Rust's heap but reached from no root",
            "it may be a cycle of Arc or Rc, a forgotten value, or in a container or variable that sigdump cannot read",
            "look for an Arc that points back to its owner, and for mem::forget, Box::leak and into_raw",
        ),
        (Unkept::InUse, _) => (
            "is in use but reached from no root",
            "it may be a cycle of Arc or Rc, a forgotten value, C code's, or in a container or variable that sigdump cannot read",
            "with sigdump::Allocator and sigdump::track_malloc!(), this would name the function that allocates it",
        ),
        (Unkept::OfC, Some(_)) => (
            "is in use by C code, outside Rust's heap",
            "it may be leaked",
            "free what that call returns, or close what it opens",
        ),
        (Unkept::OfC, None) => (
            "is in use by C code, outside Rust's heap",
            "it may be leaked",
            "with sigdump::track_malloc!(), a heap profile names the function that allocates it",
        ),
        (Unkept::Elsewhere, _) => (
            "is outside Rust's heap and malloc",
            "it may be mapped directly, or kept by an allocator that sigdump does not know",
            "look for the mappings that grow in /proc/PID/smaps",
        ),
    };
    let allocated_by = gain.allocated_by.as_ref().map(|function| format!(", mostly allocated by {function}"));
    StoredFinding {
        summary: format!(
            "{} {what}, and {}{}; {cause}",
            bytes(*size),
            gained(gain),
            allocated_by.unwrap_or_default()
        ),
        evidence: vec![largest_rows(resident)],
        advice: advice.to_owned(),
        figures: figures(&[
            ("bytes", (*size).into()),
            ("gained_bytes", gain.bytes.into()),
            ("watched_seconds", seconds(gain.span)),
            ("rss_bytes", resident.rss_bytes.into()),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn allocator_retains(
    AllocatorRetains { allocator, rss_bytes }: &AllocatorRetains,
) -> StoredFinding {
    let is_fragmented = allocator.returnable_bytes < allocator.free_bytes / 2;
    let (remedy, advice) = match allocator.name {
        _ if is_fragmented => (
            "it lies in gaps between blocks that are in use, so no setting gives it back",
            "it is reused for blocks of the same sizes; to free it, rebuild the collections that have shrunk",
        ),
        AllocatorName::Glibc => (
            "malloc_trim(0) gives it back",
            "call libc::malloc_trim(0) after large jobs; MALLOC_ARENA_MAX=2 and MALLOC_MMAP_THRESHOLD_=131072 keep less",
        ),
        AllocatorName::Jemalloc => (
            "background_thread:true gives it back",
            "set MALLOC_CONF=background_thread:true,dirty_decay_ms:5000, which for tikv-jemallocator is _RJEM_MALLOC_CONF",
        ),
        AllocatorName::Mimalloc => (
            "MIMALLOC_PURGE_DELAY=0 gives it back",
            "set MIMALLOC_PURGE_DELAY=0, or call mi_collect(true) after large jobs",
        ),
        AllocatorName::Musl => {
            ("it has no setting that gives it back", "use jemalloc or mimalloc, which have one")
        }
        AllocatorName::Unknown => ("its settings may give it back", "see the allocator's manual"),
    };
    StoredFinding {
        summary: format!(
            "{} keeps {} that is free, {} of the resident memory; {remedy}",
            allocator.name,
            bytes(allocator.free_bytes),
            percent(allocator.free_bytes, *rss_bytes)
        ),
        evidence: vec![format!(
            "it has {} in use, and {} of what is free is in whole pages",
            bytes(allocator.in_use_bytes),
            bytes(allocator.returnable_bytes)
        )],
        advice: advice.to_owned(),
        figures: figures(&[
            ("free_bytes", allocator.free_bytes.into()),
            ("returnable_bytes", allocator.returnable_bytes.into()),
            ("in_use_bytes", allocator.in_use_bytes.into()),
            ("rss_bytes", (*rss_bytes).into()),
        ]),
        ..StoredFinding::default()
    }
}

pub(super) fn near_limit(facts: &MemoryNearLimit) -> StoredFinding {
    let MemoryNearLimit { used_bytes, limit_bytes, rss_bytes, heap_bytes, oom_kills, .. } = *facts;
    let (who, what) = match facts.kind {
        MemoryLimit::Cgroup => ("the cgroup uses", "its limit"),
        MemoryLimit::Machine => ("the process uses", "the machine's memory"),
        MemoryLimit::AddressSpace => ("the process has mapped", "its limit (ulimit -v)"),
    };
    let of_heap = heap_bytes.map(|heap| format!(", and {} on Rust's heap", bytes(heap))).unwrap_or_default();
    let resident = rss_bytes.map(|rss| format!("this process has {} resident{of_heap}", bytes(rss)));
    let kills = (oom_kills > 0).then(|| {
        format!("the kernel has killed in this cgroup {} already", text::counted(oom_kills, "time"))
    });
    let advice = "see what keeps the memory (sigdump memory), or raise the limit";
    StoredFinding {
        summary: format!(
            "{who} {} of {}, which is {} of {what}{}",
            bytes(used_bytes),
            bytes(limit_bytes),
            percent(used_bytes, limit_bytes),
            goes_to(facts.hottest.as_ref(), "the heap")
        ),
        evidence: resident
            .into_iter()
            .chain(facts.resident.as_deref().map(largest_rows))
            .chain(kills)
            .collect(),
        advice: advice.to_owned(),
        figures: figures(&[
            ("used_bytes", used_bytes.into()),
            ("limit_bytes", limit_bytes.into()),
            ("rss_bytes", rss_bytes.into()),
            ("heap_bytes", heap_bytes.into()),
        ]),
        ..StoredFinding::default()
    }
}
