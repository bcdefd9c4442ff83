//! `cpu-throttled`: the cgroup's CPU quota holds the service back.

use std::time::Duration;

use super::{Facts, words};
use crate::model::snapshot::Throttling;
use crate::model::{Finding, code, text};

/// Of the periods in which the cgroup ran. Bursts, such as a start, hit any quota now and then.
const OFTEN: f64 = 0.25;
const LEAST_PERIODS: u64 = 5;
/// Of the time that is looked at.
const LONG: f64 = 0.05;

pub(super) fn find(facts: Facts<'_>) -> Option<Finding> {
    let now = facts.process?.throttling?;
    let (before, span, when) = match facts.throttling_before {
        Some((before, span)) => (before, span.as_secs_f64(), format!("in {}", text::duration(span))),
        None => (Throttling::default(), facts.process?.uptime_seconds?, "since it was made".to_owned()),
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
    let mut evidence = vec![format!(
        "{} of {} periods ended early; the time is summed over the cores",
        text::count(throttled),
        text::count(periods)
    )];
    evidence.extend(
        facts
            .throttling_before
            .is_none()
            .then(|| "that may be over; a profile tells whether it goes on".to_owned()),
    );
    Some(Finding {
        code: code::CPU_THROTTLED.into(),
        summary: format!(
            "the cgroup was held back{} {when}: it used up its quota of {:.2} cores in {} of its periods",
            words::lasting(held),
            now.quota_cores,
            words::percent(throttled, periods)
        ),
        evidence,
        advice: "raise the CPU limit, or make the hottest functions of a cpu profile cheaper".to_owned(),
        subject: String::new(),
    })
}
