//! `cpu-starved`: threads are ready to run, and get no core.

use std::time::Duration;

use crate::model::Finding;
use crate::model::finding::{CpuStarved, Facts};
use crate::model::profile::Profile;

/// Any machine is crowded for a moment.
const LEAST_WATCHED: Duration = Duration::from_secs(5);
/// Some thread must have waited for a core at least half of the time.
const LEAST_THREADS: f64 = 0.5;
/// And for twice as long as threads ran. Many services have up to twice as many workers as cores, and they then wait
/// as long as they run.
const WAITING_TO_RUNNING: f64 = 2.0;

/// What a wall profile has in place of a stack for a thread that waits for a core.
pub(in crate::analyze) const READY: &str = "[ready]";

/// How many of the host's threads had this function on their stack in a `wall` profile, on average.
pub(in crate::analyze) fn threads_in(wall: &Profile, function: &str) -> f64 {
    let of_host = wall.samples.iter().filter(|sample| !sample.labels.is_on_our_thread());
    let samples =
        of_host.filter(|sample| wall.functions_of(sample).any(|at| wall.functions[at].name == function));
    samples.map(|sample| sample.values[wall.shown] as f64).sum::<f64>()
        / wall.duration.as_nanos().max(1) as f64
}

pub(super) fn find(wall: &Profile) -> Option<Finding> {
    (wall.duration >= LEAST_WATCHED).then_some(())?;
    let ready_threads = threads_in(wall, READY);
    let running_threads = threads_in(wall, "[running]") - ready_threads;
    let facts = CpuStarved { ready_threads, running_threads, watched: wall.duration, hottest: None };
    (ready_threads >= LEAST_THREADS.max(WAITING_TO_RUNNING * running_threads))
        .then(|| Finding::of_process(Facts::CpuStarved(facts)))
}
