//! Which pages of a process's private memory are resident, at one bit for each.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::Memory;
use crate::sys::native::memory::PAGE;
use crate::sys::pace;
use crate::sys::time_limit::TimeLimit;
use crate::target::{RegionKind, Residence};

/// The kernel is asked about this much at a time.
const STRIDE: u64 = 32 << 20;
/// The pages that one word has the bits of.
const GROUP: u64 = 64 * PAGE;
/// What a word takes in the map.
const WORD_BYTES: usize = 40;

/// The words are kept by the number of their group. A group without a resident page has none.
#[derive(Clone, Default)]
pub(crate) struct ResidentPages(BTreeMap<u64, u64>);

impl ResidentPages {
    /// `None` if reading would pass the `deadline`, or take more than `bytes` of memory.
    pub(crate) fn read(memory: &Memory<'_>, deadline: TimeLimit, bytes: usize) -> io::Result<Option<Self>> {
        let mut pages = Self::default();
        let is_private = |kind: RegionKind| matches!(kind, RegionKind::Heap | RegionKind::Stack);
        for region in memory.regions.iter().filter(|region| is_private(region.kind)) {
            for start in region.range.clone().step_by(STRIDE as usize) {
                pace::rest();
                if deadline.is_over() || pages.0.len() > bytes / WORD_BYTES {
                    return Ok(None);
                }
                let used = memory.target.residence(start..region.range.end.min(start + STRIDE))?;
                for (range, _) in used.into_iter().filter(|(_, residence)| *residence == Residence::InMemory)
                {
                    for group in range.start / GROUP..range.end.div_ceil(GROUP) {
                        *pages.0.entry(group).or_default() |= bits_of(&range, group);
                    }
                }
            }
        }
        Ok(Some(pages))
    }

    fn groups(range: &Range<u64>) -> Range<u64> {
        range.start / GROUP..range.end.max(range.start).div_ceil(GROUP)
    }

    pub(crate) fn has(&self, address: u64) -> bool {
        self.0.get(&(address / GROUP)).is_some_and(|bits| bits >> (address % GROUP / PAGE) & 1 == 1)
    }

    pub(crate) fn bytes_in(&self, range: &Range<u64>) -> u64 {
        if range.is_empty() {
            return 0;
        }
        let words = self.0.range(Self::groups(range));
        let pages: u64 =
            words.map(|(group, bits)| u64::from((bits & bits_of(range, *group)).count_ones())).sum();
        let before = if self.has(range.start) { range.start % PAGE } else { 0 };
        let after = if self.has(range.end - 1) { range.end.wrapping_neg() % PAGE } else { 0 };
        (pages * PAGE).saturating_sub(before + after)
    }

    /// Removes the pages that `range` touches, so that each is accounted for once. Returns their bytes.
    pub(crate) fn take(&mut self, range: &Range<u64>) -> u64 {
        let take = |(group, bits): (&u64, &mut u64)| {
            let taken = *bits & bits_of(range, *group);
            *bits ^= taken;
            u64::from(taken.count_ones()) * PAGE
        };
        self.0.range_mut(Self::groups(range)).map(take).sum()
    }

    /// The address of the first resident page in `range`.
    pub(crate) fn first_in(&self, range: &Range<u64>) -> Option<u64> {
        self.0.range(Self::groups(range)).find_map(|(group, bits)| {
            let found = bits & bits_of(range, *group);
            (found != 0).then(|| group * GROUP + u64::from(found.trailing_zeros()) * PAGE)
        })
    }

    /// The resident pages whose address is a multiple of `alignment`, which is 256 KiB or a higher power of two.
    pub(crate) fn aligned(&self, alignment: u64) -> Vec<u64> {
        let starts = self.0.iter().filter(|(_, bits)| *bits & 1 == 1).map(|(group, _)| group * GROUP);
        starts.filter(|start| start % alignment == 0).collect()
    }
}

/// The bits of the pages of a group that `range` touches.
fn bits_of(range: &Range<u64>, group: u64) -> u64 {
    let below =
        |page: u64| 1_u64.unbounded_shl(page.saturating_sub(group * 64).min(64) as u32).wrapping_sub(1);
    below(range.end.div_ceil(PAGE)) & !below(range.start / PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_counted_to_the_byte_and_taken_once() {
        // The last page of one group and the first two of the next.
        let mut pages = ResidentPages(BTreeMap::from([(1, 1 << 63), (2, 0b11)]));
        let start = 2 * GROUP - PAGE;
        assert_eq!(pages.bytes_in(&(0..u64::MAX / 2)), 3 * PAGE);
        assert_eq!(pages.bytes_in(&(start + 100..start + 2 * PAGE + 7)), 2 * PAGE - 93);
        assert_eq!((pages.first_in(&(0..9 * GROUP)), pages.aligned(GROUP)), (Some(start), vec![2 * GROUP]));
        assert_eq!([(); 2].map(|()| pages.take(&(start..start + 2 * PAGE))), [2 * PAGE, 0]);
        assert_eq!(pages.first_in(&(0..9 * GROUP)), Some(start + 2 * PAGE));
    }
}
