//! What sigdump's allocator adds to JSON work over jemalloc, and what jemalloc's own profiler adds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use serde_json::json;
use sigdump_benches::*;
use tikv_jemallocator::Jemalloc;

static OURS: sigdump::Allocator<Jemalloc> = sigdump::Allocator::new(Jemalloc);

#[derive(Clone, Copy)]
enum Choice {
    Jemalloc,
    OursOverJemalloc,
    System,
}

thread_local! {
    static CHOSEN: Cell<Choice> = const { Cell::new(Choice::Jemalloc) };
}

struct Switch;

macro_rules! chosen {
    ($($call:tt)*) => {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match CHOSEN.get() {
                Choice::Jemalloc => Jemalloc.$($call)*,
                Choice::OursOverJemalloc => OURS.$($call)*,
                Choice::System => System.$($call)*,
            }
        }
    };
}

// SAFETY: the choice differs from jemalloc only around the JSON work, which frees all that it allocates and nothing else.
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

fn main() {
    let (directory, document) = (tempfile::tempdir().unwrap(), work::document());
    let time = |choice| {
        CHOSEN.set(choice);
        let time = seconds(|| (0..20).for_each(|_| work::handle(&document)));
        CHOSEN.set(Choice::Jemalloc);
        time
    };
    let (measured, yardstick) = if arg(1) == "ours" {
        // sigdump samples only once it has seen its allocator in use.
        time(Choice::OursOverJemalloc);
        drop(sigdump::Dumper::builder().root_dir(&directory).start().unwrap());
        (Choice::OursOverJemalloc, Choice::Jemalloc)
    } else {
        // jemalloc's profiler is chosen for a whole process, so `System` is the yardstick between two processes.
        (Choice::Jemalloc, Choice::System)
    };
    println!("{}", json!({ "ratio": median((0..601).map(|_| time(measured) / time(yardstick))) }));
}
