//! Work that is in step with a clock, threads that come and go, and time in the kernel.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;
use sigdump_hosts::*;

/// Each of the two functions takes a tenth of the period.
const MILLISECOND: Duration = Duration::from_millis(1);
/// Ticks that are 4 ms apart meet work on this period as often as its CPU time explains, but in only one function.
const TEN_MILLISECONDS: Duration = Duration::from_millis(10);

/// The real time in each of the two functions, in nanoseconds.
static SPENT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// The calls that failed with `EINTR`, or did only a part of their work.
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn part(number: usize, period: Duration) {
    let began = Instant::now();
    while began.elapsed() < period / 10 {
        spin(500);
    }
    SPENT[number].fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
}

#[inline(never)]
fn first_part(period: Duration) {
    part(0, period);
}

#[inline(never)]
fn second_part(period: Duration) {
    part(1, period);
}

fn count_if_interrupted(error: std::io::Error) {
    INTERRUPTED.fetch_add((error.kind() == std::io::ErrorKind::Interrupted).into(), Relaxed);
}

fn check(result: i32) {
    if result == -1 {
        count_if_interrupted(std::io::Error::last_os_error());
    }
}

fn on_an_interval(runtime: &mut tokio::runtime::Builder, period: Duration) {
    runtime.enable_all().build().unwrap().block_on(async {
        let mut interval = tokio::time::interval(period);
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            interval.tick().await;
            first_part(period);
            second_part(period);
        }
    })
}

/// Wakes at each whole multiple of `period`, as the kernel's tick does.
fn on_the_clock(period: Duration) {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    let step = period.subsec_nanos();
    let next = Duration::new(time.tv_sec as u64, time.tv_nsec as u32 / step * step) + period;
    let time = libc::timespec { tv_sec: next.as_secs() as _, tv_nsec: next.subsec_nanos().into() };
    if unsafe {
        libc::clock_nanosleep(libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME, &time, std::ptr::null_mut())
    } != 0
    {
        INTERRUPTED.fetch_add(1, Relaxed);
    }
    // A signal takes time to arrive, which the part that begins a run loses, and that time differs between machines. So
    // the parts take turns. Ticks that are 4 ms apart still meet only one order.
    let mut parts = [first_part, second_part];
    parts.rotate_left((next.as_nanos() / period.as_nanos() % 2) as usize);
    parts.iter().for_each(|part| part(period));
}

/// Periodic work that also makes calls which nobody repeats: some too short to be seen waiting, and some seldom.
fn with_careless_calls() -> impl FnMut() {
    let (mut pair, mut round) = (UnixStream::pair().unwrap(), 0_u32);
    pair.0.set_read_timeout(Some(MILLISECOND)).unwrap();
    move || {
        on_the_clock(MILLISECOND);
        (0..20).for_each(|_| check(unsafe { libc::poll(std::ptr::null_mut(), 0, 0) }));
        round += 1;
        match round % 300 {
            0 => check(unsafe { libc::usleep(2000) }),
            100 => check(unsafe { libc::poll(std::ptr::null_mut(), 0, 2) }),
            200 => count_if_interrupted(std::hint::black_box(&mut pair).0.read(&mut [0]).unwrap_err()),
            _ => {}
        }
    }
}

/// Periodic work that waits in a `write`, which a signal would end with a short count.
fn with_long_writes() -> impl FnMut() {
    let ((mut reader, mut writer), block) = (std::io::pipe().unwrap(), vec![0; 68 << 10]);
    let mut copy = block.clone();
    repeat("reader", move || _ = (sleep_ms(20), reader.read_exact(&mut copy)));
    move || {
        (0..8).for_each(|_| on_the_clock(MILLISECOND));
        INTERRUPTED.fetch_add((writer.write(&block).unwrap() < block.len()).into(), Relaxed);
    }
}

#[inline(never)]
fn crowd_work() {
    burn(MILLISECOND / 10);
}

/// Keeps the calling thread, and those that it starts, on the `nth` of the cores that the test may use.
fn stay_on_core(nth: usize) {
    let mut cores: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    let size = size_of_val(&cores);
    unsafe {
        assert_eq!(libc::sched_getaffinity(libc::getppid(), size, &mut cores), 0);
        let core = (0..8 * size).filter(|core| libc::CPU_ISSET(*core, &cores)).nth(nth).unwrap();
        libc::CPU_ZERO(&mut cores);
        libc::CPU_SET(core, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size, &cores), 0);
    }
}

#[inline(never)]
fn short_work() {
    burn(Duration::from_millis(8));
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
    if arg(2) == "old" {
        // `uname` then gives the version as 2.6, in this thread and in those that it starts.
        const UNAME26: libc::c_ulong = 0x0002_0000;
        assert_ne!(unsafe { libc::personality(UNAME26) }, -1);
    }
    // Beside other busy programs, the scheduler may well put the work and sigdump's threads on one core.
    let work_core = ["one_core", "two_cores"].into_iter().position(|cores| cores == arg(3));
    work_core.iter().for_each(|_| stay_on_core(0));
    let dumper = sigdump::init()?;
    work_core.into_iter().for_each(stay_on_core);
    let churn =
        |life: fn()| (0..4).for_each(|_| repeat("parent", move || std::thread::spawn(life).join().unwrap()));
    match arg(1).as_str() {
        "interval" => repeat("periodic", || {
            on_an_interval(&mut tokio::runtime::Builder::new_current_thread(), MILLISECOND)
        }),
        // The thread is parked, and a worker wakes it.
        "woken" => repeat("periodic", || {
            on_an_interval(&mut tokio::runtime::Builder::new_multi_thread(), TEN_MILLISECONDS)
        }),
        "clock" => repeat("periodic", || on_the_clock(MILLISECOND)),
        "slow_clock" => repeat("periodic", || on_the_clock(TEN_MILLISECONDS)),
        "careless" => repeat("periodic", with_careless_calls()),
        "masking" => {
            let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
            action.sa_sigaction = nothing as *const () as usize;
            unsafe { libc::sigfillset(&mut action.sa_mask) };
            assert_eq!(unsafe { libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()) }, 0);
            repeat("periodic", || on_the_clock(MILLISECOND));
        }
        "writer" => repeat("periodic", with_long_writes()),
        "workers" => {
            repeat("parent", || std::thread::spawn(short_work).join().unwrap());
            repeat("steady", in_user_code);
        }
        "light" => repeat("light", || _ = (light_work(), sleep_ms(990))),
        "restless" => repeat("restless", || {
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
            std::thread::sleep(Duration::from_micros(20));
        }),
        "crowd" => (0..100).for_each(|_| repeat("crowd", || _ = (crowd_work(), sleep_ms(10)))),
        "kernel" => {
            let mut buffer = vec![0; 64 << 10];
            repeat("mixed", move || _ = (in_user_code(), in_system_calls(&mut buffer), in_page_faults()));
        }
        "sleepers" => churn(short_life),
        "lockers" => churn(short_wait),
        other => panic!("no workload called {other}"),
    }
    work_core.iter().for_each(|_| stay_on_core(0));
    let counts = || json!({ "spent": SPENT.each_ref().map(|spent| spent.load(Relaxed)), "interrupted": INTERRUPTED.load(Relaxed) });
    serve_with(&dumper, |words| {
        if let ["poll", milliseconds] = words {
            check(unsafe { libc::poll(std::ptr::null_mut(), 0, milliseconds.parse().unwrap()) });
        }
        counts()
    });
    Ok(())
}
