//! The host's heap figures, with the allocations of our dumps shown apart.
//!
//! Totals are split by the thread that allocated. What is live cannot be, since a few blocks pass
//! between the host's threads and ours, and the error would grow for good. So what dumps hold is
//! counted from the last moment at which none was under way.

use crate::model::snapshot::HeapFigures;
use crate::probe::alloc::counters::{self, Tally};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;
use crate::sys::thread;

/// Our threads' tally when the dumps that are under way began.
static BEFORE_DUMPS: PerProcess<Lock<Option<Tally>>> = PerProcess::new();

/// To be called before any thread of ours is started.
pub(crate) fn count_our_threads_apart() {
    thread::AT_START.get_or_init(|| counters::count_apart);
}

pub(crate) fn dumps_begin() {
    *BEFORE_DUMPS.get().lock() = Some(counters::tally(true));
}

pub(crate) fn dumps_end() {
    *BEFORE_DUMPS.get().lock() = None;
}

/// `None` unless our allocator is in use.
pub(super) fn read() -> Option<HeapFigures> {
    let before = *BEFORE_DUMPS.get().lock();
    let (all, ours, hosts) = (counters::stats()?, counters::tally(true), counters::tally(false));
    let held_by_dumps = |live: fn(Tally) -> u64| {
        let grown = live(ours).wrapping_sub(live(before.unwrap_or(ours)));
        grown.cast_signed().max(0).cast_unsigned()
    };
    let bytes = held_by_dumps(|tally| tally.allocated_bytes.wrapping_sub(tally.freed_bytes));
    let objects = held_by_dumps(|tally| tally.allocations.wrapping_sub(tally.frees));
    Some(HeapFigures {
        live_bytes: Some(all.live_bytes.saturating_sub(bytes)),
        live_objects: Some(all.live_objects.saturating_sub(objects)),
        allocated_bytes: Some(hosts.allocated_bytes),
        allocations: Some(hosts.allocations),
        frees: Some(hosts.frees),
        dump_live_bytes: Some(bytes),
        dump_allocated_bytes: Some(ours.allocated_bytes),
    })
}
