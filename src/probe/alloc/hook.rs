//! Taking one allocation sample. All but `take_missed` runs in the allocator hook.
//!
//! Each thread counts down a random number of bytes, exponentially distributed, and samples the
//! allocation in which that ends. A block of `size` bytes is so sampled with the chance
//! `1 - exp(-size / interval)`, and stands for one over that many blocks.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::counters::Counters;
use super::{live, sites};
use crate::model::{ThreadName, Weight};
use crate::probe::labels;
use crate::probe::own_stack::OwnWalker;
use crate::probe::pool::Pool;
use crate::sys::native::{Registers, keeping_errno, mask, task};
use crate::sys::{doorbell, read_clock, thread};
use crate::unwind::MAX_WORDS;

/// While sampling is off, a thread checks again after this many bytes, in case it missed the call.
const RECHECK_BYTES: u64 = 1 << 20;

/// The mean bytes between samples; 0 while sampling is off.
pub(crate) static INTERVAL: AtomicU64 = AtomicU64::new(0);
pub(crate) static RECORDERS: Pool<Recorder> = Pool::new();
/// How many recordings want to know when each sample fell.
pub(crate) static TIMED_WINDOWS: AtomicU64 = AtomicU64::new(0);
/// A log of sites is half full.
pub(crate) static WANTS_ROOM: AtomicBool = AtomicBool::new(false);
/// A walk has met code in no known module: a library that was loaded lately, or generated code.
pub(crate) static WANTS_TABLES: AtomicBool = AtomicBool::new(false);
/// The samples, objects and bytes for which no recorder was free.
static MISSED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

pub(crate) struct Recorder {
    pub(crate) walker: OwnWalker,
    pub(crate) stack: [u64; MAX_WORDS],
    pub(crate) sites: sites::Log,
}

/// Called when a thread's countdown has run out in `block`, or has been reset from outside.
#[cold]
#[inline(never)]
pub(crate) fn due(counters: &Counters, block: *mut u8, size: usize) {
    let registers = Registers::here();
    keeping_errno(|| {
        let interval = INTERVAL.load(Relaxed);
        if interval == 0 {
            return counters.sample_after(RECHECK_BYTES, 0);
        }
        // A countdown that was drawn for another interval says nothing, so this block gets its own.
        let sampled = counters.interval.load(Relaxed) == interval || draw(counters, interval) < size as u64;
        counters.sample_after(draw(counters, interval), interval);
        if sampled && !thread::does_our_work() {
            let count = -1.0 / (-(size as f64) / interval as f64).exp_m1();
            let weight = Weight { seen: 1, count, amount: (count * size as f64).round() as u64 };
            // A handler that ran now could leave by `longjmp` with a recorder held. And if we are in one
            // on the alternate stack, the walk leaves that stack, so the next would overwrite it.
            mask::undisturbed(0, || sample(registers, block, weight));
        }
    });
    // Keeps this frame, which `registers` describes, from being left early by a tail call.
    std::hint::black_box(&registers);
}

fn sample(registers: Registers, block: *mut u8, weight: Weight) {
    let preferences = [sites::Log::has_room, sites::Log::has_room_in_reserve, |_: &sites::Log| true];
    let is_taken = preferences.into_iter().any(|suits| {
        let take =
            |recorder: &mut Recorder| suits(&recorder.sites).then(|| recorder.take(registers, block, weight));
        RECORDERS.try_with(take).is_some()
    });
    if !is_taken {
        let amounts = [1, weight.count.round() as u64, weight.amount];
        MISSED.iter().zip(amounts).for_each(|(total, amount)| _ = total.fetch_add(amount, Relaxed));
        live::remember(block, sites::UNSAMPLED, weight);
    }
}

impl Recorder {
    fn take(&mut self, registers: Registers, block: *mut u8, weight: Weight) {
        let stack = self.walker.walk(registers, &mut self.stack);
        // The first frame is `due`.
        let callers = stack.get(1..).unwrap_or_default();
        let thread = ThreadName(task::own_name());
        let when = (TIMED_WINDOWS.load(Relaxed) > 0).then(|| sites::When {
            time: read_clock(libc::CLOCK_REALTIME).unwrap_or_default(),
            tid: self.walker.thread_id(),
        });
        let (modules, who) = (self.walker.modules.generation(), (thread, labels::current()));
        let (site, is_new) = self.sites.count(modules, who, callers, weight, when);
        live::remember(block, site, weight);
        let ask = |request: &AtomicBool| {
            request.store(true, SeqCst);
            doorbell::ring();
        };
        if self.sites.is_half_full() {
            ask(&WANTS_ROOM);
        } else if is_new && self.walker.met_unknown_code(stack) {
            // Generated code is in no module ever, so each site asks only once.
            ask(&WANTS_TABLES);
        }
    }
}

/// What has found no recorder free since the last call.
pub(crate) fn take_missed() -> Weight {
    let [seen, count, amount] = MISSED.each_ref().map(|total| total.swap(0, Relaxed));
    Weight { seen, count: count as f64, amount }
}

/// An exponentially distributed number of bytes, by SplitMix64.
fn draw(counters: &Counters, mean: u64) -> u64 {
    let step = counters.random.fetch_add(0x9e37_79b9_7f4a_7c15, Relaxed);
    let mut bits = step ^ (std::ptr::from_ref(counters).addr() as u64).rotate_left(20);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let uniform = (((bits ^ bits >> 31) >> 11) + 1) as f64 / (1_u64 << 53) as f64;
    (-uniform.ln() * mean as f64) as u64
}
