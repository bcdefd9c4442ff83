//! What the benchmarks share. Each measurement is a process that prints one JSON object.

pub mod profiler;
pub mod service;
pub mod work;

use std::time::{Duration, Instant};

pub fn arg(n: usize) -> String {
    std::env::args().nth(n).unwrap_or_default()
}

pub fn number(n: usize) -> usize {
    arg(n).parse().expect("a number")
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

fn field(text: &str, name: &str) -> f64 {
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}

/// A size in `/proc/self/status`, such as `RssAnon:`.
pub fn mebibytes(name: &str) -> f64 {
    field(&std::fs::read_to_string("/proc/self/status").unwrap(), name) / 1024.0
}

/// Makes `VmHWM:` start again from what is resident now, and returns that.
pub fn reset_peak() -> f64 {
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    mebibytes("VmRSS:")
}

pub fn cpu_seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The CPU time of all threads but the caller.
pub fn others_cpu_seconds() -> f64 {
    cpu_seconds(libc::CLOCK_PROCESS_CPUTIME_ID) - cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// How often sigdump's threads have gone to sleep or been put aside.
pub fn own_switches() -> f64 {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    let own = statuses.filter(|status| status.starts_with("Name:\tsigdump-"));
    own.map(|status| {
        field(&status, "voluntary_ctxt_switches:") + field(&status, "nonvoluntary_ctxt_switches:")
    })
    .sum()
}
