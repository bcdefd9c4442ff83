//! The sampled blocks that are still live. All of this runs in the allocator hook.
//!
//! A block's address picks one bucket, in which it takes a free place by compare-and-swap. Only
//! the thread that owns a block adds or removes it, so the rest of its place needs no more care.
//! A counting filter in front spares nearly every free the look at a bucket. When a bucket is
//! full, the block is left out and its bytes are counted, to be shown as `[overflow]`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::sites;

/// 131,072 places hold a heap of about 32 GiB at the default interval before buckets fill up.
const BUCKET_BITS: u32 = 13;
const WAYS: usize = 16;
const FILTER_SIZE: usize = 1 << 18;

static BUCKETS: [Bucket; 1 << BUCKET_BITS] = [const { Bucket::new() }; 1 << BUCKET_BITS];
static FILTER: [AtomicU8; FILTER_SIZE] = [const { AtomicU8::new(0) }; FILTER_SIZE];
/// The bytes of all blocks ever left out. Some may have been freed since.
pub(crate) static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

/// A sampled block, and what it stands for.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) site: u32,
    pub(crate) bytes: u64,
    pub(crate) objects: f32,
}

struct Bucket {
    addresses: [AtomicUsize; WAYS],
    blocks: [(AtomicU32, AtomicU64, AtomicU32); WAYS],
}

impl Bucket {
    const fn new() -> Self {
        Self {
            addresses: [const { AtomicUsize::new(0) }; WAYS],
            blocks: [const { (AtomicU32::new(0), AtomicU64::new(0), AtomicU32::new(0)) }; WAYS],
        }
    }

    fn places(
        block: *mut u8,
    ) -> impl Iterator<Item = (&'static AtomicUsize, &'static (AtomicU32, AtomicU64, AtomicU32))> {
        let bucket = &BUCKETS[block.addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)];
        bucket.addresses.iter().zip(&bucket.blocks)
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
pub(crate) fn may_be_sampled(block: *mut u8) -> bool {
    filter(block).load(Relaxed) != 0
}

pub(crate) fn remember(block: *mut u8, sample: Block) {
    let place = Bucket::places(block)
        .find(|(address, _)| address.compare_exchange(0, block.addr(), Acquire, Relaxed).is_ok());
    let Some((_, (site, bytes, objects))) = place else {
        LEFT_OUT.fetch_add(sample.bytes, Relaxed);
        return;
    };
    site.store(sample.site, Relaxed);
    bytes.store(sample.bytes, Relaxed);
    objects.store(sample.objects.to_bits(), Relaxed);
    mark(block, 1);
    sites::count_live(sample, true);
}

#[cold]
#[inline(never)]
pub(crate) fn forget(block: *mut u8) -> Option<Block> {
    let (address, (site, bytes, objects)) =
        Bucket::places(block).find(|(address, _)| address.load(Relaxed) == block.addr())?;
    let sample = Block {
        site: site.load(Relaxed),
        bytes: bytes.load(Relaxed),
        objects: f32::from_bits(objects.load(Relaxed)),
    };
    address.store(0, Release);
    mark(block, -1);
    sites::count_live(sample, false);
    Some(sample)
}
