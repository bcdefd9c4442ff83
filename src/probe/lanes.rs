//! Where the signal handler puts its samples.
//!
//! A lane is a walker and a buffer. A handler takes the first lane that is free and has room,
//! appends one record and lets go. Our own thread takes each lane in turn, the same way, to empty
//! it and to hand it newer unwind tables. When no lane serves, the sample is counted as lost.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::labels::{self, Entry};
use super::own_stack::{self, OwnWalker};
use super::pool::{MAX_PLACES, Pool};
use super::sample_signal::{self, Tick};
use crate::model::{Frame, ThreadName, Tid};
use crate::sys::native::memory::Pages;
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

static LANES: Pool<Lane> = Pool::new();
static LOST: AtomicU64 = AtomicU64::new(0);

struct Lane {
    walker: OwnWalker,
    buffer: Pages,
    used: usize,
}

/// Runs in the signal handler.
fn on_tick(tick: &Tick) {
    let stored = LANES.try_with(|lane| {
        let (header, rest) =
            lane.buffer.words().get_mut(lane.used..)?.split_first_chunk_mut::<HEADER_WORDS>()?;
        let length = lane.walker.walk(tick.registers, rest.first_chunk_mut::<MAX_WORDS>()?).len();
        let [name_low, name_high] = ThreadName(task::own_name()).words();
        let (source, tid) = (tick.source as u64, u64::from(tick.tid as u32));
        let time = read_clock(libc::CLOCK_REALTIME).unwrap_or_default().as_nanos() as u64;
        let entry = labels::of_thread(tick.tid);
        *header = [
            source << 32 | length as u64,
            tid << 32 | u64::from(tick.periods),
            name_low,
            name_high,
            time,
            entry.0,
            tick.registers.sp,
            own_stack::top(),
        ];
        lane.used += HEADER_WORDS + length;
        Some(())
    });
    if stored.is_none() {
        LOST.fetch_add(1, Relaxed);
    }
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
        let lane = |place| {
            Ok(Lane { walker: OwnWalker::new(&modules, place)?, buffer: Pages::new(LANE_BYTES)?, used: 0 })
        };
        LANES.fill((0..(2 * process::cores() + 2).min(MAX_PLACES)).map(lane).collect::<io::Result<_>>()?);
        LOST.store(0, Relaxed);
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
        LANES
            .for_each(|lane| words.extend_from_slice(&lane.buffer.words()[..std::mem::take(&mut lane.used)]));
        if words.is_empty() {
            return (Vec::new(), LOST.swap(0, Relaxed));
        }
        let (before, target) = (Arc::clone(&self.modules), this_process());
        self.modules = before.refreshed(&*target);
        if !Arc::ptr_eq(&before, &self.modules) {
            // What has come in since may be from before the change, so it joins this batch.
            LANES.for_each(|lane| {
                words.extend_from_slice(&lane.buffer.words()[..std::mem::take(&mut lane.used)]);
                lane.walker.modules = Arc::clone(&self.modules);
            });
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
        (hits, LOST.swap(0, Relaxed))
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        LANES.fill(Vec::new());
    }
}
