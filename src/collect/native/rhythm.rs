//! Whether a thread's work is in step with the kernel's tick, and whether it may be signalled between ticks.
//!
//! A CPU timer fires only on a tick. Work that begins at the same distance from a tick each time is then always
//! met in the same function, or never. There are three signs of that, for a thread that runs briefly at a time:
//!
//! - Deadlines end its waits.
//! - It is parked, and woken about as often as a thread of the first kind.
//! - Ticks find it running far more or far less often than its CPU time explains.

use std::time::{Duration, Instant};

use crate::model::Tid;
use crate::probe::failed_calls;
use crate::sys::native::task;
use crate::sys::native::timer::kernel_tick;
use crate::sys::native::wait::{OnSignal, Wait};
use crate::sys::process::Process;

/// A run of this many ticks counts as long. Ticks misplace at most one tick's time in each run, which matters little in
/// a long one.
const LONG_RUN_TICKS: u32 = 10;
/// A thread that uses less of a core gets a sample only every few seconds, from which no shares can be read.
const LEAST_LOAD: f64 = 0.005;
/// A thread is measured at every look at first, and then after this much time, or this much CPU time.
const EARLY_MEASUREMENTS: u32 = 12;
const REMEASURE: Duration = Duration::from_secs(1);
const REMEASURE_CPU: Duration = Duration::from_millis(200);
/// A thread stays in step for this long after the last sign of it, as a crowded host blurs the signs.
const SIGN_LASTS: Duration = Duration::from_secs(3);
/// This many waits of a thread are watched before the thread is left to its timer.
const WAITS_TO_DECIDE: u32 = 4;
/// How many of a thread's waits are seen before it is signalled. The first few often fall in one burst of work, and miss a wait that a signal would fail.
const WAITS_BEFORE_SIGNALS: u32 = 16;
/// After this many, its waits are looked at less often.
const WAITS_TO_KNOW_IT: u32 = 64;
/// The counts of ticks are halved when this many were expected, so that old ones fade.
const TICKS_REMEMBERED: f64 = 400.0;

pub(super) struct Rhythm {
    tid: Tid,
    last: Reading,
    measurements: u32,
    last_sign: Option<Instant>,
    /// Over about the last second: its share of a core, and how often a second it slept.
    load: f64,
    wake_rate: f64,
    /// Between the last two readings.
    has_short_runs: bool,
    /// The time that all readings cover.
    measured: Duration,
    /// How many ticks found it running, and how many its CPU time would explain.
    ticks_met: f64,
    ticks_expected: f64,
    waits_seen: u32,
    /// A bit for each of the last eight waits that were seen.
    ended_by_deadline: u8,
    parked: u8,
    polled: u8,
    /// The worst that a signal would have done to any of its waits.
    on_signal: OnSignal,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    clock: Duration,
    /// The thread's count of sleeps, and its CPU time as ticks have counted it. The first reading has neither.
    counts: Option<(u64, Duration)>,
}

/// Reads the wait that the thread is in, and tells the handler of it. `Ok(None)` if the thread runs.
pub(super) fn see_wait(tid: Tid) -> std::io::Result<Option<Wait>> {
    let Some(mut at) = task::blocked(Process::THIS, tid)? else { return Ok(None) };
    if let Some(number) = failed_calls::resumed_call(&at) {
        at.call = at.call.map(|(_, arguments)| (number, arguments));
    }
    let mut wait = Wait::of(tid, &at);
    let needs_the_handler = matches!(wait.on_signal, OnSignal::Repeatable | OnSignal::RepeatableFromStart);
    if needs_the_handler && !wait.is_on_a_socket && !failed_calls::remember(&at) {
        wait.on_signal = OnSignal::Noticed;
    }
    Ok(Some(wait))
}

impl Rhythm {
    /// `clock` is the thread's CPU time.
    pub(super) fn new(tid: Tid, clock: Duration) -> Self {
        Self {
            tid,
            last: Reading { at: Instant::now(), clock, counts: None },
            measurements: 0,
            last_sign: None,
            measured: Duration::ZERO,
            load: 0.0,
            wake_rate: 0.0,
            has_short_runs: false,
            ticks_met: 0.0,
            ticks_expected: 0.0,
            waits_seen: 0,
            ended_by_deadline: 0,
            parked: 0,
            polled: 0,
            on_signal: OnSignal::Unaffected,
        }
    }

    /// Takes a new reading, if one is due, and returns whether it has. `clock` is the thread's CPU time.
    pub(super) fn measure(&mut self, clock: Duration) -> bool {
        let (at, last) = (Instant::now(), self.last);
        let (passed, used) = (at - last.at, clock.saturating_sub(last.clock));
        let is_new = self.measurements < EARLY_MEASUREMENTS && (self.measurements < 2 || self.has_short_runs);
        let is_due = is_new || passed >= REMEASURE || self.has_short_runs && used >= REMEASURE_CPU;
        let read = || task::sleeps(Process::THIS, self.tid).zip(task::ticked_time(self.tid));
        let Some((sleeps, ticked)) = is_due.then(read).flatten() else { return false };
        // At first, the thread's whole life stands in for the time between two readings.
        let run = match last.counts {
            Some((sleeps_before, _)) => used.as_secs_f64() / sleeps.saturating_sub(sleeps_before) as f64,
            None => clock.as_secs_f64() / sleeps as f64,
        };
        self.measured += passed;
        let load = used.div_duration_f64(passed);
        let weight = passed.div_duration_f64(self.measured.min(REMEASURE)).min(1.0);
        // A thread that has used no time has no length of a run.
        if run > 0.0 && load.is_finite() {
            self.load += (load - self.load) * weight;
            self.wake_rate += (load / run - self.wake_rate) * weight;
        }
        self.has_short_runs = run < (kernel_tick() * LONG_RUN_TICKS).as_secs_f64();
        if let Some((_, ticked_before)) = last.counts {
            let kept = if self.ticks_expected > TICKS_REMEMBERED { 0.5 } else { 1.0 };
            let in_ticks = |time: Duration| time.div_duration_f64(kernel_tick());
            self.ticks_met = self.ticks_met * kept + in_ticks(ticked.saturating_sub(ticked_before));
            self.ticks_expected = self.ticks_expected * kept + in_ticks(used);
        }
        self.last = Reading { at, clock, counts: Some((sleeps, ticked)) };
        self.measurements = self.measurements.saturating_add(1);
        if self.has_short_runs {
            self.look_at_wait();
        }
        true
    }

    /// Takes note of the wait that the thread is in, if any.
    pub(super) fn look_at_wait(&mut self) {
        // While its waits cannot be read, none counts as seen, and so it is not signalled.
        let Ok(Some(wait)) = see_wait(self.tid) else { return };
        // A thread that is woken many times before its deadline works for something other than the clock.
        let ends_it = |left: Duration| left.as_secs_f64() * self.wake_rate <= 2.5;
        self.ended_by_deadline =
            self.ended_by_deadline << 1 | u8::from(wait.until_deadline.is_some_and(ends_it));
        self.parked = self.parked << 1 | u8::from(wait.is_parked);
        self.waits_seen = self.waits_seen.saturating_add(1);
        self.on_signal = self.on_signal.max(wait.on_signal);
        self.polled = self.polled << 1 | u8::from(wait.fails_at_its_end);
    }

    /// Whether a third of the last waits have their bit set.
    fn is_usual(&self, bits: u8) -> bool {
        bits != 0 && bits.count_ones() * 3 >= self.waits_seen.min(u8::BITS)
    }

    /// Whether it usually waits in a call that [fails at its end](Wait::fails_at_its_end).
    pub(super) fn polls(&self) -> bool {
        self.is_usual(self.polled)
    }

    /// False for a thread that has stopped running, as only running threads are measured.
    pub(super) fn is_recent(&self) -> bool {
        self.last.at.elapsed() < REMEASURE * 4
    }

    /// How often a second it wakes, if deadlines wake it.
    pub(super) fn pace(&self) -> Option<f64> {
        (self.has_short_runs && self.is_usual(self.ended_by_deadline)).then_some(self.wake_rate)
    }

    /// Whether ticks could misread it, but too few of its waits have been seen to tell.
    pub(super) fn is_undecided(&self) -> bool {
        self.could_be_misread() && self.waits_seen < WAITS_TO_DECIDE && self.measurements < EARLY_MEASUREMENTS
    }

    fn could_be_misread(&self) -> bool {
        self.has_short_runs && self.load >= LEAST_LOAD
    }

    /// `paces` has the [`pace`](Self::pace) of each thread that has one.
    pub(super) fn is_in_step(&mut self, paces: &[f64]) -> bool {
        // A timer's thread may wake a few times for each time that it wakes another.
        let wakes_it = |pace: &f64| (pace / 4.0..pace * 2.0).contains(&self.wake_rate);
        let follows_another = || self.is_usual(self.parked) && paces.iter().any(wakes_it);
        // The counts must differ by a factor of 1.5, and by four times what chance would do.
        let (fewer, more) =
            (self.ticks_met.min(self.ticks_expected), self.ticks_met.max(self.ticks_expected));
        let ticks_are_off = more > 1.5 * fewer && more - fewer > 4.0 * more.sqrt();
        if self.pace().is_some() || ticks_are_off || follows_another() {
            self.last_sign = Some(Instant::now());
        }
        self.could_be_misread() && self.last_sign.is_some_and(|at| at.elapsed() < SIGN_LASTS)
    }

    /// Whether the handler could repeat each of the waits that were seen.
    pub(super) fn bears_signals(&self) -> bool {
        self.waits_seen >= WAITS_BEFORE_SIGNALS && !self.would_notice_signals()
    }

    pub(super) fn is_well_known(&self) -> bool {
        self.waits_seen >= WAITS_TO_KNOW_IT
    }

    pub(super) fn would_notice_signals(&self) -> bool {
        self.on_signal == OnSignal::Noticed
    }
}
