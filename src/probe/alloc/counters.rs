//! Exact allocation counts without a shared counter. All but the sums runs in the allocator hook.
//!
//! Each thread owns one set of counters in a table, and writes it with plain stores. When
//! the thread exits, the set goes to a later thread with its counts intact, so the sum over the
//! table is always right. The table grows by parts, which are never freed. Threads for which it
//! cannot grow, and threads in the last moments of their exit, add atomically to one shared set.
//!
//! A set serves either the host's threads or ours, for good, so the two can be summed apart.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64};
use std::{iter, ptr};

/// Just under 32 KiB. The first part is a static, all of which `mlockall` makes resident.
const THREADS_PER_PART: usize = 255;
/// Programs go on after a request of this size is refused, so it is counted only once it is granted.
const MAY_FAIL_BYTES: usize = 16 << 10;

/// Whose threads a set of counters serves.
const UNUSED: u8 = 0;
const HOSTS: u8 = 1;
const OURS: u8 = 2;

/// Aligned to two cache lines, which processors fetch in pairs.
#[repr(align(128))]
pub(crate) struct Counters {
    allocated: AtomicU64,
    allocations: AtomicU64,
    freed: AtomicU64,
    frees: AtomicU64,
    /// The value of `allocated` past which the next sample is due.
    sample_at: AtomicU64,
    /// Up to this value of `allocated`, an allocation takes the usual path. It is `sample_at`, or zero in a program whose
    /// allocations must all be marked for `track_malloc!`.
    usual_until: AtomicU64,
    /// The mean interval that `sample_at` was drawn with; 0 while sampling is off.
    pub(crate) interval: AtomicU64,
    pub(crate) random: AtomicU64,
    owned: AtomicBool,
    side: AtomicU8,
}

struct Part {
    counters: [Counters; THREADS_PER_PART],
    next: AtomicPtr<Part>,
}

static TABLE: Part =
    Part { counters: [const { Counters::new() }; THREADS_PER_PART], next: AtomicPtr::new(ptr::null_mut()) };
static SHARED: Counters = Counters::new();
/// The key whose destructor tells us of a thread's exit, plus one.
static EXIT_KEY: AtomicU64 = AtomicU64::new(0);

// These variables have no destructors, so they can be read at any time in a thread's life.
thread_local! {
    static OWN: Cell<Option<&'static Counters>> = const { Cell::new(None) };
    static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

impl Counters {
    pub(super) const fn new() -> Self {
        Self {
            allocated: AtomicU64::new(0),
            allocations: AtomicU64::new(0),
            freed: AtomicU64::new(0),
            frees: AtomicU64::new(0),
            sample_at: AtomicU64::new(0),
            usual_until: AtomicU64::new(0),
            interval: AtomicU64::new(0),
            random: AtomicU64::new(0),
            owned: AtomicBool::new(false),
            side: AtomicU8::new(UNUSED),
        }
    }

    /// For a set that only counts down, and is in no table. Returns whether a sample is due.
    #[cfg(native)]
    #[inline(always)]
    pub(super) fn count_bytes(&self, size: usize) -> bool {
        bump(&self.allocated, size as u64) > self.sample_at.load(Relaxed)
    }

    /// Makes a sample due once more than `bytes` further bytes are allocated.
    pub(crate) fn sample_after(&self, bytes: u64, interval: u64) {
        self.interval.store(interval, Relaxed);
        let due = self.allocated.load(Relaxed).saturating_add(bytes);
        self.sample_at.store(due, Relaxed);
        self.usual_until.store(if super::malloc_hooks::is_tracked() { 0 } else { due }, Relaxed);
    }
}

impl Part {
    fn next(&self) -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a zeroed mapping of a part's size that is never
        // unmapped. A part has only atomics, for which zeroes are valid.
        unsafe { self.next.load(Acquire).as_ref() }
    }

    /// Maps the next part, straight from the kernel.
    fn grow(&self) -> Option<&'static Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: asks for a new mapping. A thread that loses the race unmaps what nobody else has seen.
        unsafe {
            let new = libc::mmap(ptr::null_mut(), size_of::<Self>(), access, flags, -1, 0);
            if new != libc::MAP_FAILED
                && self.next.compare_exchange(ptr::null_mut(), new.cast(), AcqRel, Acquire).is_err()
            {
                libc::munmap(new, size_of::<Self>());
            }
        }
        self.next()
    }
}

#[inline(always)]
fn bump(counter: &AtomicU64, by: u64) -> u64 {
    let sum = counter.load(Relaxed).wrapping_add(by);
    counter.store(sum, Relaxed);
    sum
}

/// Counts an allocation before it is made, if it is small and no sample is due. Returns whether it did.
#[inline(always)]
pub(crate) fn count_usual_allocation(size: usize) -> bool {
    let Some(own) = OWN.get() else { return false };
    let allocated = own.allocated.load(Relaxed).wrapping_add(size as u64);
    let is_usual = size < MAY_FAIL_BYTES && allocated <= own.usual_until.load(Relaxed);
    if is_usual {
        own.allocated.store(allocated, Relaxed);
        bump(&own.allocations, 1);
    }
    is_usual
}

/// Returns the counters that were used, if a sample is due.
#[inline(always)]
pub(crate) fn count_allocation(size: usize) -> Option<&'static Counters> {
    let Some(own) = OWN.get() else { return count_shared(size as u64, 1, 0) };
    bump(&own.allocations, 1);
    (bump(&own.allocated, size as u64) > own.sample_at.load(Relaxed)).then_some(own)
}

/// Counts a free, if the thread has counters of its own. Returns whether it did.
#[inline(always)]
pub(crate) fn count_usual_free(size: usize) -> bool {
    let Some(own) = OWN.get() else { return false };
    bump(&own.frees, 1);
    bump(&own.freed, size as u64);
    true
}

#[inline(always)]
pub(crate) fn count_free(size: usize) {
    if !count_usual_free(size) {
        count_shared(size as u64, 0, 1);
    }
}

#[cold]
#[inline(never)]
fn count_shared(size: u64, allocations: u64, frees: u64) -> Option<&'static Counters> {
    if !HAS_ASKED.replace(true) {
        OWN.set(claim(HOSTS));
    }
    let counters = OWN.get().unwrap_or(&SHARED);
    counters.allocations.fetch_add(allocations, Relaxed);
    counters.frees.fetch_add(frees, Relaxed);
    counters.freed.fetch_add(size * frees, Relaxed);
    let allocated = counters.allocated.fetch_add(size * allocations, Relaxed).wrapping_add(size);
    (allocated > counters.sample_at.load(Relaxed)).then_some(counters)
}

/// For a thread of ours that has just begun: what it allocates from now on is counted apart.
pub(crate) fn count_apart() {
    // The key exists from the first allocation on, and without our allocator nothing is counted.
    if EXIT_KEY.load(Acquire) != 0
        && let Some(ours) = claim(OURS)
    {
        HAS_ASKED.set(true);
        OWN.replace(Some(ours)).inspect(|earlier| earlier.owned.store(false, Release));
    }
}

fn claim(side: u8) -> Option<&'static Counters> {
    let key = exit_key()?;
    let is_won = |counters: &&Counters| {
        !counters.owned.load(Relaxed)
            && counters
                .side
                .compare_exchange(UNUSED, side, Relaxed, Relaxed)
                .err()
                .is_none_or(|its| its == side)
            && !counters.owned.swap(true, Acquire)
    };
    let mut part = &TABLE;
    let counters = loop {
        match part.counters.iter().find(is_won) {
            Some(counters) => break counters,
            None => part = part.next().or_else(|| part.grow())?,
        }
    };
    // SAFETY: the key is valid, and the value only has to be non-null. The key is made at the
    // program's first allocation, so it is among those that libc stores without allocating.
    if unsafe { libc::pthread_setspecific(key, ptr::from_ref(counters).cast()) } != 0 {
        counters.owned.store(false, Release);
        return None;
    }
    Some(counters)
}

fn exit_key() -> Option<libc::pthread_key_t> {
    extern "C" fn on_exit(_: *mut c_void) {
        if let Some(counters) = OWN.take() {
            counters.owned.store(false, Release);
        }
    }
    if EXIT_KEY.load(Acquire) == 0 {
        let mut key: libc::pthread_key_t = 0;
        // SAFETY: the call writes `key`, and `on_exit` lives as long as the program. A thread
        // that loses the race deletes a key that nobody else has seen.
        unsafe {
            if libc::pthread_key_create(&mut key, Some(on_exit)) != 0 {
                return None;
            }
            #[allow(clippy::unnecessary_cast)] // The key's type differs between platforms.
            if EXIT_KEY.compare_exchange(0, key as u64 + 1, AcqRel, Acquire).is_err() {
                libc::pthread_key_delete(key);
            }
        }
    }
    Some((EXIT_KEY.load(Acquire) - 1) as libc::pthread_key_t)
}

fn all() -> impl Iterator<Item = &'static Counters> {
    iter::successors(Some(&TABLE), |part| part.next()).flat_map(|part| &part.counters).chain([&SHARED])
}

/// Sends each thread's next allocation to the hook, so that it sees a new interval.
pub(crate) fn make_all_due() {
    for counters in all() {
        // Without this, the next allocation would look like the end of a countdown, and be sampled for certain.
        counters.interval.store(0, Relaxed);
        counters.sample_at.store(0, Relaxed);
        counters.usual_until.store(0, Relaxed);
    }
}

/// What Rust code holds, on any thread. `None` unless our allocator is in use.
pub(crate) fn live_bytes() -> Option<u64> {
    let sum = |counter: fn(&Counters) -> &AtomicU64| {
        all().fold(0, |sum: u64, counters| sum.wrapping_add(counter(counters).load(Acquire)))
    };
    // Frees are read first, so that a free is never counted without its allocation.
    let freed = sum(|counters| &counters.freed);
    let allocated = sum(|counters| &counters.allocated);
    (allocated > 0).then(|| allocated.saturating_sub(freed))
}

/// What one side's threads have allocated and freed. A block that passes from one side to the other
/// is allocated in one tally and freed in the other, so only the two together tell what is live.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) allocated_bytes: u64,
    pub(crate) allocations: u64,
    pub(crate) freed_bytes: u64,
    pub(crate) frees: u64,
}

/// The bytes and the objects that the calling thread's counters have as allocated and not freed. Both wrap.
#[cfg(native)]
pub(crate) fn held_by_this_thread() -> [u64; 2] {
    let left = |added: &AtomicU64, taken: &AtomicU64| added.load(Relaxed).wrapping_sub(taken.load(Relaxed));
    OWN.get().map_or([0; 2], |own| [left(&own.allocated, &own.freed), left(&own.allocations, &own.frees)])
}

/// The tally of our own threads, or of the host's.
pub(crate) fn tally(ours: bool) -> Tally {
    let sum = |counter: fn(&Counters) -> &AtomicU64| {
        let side = all().filter(|counters| (counters.side.load(Relaxed) == OURS) == ours);
        side.fold(0, |sum: u64, counters| sum.wrapping_add(counter(counters).load(Acquire)))
    };
    Tally {
        freed_bytes: sum(|counters| &counters.freed),
        frees: sum(|counters| &counters.frees),
        allocated_bytes: sum(|counters| &counters.allocated),
        allocations: sum(|counters| &counters.allocations),
    }
}
