//! The hook and the collector against each other. At an interval of 1, every block is sampled.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

use super::*;
use crate::Allocator;

static ALLOCATOR: Allocator = Allocator::system();

const THREADS: u64 = 3;
const STEPS: u64 = 6000;
const DEPTH: u32 = 7;

/// An address, and a size that tells which stack has allocated it.
type Block = (usize, usize);

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// Calls `leaf` under one of 2^depth different stacks.
#[inline(never)]
fn branch<const RIGHT: bool>(depth: u32, path: usize, leaf: &dyn Fn() -> *mut u8) -> *mut u8 {
    let block = match (depth, path & 1) {
        (0, _) => leaf(),
        (_, 0) => branch::<false>(depth - 1, path >> 1, leaf),
        _ => branch::<true>(depth - 1, path >> 1, leaf),
    };
    black_box((block, RIGHT)).0
}

/// Allocates, moves and frees blocks, its own and others'. Returns the bytes that it allocated.
fn churn(seed: u64, blocks: &Lock<Vec<Block>>) -> u64 {
    let (mut random, mut allocated) = (fastrand::Rng::with_seed(seed), 0);
    for step in 1..=STEPS {
        // Few blocks for many stacks, so that sites die and come back all the time.
        let old = {
            let mut blocks = blocks.lock();
            let at = random.usize(..200);
            (at < blocks.len()).then(|| blocks.swap_remove(at))
        };
        let (path, moves) = (random.usize(..1 << DEPTH), old.is_some() && random.bool());
        let size = 64 + (((seed as usize) << DEPTH | path) << 1 | usize::from(moves));
        // SAFETY: no size is zero, and a block is used only by the thread that took it off the list.
        let new = unsafe {
            match old {
                Some((old, old_size)) if !moves => {
                    ALLOCATOR.dealloc(old as *mut u8, layout(old_size));
                    None
                }
                Some((old, old_size)) => Some(branch::<true>(DEPTH, path, &|| {
                    let refused = ALLOCATOR.realloc(old as *mut u8, layout(old_size), 1 << 60);
                    assert!(black_box(refused).is_null());
                    ALLOCATOR.realloc(old as *mut u8, layout(old_size), size)
                })),
                None => Some(branch::<true>(DEPTH, path, &|| ALLOCATOR.alloc(layout(size)))),
            }
        };
        allocated += new.map_or(0, |_| size as u64);
        blocks.lock().extend(new.map(|new| (new as usize, size)));
        // Often enough that no log can fill, however the threads are scheduled.
        if step % 50 == 0 {
            let live = COLLECTOR.get().lock().live(usize::MAX);
            assert!(live.events().all(|event| event.stack.len() > DEPTH as usize), "a site was lost");
        }
    }
    allocated
}

#[test]
fn sites_come_and_go_under_many_threads_and_each_block_keeps_its_own() {
    // SAFETY: the size is not zero, and the block is freed as it was allocated.
    unsafe { ALLOCATOR.dealloc(ALLOCATOR.alloc(layout(8)), layout(8)) };
    start(1).unwrap();
    let (blocks, mut window) = (Lock::new(Vec::new()), HeapSampler::start(Mode::Alloc, true).unwrap());
    let allocated: u64 = std::thread::scope(|scope| {
        let blocks = &blocks;
        let spawn = |seed| {
            let builder = std::thread::Builder::new().name(format!("churn-{seed}"));
            builder.spawn_scoped(scope, move || churn(seed, blocks)).unwrap()
        };
        Vec::from_iter((0..THREADS).map(spawn)).into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(window.take().amount(), allocated);

    let mut expected: HashMap<u64, u64> = HashMap::new();
    blocks.lock().iter().for_each(|(_, size)| *expected.entry(*size as u64).or_default() += 1);
    let live = COLLECTOR.get().lock().live(usize::MAX);
    let found = live.events().map(|Event { weight, .. }| (weight.amount / weight.seen, weight.seen));
    assert_eq!(HashMap::from_iter(found), expected);
    assert_eq!(COLLECTOR.get().lock().sites.len(), expected.len());

    for (block, size) in blocks.lock().drain(..) {
        // SAFETY: the block is live, and has this size.
        unsafe { ALLOCATOR.dealloc(block as *mut u8, layout(size)) };
    }
    stop();
    assert_eq!((COLLECTOR.get().lock().sites.len(), live::blocks().count()), (0, 0));
}
