//! Sorting that adds little code to the host's binary.
//!
//! std compiles about 6 KB of sorting code for each call of `sort_by_key` and its like, and for each call of
//! `BTreeMap::from_iter`. The functions here share one copy. They are slower and take a word for each item, so use
//! std's for lists that grow with the samples, the symbols or the tasks.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

/// All of these sorts are stable.
pub(crate) trait Order<T> {
    fn order_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    fn order_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.order_by(|one, other| key(one).cmp(&key(other)));
    }

    /// Works each key out only once.
    fn order_by_cached_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let sources = sorted_indices(self.len(), &mut |one, other| compare(&self[one], &self[other]));
        rearrange(sources, &mut |one, other| self.swap(one, other));
    }

    fn order_by_cached_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys = Vec::from_iter(self.iter().map(key));
        let sources = sorted_indices(keys.len(), &mut |one, other| keys[one].cmp(&keys[other]));
        rearrange(sources, &mut |one, other| self.swap(one, other));
    }
}

#[inline(never)]
fn sorted_indices(count: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Vec<usize> {
    let mut indices = Vec::from_iter(0..count);
    indices.sort_unstable_by(|one, other| compare(*one, *other).then(one.cmp(other)));
    indices
}

/// Brings the item at `sources[n]` to the index `n`, for each `n`.
#[inline(never)]
fn rearrange(mut sources: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..sources.len() {
        // Follows one cycle of the permutation. An index that is its own source is done.
        let mut at = start;
        loop {
            let source = std::mem::replace(&mut sources[at], at);
            if source == start {
                break;
            }
            swap(at, source);
            at = source;
        }
    }
}

/// As `BTreeSet::from_iter`.
pub(crate) fn set_of<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

/// As `BTreeMap::from_iter`.
pub(crate) fn map_of<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(pairs);
    map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_stds_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let items = Vec::from_iter((0..length).map(|index| (random.u8(..20), index)));
            let [mut expected, mut plain, mut cached] = [items.clone(), items.clone(), items];
            expected.sort_by_key(|item| item.0);
            plain.order_by_key(|item| item.0);
            cached.order_by_cached_key(|item| item.0);
            assert_eq!([plain, cached], [expected.clone(), expected]);
        }
    }
}
