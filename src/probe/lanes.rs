//! The samples that the signal handler takes: how it writes one into the [`Buffers`], and how our own
//! thread reads them and hands the walkers newer unwind tables.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::buffers::Buffers;
use super::labels::{self, Entry};
use super::own_stack::{self, OwnWalker};
use super::pool::MAX_PLACES;
use super::sample_signal::{self, Tick};
use crate::model::{Frame, ThreadName, Tid};
use crate::sys::native::task;
use crate::sys::native::timer::Source;
use crate::sys::{process, read_clock};
use crate::target::{Interval, this_process};
use crate::unwind::{MAX_WORDS, Modules};

/// With two lanes for each core, room for a tenth of a second of the deepest stacks at 1000 Hz.
const LANE_BYTES: usize = 512 << 10;
/// A record's first words: source and length, thread id and periods, the thread's name, the time,
/// the thread's labels, and the two ends of its stack.
const HEADER_WORDS: usize = 8;

static LANES: Buffers<OwnWalker> = Buffers::new();

/// Runs in the signal handler.
fn on_tick(tick: &Tick) {
    LANES.append(|walker, free| {
        let (header, rest) = free.split_first_chunk_mut::<HEADER_WORDS>()?;
        let length = walker.walk(tick.context, rest.first_chunk_mut::<MAX_WORDS>()?).len();
        let [name_low, name_high] = ThreadName(task::own_name()).words();
        let (source, tid) = (tick.source as u64, tick.tid.unwrap_or_else(|| walker.thread_id()));
        let time = read_clock(libc::CLOCK_REALTIME).unwrap_or_default().as_nanos() as u64;
        let entry = labels::of_thread(tid);
        *header = [
            source << 32 | length as u64,
            u64::from(tid as u32) << 32 | u64::from(tick.periods),
            name_low,
            name_high,
            time,
            entry.0,
            tick.registers.sp,
            own_stack::top(),
        ];
        Some(HEADER_WORDS + length)
    });
}

/// One sample, out of its lane.
pub(crate) struct Hit {
    pub(crate) source: Source,
    pub(crate) tid: Tid,
    pub(crate) periods: u32,
    pub(crate) time: SystemTime,
    pub(crate) thread: ThreadName,
    pub(crate) entry: Entry,
    pub(crate) stack: Arc<[Frame]>,
    /// Empty for the first thread, of whose stack only the start is known.
    pub(crate) stack_in_use: Range<u64>,
}

/// While this exists, the handler has lanes. The engine has at most one.
pub(crate) struct Lanes {
    modules: Arc<Modules>,
}

impl Lanes {
    pub(crate) fn open() -> io::Result<Self> {
        let modules = Modules::of(&*this_process());
        let places = 0..(2 * process::cores() + 2).min(MAX_PLACES);
        LANES.open(places.map(|place| OwnWalker::new(&modules, place)), LANE_BYTES)?;
        let lanes = Self { modules };
        lanes.claim_signal()?;
        Ok(lanes)
    }

    /// Installs the handler, again if the host has replaced it. The host's is still served.
    pub(crate) fn claim_signal(&self) -> io::Result<()> {
        sample_signal::install(on_tick)
    }

    /// Empties the lanes. Returns the samples, and how many were lost.
    pub(crate) fn drain(&mut self) -> (Vec<Hit>, u64) {
        let mut words: Vec<u64> = Vec::new();
        LANES.empty_into(&mut words, |_| {});
        if words.is_empty() {
            return (Vec::new(), LANES.take_lost());
        }
        let (before, target) = (Arc::clone(&self.modules), this_process());
        self.modules = before.refreshed(&*target);
        if !Arc::ptr_eq(&before, &self.modules) {
            // What has come in since may be from before the change, so it joins this batch.
            LANES.empty_into(&mut words, |walker| walker.modules = Arc::clone(&self.modules));
        }
        let latest = if Arc::ptr_eq(&before, &self.modules) {
            Arc::clone(&before)
        } else {
            self.modules.refreshed(&*target)
        };
        let interval = Interval::new(&before, &latest);
        let (mut hits, mut rest) = (Vec::new(), words.as_slice());
        while let [first, second, name_low, name_high, time, entry, sp, top, after @ ..] = rest
            && let Some((stack, after)) = after.split_at_checked(*first as u32 as usize)
            && let Some(source) = Source::from_number((first >> 32) as u8)
        {
            hits.push(Hit {
                source,
                tid: (second >> 32) as Tid,
                periods: *second as u32,
                time: UNIX_EPOCH + Duration::from_nanos(*time),
                thread: ThreadName::from_words([*name_low, *name_high]),
                entry: Entry(*entry),
                stack_in_use: *sp..*top,
                stack: stack.iter().map(|address| interval.frame(*address)).collect(),
            });
            rest = after;
        }
        (hits, LANES.take_lost())
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        LANES.close();
    }
}
