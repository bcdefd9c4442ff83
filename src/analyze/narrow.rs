//! The part of a profile that has some labels or fell into some time, and its split by labels.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::model::profile::{Moment, Point, Profile, Timeline};

impl Profile {
    /// The shown values by what the samples have for `keys`, the largest first. Where another tool
    /// gave a key several values, they are joined by commas, so that the parts add up to the total.
    pub(crate) fn by_labels(&self, keys: &[String]) -> Vec<(Vec<Option<Arc<str>>>, i64)> {
        let mut sums: HashMap<_, i64> = HashMap::new();
        for sample in &self.samples {
            let value = |key: &String| {
                let values = sample
                    .labels
                    .iter()
                    .filter(|label| *label.key == **key)
                    .map(|label| Arc::clone(&label.value));
                values.reduce(|all, next| format!("{all},{next}").into())
            };
            let sum = sums.entry(Vec::from_iter(keys.iter().map(value))).or_default();
            *sum = sum.saturating_add(sample.values[self.shown]);
        }
        let mut rows = Vec::from_iter(sums);
        rows.sort_unstable_by(|one, other| {
            (Reverse(one.1.unsigned_abs()), &one.0).cmp(&(Reverse(other.1.unsigned_abs()), &other.0))
        });
        rows
    }

    /// Keeps what fell into `slots` of the timeline. The values that are not shown shrink in proportion.
    pub(crate) fn keep_slots(&mut self, slots: Range<u32>) {
        let Some(timeline) = self.timeline.take() else { return };
        self.samples.retain_mut(|sample| {
            sample.moments.retain_mut(|moment| {
                let (first, after) =
                    (moment.slot.max(slots.start), (moment.slot + moment.slots).min(slots.end));
                let amount = moment.amount_in(&slots);
                *moment = Moment {
                    slot: first - slots.start,
                    slots: after.saturating_sub(first),
                    amount,
                    ..*moment
                };
                amount != 0
            });
            let kept: i64 = sample.moments.iter().map(|moment| moment.amount).sum();
            let share = kept as f64 / sample.values[self.shown] as f64;
            sample.values.iter_mut().for_each(|value| *value = (*value as f64 * share).round() as i64);
            sample.values[self.shown] = kept;
            kept != 0
        });
        let [from, to] = [slots.start, slots.end].map(|slot| timeline.slot.saturating_mul(slot));
        let mut usage = Vec::new();
        for point in timeline.usage.iter().filter(|point| point.seconds > from.as_secs_f64()) {
            usage.push(Point { seconds: point.seconds.min(to.as_secs_f64()) - from.as_secs_f64(), ..*point });
            if point.seconds >= to.as_secs_f64() {
                break;
            }
        }
        let start = timeline.time_of(slots.start);
        let inside = |time: Duration| time.clamp(from, to) - from;
        let gaps = timeline.gaps.iter().map(|gap| inside(gap.start)..inside(gap.end));
        let gaps = Vec::from_iter(gaps.filter(|gap| !gap.is_empty()));
        let not_recorded = gaps.iter().map(|gap| gap.end - gap.start).sum();
        (self.started, self.duration) = (Some(start), (to - from).saturating_sub(not_recorded));
        self.timeline = Some(Timeline { start, slot: timeline.slot, slots: slots.len() as u32, usage, gaps });
    }
}
