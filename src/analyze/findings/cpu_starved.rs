//! `cpu-starved`: threads are ready to run, and get no core.

use std::time::Duration;

use crate::model::Finding;
use crate::model::finding::{CpuStarved, Facts};
use crate::model::profile::Profile;

/// Any machine is crowded for a moment.
const LEAST_WATCHED: Duration = Duration::from_secs(5);
/// Some thread must have waited for a core at least half of the time.
const LEAST_THREADS: f64 = 0.5;
/// Threads must also have waited twice as long as they ran. Many services have up to twice as many workers as cores,
/// and their workers then wait as long as they run.
const WAITING_TO_RUNNING: f64 = 2.0;

/// How many of the host's threads waited for a core, on average. A `wall` profile counts such threads as running, so
/// this is its number of running threads minus the `cores` that were really used.
pub(in crate::analyze) fn ready_threads(wall: &Profile, cores: f64) -> f64 {
    let of_host = wall.samples.iter().filter(|sample| !sample.labels.is_on_our_thread());
    let running = of_host.filter(|sample| {
        wall.functions_of(sample).next_back().is_some_and(|at| wall.functions[at].name == "[running]")
    });
    let nanoseconds: f64 = running.map(|sample| sample.values[wall.shown] as f64).sum();
    (nanoseconds / wall.duration.as_nanos().max(1) as f64 - cores).max(0.0)
}

pub(in crate::analyze) fn find(wall: &Profile, cores: f64) -> Option<Finding> {
    (wall.duration >= LEAST_WATCHED).then_some(())?;
    let ready_threads = ready_threads(wall, cores);
    let facts = CpuStarved { ready_threads, running_threads: cores, watched: wall.duration, hottest: None };
    (ready_threads >= LEAST_THREADS.max(WAITING_TO_RUNNING * cores))
        .then(|| Finding::of_process(Facts::CpuStarved(facts)))
}
