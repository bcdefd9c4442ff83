//! Functions by the share of a profile that they take.

use std::cmp::Reverse;

use crate::model::order::Order;
use crate::model::profile::Profile;

/// One function's share of the shown values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FunctionShare<'a> {
    pub(crate) name: &'a str,
    /// The value in the function itself.
    pub(crate) own: i64,
    /// The value in the function and all that it calls. Recursion counts once.
    pub(crate) total: i64,
}

impl Profile {
    /// Every function with a share, the largest own share first, whatever its sign.
    pub(crate) fn top(&self) -> Vec<FunctionShare<'_>> {
        let (names, name_of) = self.names();
        let mut rows: Vec<FunctionShare<'_>> =
            names.into_iter().map(|name| FunctionShare { name, own: 0, total: 0 }).collect();
        let mut counted_for = vec![usize::MAX; rows.len()];
        for (number, sample) in self.samples.iter().enumerate() {
            let value = sample.values[self.shown];
            for (depth, name) in self.functions_of(sample).map(|function| name_of[function]).enumerate() {
                let row = &mut rows[name];
                if depth == 0 {
                    row.own = row.own.saturating_add(value);
                }
                if std::mem::replace(&mut counted_for[name], number) != number {
                    row.total = row.total.saturating_add(value);
                }
            }
        }
        rows.retain(|row| row.own != 0 || row.total != 0);
        rows.order_by_key(|row| (Reverse([row.own, row.total].map(i64::unsigned_abs)), row.name));
        rows
    }
}
