//! The timers that sample running threads: one on each thread's own CPU clock.
//!
//! New threads are found by looking again whenever the process's clock has run ahead of the sum
//! of the known threads' clocks. Threads that live too briefly for that are caught by one more
//! timer, on the process's clock.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::{Duration, Instant};

use crate::probe::lanes::Hit;
use crate::sys::native::task;
use crate::sys::native::timer::Source;
use crate::sys::native::timer::{self, Timer};
use crate::sys::process;
use crate::sys::thread::{self, Tid};

/// The process-wide timer starts when threads without a timer use over this share of the CPU time
/// in two looks running, and stops when they use less in `CALM_LOOKS` running.
const UNTIMED_SHARE: f64 = 0.05;
const CALM_LOOKS: u32 = 10;
/// Before Linux 6.4 the process-wide signal goes to the main thread, whichever thread runs. It
/// also goes astray when the running thread blocks it. After this many periods of untimed CPU
/// time without one sample from it, it only does harm, and is given up.
const FUTILE_PERIODS: u32 = 20;
/// Less untimed CPU time than this is the noise of reading the clocks one after another.
const NOISE: Duration = Duration::from_micros(500);

pub(super) struct CpuTimers {
    pub(super) period: Duration,
    threads: HashMap<Tid, Timed>,
    /// When a thread of the host was last given a timer, or a recording began.
    pub(super) last_found: Instant,
    host_clock: Duration,
    process_timer: Option<Timer>,
    /// How many looks in a row have spoken for switching the process-wide timer.
    streak: u32,
    /// Untimed CPU time since the process-wide timer last gave a sample.
    futile: Duration,
    /// Why some threads have no timer.
    pub(super) trouble: Option<String>,
}

struct Timed {
    timer: Timer,
    clock: Duration,
    ours: bool,
}

/// Our own threads are short-lived too, but no reason to risk interrupting the host's.
fn host_cpu_time() -> Duration {
    let own = thread::own_cpu_time();
    process::cpu_time().unwrap_or_default().saturating_sub(own)
}

/// A random time up to `period`, so that threads that use less than a period are sampled fairly.
pub(super) fn random_part(period: Duration) -> Duration {
    Duration::from_nanos(RandomState::new().hash_one(()) % (period.as_nanos() as u64).max(1))
}

impl CpuTimers {
    pub(super) fn start(period: Duration, process_timer: bool) -> io::Result<Self> {
        let mut timers = Self {
            period,
            threads: HashMap::new(),
            last_found: Instant::now(),
            host_clock: host_cpu_time(),
            process_timer: None,
            streak: 0,
            futile: Duration::ZERO,
            trouble: None,
        };
        if let Err(error) = timers.find_threads()
            && timers.threads.is_empty()
        {
            if !process_timer {
                return Err(error);
            }
            timers.process_timer = Some(timers.start_process_timer().map_err(|_| error)?);
        }
        Ok(timers)
    }

    pub(super) fn set_period(&mut self, period: Duration) {
        self.period = period;
        self.threads.retain(|_, timed| timed.timer.arm(random_part(period), period).is_ok());
        self.process_timer.take_if(|timer| timer.arm(random_part(period), period).is_err());
    }

    /// Whether `hit` is a sample. A thread with its own timer must not be counted twice.
    pub(super) fn accepts(&mut self, hit: &Hit) -> bool {
        let untimed = hit.source == Source::Process && !self.threads.contains_key(&hit.tid);
        if untimed {
            self.futile = Duration::ZERO;
        }
        untimed || hit.source == Source::Thread
    }

    /// Follows the threads that came and went. Returns whether to look again soon.
    pub(super) fn look(&mut self, process_timer_allowed: bool) -> bool {
        let mut timed_use = Duration::ZERO;
        self.threads.retain(|tid, timed| {
            // A clock that has gone back is that of a new thread with an old id.
            let Some(now) = task::cpu_time(*tid).filter(|now| *now >= timed.clock) else { return false };
            let used = now - std::mem::replace(&mut timed.clock, now);
            timed_use += if timed.ours { Duration::ZERO } else { used };
            true
        });
        // Read last: reading a running thread's clock is what brings the process's up to date.
        let now = host_cpu_time();
        let used = now.saturating_sub(std::mem::replace(&mut self.host_clock, now));
        let untimed = used.saturating_sub(timed_use);
        if untimed > NOISE || process::thread_count().is_some_and(|count| count != self.threads.len() as u64)
        {
            // The cause is kept in `trouble`, and the next look tries again.
            drop(self.find_threads());
        }
        let matters = untimed > NOISE && untimed > used.mul_f64(UNTIMED_SHARE);
        self.steer_process_timer(matters && process_timer_allowed, untimed);
        matters && process_timer_allowed && self.process_timer.is_none() && self.streak > 0
    }

    fn steer_process_timer(&mut self, wanted: bool, untimed: Duration) {
        let running = self.process_timer.is_some();
        if running && wanted {
            self.futile += untimed;
        }
        if self.futile > self.period * FUTILE_PERIODS {
            (self.process_timer, self.streak) = (None, 0);
            self.trouble.get_or_insert_with(|| {
                "short-lived threads cannot be sampled: they block SIGURG, or the kernel is older than 6.4".to_owned()
            });
            return;
        }
        self.streak = if wanted == running { 0 } else { self.streak + 1 };
        if self.streak >= if running { CALM_LOOKS } else { 2 } {
            self.process_timer = if running { None } else { self.start_process_timer().ok() };
            self.streak = 0;
        }
    }

    fn start_process_timer(&self) -> io::Result<Timer> {
        let timer = Timer::on_process_cpu()?;
        timer.arm(random_part(self.period), self.period)?;
        Ok(timer)
    }

    fn find_threads(&mut self) -> io::Result<()> {
        let allowance = timer::allowance();
        let listed = task::list().map_err(|error| io::Error::other(format!("/proc/self/task: {error}")));
        let found = listed.and_then(|tids| {
            for tid in tids {
                if self.threads.contains_key(&tid) {
                    continue;
                }
                if self.threads.len() >= allowance {
                    return Err(io::Error::other(
                        "timers would take over half of the limit on pending signals (ulimit -i)",
                    ));
                }
                let timer = Timer::on_thread_cpu(tid, Source::Thread)
                    .and_then(|timer| timer.arm(random_part(self.period), self.period).map(|()| timer));
                // A thread that has no clock any more has exited.
                if let Some(clock) = task::cpu_time(tid) {
                    let timer = timer.map_err(|error| io::Error::other(format!("timer_create: {error}")))?;
                    let ours = thread::is_ours(tid);
                    self.threads.insert(tid, Timed { timer, clock, ours });
                    self.last_found = if ours { self.last_found } else { Instant::now() };
                }
            }
            Ok(())
        });
        found.inspect_err(|error| {
            self.trouble = Some(format!("some threads have no timer of their own ({error})"))
        })
    }
}
