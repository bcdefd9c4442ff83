//! The sampled blocks that are still live. All but `prepare` and `blocks` runs in the allocator hook.
//!
//! A block's address picks a bucket, in which it takes a free place by compare-and-swap. Only the
//! thread that owns a block writes its place. The site is written last and cleared first, so a
//! reader that finds the same site before and after the other fields has a whole block.
//! A counting filter in front spares nearly every free the look at a bucket. When there is no
//! place, the block is left out and its bytes are counted, to be shown as `[overflow]`.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crate::model::Weight;
use crate::sys::native::memory::Pages;

/// Blocks scatter over all the pages of a table, so a small one is tried first. It holds a heap of
/// about 1 GiB at the default interval, and the large one 32 GiB.
const SMALL_BUCKETS: usize = 256;
const LARGE_BUCKETS: usize = 8192;
const WAYS: usize = 16;
const FILTER_SIZE: usize = 1 << 18;
/// Stored instead of a block's address while the inner allocator is moving the block.
const MOVING: usize = 1;

/// Mapped only in a program that samples, since `mlockall` makes all of a static resident.
static TABLES: AtomicPtr<Tables> = AtomicPtr::new(std::ptr::null_mut());
static FILTER: [AtomicU8; FILTER_SIZE] = [const { AtomicU8::new(0) }; FILTER_SIZE];
/// The bytes of all blocks ever left out. Some may have been freed since.
pub(crate) static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

struct Tables {
    small: [Bucket; SMALL_BUCKETS],
    large: [Bucket; LARGE_BUCKETS],
    large_is_used: AtomicBool,
}

/// A place is the same index in each array. It is free while its address is 0.
struct Bucket {
    addresses: [AtomicUsize; WAYS],
    sites: [AtomicU64; WAYS],
    bytes: [AtomicU64; WAYS],
    objects: [AtomicU32; WAYS],
}

/// Maps the tables, once and for good. Must not be called by two threads at once.
pub(crate) fn prepare() -> io::Result<()> {
    if tables().is_none() {
        let mut pages = ManuallyDrop::new(Pages::new(size_of::<Tables>())?);
        TABLES.store(pages.words().as_mut_ptr().cast(), Release);
    }
    Ok(())
}

fn tables() -> Option<&'static Tables> {
    // SAFETY: the pointer is null, or to enough zeroed pages, which are never unmapped. `Tables`
    // has only atomics, for which zeroes are valid.
    unsafe { TABLES.load(Acquire).as_ref() }
}

impl Tables {
    /// The first place for `block` whose address is `wanted`.
    fn find(&self, block: *mut u8, wanted: impl Fn(&AtomicUsize) -> bool) -> Option<(&Bucket, usize)> {
        let hash = block.addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 51;
        let large = self.large_is_used.load(Relaxed).then(|| &self.large[hash % LARGE_BUCKETS]);
        let mut buckets = [&self.small[hash / (LARGE_BUCKETS / SMALL_BUCKETS)]].into_iter().chain(large);
        buckets.find_map(|bucket| Some((bucket, bucket.addresses.iter().position(&wanted)?)))
    }
}

/// Blocks that lie together share a cache line of the filter.
#[inline(always)]
fn filter(block: *mut u8) -> &'static AtomicU8 {
    &FILTER[(block.addr() >> 6) % FILTER_SIZE]
}

/// Adds `step` to the block's count in the filter. A count that has reached the top stays there.
fn mark(block: *mut u8, step: i8) {
    let _ = filter(block)
        .fetch_update(Relaxed, Relaxed, |count| (count < u8::MAX).then(|| count.wrapping_add_signed(step)));
}

#[inline(always)]
pub(super) fn may_be_sampled(block: *mut u8) -> bool {
    filter(block).load(Relaxed) != 0
}

pub(super) fn remember(block: *mut u8, site: u64, weight: Weight) {
    let claim = |address: &AtomicUsize| address.compare_exchange(0, block.addr(), Acquire, Relaxed).is_ok();
    let place = tables().and_then(|tables| {
        tables.find(block, claim).or_else(|| {
            tables.large_is_used.store(true, Relaxed);
            tables.find(block, claim)
        })
    });
    let Some((bucket, way)) = place else {
        LEFT_OUT.fetch_add(weight.amount, Relaxed);
        return;
    };
    bucket.bytes[way].store(weight.amount, Release);
    bucket.objects[way].store((weight.count as f32).to_bits(), Release);
    bucket.sites[way].store(site, Release);
    mark(block, 1);
}

#[inline(always)]
pub(super) fn forget(block: *mut u8) {
    forget_if_moved(block, || block);
}

/// Runs `realloc`, and takes `block` off the list unless that fails.
#[cold]
#[inline(never)]
pub(super) fn forget_if_moved(block: *mut u8, realloc: impl FnOnce() -> *mut u8) -> *mut u8 {
    let place = tables().and_then(|tables| tables.find(block, |at| at.load(Relaxed) == block.addr()));
    let Some((bucket, way)) = place else { return realloc() };
    // As soon as the block has moved, another thread may be given the same address.
    bucket.addresses[way].store(MOVING, Relaxed);
    let moved = realloc();
    if moved.is_null() {
        bucket.addresses[way].store(block.addr(), Relaxed);
    } else {
        bucket.sites[way].store(0, Relaxed);
        bucket.addresses[way].store(0, Release);
        mark(block, -1);
    }
    moved
}

/// Each block's site, and what the block stands for. Has all that are live from start to end.
pub(crate) fn blocks() -> impl Iterator<Item = (u64, Weight)> {
    let buckets = tables().into_iter().flat_map(|tables| {
        tables.small.iter().chain(if tables.large_is_used.load(Relaxed) { &tables.large[..] } else { &[] })
    });
    buckets.flat_map(|bucket| {
        (0..WAYS).filter_map(|way| {
            let site = Some(bucket.sites[way].load(Acquire)).filter(|site| *site != 0)?;
            let count = f32::from_bits(bucket.objects[way].load(Acquire)).into();
            let weight = Weight { seen: 1, count, amount: bucket.bytes[way].load(Acquire) };
            (bucket.sites[way].load(Relaxed) == site).then_some((site, weight))
        })
    })
}
