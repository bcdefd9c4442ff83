//! The scheduler's clocks, by which a thread's last run is dated.
//!
//! Each core has its own. Depending on how the kernel was built, it stands still while the core
//! serves interrupts, or while a hypervisor has taken the core away. So the clocks of two cores can
//! be minutes apart, and a core's clock can be read only by running on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::task;
use crate::sys::process::Process;
use crate::sys::{process, read_clock, thread};

/// An estimate that is good to this many seconds is not worth a visit to the core.
const GOOD_ENOUGH: f64 = 0.05;
/// A core may be taken by a real-time thread for good.
const TIMEOUT: Duration = Duration::from_millis(50);

/// For each of `cores`, a time that its clock had reached at the moment of this call.
pub(crate) fn read(cores: &BTreeSet<usize>) -> BTreeMap<usize, Duration> {
    let began = Instant::now();
    let Some((here, clock)) = read_here(began) else { return BTreeMap::new() };
    let (mut clocks, mut unsure) = (BTreeMap::from([(here, clock)]), Vec::new());
    let lost = lost_times();
    let since_boot = read_clock(libc::CLOCK_MONOTONIC_RAW).unwrap_or_default().as_secs_f64();
    for &core in cores.iter().filter(|core| **core != here) {
        let range = lost.get(&here).zip(lost.get(&core));
        let range = range.map(|(ours, its)| estimate(clock.as_secs_f64(), since_boot, *ours, *its));
        clocks.extend(range.and_then(|(least, _)| Some((core, Duration::try_from_secs_f64(least).ok()?))));
        unsure.extend(range.is_none_or(|(least, most)| most - least > GOOD_ENOUGH).then_some(core));
    }
    // Hardened services often forbid `sched_setaffinity`, on pain of death.
    if !unsure.is_empty() && !process::is_under_a_filter() {
        clocks.extend(visit(unsure, began));
    }
    clocks
}

/// The core that the caller runs on, and what its clock showed at `then`.
fn read_here(then: Instant) -> Option<(usize, Duration)> {
    let tid = thread::current_id()?;
    let core = || task::status(Process::THIS, tid).ok()?.core;
    (0..3).find_map(|_| {
        let before = core()?;
        // Reading a thread's CPU time brings the date of its last run up to now.
        task::cpu_time(tid)?;
        let clock = task::last_ran(Process::THIS, tid)?.saturating_sub(then.elapsed());
        (core()? == before).then_some((before, clock))
    })
}

/// Runs a new thread on each of `cores` in turn.
fn visit(cores: Vec<usize>, then: Instant) -> Vec<(usize, Duration)> {
    let ((readings, received), deadline) = (mpsc::channel(), Instant::now() + TIMEOUT);
    let visitor = thread::spawn("clocks", move || {
        let allowed = sched_getaffinity(None).ok()?;
        for core in cores.into_iter().filter(|core| *core < CpuSet::MAX_CPU && allowed.is_set(*core)) {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(None, &only).ok()?;
            readings.send(read_here(then)?).ok()?;
        }
        Some(())
    });
    visitor.ok().and_then(|visitor| visitor.join(Some(deadline)));
    received.try_iter().collect()
}

/// The seconds that a core has spent on interrupts, and that were stolen from it.
type Lost = [f64; 2];

fn lost_times() -> BTreeMap<usize, Lost> {
    let tick = 1.0 / rustix::param::clock_ticks_per_second() as f64;
    let of_line = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let core = fields.next()?.parse().ok()?;
        let mut ticks = fields.skip(5).map(|field| field.parse::<f64>().ok());
        let (hard, soft, stolen) = (ticks.next()??, ticks.next()??, ticks.next()??);
        Some((core, [(hard + soft) * tick, stolen * tick]))
    };
    process::read_text("/proc/stat").unwrap_or_default().lines().filter_map(of_line).collect()
}

/// The least and the most that another core's clock can show, when ours shows `clock`.
fn estimate(clock: f64, since_boot: f64, ours: Lost, its: Lost) -> (f64, f64) {
    let ways = |[interrupts, stolen]: Lost| [0.0, interrupts, stolen, interrupts + stolen];
    let mut pairs = Vec::from_iter(ways(ours).into_iter().zip(ways(its)));
    // Which times this kernel leaves out shows in how far our own core's clock lags. The two clocks
    // start some seconds apart, and drift.
    let fits = |&(left_out, _): &(f64, f64)| {
        (since_boot - clock - left_out).abs() < 3.0 + 0.02 * left_out + 1e-4 * since_boot
    };
    if pairs.iter().any(fits) {
        pairs.retain(fits);
    }
    pairs.into_iter().fold((f64::MAX, f64::MIN), |(least, most), (ours, its)| {
        // The scheduler drops a little of the stolen time. Two cores were seen to differ by 0.4% of it.
        let (middle, margin) = (clock + ours - its, 0.02 + 0.01 * ours.max(its));
        (least.min(middle - margin), most.max(middle + margin))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_holds_the_clock_that_was_measured() {
        // From a virtual machine whose kernel leaves out stolen time, but not interrupts.
        let (least, most) = estimate(13339.238, 13456.616, [7.88, 119.76], [21.17, 120.05]);
        assert!((least..most).contains(&13338.476) && most - least < 3.0, "{least} to {most}");
        let (least, most) = estimate(9999.5, 10000.0, [70.0, 0.0], [200.0, 0.0]);
        assert!(least < 9999.5 && most - least > 0.0 && 9999.5 - least < 0.1, "{least} to {most}");
    }
}
