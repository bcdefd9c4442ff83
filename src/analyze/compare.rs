//! Subtracting one profile from another, function by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::own::without_closures;
use crate::model::OwnCode;
use crate::model::profile::Profile;

/// A function's values in the old profile and in the new one.
#[derive(Debug, Default)]
pub(crate) struct FunctionChange {
    pub(crate) name: String,
    pub(crate) own: [i64; 2],
    pub(crate) total: [i64; 2],
}

impl FunctionChange {
    fn set(&mut self, side: usize, name: String, own: i64, total: i64) {
        (self.name, self.own[side], self.total[side]) = (name, own, total);
    }

    fn size(&self) -> [u64; 2] {
        [self.own, self.total].map(|[old, new]| new.abs_diff(old))
    }
}

fn largest_first(changes: impl Iterator<Item = FunctionChange>) -> Vec<FunctionChange> {
    let mut changes = Vec::from_iter(changes.filter(|change| change.size() != [0, 0]));
    changes.sort_by_key(|change| Reverse(change.size()));
    changes
}

impl Profile {
    /// The functions whose values differ from their values in `old`, the largest change of own value first.
    #[cfg(feature = "cli")]
    pub(crate) fn changes_from(&self, old: &Self) -> Vec<FunctionChange> {
        let mut changes: BTreeMap<&str, FunctionChange> = BTreeMap::new();
        for (side, profile) in [old, self].into_iter().enumerate() {
            for row in profile.top() {
                changes.entry(row.name).or_default().set(side, row.name.to_owned(), row.own, row.total);
            }
        }
        largest_first(changes.into_values())
    }

    /// The changes by keeper between two `retained` profiles. `None` for other profiles, and for formats without labels.
    #[cfg(feature = "cli")]
    pub(crate) fn keeper_changes_from(&self, old: &Self) -> Option<Vec<FunctionChange>> {
        (self.shown_type().name == "retained_space").then_some(())?;
        let mut changes = BTreeMap::<_, FunctionChange>::new();
        for (side, profile) in [old, self].into_iter().enumerate() {
            for (mut values, bytes) in profile.by_labels(&[crate::model::Labels::KEEPER.to_owned()]) {
                let keeper = values.pop()??;
                changes.entry(keeper.clone()).or_default().set(side, keeper.to_string(), bytes, bytes);
            }
        }
        Some(largest_first(changes.into_values()))
    }

    /// The changes of the user's own functions, with one row for all other code.
    pub(crate) fn own_changes_from(&self, old: &Self, own: &OwnCode) -> Vec<FunctionChange> {
        let lead = self.lead(own).min(old.lead(own));
        let (mut changes, mut outside) = (BTreeMap::<_, FunctionChange>::new(), FunctionChange::default());
        for (side, profile) in [old, self].into_iter().enumerate() {
            let top = profile.own_top(own, lead, false);
            if let Some((value, label)) = top.rest() {
                outside.set(side, label, value, value);
            }
            for row in top.rows {
                // Functions are matched by name alone, because one of the two builds may lack debug information.
                let change = changes.entry(without_closures(row.key.0)).or_default();
                let sum = |before: i64, more: i64| before.saturating_add(more);
                change.set(
                    side,
                    row.label,
                    sum(change.own[side], row.own),
                    sum(change.total[side], row.total),
                );
            }
        }
        largest_first(changes.into_values().chain([outside]))
    }

    /// Scales the shown values so that they add up to `total`, unless they add up to nothing.
    #[cfg(feature = "cli")]
    pub(crate) fn scale_to(&mut self, total: i64) {
        let (before, total) = (i128::from(self.total()), i128::from(total));
        // Scaling the running sum keeps rounding from adding up.
        let (mut sum, mut given) = (0, 0);
        for sample in self.samples.iter_mut().filter(|_| before != 0) {
            sum += i128::from(sample.values[self.shown]);
            let due = sum.saturating_mul(total) / before;
            sample.values[self.shown] = (due - std::mem::replace(&mut given, due)) as i64;
        }
    }
}
