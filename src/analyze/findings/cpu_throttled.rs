//! `cpu-throttled`: the cgroup's CPU quota holds the service back.

use std::time::Duration;

use crate::model::finding::{CpuThrottled, Facts};
use crate::model::snapshot::Throttling;
use crate::model::{Finding, Observation};

/// The least share of the cgroup's running periods that must be throttled. Bursts, such as a start, hit any quota now and then.
const OFTEN: f64 = 0.25;
const LEAST_PERIODS: u64 = 5;
/// The least share of the observed time that must be spent throttled.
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
    // A period is put down to sigdump if it took half of the quota in it. It can have done so only this often.
    let ours = 2.0 * (now.own_cpu_seconds - before.own_cpu_seconds) / (now.quota_cores * now.period_seconds);
    let of_host = throttled.saturating_sub(if ours.is_finite() { ours as u64 } else { 0 });
    if of_host < LEAST_PERIODS
        || (of_host as f64) < OFTEN * periods as f64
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_periods_that_a_dump_has_used_up_are_no_finding() {
        let judged = |own_cpu_seconds| {
            let mut seen = Observation::default();
            seen.process.uptime_seconds = Some(10.0);
            seen.process.throttling = Some(Throttling {
                quota_cores: 0.1,
                periods: 95,
                throttled_periods: 90,
                throttled_seconds: 7.0,
                period_seconds: 0.1,
                own_cpu_seconds,
            });
            find(&seen).is_some()
        };
        assert_eq!([0.0, 0.09, 0.9].map(judged), [true, true, false]);
    }
}
