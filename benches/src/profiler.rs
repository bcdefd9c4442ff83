//! The measurements that are the same for every CPU profiler.

use std::mem::zeroed;
use std::path::Path;

use serde_json::{Value, json};

use crate::*;

/// The frames of a benchmark that are not `branch`.
const OTHER_FRAMES: usize = 11;

pub trait Profiler {
    const SIGNAL: i32;
    /// Does what a service does at start-up.
    fn prepare(directory: &Path) -> Self;
    /// Returns when it is sampling at 99 Hz.
    fn start(&mut self);
    /// Stops, and writes a flame graph.
    fn finish(&mut self, directory: &Path);
}

fn mask(how: i32, signal: i32) -> libc::sigset_t {
    // SAFETY: zeroes are an empty set, and the calls touch only that and the thread's mask.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
        set
    }
}

/// A real tick of the profiler's timer, taken instead of being handled.
fn catch_tick(signal: i32) -> libc::siginfo_t {
    let set = mask(libc::SIG_BLOCK, signal);
    // SAFETY: zeroes are a valid `siginfo_t` and `timespec`, and the call only fills the first.
    let info = unsafe {
        let mut info = zeroed();
        while libc::sigtimedwait(&set, &mut info, &zeroed()) != signal {}
        info
    };
    mask(libc::SIG_UNBLOCK, signal);
    info
}

/// Has the tick handled by this thread, now, as `signal`.
#[inline(always)]
fn replay(signal: i32, mut tick: libc::siginfo_t, ids: (i32, i32)) {
    tick.si_signo = signal;
    // SAFETY: the kernel only reads `tick`, and a thread may send itself any.
    assert_eq!(unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, ids.0, ids.1, signal, &tick) }, 0);
}

fn own_ids() -> (i32, i32) {
    // SAFETY: the calls take nothing.
    unsafe { (libc::getpid(), libc::gettid()) }
}

/// A signal whose handler does nothing.
fn empty_signal() -> i32 {
    extern "C" fn empty(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGWINCH, empty as *const () as usize) };
    libc::SIGWINCH
}

/// The time in the handler: a replayed tick, less one that goes to an empty handler.
fn sample_cost(signal: i32, frames: usize) -> Value {
    let (tick, ids) = (catch_tick(signal), own_ids());
    let batch = |signal: i32| {
        let mut taken = 0.0;
        work::branch::<true>(frames - OTHER_FRAMES, 0x5555_5555_5555_5555, &mut || {
            taken = seconds(|| (0..300).for_each(|_| replay(signal, tick, ids)));
        });
        taken / 300.0 * 1e6
    };
    // The pause lets a profiler empty its buffers, so that no sample is cheap for being dropped.
    json!({ "microseconds": median((0..15).map(|_| (batch(signal) - batch(empty_signal()), sleep(0.12)).0)) })
}

/// What sampling adds to a busy thread, in percent: its other threads' CPU time, and `rate` ticks
/// a second at what one costs, with its delivery, when it arrives between requests with cold caches.
pub fn added_cpu(signal: i32, rate: f64, duration: f64) -> Value {
    let (before, busy_before) = (others_cpu_seconds(), cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID));
    work::serve(duration, || ());
    let threads =
        (others_cpu_seconds() - before) / (cpu_seconds(libc::CLOCK_THREAD_CPUTIME_ID) - busy_before);
    let tick = catch_tick(signal);
    let [handled, delivered] =
        [signal, empty_signal()].map(|sent_as| cold_tick_seconds(signal, tick, sent_as, rate));
    json!({ "percent": 100.0 * (threads + handled * rate), "kernel_percent": 100.0 * delivered * rate })
}

fn cold_tick_seconds(signal: i32, tick: libc::siginfo_t, sent_as: i32, rate: f64) -> f64 {
    let (ids, mut costs, mut last) = (own_ids(), Vec::new(), Instant::now());
    mask(libc::SIG_BLOCK, signal);
    work::serve(3.0, || {
        if last.elapsed().as_secs_f64() > 1.0 / rate {
            // The timer's own tick is taken away first, so that exactly one is handled.
            let set = mask(libc::SIG_BLOCK, sent_as);
            // SAFETY: zeroes are a valid `timespec`, and no `siginfo_t` is asked for.
            while unsafe { libc::sigtimedwait(&set, std::ptr::null_mut(), &zeroed()) } > 0 {}
            replay(sent_as, tick, ids);
            costs.push(seconds(|| _ = mask(libc::SIG_UNBLOCK, sent_as)));
            mask(libc::SIG_BLOCK, signal);
            last = Instant::now();
        }
    });
    mask(libc::SIG_UNBLOCK, signal);
    median(costs)
}

/// One whole profile of a busy thread.
fn life<P: Profiler>(profiler: &mut P, directory: &Path) -> Value {
    work::serve(0.3, || ());
    let (resident, anonymous) = (reset_peak(), mebibytes("RssAnon:"));
    let start = seconds(|| profiler.start());
    work::serve(10.0, || ());
    let sampling = mebibytes("VmRSS:") - resident;
    let finish = seconds(|| profiler.finish(directory));
    sleep(0.3);
    json!({
        "binary_mb": std::fs::metadata("/proc/self/exe").unwrap().len() as f64 / 1e6,
        "start_ms": start * 1e3,
        "sampling_mib": sampling,
        "finish_ms": finish * 1e3,
        "peak_mib": mebibytes("VmHWM:") - resident,
        "left_mib": mebibytes("RssAnon:") - anonymous,
    })
}

/// Runs the measurement that the arguments name.
pub fn measure<P: Profiler>() -> Value {
    let directory = tempfile::tempdir().unwrap();
    let mut profiler = P::prepare(directory.path());
    if arg(1) == "life" {
        return life(&mut profiler, directory.path());
    }
    profiler.start();
    let result =
        if arg(1) == "sample" { sample_cost(P::SIGNAL, number(2)) } else { added_cpu(P::SIGNAL, 99.0, 30.0) };
    profiler.finish(directory.path());
    result
}

/// The program for `pprof` or its fork. Both export one symbol, so each needs a binary of its own.
#[macro_export]
macro_rules! peer {
    ($peer:ident) => {
        struct Peer(Option<$peer::ProfilerGuard<'static>>);

        impl $crate::profiler::Profiler for Peer {
            const SIGNAL: i32 = libc::SIGPROF;

            fn prepare(_: &std::path::Path) -> Self {
                Self(None)
            }

            fn start(&mut self) {
                self.0 = Some($peer::ProfilerGuard::new(99).unwrap());
            }

            fn finish(&mut self, directory: &std::path::Path) {
                let report = self.0.take().unwrap().report().build().unwrap();
                report.flamegraph(std::fs::File::create(directory.join("graph.svg")).unwrap()).unwrap();
            }
        }

        fn main() {
            // Links sigdump in, unused, so that all three binaries hold the same code.
            std::hint::black_box((sigdump::init as fn() -> _, sigdump::cli::main as fn() -> _));
            println!("{}", $crate::profiler::measure::<Peer>());
        }
    };
}
