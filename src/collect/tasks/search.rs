//! Going through all of the heap that is in memory, a window at a time.

use std::io;

use crate::model::note::TaskNote;
use crate::model::order::Order;
use crate::sys::native::memory::PAGE;
use crate::sys::pace;
use crate::sys::time_limit::TimeLimit;
use crate::target::{RegionKind, Residence};
use crate::values::Memory;

/// The kernel is asked about this much at a time.
const STRIDE: u64 = 32 << 20;
/// Longer mappings are mostly one large allocation each, so they come last.
const LARGE: u64 = 64 << 20;

/// What a search left out.
#[derive(Default)]
pub(super) struct Coverage {
    searched: u64,
    swapped: u64,
    /// The bytes of address space that the search did not get to, whether they are used or not.
    not_reached: u64,
    sparse: u64,
}

impl Coverage {
    /// Why tasks may be missing, if they may.
    pub(super) fn gaps(&self) -> impl Iterator<Item = TaskNote> {
        let late = TaskNote::SearchTimedOut { searched_bytes: self.searched, left_bytes: self.not_reached };
        let out = TaskNote::Swapped { bytes: self.swapped };

        [
            (self.not_reached, late),
            (self.swapped, out),
            (self.sparse, TaskNote::Sparse { bytes: self.sparse }),
        ]
        .into_iter()
        .filter(|(bytes, _)| *bytes > 0)
        .map(|(_, note)| note)
    }
}

/// Loads each window of the regions of these `kinds`, and calls `each`, until it returns false.
pub(super) fn search(
    memory: &mut Memory<'_>,
    kinds: &[RegionKind],
    deadline: TimeLimit,
    mut each: impl FnMut(&mut Memory<'_>) -> bool,
) -> io::Result<Coverage> {
    let regions = memory.regions.iter().filter(|region| kinds.contains(&region.kind));
    let mut ranges = Vec::from_iter(regions.map(|region| region.range.clone()));
    ranges.order_by_key(|range| range.end - range.start > LARGE);
    let sparse =
        memory.regions.iter().filter(|region| region.kind == RegionKind::Sparse { may_hold_heap: true });
    let sparse = sparse.map(|region| region.range.end - region.range.start).sum();
    let mut coverage = Coverage { sparse, ..Coverage::default() };
    let mut left: u64 = ranges.iter().map(|range| range.end - range.start).sum();
    let strides = ranges
        .into_iter()
        .flat_map(|all| all.clone().step_by(STRIDE as usize).map(move |at| at..all.end.min(at + STRIDE)));
    for stride in strides {
        pace::rest();
        if deadline.is_over() {
            return Ok(Coverage { not_reached: left, ..coverage });
        }
        for (mut range, residence) in memory.target.residence(stride.clone())? {
            if residence == Residence::Swapped && memory.has_swapped {
                coverage.swapped += range.end - range.start;
                continue;
            }
            while range.start < range.end {
                pace::rest();
                if deadline.is_over() {
                    return Ok(Coverage { not_reached: left - (range.start - stride.start), ..coverage });
                }
                let length = memory.load(range.clone())?;
                // A page that cannot be read has just been unmapped.
                range.start += length.max(PAGE);
                coverage.searched += length;
                if length > 0 && !each(memory) {
                    return Ok(coverage);
                }
            }
        }
        left -= stride.end - stride.start;
    }
    Ok(coverage)
}
