//! Work that is in step with a clock, threads that come and go, and time in the kernel.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;
use sigdump_hosts::*;

const PART: Duration = Duration::from_micros(100);
const PERIOD: Duration = Duration::from_millis(1);

/// The real time in each of the two functions, in nanoseconds.
static SPENT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn part(number: usize) {
    let began = Instant::now();
    while began.elapsed() < PART {
        spin(500);
    }
    SPENT[number].fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
}

#[inline(never)]
fn first_part() {
    part(0);
}

#[inline(never)]
fn second_part() {
    part(1);
}

fn on_an_interval() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut interval = tokio::time::interval(PERIOD);
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            interval.tick().await;
            first_part();
            second_part();
        }
    })
}

/// Wakes at each whole millisecond, as the kernel's tick does.
fn on_the_clock() {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    let next = Duration::new(time.tv_sec as u64, time.tv_nsec as u32 / 1_000_000 * 1_000_000) + PERIOD;
    let time = libc::timespec { tv_sec: next.as_secs() as _, tv_nsec: next.subsec_nanos().into() };
    if unsafe {
        libc::clock_nanosleep(libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME, &time, std::ptr::null_mut())
    } != 0
    {
        INTERRUPTED.fetch_add(1, Relaxed);
    }
    first_part();
    second_part();
}

#[inline(never)]
fn in_user_code() {
    burn(Duration::from_millis(7));
}

#[inline(never)]
fn in_system_calls(buffer: &mut [u8]) {
    let end = thread_cpu() + Duration::from_millis(7);
    while thread_cpu() < end {
        unsafe { libc::syscall(libc::SYS_getrandom, buffer.as_mut_ptr(), buffer.len(), 0) };
    }
}

#[inline(never)]
fn in_page_faults() {
    let (end, length) = (thread_cpu() + Duration::from_millis(7), 256 << 10);
    while thread_cpu() < end {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let pages = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) };
        (0..length).step_by(4096).for_each(|at| unsafe { pages.cast::<u8>().add(at).write_volatile(1) });
        unsafe { libc::munmap(pages, length) };
    }
}

/// Counts the time for which `wait` sleeps, without the time for which the thread then lacks a core.
#[inline(always)]
fn count_asleep<T>(wait: impl FnOnce() -> T) -> T {
    let awake = || {
        let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        figures.split(' ').nth(1).unwrap().parse::<u64>().unwrap() + thread_cpu().as_nanos() as u64
    };
    let (began, before, result, after) = (Instant::now(), awake(), wait(), awake());
    SPENT[0].fetch_add((began.elapsed().as_nanos() as u64).saturating_sub(after - before), Relaxed);
    result
}

#[inline(never)]
fn short_life() {
    count_asleep(|| sleep_ms(20));
}

#[inline(never)]
fn short_wait() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = count_asleep(|| LOCK.lock().unwrap());
    sleep_ms(7);
}

#[inline(never)]
fn light_work() {
    burn(Duration::from_millis(20));
    SPENT[0].fetch_add(20_000_000, Relaxed);
}

pub fn main() -> Result<(), sigdump::Error> {
    if arg(2) == "filtered" {
        deny(libc::SYS_acct);
    }
    let dumper = sigdump::init()?;
    let churn =
        |life: fn()| (0..4).for_each(|_| repeat("parent", move || std::thread::spawn(life).join().unwrap()));
    match arg(1).as_str() {
        "interval" => repeat("periodic", on_an_interval),
        "clock" => repeat("periodic", on_the_clock),
        "light" => repeat("light", || _ = (light_work(), sleep_ms(990))),
        "restless" => repeat("restless", || {
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
            std::thread::sleep(Duration::from_micros(20));
        }),
        "crowd" => (0..100).for_each(|_| repeat("crowd", || _ = (burn(PART), sleep_ms(10)))),
        "kernel" => {
            let mut buffer = vec![0; 64 << 10];
            repeat("mixed", move || _ = (in_user_code(), in_system_calls(&mut buffer), in_page_faults()));
        }
        "sleepers" => churn(short_life),
        "lockers" => churn(short_wait),
        other => panic!("no workload called {other}"),
    }
    let counts = || json!({ "spent": SPENT.each_ref().map(|spent| spent.load(Relaxed)), "interrupted": INTERRUPTED.load(Relaxed) });
    serve_with(&dumper, |_| counts());
    Ok(())
}
