//! The host's heap figures, with the allocations of our dumps shown apart.
//!
//! Totals are split by the thread that allocated. What is live cannot be, since a few blocks pass
//! between the host's threads and ours, and the error would grow for good. So what dumps hold is
//! counted from the last moment at which none was under way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::snapshot::HeapFigures;
use crate::probe::alloc::counters::{self, Tally};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;
use crate::sys::thread;

/// Our threads' tally when the dumps that are under way began, and what was kept for good by then.
static BEFORE_DUMPS: PerProcess<Lock<Option<(Tally, Kept)>>> = PerProcess::new();

/// The bytes and the objects that earlier dumps have left for good. The child of a `fork` has them too.
static KEPT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The most bytes and objects that our threads were seen to hold apart from dumps, as for the recent past.
/// The most is kept so that the totals never fall.
static MOST_BETWEEN_DUMPS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

type Kept = [u64; 2];

/// What the watch for stalls holds, which is mostly the types of the tasks.
static WATCH: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn kept() -> Kept {
    [0, 1].map(|at| KEPT[at].load(Relaxed) + WATCH[at].load(Relaxed))
}

/// Counts what the calling thread gains as ours, so that it is not taken for a leak of the host's.
#[cfg(native)]
#[derive(Default)]
pub(crate) struct LastingMemory {
    /// The thread's own counters, when they were last read. They wrap.
    read: Kept,
    held: Kept,
}

#[cfg(native)]
impl LastingMemory {
    pub(crate) fn begin() -> Self {
        let mut memory = Self { read: counters::held_by_this_thread(), held: [0; 2] };
        memory.publish();
        memory
    }

    pub(crate) fn publish(&mut self) {
        let before = std::mem::replace(&mut self.read, counters::held_by_this_thread());
        for at in [0, 1] {
            self.held[at] =
                self.held[at].saturating_add_signed(self.read[at].wrapping_sub(before[at]).cast_signed());
            WATCH[at].store(self.held[at], Relaxed);
        }
    }

    /// For work since the last [`publish`](Self::publish) that has exchanged blocks with other threads.
    pub(crate) fn leave_out_the_rest(&mut self) {
        self.read = counters::held_by_this_thread();
    }
}

#[cfg(feature = "itimer")]
pub(super) fn kept_bytes() -> u64 {
    KEPT[0].load(Relaxed)
}

/// Counts the `pprof` crate's table as ours from now on.
#[cfg(feature = "itimer")]
pub(super) fn keep_for_good(bytes: u64, objects: u64) {
    KEPT.iter().zip([bytes, objects]).for_each(|(figure, value)| figure.store(value, Relaxed));
}

/// To be called before any thread of ours is started.
pub(crate) fn count_our_threads_apart() {
    thread::AT_START.get_or_init(|| counters::count_apart);
}

pub(crate) fn dumps_begin() {
    *BEFORE_DUMPS.get().lock() = Some((counters::tally(true), kept()));
}

pub(crate) fn dumps_end() {
    *BEFORE_DUMPS.get().lock() = None;
}

/// `None` unless our allocator is in use.
pub(super) fn read() -> Option<HeapFigures> {
    let (before, kept_before) = BEFORE_DUMPS.get().lock().unzip();
    let [kept_bytes, kept_objects] = kept_before.unwrap_or_else(kept);
    let (all, ours, hosts) = (counters::stats()?, counters::tally(true), counters::tally(false));
    let held_by_dumps = |live: fn(Tally) -> u64| {
        let grown = live(ours).wrapping_sub(live(before.unwrap_or(ours)));
        grown.cast_signed().max(0).cast_unsigned()
    };
    let bytes = kept_bytes + held_by_dumps(|tally| tally.allocated_bytes.wrapping_sub(tally.freed_bytes));
    let objects = kept_objects + held_by_dumps(|tally| tally.allocations.wrapping_sub(tally.frees));
    let (live_bytes, live_objects) =
        (all.live_bytes.saturating_sub(bytes), all.live_objects.saturating_sub(objects));
    // What our threads hold apart from dumps counts as live, so it must count as allocated too.
    let held_between_dumps = |most: &AtomicU64, allocated: u64, freed: u64, by_dumps: u64| {
        let held = allocated.wrapping_sub(freed).wrapping_sub(by_dumps).cast_signed().max(0).cast_unsigned();
        most.fetch_max(held, Relaxed).max(held)
    };
    let [most_bytes, most_objects] = &MOST_BETWEEN_DUMPS;
    let our_bytes = held_between_dumps(most_bytes, ours.allocated_bytes, ours.freed_bytes, bytes);
    let our_objects = held_between_dumps(most_objects, ours.allocations, ours.frees, objects);
    Some(HeapFigures {
        live_bytes: Some(live_bytes),
        live_objects: Some(live_objects),
        allocated_bytes: Some(hosts.allocated_bytes + our_bytes),
        allocations: Some(hosts.allocations + our_objects),
        frees: Some(hosts.frees),
        dump_live_bytes: Some(bytes),
        dump_allocated_bytes: Some(ours.allocated_bytes),
    })
}
