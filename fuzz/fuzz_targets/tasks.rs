//! Real tokio tasks, of whose memory the input overwrites some words while the task reader looks at it.
//!
//! All that tokio allocates lies in one arena. The runtime never runs again, so only the reader sees the damage.
#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Mutex, Notify, RwLock, Semaphore, mpsc, oneshot, watch};

const WORDS: usize = 1 << 14;
const TASKS: u64 = 9;

#[repr(align(4096))]
struct Arena([AtomicU64; WORDS]);

static ARENA: Arena = Arena([const { AtomicU64::new(0) }; WORDS]);
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_FILLING: AtomicBool = AtomicBool::new(false);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: only one thread allocates while the arena is filled, and no part of it is given out twice.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_FILLING.load(Relaxed) {
            return unsafe { System.alloc(layout) };
        }
        let start = USED_BYTES.load(Relaxed).next_multiple_of(layout.align());
        USED_BYTES.store(start + layout.size(), Relaxed);
        let fits = start + layout.size() <= size_of::<Arena>();
        if fits { ARENA.0.as_ptr().cast::<u8>().cast_mut().wrapping_add(start) } else { std::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !ARENA.0.as_ptr_range().contains(&block.cast_const().cast()) {
            unsafe { System.dealloc(block, layout) }
        }
    }
}

async fn hold(lock: Arc<Mutex<u8>>, table: Arc<RwLock<u8>>) {
    let guards = vec![Box::new(lock.lock_owned().await) as Box<dyn Send>];
    let _guards = (std::collections::HashMap::<u8, _>::from([(1, guards)]), table.write().await);
    pending::<()>().await;
}

async fn spawn_tasks() {
    let (lock, table) = (Arc::new(Mutex::new(0)), Arc::new(RwLock::new(0)));
    let holder = tokio::spawn(hold(lock.clone(), table.clone()));
    tokio::spawn(hold(lock.clone(), table.clone()));
    tokio::spawn(async move { *table.read().await });
    tokio::spawn(async move { drop(holder.await) });
    tokio::spawn(async { drop(Semaphore::new(0).acquire().await) });
    tokio::spawn(async {
        let ((_sender, mut jobs), (_done, done)) = (mpsc::channel::<u8>(1), oneshot::channel::<u8>());
        tokio::select! { _ = jobs.recv() => {}, _ = done => {}, () = tokio::time::sleep(Duration::from_secs(9999)) => {} }
    });
    tokio::spawn(async {
        let (notify, (_sender, mut value)) = (Notify::new(), watch::channel(0));
        drop(tokio::join!(notify.notified(), value.changed()));
    });
    let boxed: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(hold(lock.clone(), Arc::default()));
    tokio::spawn(async move {
        boxed.await;
    });
    tokio::spawn(async move {
        FuturesUnordered::from_iter((0..3).map(|_| hold(lock.clone(), Arc::default()))).next().await;
    });
    tokio::task::yield_now().await;
}

fn read_tasks() -> (u64, usize) {
    let arena = ARENA.0.as_ptr_range();
    sigdump::fuzzing::tasks(arena.start as u64..arena.end as u64)
}

/// The arena as it is when sound, and the places of its words that are not zero.
static SOUND: LazyLock<(Vec<u64>, Vec<usize>)> = LazyLock::new(|| {
    IS_FILLING.store(true, Relaxed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    Box::leak(Box::new(runtime)).block_on(spawn_tasks());
    IS_FILLING.store(false, Relaxed);
    let (tasks, findings) = read_tasks();
    assert!(tasks == TASKS && findings > 0, "the sound tasks are not all understood: {tasks}, {findings}");
    // Inverted, so that the reader does not find the copy.
    let words = Vec::from_iter(ARENA.0.iter().map(|word| !word.load(Relaxed)));
    let places = (0..WORDS).filter(|at| words[*at] != !0).collect();
    (words, places)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (sound, places) = &*SOUND;
    let place = |low: u8, high: u8| places[usize::from(u16::from_le_bytes([low, high])) % places.len()];
    for &[how, low, high, other_low, other_high] in bytes.as_chunks().0 {
        let (at, other) = ((place(low, high) + usize::from(how >> 7)) % WORDS, place(other_low, other_high));
        let word = match how % 6 {
            0 => !sound[other],
            1 => ARENA.0[other].as_ptr() as u64,
            2 => !sound[at] ^ 1 << (other_low % 64),
            3 => !sound[at] ^ u64::from(other_low) << (other_high % 8 * 8),
            4 => u64::from(other_low),
            _ => !u64::from(other_low),
        };
        ARENA.0[at].store(word, Relaxed);
    }
    read_tasks();
    ARENA.0.iter().zip(sound).for_each(|(word, sound)| word.store(!sound, Relaxed));
});
