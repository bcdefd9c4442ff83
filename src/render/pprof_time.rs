//! A profile's time, in fields of our own that other readers of pprof skip.
//!
//! As labels it would split every sample, and fill `go tool pprof -tags` with numbers.

use std::time::{Duration, UNIX_EPOCH};

use super::proto;
use crate::model::profile::{Moment, Timeline};

pub(super) fn nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}

/// Four numbers for each moment: the change of its slot from the moment before, its slots, its
/// thread and its amount.
pub(super) fn encode_moments(moments: &[Moment]) -> Vec<i64> {
    let mut before = 0;
    let numbers = |moment: &Moment| {
        let change = i64::from(moment.slot) - std::mem::replace(&mut before, moment.slot.into());
        [change, moment.slots.into(), moment.tid.into(), moment.amount]
    };
    moments.iter().flat_map(numbers).collect()
}

pub(super) fn encode(timeline: &Timeline) -> proto::Timeline {
    let point = |point: &crate::model::profile::Point| proto::Point {
        milliseconds: (point.seconds * 1e3).round() as u64,
        millicores: (point.cores * 1e3).round() as u32,
        rss_bytes: point.rss_bytes,
    };
    proto::Timeline {
        start_nanos: nanos(timeline.start.duration_since(UNIX_EPOCH).unwrap_or_default()) as u64,
        slot_nanos: nanos(timeline.slot) as u64,
        slots: timeline.slots,
        usage: timeline.usage.iter().map(point).collect(),
        gaps: timeline
            .gaps
            .iter()
            .flat_map(|gap| [gap.start, gap.end])
            .map(|time| time.as_millis() as u64)
            .collect(),
    }
}

/// `None` if it is damaged.
#[cfg(feature = "cli")]
pub(super) fn decode(found: &proto::Timeline) -> Option<Timeline> {
    use crate::model::profile::Point;

    let point = |point: &proto::Point| Point {
        seconds: point.milliseconds as f64 / 1e3,
        cores: f64::from(point.millicores) / 1e3,
        rss_bytes: point.rss_bytes,
    };
    let end = found.slot_nanos.checked_mul(found.slots.into())?.checked_add(found.start_nanos);
    let most = crate::model::moments::MAX_SLOTS;
    let is_sound = end.is_some()
        && found.slot_nanos > 0
        && (1..=most).contains(&found.slots)
        && found.usage.len() <= most as usize
        && found.gaps.len() <= 2 * most as usize
        && found.gaps.is_sorted();
    let gap = |&[start, end]: &[u64; 2]| Duration::from_millis(start)..Duration::from_millis(end);
    is_sound.then(|| Timeline {
        start: UNIX_EPOCH + Duration::from_nanos(found.start_nanos),
        slot: Duration::from_nanos(found.slot_nanos),
        slots: found.slots,
        usage: found.usage.iter().map(point).collect(),
        gaps: found.gaps.as_chunks().0.iter().map(gap).collect(),
    })
}

/// `None` unless the moments lie on `timeline` and add up to `value`.
#[cfg(feature = "cli")]
pub(super) fn decode_moments(numbers: &[i64], timeline: &Timeline, value: i64) -> Option<Vec<Moment>> {
    let (numbers, []) = numbers.as_chunks() else { return None };
    let (mut slot, mut left) = (0_i64, value);
    let moment = |&[change, slots, tid, amount]: &[i64; 4]| {
        (slot, left) = (slot.checked_add(change)?, left.checked_sub(amount)?);
        let (slot, slots): (u32, u32) = (slot.try_into().ok()?, slots.try_into().ok()?);
        let is_sound =
            slots > 0 && slot.checked_add(slots)? <= timeline.slots && amount.signum() * value.signum() >= 0;
        is_sound.then_some(Moment { slot, slots, tid: tid.try_into().ok()?, amount })
    };
    numbers.iter().map(moment).collect::<Option<_>>().filter(|_| left == 0)
}
