//! Subtracting one profile from another, function by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::profile::Profile;

/// A function's values in the old profile and in the new one.
#[derive(Debug, Default)]
pub(crate) struct FunctionChange<'a> {
    pub(crate) name: &'a str,
    pub(crate) own: [i64; 2],
    pub(crate) total: [i64; 2],
}

impl Profile {
    /// The functions that differ from those of `old`, the largest change of own value first.
    pub(crate) fn changes_from<'a>(&'a self, old: &'a Self) -> Vec<FunctionChange<'a>> {
        let mut changes: BTreeMap<&str, FunctionChange<'_>> = BTreeMap::new();
        for (side, profile) in [old, self].into_iter().enumerate() {
            for row in profile.top() {
                let change = changes.entry(row.name).or_default();
                (change.name, change.own[side], change.total[side]) = (row.name, row.own, row.total);
            }
        }
        let size =
            |change: &FunctionChange<'_>| [change.own, change.total].map(|[old, new]| new.abs_diff(old));
        let mut changes: Vec<_> = changes.into_values().filter(|change| size(change) != [0, 0]).collect();
        changes.sort_by_key(|change| Reverse(size(change)));
        changes
    }

    /// Scales the shown values so that they add up to `total`, unless they add up to nothing.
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
