//! `cpu-throttled`: the cgroup's CPU quota holds the service back.

use std::time::Duration;

use crate::model::finding::{CpuThrottled, Facts};
use crate::model::snapshot::Throttling;
use crate::model::{Finding, Observation};

/// Of the periods in which the cgroup ran. Bursts, such as a start, hit any quota now and then.
const OFTEN: f64 = 0.25;
const LEAST_PERIODS: u64 = 5;
/// Of the time that is looked at.
const LONG: f64 = 0.05;

pub(super) fn find(seen: &Observation) -> Option<Finding> {
    let now = seen.process.throttling?;
    let (before, span) = match seen.throttling_before {
        Some(before) => (before.reading, before.seconds_earlier),
        None => (Throttling::default(), seen.process.uptime_seconds?),
    };
    let periods = now.periods.checked_sub(before.periods)?;
    let throttled = now.throttled_periods.checked_sub(before.throttled_periods)?;
    let held = Duration::try_from_secs_f64(now.throttled_seconds - before.throttled_seconds).ok()?;
    if throttled < LEAST_PERIODS
        || (throttled as f64) < OFTEN * periods as f64
        || held.as_secs_f64() < LONG * span
    {
        return None;
    }
    Some(Finding::of_process(Facts::CpuThrottled(CpuThrottled {
        quota_cores: now.quota_cores,
        periods,
        throttled_periods: throttled,
        held_back: held,
        watched: seen.throttling_before.and_then(|_| Duration::try_from_secs_f64(span).ok()),
        hottest: None,
    })))
}
