//! Which keepers of memory have grown from one look to another.

use crate::model::Observation;
use crate::model::keepers::MemoryKeeper;
use crate::model::order::Order;

/// A keeper must gain this much.
const LEAST_KEPT_BYTES: u64 = 256 << 10;

pub(super) struct KeeperGain<'a> {
    pub(super) keeper: &'a MemoryKeeper,
    pub(super) bytes: u64,
    pub(super) items: u64,
}

/// The keepers that have gained more than the error of their estimates, the largest gain first.
pub(super) fn of_keepers<'a>(earlier: &Observation, seen: &'a Observation) -> Vec<KeeperGain<'a>> {
    let (Some(before), Some(after)) = (&earlier.keepers, &seen.keepers) else { return Vec::new() };
    // A collection that doubles its room has not gained that yet.
    let used = |keeper: &MemoryKeeper| keeper.field.bytes.saturating_sub(keeper.unused_bytes);
    let gain = |keeper: &'a MemoryKeeper| {
        let Some(old) = before.largest.iter().find(|old| old.subject == keeper.subject) else {
            // The keeper is missing from the earlier look: it was too small to be listed, or its bytes were counted for
            // other keepers.
            let at_most =
                before.largest.last().filter(|_| before.other_bytes > 0).map_or(0, |last| last.field.bytes);
            let bytes = used(keeper).saturating_sub(at_most).min(after.bytes.saturating_sub(before.bytes));
            return before.complete.then_some(KeeperGain { keeper, bytes, items: keeper.field.items });
        };
        let error = [old, keeper].iter().filter_map(|it| it.error_bytes).fold(0, u64::saturating_add);
        let items = keeper.field.items.saturating_sub(old.field.items);
        // The number of items is exact, and so shows a gain that is too small for the estimates.
        let by_items = (used(keeper) as f64 * items as f64 / keeper.field.items.max(1) as f64) as u64;
        let measured = used(keeper).saturating_sub(used(old));
        let bytes = match measured > error {
            true if before.complete => measured,
            // The earlier look may have missed a part of it.
            true => by_items.min(measured),
            false => by_items.min(error),
        };
        Some(KeeperGain { keeper, bytes, items })
    };
    let mut all =
        Vec::from_iter(after.largest.iter().filter_map(gain).filter(|gain| gain.bytes >= LEAST_KEPT_BYTES));
    all.order_by_key(|gain| std::cmp::Reverse(gain.bytes));
    all
}
