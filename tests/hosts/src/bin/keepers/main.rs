//! A service that keeps memory in known places: `keepers containers`, `keepers roots`, or the name of one of `growing`.

mod containers;
mod growing;
mod roots;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;

use serde_json::{Map, Value, json};

#[global_allocator]
static ALLOC: sigdump::Allocator<Counting> = sigdump::Allocator::new(Counting);
sigdump::track_malloc!();

struct Counting;

thread_local! {
    /// What this thread has allocated, less what it has freed.
    static TAKEN: Cell<isize> = const { Cell::new(0) };
}

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        TAKEN.set(TAKEN.get() + layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        TAKEN.set(TAKEN.get() - layout.size() as isize);
        unsafe { System.dealloc(block, layout) }
    }
}

/// The true bytes under each frame.
static TRUTH: Mutex<Vec<(&str, isize)>> = Mutex::new(Vec::new());

fn measured<T>(frame: &'static str, make: impl FnOnce() -> T) -> T {
    let (before, made) = (TAKEN.get(), make());
    let bytes = TAKEN.get() - before;
    TRUTH.lock().unwrap().push((frame, bytes));
    made
}

/// No dump may have it.
const SECRET: &str = "secret";

struct Event {
    body: String,
}

/// Sizes vary, but do not drift.
fn event(number: usize) -> Event {
    Event { body: SECRET.repeat(20 + number * 7919 % 100) }
}

fn events(count: usize) -> Vec<Event> {
    (0..count).map(event).collect()
}

fn main() -> Result<(), sigdump::Error> {
    let dumper = sigdump::init()?;
    match &*sigdump_hosts::arg(1) {
        "containers" => containers::fill(),
        "roots" => roots::fill(),
        "" => {}
        name => growing::start(name),
    }
    sigdump_hosts::serve_with(&dumper, |words| match words {
        ["truth"] => Value::Object(Map::from_iter(
            TRUTH.lock().unwrap().iter().map(|(frame, bytes)| (frame.to_string(), json!(bytes))),
        )),
        _ => sigdump_hosts::blocks::obey(words),
    });
    Ok(())
}
