//! The stacks that have allocated, with what each has allocated and still holds.
//!
//! The table only grows. The hook reserves a site and room for its addresses by adding to two
//! counters, fills them, and then publishes the site's length; a reader passes over sites of
//! length 0. Two threads that add one stack at once make two sites, which a profile adds up.
//! When the table is full, new stacks share the site `OVERFLOW`. All but `read` and `retire` runs
//! in the allocator hook.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::live::Block;
use crate::model::{ThreadName, Weight};

/// With the live blocks' tables, 14.5 MiB when everything is full. Unused parts cost nothing.
const MAX_SITES: usize = 32_768;
const MAX_ADDRESSES: usize = 1 << 20;
const INDEX_SIZE: usize = 2 * MAX_SITES;
/// Counts of objects are kept in these parts of one.
const PARTS: f64 = 256.0;

pub(crate) const OVERFLOW: u32 = 0;
/// For samples that found no walker free.
pub(crate) const UNSAMPLED: u32 = 1;
const RESERVED: usize = 2;

static SITES: [Site; MAX_SITES] = [const { Site::new() }; MAX_SITES];
static ADDRESSES: [AtomicU64; MAX_ADDRESSES] = [const { AtomicU64::new(0) }; MAX_ADDRESSES];
/// Site numbers by hash, with linear probing; 0 is free.
static INDEX: [AtomicU32; INDEX_SIZE] = [const { AtomicU32::new(0) }; INDEX_SIZE];
static SITES_ADDED: AtomicUsize = AtomicUsize::new(0);
static ADDRESSES_USED: AtomicUsize = AtomicUsize::new(0);

struct Site {
    /// Of the thread's name and the addresses. 64 bits make a clash too rare to matter.
    hash: AtomicU64,
    thread: [AtomicU64; 2],
    start: AtomicU32,
    length: AtomicU32,
    allocated: Totals,
    live: Totals,
}

/// Samples, parts of objects, and bytes.
struct Totals([AtomicU64; 3]);

impl Site {
    const fn new() -> Self {
        Self {
            hash: AtomicU64::new(0),
            thread: [const { AtomicU64::new(0) }; 2],
            start: AtomicU32::new(0),
            length: AtomicU32::new(0),
            allocated: Totals([const { AtomicU64::new(0) }; 3]),
            live: Totals([const { AtomicU64::new(0) }; 3]),
        }
    }

    fn addresses(&self) -> &'static [AtomicU64] {
        let length = self.length.load(Acquire) as usize;
        ADDRESSES
            .get(self.start.load(Relaxed) as usize..)
            .and_then(|rest| rest.get(..length))
            .unwrap_or_default()
    }
}

impl Totals {
    fn change(&self, block: Block, add: bool) {
        for (total, amount) in self.0.iter().zip([1, (f64::from(block.objects) * PARTS) as u64, block.bytes])
        {
            total.fetch_add(if add { amount } else { amount.wrapping_neg() }, Relaxed);
        }
    }

    fn weight(&self) -> Weight {
        let [seen, parts, amount] = self.0.each_ref().map(|total| total.load(Relaxed));
        Weight { seen, count: parts as f64 / PARTS, amount }
    }
}

pub(crate) fn find_or_add(thread: ThreadName, stack: &[u64]) -> u32 {
    let mix = |hash: u64, word: &u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let hash = thread.words().iter().chain(stack).fold(1, mix) | 1;
    // The index is at most half full, so the probe ends.
    for slot in (hash as usize >> 1..).take(INDEX_SIZE).map(|at| &INDEX[at % INDEX_SIZE]) {
        match slot.load(Acquire) {
            0 => {
                let number = add(hash, thread, stack).unwrap_or(OVERFLOW);
                let _ = slot.compare_exchange(0, number, Release, Relaxed);
                return number;
            }
            number if SITES.get(number as usize).is_some_and(|site| site.hash.load(Relaxed) == hash) => {
                return number;
            }
            _ => {}
        }
    }
    OVERFLOW
}

fn add(hash: u64, thread: ThreadName, stack: &[u64]) -> Option<u32> {
    let reserve = |used: &AtomicUsize, amount: usize, limit: usize| {
        used.fetch_update(Relaxed, Relaxed, |used| Some(used + amount).filter(|used| *used <= limit)).ok()
    };
    let start = reserve(&ADDRESSES_USED, stack.len(), MAX_ADDRESSES)?;
    let number = reserve(&SITES_ADDED, 1, MAX_SITES - RESERVED)? + RESERVED;
    let site = SITES.get(number)?;
    let words = ADDRESSES
        .get(start..)?
        .iter()
        .zip(stack.iter().copied())
        .chain(site.thread.iter().zip(thread.words()));
    words.for_each(|(place, word)| place.store(word, Relaxed));
    site.hash.store(hash, Relaxed);
    site.start.store(start as u32, Relaxed);
    site.length.store(stack.len() as u32, Release);
    Some(number as u32)
}

pub(crate) fn count(block: Block) {
    SITES.get(block.site as usize).inspect(|site| site.allocated.change(block, true));
}

pub(crate) fn count_live(block: Block, add: bool) {
    SITES.get(block.site as usize).inspect(|site| site.live.change(block, add));
}

fn used() -> &'static [Site] {
    &SITES[..SITES_ADDED.load(Relaxed) + RESERVED]
}

/// What each site holds now, or else what it has ever allocated, in the order of their numbers.
pub(crate) fn weights(live: bool) -> Vec<Weight> {
    used().iter().map(|site| if live { site.live.weight() } else { site.allocated.weight() }).collect()
}

/// A site's thread and addresses.
pub(crate) fn read(number: usize) -> (ThreadName, impl Iterator<Item = u64>) {
    let site = &SITES[number];
    let addresses = site.addresses().iter().map(|address| address.load(Relaxed));
    (ThreadName::from_words(site.thread.each_ref().map(|word| word.load(Relaxed))), addresses)
}

/// Blanks the addresses that no longer `hold`, so that they are never named after a library that
/// took their place, and keeps new samples away from their sites.
pub(crate) fn retire(holds: impl Fn(u64) -> bool) {
    for site in used() {
        for address in site.addresses().iter().filter(|address| !holds(address.load(Relaxed))) {
            address.store(0, Relaxed);
            site.hash.store(0, Relaxed);
        }
    }
}
