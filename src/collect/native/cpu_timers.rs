//! The timers that sample running threads: one for each thread.
//!
//! New threads are found by looking again whenever the process's clock has run ahead of the sum of the known threads'
//! clocks. Threads that live too briefly for that are left to [`ShortLived`], and threads in step with the kernel's
//! tick to [`OffTick`].

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::cpu_thread::{MAX_SLEEPS, SampledThread};
use super::off_tick::OffTick;
use super::short_lived::{ShortLived, Used};
use crate::model::note::{Note, SamplingNote};
use crate::probe::lanes::Hit;
use crate::sys::native::timer::{self, Source};
use crate::sys::native::{perf, task};
use crate::sys::process;
use crate::sys::thread::{self, Tid};

/// One look measures the rhythm of at most this many threads. If four times as many are due, the next look is not
/// brought forward.
const MOST_MEASURED: usize = 64;
/// Less untimed CPU time than this is the noise of reading the clocks one after another.
const NOISE: Duration = Duration::from_micros(500);

pub(super) struct CpuTimers {
    pub(super) period: Duration,
    threads: HashMap<Tid, SampledThread>,
    /// When a thread of the host was last given a timer, or a recording began.
    pub(super) last_found: Instant,
    /// The time of the last look, and the CPU clock of the host's threads then.
    last_look: (Instant, Duration),
    short_lived: ShortLived,
    off_tick: OffTick,
    /// CPU time of threads in step with the tick that no sample will stand for, until it is taken.
    pub(super) unplaced: Vec<(Tid, Duration)>,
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
    /// What was in step with the tick, and could not be sampled between ticks.
    unplaced: Duration,
}

impl CpuTimers {
    pub(super) fn start(period: Duration, process_timer: bool) -> io::Result<Self> {
        let mut timers = Self {
            period,
            threads: HashMap::new(),
            last_found: Instant::now(),
            last_look: (Instant::now(), process::host_cpu_time()),
            short_lived: ShortLived::default(),
            off_tick: OffTick::new(period),
            unplaced: Vec::new(),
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
            timers.short_lived.start_timer(period).map_err(|_| error)?;
        }
        Ok(timers)
    }

    pub(super) fn set_period(&mut self, period: Duration) {
        self.period = period;
        self.threads.clear();
        // The cause of a failure is kept in `trouble`, and the next look tries again.
        drop(self.find_threads());
        self.short_lived.set_period(period);
    }

    /// The hits that are samples, each with the CPU time that it stands for. That is zero for a tick on a
    /// thread in step with the ticks, which tells where the thread was, but not for how long.
    pub(super) fn weigh(&mut self, hits: Vec<Hit>) -> Vec<(Hit, Duration)> {
        // These share out the CPU time that their thread's other samples have left over.
        let (mut samples, mut sharing) = (Vec::new(), HashMap::<(Tid, bool), Vec<Hit>>::new());
        for hit in hits {
            let periods = self.period * hit.periods;
            let weight = match (hit.source, self.threads.get_mut(&hit.tid)) {
                (Source::Thread, Some(thread)) if thread.is_off_tick() => Some(Duration::ZERO),
                (Source::Thread, Some(thread)) => Some(thread.weigh_tick(hit.periods)),
                (Source::Thread, None) => Some(periods),
                (Source::Process, None) => Some(self.short_lived.weigh(periods)),
                // A thread with its own timer must not be counted twice.
                (Source::Process, Some(_)) => {
                    self.short_lived.divert(periods, self.period);
                    None
                }
                (Source::User, Some(thread)) => thread.weigh_user_sample(),
                (Source::Kernel | Source::OffTick, Some(_)) => {
                    sharing.entry((hit.tid, hit.source == Source::Kernel)).or_default().push(hit);
                    continue;
                }
                _ => None,
            };
            samples.extend(weight.map(|weight| (hit, weight)));
        }
        for ((tid, is_in_kernel), hits) in sharing {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let periods = hits.iter().fold(0, |sum: u32, hit| sum.saturating_add(hit.periods));
            let each = if is_in_kernel {
                thread.weigh_kernel_periods(periods)
            } else {
                thread.weigh_off_tick(periods)
            };
            let weighed = hits.into_iter().map(|hit| (each * hit.periods, hit));
            samples
                .extend(weighed.filter(|(weight, _)| !weight.is_zero()).map(|(weight, hit)| (hit, weight)));
        }
        samples
    }

    /// See [`SampledThread::runs_briefly`].
    pub(super) fn runs_briefly(&mut self, tid: Tid) -> bool {
        self.threads.get_mut(&tid).is_some_and(SampledThread::runs_briefly)
    }

    /// What a profile must say if much of the CPU time `since` then was in step with the tick, and has no samples.
    pub(super) fn unplaced_note(&self, since: Coverage) -> Option<SamplingNote> {
        let unplaced = self.coverage.unplaced.saturating_sub(since.unplaced);
        let used = self.coverage.all.saturating_sub(since.all);
        let crowded = || {
            format!(
                "they are limited to {} threads that sleep under {MAX_SLEEPS} times a second",
                perf::allowance()
            )
        };
        (unplaced > self.period * 2 && unplaced > used / 10).then(|| SamplingNote::PeriodicWorkUnsampled {
            no_events: self.perf_refusal.clone().unwrap_or_else(crowded),
        })
    }

    /// Does what cannot wait for a look, if it is due. Returns when there is more of that.
    pub(super) fn between_looks(&mut self) -> Option<Instant> {
        let has_rounds = !self.off_tick.threads.is_empty();
        if has_rounds {
            self.off_tick.sample(self.period, &mut self.threads);
        }
        if self.short_lived.next_search().is_some_and(|time| time <= Instant::now()) {
            // This is measured in real time, as gVisor's CPU clocks move only in steps of 10 ms.
            let began = Instant::now();
            // The cause of a failure is kept in `trouble`, and the next search tries again.
            drop(self.find_threads());
            self.short_lived.searched(began.elapsed());
        }
        self.short_lived.next_search().into_iter().chain(has_rounds.then_some(self.off_tick.next_round)).min()
    }

    /// Follows the threads that came and went. Returns whether to look again soon.
    pub(super) fn look(&mut self, samples_short_lived: bool) -> bool {
        let mut ran = Vec::new();
        self.threads.retain(|tid, thread| {
            // If the clock has gone back, this is a new thread that has reused the id.
            let Some(now) = task::cpu_time(*tid).filter(|now| *now >= thread.clock) else { return false };
            let used = now - std::mem::replace(&mut thread.clock, now);
            ran.extend((!thread.is_ours && !used.is_zero()).then_some((used, *tid)));
            true
        });
        // Our own threads are short-lived too, but no reason to risk interrupting the host's.
        // Read last: reading a running thread's clock is what brings the process's up to date.
        let (now, clock) = (Instant::now(), process::host_cpu_time());
        let (then, clock_then) = std::mem::replace(&mut self.last_look, (now, clock));
        let (all, timed) = (clock.saturating_sub(clock_then), ran.iter().map(|(used, _)| *used).sum());
        let untimed = Some(all.saturating_sub(timed)).filter(|time| *time > NOISE).unwrap_or_default();
        self.coverage.all += timed;
        // The busiest threads get the perf events.
        ran.sort_unstable();
        let ran = Vec::from_iter(ran.into_iter().rev().map(|(_, tid)| tid));
        self.give_perf_events(&ran);
        let is_undecided = self.choose_off_tick(&ran);
        if !untimed.is_zero()
            || process::Process::THIS.thread_count().is_some_and(|count| count != self.threads.len() as u64)
        {
            // The cause is kept in `trouble`, and the next look tries again.
            drop(self.find_threads());
        }
        if samples_short_lived {
            self.short_lived.steer(
                Used { all, untimed, real_time: now - then },
                self.period,
                &mut self.threads,
            );
        } else {
            self.short_lived.stop();
        }
        if self.short_lived.are_deaf(self.period) {
            self.trouble.get_or_insert(SamplingNote::ShortThreadsMissed.into());
        }
        is_undecided || self.short_lived.is_about_to_start()
    }

    /// Gives a perf event to each thread that can have one, in the order of `ran`.
    fn give_perf_events(&mut self, ran: &[Tid]) {
        if self.perf_started == 0 && self.perf_refusal.is_none() && !ran.is_empty() {
            self.perf_refusal = perf::obstacle().map(str::to_owned);
        }
        let mut perf_left = perf::allowance()
            .saturating_sub(self.threads.values().filter(|thread| thread.has_perf()).count());
        for tid in ran {
            let Some(thread) = self.threads.get_mut(tid) else { continue };
            thread.adjust_timer();
            let may_start = thread.wants_perf() && perf_left > 0 && self.perf_refusal.is_none();
            let is_restless = (thread.has_perf() || may_start) && thread.spare_if_restless();
            if may_start && !is_restless {
                perf_left -= 1;
                self.perf_started += 1;
                // A thread that has just exited says nothing about the others.
                self.perf_refusal = thread
                    .start_perf()
                    .err()
                    .filter(|_| task::cpu_time(*tid).is_some())
                    .map(|error| error.to_string());
            }
        }
    }

    /// Decides which of the threads without a perf event are sampled between ticks. Returns whether that is
    /// still open for one.
    fn choose_off_tick(&mut self, ran: &[Tid]) -> bool {
        let (mut is_undecided, mut measured) = (false, 0);
        for tid in ran {
            let lacks_perf = |thread: &&mut SampledThread| {
                self.perf_refusal.is_some() && !thread.has_perf() || thread.is_denied_perf()
            };
            if let Some(thread) =
                self.threads.get_mut(tid).filter(lacks_perf).filter(|_| measured < MOST_MEASURED)
            {
                measured += usize::from(thread.rhythm.measure(thread.clock));
                is_undecided |= thread.rhythm.is_undecided();
            }
        }
        let recent = self.threads.values().filter(|thread| thread.rhythm.is_recent());
        let paces = Vec::from_iter(recent.filter_map(|thread| thread.rhythm.pace()));
        let mut chosen = Vec::new();
        for (&tid, thread) in &mut self.threads {
            let is_in_step = !thread.has_perf() && thread.rhythm.is_in_step(&paces);
            let unplaced = thread.set_off_tick(is_in_step);
            self.coverage.unplaced += unplaced;
            self.unplaced.extend((!unplaced.is_zero()).then_some((tid, unplaced)));
            let gets_rounds =
                is_in_step && thread.rhythm.is_recent() && !thread.rhythm.would_notice_signals();
            chosen.extend(gets_rounds.then_some(tid));
        }
        self.off_tick.follow(chosen);
        is_undecided && self.threads.len() <= 4 * MOST_MEASURED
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
                    if self.short_lived.next_search().is_some() {
                        sampled.expect_a_short_life();
                    }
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
