//! The timers that sample running threads: one for each thread.
//!
//! New threads are found by looking again whenever the process's clock has run ahead of the sum
//! of the known threads' clocks. Threads that live too briefly for that are caught by one more
//! timer, on the process's clock.

use std::collections::HashMap;

use std::io;
use std::time::{Duration, Instant};

use super::cpu_thread::{MAX_SLEEPS, SampledThread};
use super::random_part;
use crate::model::note::{Note, SamplingNote};
use crate::probe::lanes::Hit;
use crate::sys::native::timer::Source;
use crate::sys::native::timer::{self, Timer};
use crate::sys::native::{perf, task};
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
    threads: HashMap<Tid, SampledThread>,
    /// When a thread of the host was last given a timer, or a recording began.
    pub(super) last_found: Instant,
    host_clock: Duration,
    process_timer: Option<Timer>,
    /// How many looks in a row have spoken for switching the process-wide timer.
    streak: u32,
    /// Untimed CPU time in the looks since the process-wide timer last gave a sample.
    futile: Duration,
    /// It has given one since the last look.
    was_fruitful: bool,
    /// Why some threads have no timer.
    pub(super) trouble: Option<Note>,
    /// Why no more perf events are tried.
    perf_refusal: Option<String>,
    /// How many have ever been started.
    pub(super) perf_started: usize,
    pub(super) coverage: Coverage,
}

/// The CPU time of the host's threads so far, as of the last look.
#[derive(Clone, Copy, Default)]
pub(super) struct Coverage {
    all: Duration,
    /// What timers alone sampled, of threads that run only briefly at a time.
    doubtful: Duration,
}

impl CpuTimers {
    pub(super) fn start(period: Duration, process_timer: bool) -> io::Result<Self> {
        let mut timers = Self {
            period,
            threads: HashMap::new(),
            last_found: Instant::now(),
            host_clock: process::host_cpu_time(),
            process_timer: None,
            streak: 0,
            futile: Duration::ZERO,
            was_fruitful: false,
            trouble: None,
            perf_refusal: None,
            perf_started: 0,
            coverage: Coverage::default(),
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
        self.threads.clear();
        // The cause of a failure is kept in `trouble`, and the next look tries again.
        drop(self.find_threads());
        self.process_timer.take_if(|timer| timer.arm(random_part(period), period).is_err());
    }

    /// The hits that are samples, each with the CPU time that it stands for.
    pub(super) fn weigh(&mut self, hits: Vec<Hit>) -> Vec<(Hit, Duration)> {
        let (mut samples, mut in_kernel) = (Vec::new(), HashMap::<Tid, Vec<Hit>>::new());
        for hit in hits {
            let weight = match (hit.source, self.threads.get_mut(&hit.tid)) {
                (Source::Thread, Some(thread)) => Some(thread.weigh_tick(hit.periods)),
                (Source::Thread, None) => Some(self.period * hit.periods),
                // A thread with its own timer must not be counted twice.
                (Source::Process, None) => {
                    (self.futile, self.was_fruitful) = (Duration::ZERO, true);
                    Some(self.period * hit.periods)
                }
                (Source::User, Some(thread)) => thread.weigh_user_sample(),
                (Source::Kernel, Some(_)) => {
                    in_kernel.entry(hit.tid).or_default().push(hit);
                    continue;
                }
                _ => None,
            };
            samples.extend(weight.map(|weight| (hit, weight)));
        }
        for (tid, hits) in in_kernel {
            let periods = hits.iter().fold(0, |sum: u32, hit| sum.saturating_add(hit.periods));
            let each = self
                .threads
                .get_mut(&tid)
                .map(|thread| thread.weigh_kernel_periods(periods))
                .unwrap_or_default();
            let weighed = hits.into_iter().map(|hit| (each * hit.periods, hit));
            samples
                .extend(weighed.filter(|(weight, _)| !weight.is_zero()).map(|(weight, hit)| (hit, weight)));
        }
        samples
    }

    /// Whether the thread mostly sleeps again before the kernel's tick has come round once.
    pub(super) fn runs_briefly(&mut self, tid: Tid) -> bool {
        self.threads.get_mut(&tid).is_some_and(SampledThread::runs_briefly)
    }

    /// What a profile must say if much of the CPU time `since` then may have been misread.
    pub(super) fn doubt(&self, since: Coverage) -> Option<SamplingNote> {
        let doubtful = self.coverage.doubtful.saturating_sub(since.doubtful);
        let used = self.coverage.all.saturating_sub(since.all);
        let crowded = || {
            format!(
                "they are limited to {} threads that sleep under {MAX_SLEEPS} times a second",
                perf::allowance()
            )
        };
        (doubtful > self.period * 2 && doubtful > used / 10).then(|| SamplingNote::TimersMayMisread {
            tick: timer::kernel_tick(),
            no_events: self.perf_refusal.clone().unwrap_or_else(crowded),
        })
    }

    /// Follows the threads that came and went. Returns whether to look again soon.
    pub(super) fn look(&mut self, process_timer_allowed: bool) -> bool {
        let mut timed_use = Duration::ZERO;
        let mut perf_left = perf::allowance()
            .saturating_sub(self.threads.values().filter(|thread| thread.has_perf()).count());
        let mut ran = Vec::new();
        self.threads.retain(|tid, thread| {
            // A clock that has gone back is that of a new thread with an old id.
            let Some(now) = task::cpu_time(*tid).filter(|now| *now >= thread.clock) else { return false };
            let used = now - std::mem::replace(&mut thread.clock, now);
            if !thread.is_ours && !used.is_zero() {
                timed_use += used;
                ran.push((used, *tid));
            }
            true
        });
        // Our own threads are short-lived too, but no reason to risk interrupting the host's.
        // Read last: reading a running thread's clock is what brings the process's up to date.
        let now = process::host_cpu_time();
        let used = now.saturating_sub(std::mem::replace(&mut self.host_clock, now));
        let untimed = used.saturating_sub(timed_use);
        // The busiest threads get the perf events.
        ran.sort_unstable();
        self.coverage.all += timed_use;
        for (used, tid) in ran.into_iter().rev() {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            thread.adjust_timer();
            let is_restless = (thread.has_perf() || thread.wants_perf()) && thread.spare_if_restless();
            if thread.wants_perf() && !is_restless && perf_left > 0 && self.perf_refusal.is_none() {
                perf_left -= 1;
                self.perf_started += 1;
                // A thread that has just exited says nothing about the others.
                self.perf_refusal = thread
                    .start_perf()
                    .err()
                    .filter(|_| task::cpu_time(tid).is_some())
                    .map(|error| error.to_string());
            }
            if thread.wants_perf() && thread.runs_briefly() {
                self.coverage.doubtful += used;
            }
        }
        if untimed > NOISE
            || process::Process::THIS.thread_count().is_some_and(|count| count != self.threads.len() as u64)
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
        if !std::mem::take(&mut self.was_fruitful) && running && wanted {
            self.futile += untimed;
        }
        if self.futile > self.period * FUTILE_PERIODS {
            (self.process_timer, self.streak) = (None, 0);
            self.trouble.get_or_insert(SamplingNote::ShortThreadsMissed.into());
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
        let listed = task::list(process::Process::THIS)
            .map_err(|error| io::Error::other(format!("{}: {error}", process::own("task"))));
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
                if let Some(sampled) = SampledThread::start(tid, self.period, thread::is_ours(tid)) {
                    let sampled =
                        sampled.map_err(|error| io::Error::other(format!("timer_create: {error}")))?;
                    self.last_found = if sampled.is_ours { self.last_found } else { Instant::now() };
                    self.threads.insert(tid, sampled);
                }
            }
            Ok(())
        });
        found.inspect_err(|error| {
            self.trouble = Some(SamplingNote::NoTimer { cause: error.to_string() }.into())
        })
    }
}
