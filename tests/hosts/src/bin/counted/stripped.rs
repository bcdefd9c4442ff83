//! A service with a little of everything that takes names to understand. The tests strip a copy of it.

use std::hint::black_box;
use std::sync::{Mutex, mpsc};

use serde_json::json;
use sigdump_hosts::{Library, serve_with, sleep_ms, spawn};

static ACCOUNTS: Mutex<u64> = Mutex::new(0);

#[inline(always)]
fn checksum(number: u64) -> u64 {
    // A long chain of its own instructions, so that samples fall in it on any processor.
    let mut sum = black_box(number) | 1;
    while sum & 1023 != 0 {
        sum ^= sum << 13;
        sum ^= sum >> 7;
        sum ^= sum << 17;
    }
    sum
}

#[inline(never)]
fn burn() {
    loop {
        black_box(checksum(3));
    }
}

#[inline(never)]
fn audit(has_lock: mpsc::Sender<()>) {
    let _accounts = ACCOUNTS.lock().unwrap();
    drop(has_lock);
    sleep_ms(1_000_000);
}

#[inline(never)]
fn charge() {
    *ACCOUNTS.lock().unwrap() += 1;
}

#[inline(never)]
fn idle(jobs: mpsc::Receiver<u8>) {
    black_box(jobs.recv().ok());
}

#[inline(never)]
fn remember(kept: &mut Vec<String>) {
    kept.push("x".repeat(black_box(8 << 20)));
}

#[inline(never)]
fn settle(account: *mut u64) {
    unsafe { account.write_volatile(1) };
}

#[inline(never)]
fn nest(depth: u64) -> u64 {
    let room = black_box([depth; 64]);
    if black_box(true) { nest(depth + 1) + room[7] } else { 0 }
}

extern "C" fn rest() {
    sleep_ms(1_000_000);
}

pub fn main() {
    let dumper = sigdump::Dumper::builder().state("orders", || (u128::MAX, "é\n")).start().unwrap();
    let ((has_lock, is_locked), (_sender, jobs)) = (mpsc::channel(), mpsc::channel());
    spawn("holder", move || audit(has_lock));
    _ = is_locked.recv();
    spawn("waiter", charge);
    spawn("idler", move || idle(jobs));
    let mut kept = Vec::with_capacity(4);
    (0..4).for_each(|_| remember(&mut kept));
    serve_with(&dumper, |words| match *words {
        ["burn"] => json!(drop(spawn("burner", burn))),
        ["load", path] => {
            let path = path.to_owned();
            json!(drop(spawn("plugin", move || Library::open(&path).enter(1, rest))))
        }
        ["crash"] => json!(settle(black_box(std::ptr::null_mut::<u64>().wrapping_add(1)))),
        ["overflow"] => json!(drop(spawn("nester", || _ = nest(0)).join())),
        _ => panic!("unknown command {words:?}"),
    });
}
