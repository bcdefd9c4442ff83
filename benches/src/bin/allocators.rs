//! What a profiling allocator adds, by turns with the bare one in the same process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use sigdump_benches::*;

static BARE: OutOfLine = OutOfLine;
static OURS: sigdump::Allocator = sigdump::Allocator::system();
static PEER: rpprof::alloc::AllocProfiler = rpprof::alloc::AllocProfiler::system();
/// Which of them the global allocator is just now. All end in `System`, so blocks can cross over.
static CHOSEN: AtomicU8 = AtomicU8::new(0);

/// `System` as a program without an allocator of its own has it: behind a call that is never inlined.
struct OutOfLine;

// SAFETY: here and in each method, the call goes to `System` under the same contract.
unsafe impl GlobalAlloc for OutOfLine {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { System.realloc(block, layout, size) }
    }
}

struct Switch;

macro_rules! chosen {
    ($($call:tt)*) => {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match CHOSEN.load(Relaxed) {
                0 => BARE.$($call)*,
                1 => OURS.$($call)*,
                _ => PEER.$($call)*,
            }
        }
    };
}

// SAFETY: every call ends in `System`.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        chosen!(alloc(layout))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        chosen!(dealloc(block, layout))
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        chosen!(realloc(block, layout, size))
    }
}

#[global_allocator]
static ALLOC: Switch = Switch;

/// Nanoseconds for allocating and freeing 64 bytes.
#[inline(never)]
fn pair(allocator: &impl GlobalAlloc) -> f64 {
    let layout = Layout::new::<[u8; 64]>();
    // SAFETY: each block is freed once, with its layout.
    seconds(|| {
        (0..1_000_000).for_each(|_| unsafe { allocator.dealloc(black_box(allocator.alloc(layout)), layout) })
    }) * 1e3
}

fn main() {
    let directory = tempfile::tempdir().unwrap();
    pair(&OURS);
    match arg(1).as_str() {
        "ours" => drop(sigdump::Dumper::builder().root_dir(&directory).start().unwrap()),
        "rpprof" => rpprof::alloc::start(),
        _ => {}
    }
    let added = || match arg(1).as_str() {
        "ours" => pair(&OURS) - pair(&BARE),
        "rpprof" => pair(&PEER) - pair(&BARE),
        // Its profiler is chosen for a whole process, so `System` is the yardstick between two.
        _ => pair(&tikv_jemallocator::Jemalloc) / pair(&BARE),
    };
    let on_threads = |count: usize| {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..count).map(|_| scope.spawn(|| median((0..101).map(|_| added())))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / count as f64
        })
    };
    let mut result = json!({ "one_ns": on_threads(1), "two_ns": on_threads(2) });
    result["bare_ns"] = json!(median((0..51).map(|_| pair(&BARE))));
    if let Some(chosen) = ["ours", "rpprof"].iter().position(|name| *name == arg(1)) {
        let document = work::document();
        let with = |chosen: u8| {
            CHOSEN.store(chosen, Relaxed);
            seconds(|| (0..20).for_each(|_| work::handle(&document)))
        };
        result["json_percent"] =
            json!(100.0 * (median((0..301).map(|_| with(chosen as u8 + 1) / with(0))) - 1.0));
    }
    if arg(1) == "ours" {
        // 10 GiB from 4,096 stacks. Each block touches one page for its header, which is taken off.
        let (before, blocks, layout) = (mebibytes("RssAnon:"), 40_960, Layout::new::<[u8; 256 << 10]>());
        // SAFETY: the size is not zero. The blocks are never freed.
        (0..blocks).for_each(|path| {
            work::branch::<true>(30, path % 4096, &mut || _ = black_box(unsafe { OURS.alloc(layout) }))
        });
        result["tables_mib"] = json!(mebibytes("RssAnon:") - before - blocks as f64 / 256.0);
    }
    println!("{result}");
}
