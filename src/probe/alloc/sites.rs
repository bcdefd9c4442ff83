//! One recorder's log of the sites that it has met, with what each has allocated.
//! `count` and the questions about room run in the allocator hook.

use std::io;
use std::time::Duration;

use crate::model::{ThreadName, Tid, Weight};
use crate::probe::labels::LabelSet;
use crate::sys::native::memory::Pages;
use crate::target::CUT;

/// The id for a block whose stack was not walked. 0 stands for no block.
pub(crate) const UNSAMPLED: u64 = 1;

/// 512 KiB, or some 1,000 stacks. With four logs or more, the collector may be late by 1.7 GiB of
/// allocations at the default interval, even if each has a new stack.
const USUAL_WORDS: usize = 1 << 16;
/// A burst that outruns the collector goes on into a reserve, where new stacks keep only their innermost
/// frames. Many stacks then share a record, and still name the function that allocated. Each part of
/// the reserve keeps fewer frames than the one before.
const DEPTHS_IN_RESERVE: [usize; 4] = [22, 16, 12, 8];
const WORDS_PER_DEPTH: usize = 256 * MIN_RECORD_WORDS;
const RECORD_WORDS: usize = USUAL_WORDS + DEPTHS_IN_RESERVE.len() * WORDS_PER_DEPTH;
/// A record is its id, the thread's name (2), the labels, the number of its latest time, the weight
/// (3), the stack's length, and the stack.
const HEADER_WORDS: usize = 9;
/// Shorter records are padded, so that the index is at most half full.
const MIN_RECORD_WORDS: usize = 32;
const INDEX_WORDS: usize = 2 * RECORD_WORDS / MIN_RECORD_WORDS;
/// At most this many times are kept. A site's samples on one thread share a time while they come within `TIME_STEP`.
const TIMES: usize = 4096;
const TIME_STEP: Duration = Duration::from_millis(20);
/// A time is the number of the site's time before with the thread's id, the time itself, and the bytes.
const TIME_WORDS: usize = 3;

pub(crate) struct Log {
    /// An index by id with linear probing, of each record's offset plus one; then the records;
    /// then the times, which count from 1.
    pages: Pages,
    used: usize,
    times_used: usize,
    /// What new sites allocated while there was no room for them.
    pub(crate) overflow: Weight,
}

pub(crate) struct Site<'a> {
    pub(crate) id: u64,
    pub(crate) thread: ThreadName,
    pub(crate) stack: &'a [u64],
    pub(crate) labels: LabelSet,
    pub(crate) allocated: Weight,
    latest_time: u64,
    times: &'a [[u64; TIME_WORDS]],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct When {
    /// Since 1970.
    pub(crate) time: Duration,
    pub(crate) tid: Tid,
}

impl Site<'_> {
    /// The site's bytes whose time of allocation is known, the latest first.
    pub(crate) fn times(&self) -> impl Iterator<Item = (When, u64)> {
        let numbered = |number: u64| self.times.get(number.checked_sub(1)? as usize);
        let times =
            std::iter::successors(numbered(self.latest_time), move |[first, ..]| numbered(first >> 32));
        times.map(|&[first, time, bytes]| {
            (When { time: Duration::from_nanos(time), tid: first as Tid }, bytes)
        })
    }
}

fn record_words(stack_length: usize) -> usize {
    (HEADER_WORDS + stack_length).max(MIN_RECORD_WORDS)
}

impl Log {
    pub(crate) fn new() -> io::Result<Self> {
        let pages = Pages::new((INDEX_WORDS + RECORD_WORDS + TIMES * TIME_WORDS) * size_of::<u64>())?;
        Ok(Self { pages, used: 0, times_used: 0, overflow: Weight::default() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.used >= USUAL_WORDS / 2 || self.times_used >= TIMES / 2
    }

    pub(crate) fn has_room(&self) -> bool {
        self.used < USUAL_WORDS && self.times_used < TIMES
    }

    pub(super) fn has_room_in_reserve(&self) -> bool {
        self.used + MIN_RECORD_WORDS <= RECORD_WORDS
    }

    /// How many frames a new stack keeps, once the reserve is in use.
    fn depth_in_reserve(&self) -> Option<usize> {
        let part = self.used.checked_sub(USUAL_WORDS)? / WORDS_PER_DEPTH;
        DEPTHS_IN_RESERVE.get(part).or(DEPTHS_IN_RESERVE.last()).copied()
    }

    /// Adds `weight` to a site. Returns the site's id, and whether it is new to this log.
    /// `modules` tells one set of loaded libraries from another, in which an address means something else.
    pub(super) fn count(
        &mut self,
        modules: u64,
        (thread, labels): (ThreadName, LabelSet),
        stack: &[u64],
        weight: Weight,
        when: Option<When>,
    ) -> (u64, bool) {
        let mix = |hash: u64, word: &u64| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            (product >> 64) as u64 ^ product as u64
        };
        // 64 bits make a clash too rare to matter.
        let id_of = |stack: &[u64]| {
            [modules, labels.0.into()]
                .iter()
                .chain(&thread.words())
                .chain(stack)
                .fold(1, mix)
                .max(UNSAMPLED + 1)
        };
        let (mut id, mut stack, mut cut) = (id_of(stack), stack, [CUT; DEPTHS_IN_RESERVE[0] + 1]);
        if let Some(depth) = self.depth_in_reserve().filter(|depth| stack.len() > *depth && !self.has(id)) {
            cut[..depth].copy_from_slice(&stack[..depth]);
            stack = &cut[..=depth];
            id = id_of(stack);
        }
        let used_before = self.used;
        let [name_low, name_high] = thread.words();
        let new = [id, name_low, name_high, labels.0.into(), 0, 0, 0, 0, stack.len() as u64];
        let mut times_used = self.times_used;
        match self.find_or_add(new, stack) {
            Some(([.., latest_time, seen, count, amount, _], times)) => {
                *seen += weight.seen;
                *count = (f64::from_bits(*count) + weight.count).to_bits();
                *amount = amount.saturating_add(weight.amount);
                when.and_then(|when| add_time(times, &mut times_used, latest_time, when, weight.amount));
            }
            None => self.overflow.add(weight),
        }
        self.times_used = times_used;
        (id, self.used > used_before)
    }

    fn has(&mut self, id: u64) -> bool {
        let parts = self.pages.words().split_at_checked(INDEX_WORDS);
        parts.is_some_and(|(index, records)| slot_of(id, index, records).is_some_and(|slot| index[slot] != 0))
    }

    /// The header of the site that `new` describes, and the times.
    fn find_or_add(
        &mut self,
        new @ [id, ..]: [u64; HEADER_WORDS],
        stack: &[u64],
    ) -> Option<(&mut [u64; HEADER_WORDS], &mut [[u64; TIME_WORDS]])> {
        let (index, rest) = self.pages.words().split_at_mut_checked(INDEX_WORDS)?;
        let (records, times) = rest.split_at_mut_checked(RECORD_WORDS)?;
        let slot = slot_of(id, index, records)?;
        if index[slot] == 0 {
            let record = records.get_mut(self.used..self.used + record_words(stack.len()))?;
            let (header, rest) = record.split_first_chunk_mut::<HEADER_WORDS>()?;
            *header = new;
            rest.get_mut(..stack.len())?.copy_from_slice(stack);
            index[slot] = self.used as u64 + 1;
            self.used += record.len();
        }
        Some((records.get_mut(index[slot] as usize - 1..)?.first_chunk_mut()?, times.as_chunks_mut().0))
    }

    /// Empties the log, and gives the sites that it had.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Site<'_>> {
        let (index, records) = self.pages.words().split_at_mut(INDEX_WORDS);
        index.fill(0);
        let times = &records[RECORD_WORDS..].as_chunks().0[..std::mem::take(&mut self.times_used)];
        let mut rest = &records[..std::mem::take(&mut self.used)];
        std::iter::from_fn(move || {
            let (&[id, name_low, name_high, labels, latest_time, seen, count, amount, length], after) =
                rest.split_first_chunk()?;
            let stack = after.get(..length as usize)?;
            rest = rest.get(record_words(stack.len())..)?;
            let allocated = Weight { seen, count: f64::from_bits(count), amount };
            let (thread, labels) = (ThreadName::from_words([name_low, name_high]), LabelSet(labels as u32));
            Some(Site { id, thread, labels, stack, allocated, latest_time, times })
        })
    }
}

/// The place in the index that has this id, or else the free one where it belongs.
fn slot_of(id: u64, index: &[u64], records: &[u64]) -> Option<usize> {
    let mut slots = (0..INDEX_WORDS).map(|step| (id as usize).wrapping_add(step) % INDEX_WORDS);
    slots.find(|slot| {
        index[*slot].checked_sub(1).is_none_or(|offset| records.get(offset as usize) == Some(&id))
    })
}

/// Adds `bytes` to a site's `latest` time, or to a new one. `None` if there is no room for that.
fn add_time(
    times: &mut [[u64; TIME_WORDS]],
    used: &mut usize,
    latest: &mut u64,
    when: When,
    bytes: u64,
) -> Option<()> {
    let (now, tid) = (when.time.as_nanos() as u64, when.tid as u32);
    match latest.checked_sub(1).and_then(|at| times.get_mut(at as usize)) {
        Some([first, time, sum])
            if *first as u32 == tid && now.abs_diff(*time) < TIME_STEP.as_nanos() as u64 =>
        {
            *sum = sum.saturating_add(bytes);
        }
        _ => {
            *times.get_mut(*used)? = [*latest << 32 | u64::from(tid), now, bytes];
            *used += 1;
            *latest = *used as u64;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::MAX_WORDS;

    #[test]
    fn a_burst_of_new_stacks_keeps_their_innermost_frames() {
        let (mut log, who) = (Log::new().unwrap(), (ThreadName::new(b"worker"), LabelSet::default()));
        // The stacks differ in their outer frames, as in a recursive parser.
        for path in 0..100_000_u64 {
            let stack =
                Vec::from_iter([7; 4].into_iter().chain((0..40).map(|at| 100 + (path >> (at % 17) & 1))));
            log.count(0, who, &stack, Weight { seen: 1, count: 1.0, amount: 10 }, None);
        }
        assert_eq!(log.overflow.amount, 0);
        let sites = Vec::from_iter(log.drain());
        assert!(sites.iter().all(
            |site| site.stack[..4] == [7; 4] && (site.stack.len() == 44 || site.stack.ends_with(&[CUT]))
        ));
        assert_eq!(sites.iter().map(|site| site.allocated.amount).sum::<u64>(), 1_000_000);
    }

    #[test]
    fn a_full_log_loses_no_bytes_and_takes_new_sites_once_emptied() {
        let (mut log, thread) = (Log::new().unwrap(), ThreadName::new(b"worker"));
        let weight = Weight { seen: 1, count: 1.5, amount: 10 };
        let who = (thread, LabelSet::default());
        for length in [1, 40, MAX_WORDS] {
            let (first, _) = log.count(0, who, &vec![0; length], weight, None);
            (1..4000).for_each(|address| _ = log.count(0, who, &vec![address; length], weight, None));
            assert!(!log.has_room());
            assert_eq!(log.count(0, who, &vec![0; length], weight, None), (first, false));
            let overflow = std::mem::take(&mut log.overflow).amount;
            let sites = Vec::from_iter(log.drain());
            let site = &sites[0];
            assert_eq!((site.id, site.thread, site.stack), (first, thread, &vec![0; length][..]));
            assert_eq!(site.allocated, Weight { seen: 2, count: 3.0, amount: 20 });
            let logged: u64 = sites.iter().map(|site| site.allocated.amount).sum();
            assert!(overflow > 0 && logged + overflow == 40_010);
        }
    }
}
