//! `memory-retained`: a keeper has much of the memory that is near its limit. For one that grows, see `memory_growth`.

use crate::model::finding::{Certainty, Facts, Gain, MemoryRetained};
use crate::model::keepers::MemoryKeeper;
use crate::model::{Finding, Observation};

/// A keeper with this part of what the limit counts is worth naming.
const SHARE: u64 = 4;

/// `used_bytes` is what counts against the limit.
pub(super) fn near_limit(seen: &Observation, used_bytes: u64) -> Vec<Finding> {
    let keepers = seen.keepers.iter().flat_map(|keepers| &keepers.largest);
    let large =
        keepers.filter(|keeper| keeper.field.bytes.saturating_sub(keeper.unused_bytes) >= used_bytes / SHARE);
    large.map(|keeper| of(keeper, seen, None)).collect()
}

pub(super) fn of(keeper: &MemoryKeeper, seen: &Observation, gain: Option<Gain>) -> Finding {
    let reached = seen.keepers.as_ref().map_or(0, |keepers| keepers.bytes);
    let heap_bytes = reached.saturating_add(seen.resident.as_ref().map_or(0, |rows| rows.not_reached_bytes));
    let facts = MemoryRetained { keeper: keeper.clone(), heap_bytes, gain };
    Finding::new(Facts::MemoryRetained(Box::new(facts)), Certainty::Certain, keeper.subject.clone())
}
