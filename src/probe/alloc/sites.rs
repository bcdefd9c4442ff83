//! One recorder's log of the sites that it has met, with what each has allocated.
//! `count` and the questions about room run in the allocator hook.

use std::io;

use crate::model::{ThreadName, Weight};
use crate::sys::native::memory::Pages;
use crate::unwind::MAX_WORDS;

/// The id for a block whose stack was not walked. 0 stands for no block.
pub(crate) const UNSAMPLED: u64 = 1;

/// 512 KiB, or some 1,000 stacks. With four logs or more, the collector may be late by 1.7 GiB of
/// allocations at the default interval, even if each has a new stack.
const RECORD_WORDS: usize = 1 << 16;
/// A record is its id, the thread's name (2), the weight (3), the stack's length, and the stack.
const HEADER_WORDS: usize = 7;
/// Shorter records are padded, so that the index is at most half full.
const MIN_RECORD_WORDS: usize = 32;
const INDEX_WORDS: usize = 2 * RECORD_WORDS / MIN_RECORD_WORDS;

pub(crate) struct Log {
    /// An index by id with linear probing, of each record's offset plus one; then the records.
    pages: Pages,
    used: usize,
    /// What new sites allocated while there was no room for them.
    pub(crate) overflow: Weight,
}

pub(crate) struct Site<'a> {
    pub(crate) id: u64,
    pub(crate) thread: ThreadName,
    pub(crate) stack: &'a [u64],
    pub(crate) allocated: Weight,
}

fn record_words(stack_length: usize) -> usize {
    (HEADER_WORDS + stack_length).max(MIN_RECORD_WORDS)
}

impl Log {
    pub(crate) fn new() -> io::Result<Self> {
        let pages = Pages::new((INDEX_WORDS + RECORD_WORDS) * size_of::<u64>())?;
        Ok(Self { pages, used: 0, overflow: Weight::default() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.used >= RECORD_WORDS / 2
    }

    pub(crate) fn has_room(&self) -> bool {
        self.used + record_words(MAX_WORDS) <= RECORD_WORDS
    }

    /// Adds `weight` to a site. Returns the site's id, and whether it is new to this log.
    /// `modules` tells one set of loaded libraries from another, in which an address means something else.
    pub(super) fn count(
        &mut self,
        modules: u64,
        thread: ThreadName,
        stack: &[u64],
        weight: Weight,
    ) -> (u64, bool) {
        let mix = |hash: u64, word: &u64| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            (product >> 64) as u64 ^ product as u64
        };
        // 64 bits make a clash too rare to matter.
        let id = [modules].iter().chain(&thread.words()).chain(stack).fold(1, mix).max(UNSAMPLED + 1);
        let used_before = self.used;
        match self.find_or_add(id, thread, stack) {
            Some([.., seen, count, amount, _]) => {
                *seen += weight.seen;
                *count = (f64::from_bits(*count) + weight.count).to_bits();
                *amount = amount.saturating_add(weight.amount);
            }
            None => self.overflow.add(weight),
        }
        (id, self.used > used_before)
    }

    fn find_or_add(
        &mut self,
        id: u64,
        thread: ThreadName,
        stack: &[u64],
    ) -> Option<&mut [u64; HEADER_WORDS]> {
        let (index, records) = self.pages.words().split_at_mut_checked(INDEX_WORDS)?;
        let slot =
            (0..INDEX_WORDS).map(|step| (id as usize).wrapping_add(step) % INDEX_WORDS).find(|slot| {
                index[*slot].checked_sub(1).is_none_or(|offset| records.get(offset as usize) == Some(&id))
            })?;
        if index[slot] == 0 {
            let record = records.get_mut(self.used..self.used + record_words(stack.len()))?;
            let (header, rest) = record.split_first_chunk_mut::<HEADER_WORDS>()?;
            let [name_low, name_high] = thread.words();
            *header = [id, name_low, name_high, 0, 0, 0, stack.len() as u64];
            rest.get_mut(..stack.len())?.copy_from_slice(stack);
            index[slot] = self.used as u64 + 1;
            self.used += record.len();
        }
        records.get_mut(index[slot] as usize - 1..)?.first_chunk_mut()
    }

    /// Empties the log, and gives the sites that it had.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Site<'_>> {
        let (index, records) = self.pages.words().split_at_mut(INDEX_WORDS);
        index.fill(0);
        let mut rest = &records[..std::mem::take(&mut self.used)];
        std::iter::from_fn(move || {
            let (&[id, name_low, name_high, seen, count, amount, length], after) =
                rest.split_first_chunk()?;
            let stack = after.get(..length as usize)?;
            rest = rest.get(record_words(stack.len())..)?;
            let allocated = Weight { seen, count: f64::from_bits(count), amount };
            Some(Site { id, thread: ThreadName::from_words([name_low, name_high]), stack, allocated })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_loses_no_bytes_and_takes_new_sites_once_emptied() {
        let (mut log, thread) = (Log::new().unwrap(), ThreadName::new(b"worker"));
        let weight = Weight { seen: 1, count: 1.5, amount: 10 };
        for length in [1, 40, MAX_WORDS] {
            let (first, _) = log.count(0, thread, &vec![0; length], weight);
            (1..3000).for_each(|address| _ = log.count(0, thread, &vec![address; length], weight));
            assert!(!log.has_room());
            assert_eq!(log.count(0, thread, &vec![0; length], weight), (first, false));
            let overflow = std::mem::take(&mut log.overflow).amount;
            let sites = Vec::from_iter(log.drain());
            let site = &sites[0];
            assert_eq!((site.id, site.thread, site.stack), (first, thread, &vec![0; length][..]));
            assert_eq!(site.allocated, Weight { seen: 2, count: 3.0, amount: 20 });
            let logged: u64 = sites.iter().map(|site| site.allocated.amount).sum();
            assert!(overflow > 0 && logged + overflow == 30_010);
        }
    }
}
