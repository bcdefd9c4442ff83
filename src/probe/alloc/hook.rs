//! Taking one allocation sample. All of this runs in the allocator hook.
//!
//! Each thread counts down a random number of bytes, exponentially distributed, and samples the
//! allocation in which that ends. A block of `size` bytes is so sampled with the chance
//! `1 - exp(-size / interval)`, and stands for one over that many blocks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::counters::Counters;
use super::live::Block;
pub(crate) use super::live::{forget, may_be_sampled, remember};
use super::sites;
use crate::model::ThreadName;
use crate::probe::own_stack::OwnWalker;
use crate::probe::pool::Pool;
use crate::sys::native::{Registers, keeping_errno, task};
use crate::sys::{signal, thread};
use crate::unwind::MAX_WORDS;

/// While sampling is off, a thread checks again after this many bytes, in case it missed the call.
const RECHECK_BYTES: u64 = 1 << 20;

/// The mean bytes between samples; 0 while sampling is off.
pub(crate) static INTERVAL: AtomicU64 = AtomicU64::new(0);
pub(crate) static WALKERS: Pool<(OwnWalker, [u64; MAX_WORDS])> = Pool::new();
/// A walk has met a library that was loaded after the unwind tables were made.
pub(crate) static WANTS_TABLES: AtomicBool = AtomicBool::new(false);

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
        if sampled && !thread::current_is_ours() {
            let objects = -1.0 / (-(size as f64) / interval as f64).exp_m1();
            // A handler that ran now could leave by `longjmp` with a walker held. And if we are in one
            // on the alternate stack, the walk leaves that stack, so the next would overwrite it.
            let site = signal::with_all_blocked(&[], || site(registers));
            let sample =
                Block { site, bytes: (objects * size as f64).round() as u64, objects: objects as f32 };
            sites::count(sample);
            remember(block, sample);
        }
    });
    // Keeps this frame, which `registers` describes, from being left early by a tail call.
    std::hint::black_box(&registers);
}

fn site(registers: Registers) -> u32 {
    let found = WALKERS.try_with(|(walker, buffer)| {
        let stack = walker.walk(registers, buffer);
        if walker.met_unknown_code(stack) && !WANTS_TABLES.swap(true, Relaxed) {
            crate::sys::doorbell::ring();
        }
        // The first frame is `due`.
        Some(sites::find_or_add(ThreadName(task::own_name()), stack.get(1..).unwrap_or_default()))
    });
    found.unwrap_or(sites::UNSAMPLED)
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
