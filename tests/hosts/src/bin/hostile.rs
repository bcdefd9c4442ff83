//! Everything that has crashed or hung a profiler, at once. Its argument is a library to load.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use sigdump_hosts::*;

static IN_HANDLER: AtomicU64 = AtomicU64::new(0);
static ERRNO_CHANGED: AtomicU64 = AtomicU64::new(0);
static ROUNDS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

/// Counts calls from the sampling signal's handler, the only place where that signal is blocked.
struct Watchful(sigdump::Allocator);

fn note_if_in_handler() {
    IN_HANDLER.fetch_add(signal_mask() >> (libc::SIGURG - 1) & 1, Relaxed);
}

unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_if_in_handler();
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note_if_in_handler();
        unsafe { self.0.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: Watchful = Watchful(sigdump::Allocator::system());

struct AllocatesAtExit(Vec<u8>);

impl Drop for AllocatesAtExit {
    fn drop(&mut self) {
        black_box(self.0.repeat(3));
    }
}

thread_local!(static AT_EXIT: AllocatesAtExit = AllocatesAtExit(vec![1; 100]));

#[inline(never)]
fn on_a_tiny_stack() {
    spin(100_000);
    black_box(Box::new(7));
}

fn keep_errno() {
    let errno = unsafe { libc::__errno_location() };
    unsafe { errno.write_volatile(4242) };
    spin(100_000);
    let block = black_box(Box::new(7));
    ERRNO_CHANGED.fetch_add((unsafe { errno.read_volatile() } != 4242).into(), Relaxed);
    drop(block);
}

fn main() -> Result<(), sigdump::Error> {
    std::panic::set_hook(Box::new(|_| {}));
    let dumper = sigdump::init()?;
    let works: [(&str, fn()); 8] = [
        ("tiny", on_a_tiny_stack),
        ("errno", keep_errno),
        ("panics", || {
            assert!(std::panic::catch_unwind(|| descend(9, &|| panic!("{}", black_box(1)))).is_err())
        }),
        ("backtraces", || drop(black_box(std::backtrace::Backtrace::force_capture()))),
        ("malloc", || drop(black_box((1..200).map(|size| vec![0_u8; size * 50]).collect::<Vec<_>>()))),
        ("loads", || Library::open(&arg(1)).enter(50_000, nothing)),
        ("churn", || spawn("brief", || AT_EXIT.with(|_| spin(100_000))).join().unwrap()),
        ("forks", || assert_eq!(in_fork(|| drop(black_box(vec![vec![1_u8; 999]; 50]))), 0)),
    ];
    for ((name, work), rounds) in works.into_iter().zip(&ROUNDS) {
        let stack = if name == "tiny" { 16 << 10 } else { 2 << 20 };
        let repeat = move || {
            loop {
                work();
                rounds.fetch_add(1, Relaxed);
            }
        };
        std::thread::Builder::new().name(name.to_owned()).stack_size(stack).spawn(repeat).unwrap();
    }
    serve_with(&dumper, |_| {
        let rounds = ROUNDS.each_ref().map(|rounds| rounds.load(Relaxed));
        json!({ "in_handler": IN_HANDLER.load(Relaxed), "errno_changed": ERRNO_CHANGED.load(Relaxed), "rounds": rounds })
    });
    Ok(())
}
