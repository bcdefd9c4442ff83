//! The host's heap figures, with the allocations of our dumps shown apart.
//!
//! Totals are split by the thread that allocated. What is live cannot be, since a few blocks pass
//! between the host's threads and ours, and the error would grow for good. So what dumps hold is
//! counted from the last moment at which none was under way. Each round of the watch for stalls counts as a dump.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::snapshot::HeapFigures;
use crate::probe::alloc::counters::{self, Tally};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;
use crate::sys::thread;

static UNDER_WAY: PerProcess<Lock<DumpsUnderWay>> = PerProcess::new();

#[derive(Default)]
struct DumpsUnderWay {
    count: usize,
    /// Our threads' tally when the first of them began, and what was kept for good by then.
    before: Option<(Tally, Kept)>,
}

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
    /// While the thread works, `held` is out of date, so its work counts as a dump.
    round: Option<CountedAsDump>,
}

#[cfg(native)]
impl LastingMemory {
    /// For when the thread holds nothing.
    pub(crate) fn start_anew(&mut self) {
        (self.read, self.held) = (counters::held_by_this_thread(), [0; 2]);
        self.rest(|| ());
    }

    /// Ends a round of work, runs `pause`, and begins the next round.
    pub(crate) fn rest(&mut self, pause: impl FnOnce()) {
        self.publish();
        drop(self.round.take());
        pause();
        self.round = Some(CountedAsDump::begin());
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

/// While one of these exists, what our threads gain is counted as a dump's, and not as the host's.
pub(crate) struct CountedAsDump(());

impl CountedAsDump {
    pub(crate) fn begin() -> Self {
        let mut dumps = UNDER_WAY.get().lock();
        dumps.count += 1;
        dumps.before.get_or_insert_with(|| (counters::tally(true), kept()));
        Self(())
    }
}

impl Drop for CountedAsDump {
    fn drop(&mut self) {
        let mut dumps = UNDER_WAY.get().lock();
        dumps.count = dumps.count.saturating_sub(1);
        if dumps.count == 0 {
            dumps.before = None;
        }
    }
}

/// `None` unless our allocator is in use.
pub(super) fn read() -> Option<HeapFigures> {
    // No dump can begin or end while the counters are read.
    let dumps = UNDER_WAY.get().lock();
    let (before, kept_before) = dumps.before.unzip();
    let [kept_bytes, kept_objects] = kept_before.unwrap_or_else(kept);
    let (ours, hosts) = (counters::tally(true), counters::tally(false));
    drop(dumps);
    if hosts.allocations == 0 {
        return None;
    }
    let held_by_dumps = |live: fn(Tally) -> u64| {
        let grown = live(ours).wrapping_sub(live(before.unwrap_or(ours)));
        grown.cast_signed().max(0).cast_unsigned()
    };
    let bytes = kept_bytes + held_by_dumps(|tally| tally.allocated_bytes.wrapping_sub(tally.freed_bytes));
    let objects = kept_objects + held_by_dumps(|tally| tally.allocations.wrapping_sub(tally.frees));
    // The whole and our part of it come from one reading, as a dump may free much between two.
    let live_bytes = (hosts.allocated_bytes + ours.allocated_bytes)
        .saturating_sub(hosts.freed_bytes + ours.freed_bytes + bytes);
    let live_objects =
        (hosts.allocations + ours.allocations).saturating_sub(hosts.frees + ours.frees + objects);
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
