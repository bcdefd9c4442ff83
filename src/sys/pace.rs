//! Keeping a dump's work within the cgroup's CPU quota.
//!
//! Once a cgroup has used its quota, the kernel stops all of its threads until the period ends
//! (<https://docs.kernel.org/scheduler/sched-bwc.html>). A dump that ran flat out would so stall the host.
//! Its long loops therefore call [`rest`], which sleeps for as long as it takes to keep dumps to half of what the
//! host leaves unused. Without a quota, nothing sleeps: the scheduler shares the cores fairly.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::cgroup::Quota;
use super::fork::PerProcess;
use super::process::{self, Process};
use super::sync::Lock;
use super::{read_clock, thread};

/// A thread works for about this long between two rests.
const SLICE: Duration = Duration::from_micros(500);
/// A rest is taken in steps, so that an exit does not wait for it.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// Dumps get this part of the quota even if the host uses all of it, or else they would never end.
const LEAST_SHARE: f64 = 0.1;
/// How often the host's use of the quota is measured, and how often the quota is looked for.
const MEASUREMENT_AGE: Duration = Duration::from_millis(200);
const QUOTA_AGE: Duration = Duration::from_secs(5);
/// After this long without a rest, a new dump has begun, and earlier measurements do not apply to it.
const IDLE: Duration = Duration::from_secs(2);

/// Tells whether the process is crashing or exiting. It is then held back only briefly, so nothing rests.
pub(crate) static IS_ENDING: OnceLock<fn() -> bool> = OnceLock::new();
static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

static PACER: PerProcess<Lock<Pacer>> = PerProcess::new();

thread_local! {
    /// When this thread last ended a rest, and its CPU clock at that time.
    static LAST_REST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    static IS_AWAITED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Pacer {
    /// The CPU quota, and when it was last read.
    quota: Option<(Option<Quota>, Instant)>,
    measurement: Option<Measurement>,
    /// The CPU time of all paced work so far.
    spent: Duration,
    /// The seconds of CPU that dumps have used beyond their share, and when that was so.
    debt: Option<(f64, Instant)>,
}

#[derive(Clone, Copy)]
struct Measurement {
    at: Instant,
    /// The CPU time of all but the paced work.
    others: Duration,
    throttled_periods: u64,
    /// The cores that dumps may use until the next measurement.
    share: f64,
    period: Duration,
}

/// Sleeps if dumps have used more than their share of the quota. It costs one clock reading if not.
///
/// The caller must hold no lock that the host could wait for. Only our own threads sleep.
pub(crate) fn rest() {
    let last = LAST_REST.get();
    if !thread::current_is_ours() || IS_AWAITED.get() || last.is_some_and(|(at, _)| at.elapsed() < SLICE) {
        return;
    }
    let clock = read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    let recent = last.filter(|(at, _)| at.elapsed() < IDLE);
    let mut worked = recent.map_or(Duration::ZERO, |(_, before)| clock.saturating_sub(before));
    while !is_hurried() {
        let owed = PACER.get().lock().owed(std::mem::take(&mut worked));
        std::thread::sleep(owed.min(LONGEST_SLEEP));
        if owed <= LONGEST_SLEEP {
            break;
        }
    }
    LAST_REST.set(Some((Instant::now(), clock)));
}

/// Runs `work` without rests, since code of the host's waits for it and may hold a lock.
pub(crate) fn without_rest<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_AWAITED.replace(true);
    let result = work();
    IS_AWAITED.set(before);
    result
}

/// The time limit for paced work that would get `limit` without a quota. It reads files.
#[cfg(native)]
pub(crate) fn stretched(limit: Duration) -> Duration {
    if is_hurried() {
        return limit;
    }
    let quota = PACER.get().lock().quota().and_then(Quota::throttling);
    let most = f64::from(super::time_limit::MOST_STRETCH);
    quota.map_or(limit, |group| limit.mul_f64((1.0 / (group.quota * LEAST_SHARE)).clamp(1.0, most)))
}

/// While `on`, shutdown waits for the dumps, so they do not rest.
pub(crate) fn hurry(on: bool) {
    IS_SHUTTING_DOWN.store(on, Relaxed);
}

pub(crate) fn is_hurried() -> bool {
    IS_SHUTTING_DOWN.load(Relaxed) || IS_ENDING.get().is_some_and(|is_ending| is_ending())
}

impl Pacer {
    fn quota(&mut self) -> Option<&Quota> {
        self.quota.take_if(|(_, at)| at.elapsed() > QUOTA_AGE);
        self.quota.get_or_insert_with(|| (Quota::of(Process::THIS), Instant::now())).0.as_ref()
    }

    /// Counts `worked`, and returns how long dumps must now sleep.
    fn owed(&mut self, worked: Duration) -> Duration {
        self.spent += worked;
        let Some(Measurement { share, period, .. }) = self.measure() else { return Duration::ZERO };
        let now = Instant::now();
        let (debt, since) = self.debt.unwrap_or((0.0, now));
        let debt = debt + worked.as_secs_f64() - share * (now - since).as_secs_f64();
        // Unused time is saved up only briefly, since the kernel counts each period by itself.
        self.debt = Some((debt.max(-share * period.as_secs_f64() / 4.0), now));
        Duration::try_from_secs_f64(debt / share).unwrap_or_default()
    }

    /// `None` without a quota.
    fn measure(&mut self) -> Option<Measurement> {
        if let Some(fresh) = self.measurement.filter(|last| last.at.elapsed() < MEASUREMENT_AGE) {
            return Some(fresh);
        }
        let last = self.measurement.take().filter(|last| last.at.elapsed() < IDLE);
        let (group, at) = (self.quota()?.throttling()?, Instant::now());
        let others = group.used.or_else(process::cpu_time)?.saturating_sub(self.spent);
        // A host that works in bursts can be throttled while its mean use is low.
        let unused =
            last.filter(|last| last.throttled_periods == group.throttled_periods).map_or(0.0, |last| {
                group.quota - others.saturating_sub(last.others).div_duration_f64(at - last.at)
            });
        let share = (unused / 2.0).max(group.quota * LEAST_SHARE);
        self.measurement = Some(Measurement {
            at,
            others,
            throttled_periods: group.throttled_periods,
            share,
            period: group.period,
        });
        self.measurement
    }
}
