//! The scheduler's clocks, by which a thread's last run is dated.
//!
//! Each core has its own. Depending on how the kernel was built, it stands still while the core
//! serves interrupts, or while a hypervisor has taken the core away. So the clocks of two cores can
//! be minutes apart, and a core's clock can be read only by running on it. Where that cannot be arranged,
//! `/proc/stat` gives a lower bound. The kernel's side is `update_rq_clock_task` in
//! <https://git.kernel.org/pub/scm/linux/kernel/git/torvalds/linux.git/tree/kernel/sched/core.c>.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::task;
use crate::sys::process::Process;
use crate::sys::{pace, process, read_clock, thread};

/// A bound that is good to this many seconds is not worth a visit to the core.
const GOOD_ENOUGH: f64 = 0.05;
/// The seconds that three figures of `/proc/stat` can lose by being rounded down.
const ROUNDING: f64 = 0.03;
/// The scheduler's clocks start before `CLOCK_MONOTONIC_RAW`, by this many seconds at most.
const HEAD_START: f64 = 10.0;
/// The cores' clocks are calibrated separately, so their rates can differ by this much.
const DRIFT: f64 = 1e-4;
/// On a crowded core, or under a CPU quota, our turn can be tenths of a second away. If a real-time thread has taken
/// the core, it may never come.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A crash or an exit has little time to spare.
const TIMEOUT_IN_A_HURRY: Duration = Duration::from_millis(50);

/// For each of `cores`, a time that its clock had reached at the moment of this call.
pub(crate) fn read(cores: &BTreeSet<usize>) -> BTreeMap<usize, Duration> {
    let began = Instant::now();
    let Some((here, clock)) = read_here(began) else { return BTreeMap::new() };
    let (mut clocks, mut unsure) = (BTreeMap::from([(here, clock)]), Vec::new());
    let lost = lost_times();
    let since_boot = read_clock(libc::CLOCK_MONOTONIC_RAW).unwrap_or_default();
    let since_boot = since_boot.saturating_sub(began.elapsed()).as_secs_f64();
    for &core in cores.iter().filter(|core| **core != here) {
        let range = lost.get(&here).zip(lost.get(&core));
        let range = range.map(|(ours, its)| bounds(clock.as_secs_f64(), since_boot, *ours, *its));
        clocks.extend(range.and_then(|(least, _)| Some((core, Duration::try_from_secs_f64(least).ok()?))));
        unsure.extend(range.is_none_or(|(least, most)| most - least > GOOD_ENOUGH).then_some(core));
    }
    if !unsure.is_empty() {
        // Hardened services often forbid `sched_setaffinity`, on pain of death.
        clocks.extend(visit(if process::is_under_a_filter() { Vec::new() } else { unsure }, began));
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

/// Reads the clock of the core that a new thread is given, which is seldom ours, and then the clocks of `cores`.
fn visit(cores: Vec<usize>, then: Instant) -> Vec<(usize, Duration)> {
    let deadline = Instant::now() + if pace::is_hurried() { TIMEOUT_IN_A_HURRY } else { TIMEOUT };
    let (readings, received) = mpsc::channel();
    let visitor = thread::spawn("clocks", move || {
        readings.send(read_here(then)?).ok()?;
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

/// The seconds that a core's clock may have left out.
#[derive(Clone, Copy)]
struct Lost {
    interrupts: f64,
    stolen: f64,
}

fn lost_times() -> BTreeMap<usize, Lost> {
    let tick = 1.0 / rustix::param::clock_ticks_per_second() as f64;
    let of_line = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let core = fields.next()?.parse().ok()?;
        let mut ticks = fields.skip(5).map(|field| field.parse::<f64>().ok());
        let (hard, soft, stolen) = (ticks.next()??, ticks.next()??, ticks.next()??);
        // A kernel that leaves interrupts out times them, and then finds some of the hard kind on every core.
        let interrupts = if hard > 0.0 { (hard + soft) * tick } else { 0.0 };
        Some((core, Lost { interrupts, stolen: stolen * tick }))
    };
    // lxcfs puts a file of its own there, in which the cores have other numbers and nothing is stolen.
    let is_the_kernels =
        |file: &File| rustix::fs::fstatfs(file).is_ok_and(|of| of.f_type == rustix::fs::PROC_SUPER_MAGIC);
    let text = File::open("/proc/stat")
        .ok()
        .filter(is_the_kernels)
        .and_then(|file| std::io::read_to_string(file).ok());
    text.unwrap_or_default().lines().filter_map(of_line).collect()
}

/// The least and the most that another core's clock can show, when ours shows `clock`.
///
/// A clock leaves out no more than `/proc/stat` has counted, but may leave out much less: the scheduler ignores
/// stolen time beyond the interval that it is accounting for. So the other core is taken to have lost all that
/// was counted, and ours only what its lag behind `since_boot` proves.
fn bounds(clock: f64, since_boot: f64, ours: Lost, its: Lost) -> (f64, f64) {
    let (lag, drift) = (since_boot - clock, DRIFT * since_boot);
    let keeps_stolen_time = lag + drift + HEAD_START < ours.stolen / 10.0;
    let most_lost = |lost: Lost| lost.interrupts + if keeps_stolen_time { 0.0 } else { lost.stolen };
    let surely_lost = (lag - drift).min(most_lost(ours)).max(0.0);
    (clock + surely_lost - most_lost(its) - ROUNDING, clock + most_lost(ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stolen(stolen: f64) -> Lost {
        Lost { interrupts: 0.0, stolen }
    }

    #[test]
    fn the_bounds_hold_a_clock_that_was_measured() {
        let (least, most) = bounds(13339.238, 13456.616, stolen(119.76), stolen(120.05));
        assert!((least..most).contains(&13338.476) && 13338.476 - least < 4.0, "{least} to {most}");
    }

    #[test]
    fn the_lower_bound_holds_however_much_stolen_time_each_core_has_ignored() {
        let (since_boot, counted) = (5400.0, [400.0, 380.0]);
        for head_start in [0.0, 0.5, 3.0] {
            for ignored in [[0.0, 0.0], [0.02, 0.0], [0.0, 0.02], [0.5, 0.0], [0.1, 0.6]] {
                let [ours, its] =
                    [0, 1].map(|core| since_boot + head_start - counted[core] * (1.0 - ignored[core]));
                let (least, _) = bounds(ours, since_boot, stolen(counted[0]), stolen(counted[1]));
                assert!(least <= its, "{least} for {its}, with {ignored:?} ignored");
            }
        }
    }

    #[test]
    fn a_kernel_that_leaves_nothing_out_has_one_clock() {
        for lost in [0.0, 500.0] {
            let (least, most) = bounds(10000.5, 10000.0, stolen(lost), stolen(2.0 * lost));
            assert!(least < 10000.5 && most == 10000.5 && most - least < GOOD_ENOUGH, "{least} to {most}");
        }
    }
}
