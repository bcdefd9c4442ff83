//! What the service's other threads do while one of them crashes.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Mutex};
use std::{mem, ptr};

use serde_json::{Value, json};
use sigdump_hosts::*;

/// An allocator with one lock, which is taken only once a thread has been told to keep it.
pub struct Locked<A>(pub A);

static ALLOCATOR_LOCK: Mutex<()> = Mutex::new(());
static IS_KEPT: AtomicBool = AtomicBool::new(false);

unsafe impl<A: GlobalAlloc> GlobalAlloc for Locked<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _held = IS_KEPT.load(SeqCst).then(|| ALLOCATOR_LOCK.lock());
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(block, layout) }
    }
}

/// Adds a byte to the file `commits`, and waits a millisecond.
#[inline(never)]
fn commit(mut ledger: &File) {
    ledger.write_all(b"x").unwrap();
    sleep_ms(1);
    black_box(ledger);
}

fn start_committing() {
    let ledger: &File =
        Box::leak(Box::new(File::options().create(true).append(true).open("commits").unwrap()));
    repeat("plain", move || commit(ledger));
    // A thread that the logger starts inherits this name.
    repeat("sigdump-log", move || commit(ledger));
    spawn("deaf", move || {
        unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        }
        loop {
            commit(ledger);
        }
    });
    spawn("parent", move || hand_on(ledger));
    spawn("spinner", spin_for_good);
}

/// Each thread starts the next before it commits, so one is nearly always being born.
fn hand_on(ledger: &'static File) {
    std::thread::spawn(move || hand_on(ledger));
    black_box(ledger).write_all(b"x").unwrap();
}

#[inline(never)]
fn spin_for_good() {
    loop {
        spin(1000);
    }
}

extern "C" fn exit_with_success(_: c_int) {
    unsafe { libc::_exit(0) }
}

/// Calls `then` on a new thread as soon as there is a file `go`.
fn on_cue(then: fn()) {
    spawn("cued", move || {
        while !std::path::Path::new("go").exists() {
            sleep_ms(1);
        }
        then();
    });
}

/// Never returns, so the caller keeps its lock.
#[inline(never)]
fn keep_the_lock() {
    IS_KEPT.store(true, SeqCst);
    loop {
        unsafe { libc::pause() };
    }
}

unsafe extern "C" fn inside_the_loader(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    HAS_LOADER.store(true, SeqCst);
    loop {
        unsafe { libc::pause() };
    }
}

static HAS_LOADER: AtomicBool = AtomicBool::new(false);

/// Crashes once another thread holds the lock. Nothing is allocated from then on.
fn crash_beside_holder(lock: &str) {
    let is_held = if lock == "loader" { &HAS_LOADER } else { &IS_KEPT };
    let hold = match lock {
        "loader" => || _ = unsafe { libc::dl_iterate_phdr(Some(inside_the_loader), ptr::null_mut()) },
        _ => || _ = ALLOCATOR_LOCK.lock().map(|_held| keep_the_lock()),
    };
    static STARTED: Barrier = Barrier::new(2);
    spawn("holder", move || _ = (STARTED.wait(), hold()));
    STARTED.wait();
    while !is_held.load(SeqCst) {
        sleep_ms(1);
    }
    super::write_through_null();
}

#[inline(never)]
fn take_both(first: &Mutex<()>, second: &Mutex<()>) {
    static BOTH_HAVE_ONE: Barrier = Barrier::new(2);
    let _held = first.lock();
    BOTH_HAVE_ONE.wait();
    drop(black_box(second.lock()));
}

pub fn command(words: &[&str]) -> Value {
    match *words {
        ["commit"] => json!(start_committing()),
        ["spin"] => json!(drop(spawn("spinner", spin_for_good))),
        ["exit_on_sigterm"] => {
            json!(unsafe { libc::signal(libc::SIGTERM, exit_with_success as *const () as usize) })
        }
        ["on_cue", "exec"] => json!(on_cue(|| drop(std::process::Command::new("/bin/true").exec()))),
        ["on_cue", "_exit"] => json!(on_cue(|| exit_with_success(0))),
        ["on_cue", "exit"] => json!(on_cue(|| std::process::exit(0))),
        ["no_queued_signals"] => json!(super::limit(libc::RLIMIT_SIGPENDING as c_int, 0)),
        ["beside_holder", lock] => json!(crash_beside_holder(lock)),
        ["idle", count] => {
            let count: usize = count.parse().unwrap();
            (0..count).for_each(|_| _ = spawn("idle", super::stand_by));
            // A thread may have its name and not yet be in that function. The bystander is one more.
            while super::STANDING_BY.load(SeqCst) <= count {
                std::thread::yield_now();
            }
            Value::Null
        }
        ["deadlock"] => {
            static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
            spawn("left", || take_both(&LOCKS[0], &LOCKS[1]));
            spawn("right", || take_both(&LOCKS[1], &LOCKS[0]));
            spawn("poller", || _ = unsafe { libc::poll(ptr::null_mut(), 0, -1) });
            Value::Null
        }
        _ => panic!("unknown command {words:?}"),
    }
}
