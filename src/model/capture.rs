//! Raw stacks and their weights, in bounded memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::model::{Frame, Mode, text};

/// 8 MiB. Past this, new stacks are counted under `[overflow]`.
const MAX_WORDS: usize = 1 << 20;
/// What an entry takes beside its frames.
const ENTRY_WORDS: usize = 12;

/// A thread's name as the kernel keeps it: 15 bytes, padded with zeroes. Empty where unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ThreadName(pub(crate) [u8; 16]);

impl ThreadName {
    pub(crate) fn new(name: &[u8]) -> Self {
        Self(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
    }

    pub(crate) fn from_words(words: [u64; 2]) -> Self {
        Self((u128::from(words[1]) << 64 | u128::from(words[0])).to_le_bytes())
    }

    pub(crate) fn words(self) -> [u64; 2] {
        let bits = u128::from_le_bytes(self.0);
        [bits as u64, (bits >> 64) as u64]
    }

    fn bytes(&self) -> Option<&[u8]> {
        self.0.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())
    }

    pub(crate) fn text(&self) -> Option<Arc<str>> {
        self.bytes().map(|name| String::from_utf8_lossy(name).into())
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.bytes().is_some_and(crate::sys::thread::is_our_name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) thread: ThreadName,
    /// The innermost first.
    pub(crate) frames: Arc<[Frame]>,
}

impl Key {
    pub(crate) fn marker(frame: Frame) -> Self {
        Self { thread: ThreadName::default(), frames: Arc::new([frame]) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Weight {
    /// How often the stack was really seen.
    pub(crate) seen: u64,
    /// How many periods, waits or objects that stands for.
    pub(crate) count: f64,
    /// Nanoseconds or bytes.
    pub(crate) amount: u64,
}

impl Weight {
    pub(crate) fn add(&mut self, other: Self) {
        self.seen += other.seen;
        self.count += other.count;
        self.amount = self.amount.saturating_add(other.amount);
    }
}

/// What a recording gathered in one span of time.
#[derive(Clone, Debug)]
pub(crate) struct Samples {
    pub(crate) mode: Mode,
    pub(crate) started: SystemTime,
    pub(crate) duration: Duration,
    /// Nanoseconds or bytes between two samples.
    pub(crate) period: u64,
    /// Samples that were due but could not be kept.
    pub(crate) lost: u64,
    pub(crate) notes: BTreeSet<String>,
    pub(crate) stacks: HashMap<Key, Weight>,
    words: usize,
}

impl Samples {
    pub(crate) fn new(mode: Mode, period: u64) -> Self {
        Self {
            mode,
            started: SystemTime::now(),
            duration: Duration::ZERO,
            period,
            lost: 0,
            notes: BTreeSet::new(),
            stacks: HashMap::new(),
            words: 0,
        }
    }

    /// Closes the span after `duration`, returns it, and begins the next.
    pub(crate) fn turn(&mut self, duration: Duration) -> Self {
        Self { duration, ..std::mem::replace(self, Self::new(self.mode, self.period)) }
    }

    pub(crate) fn add(&mut self, key: &Key, weight: Weight) {
        if let Some(known) = self.stacks.get_mut(key) {
            known.add(weight);
        } else if self.words < MAX_WORDS || *key.frames == [Frame::UNSAMPLED] && key.thread.text().is_none() {
            self.words += key.frames.len() + ENTRY_WORDS;
            self.stacks.insert(key.clone(), weight);
        } else {
            self.stacks.entry(Key::marker(Frame::OVERFLOW)).or_default().add(weight);
        }
    }

    /// Adds a later span of the same mode.
    pub(crate) fn append(&mut self, later: &Self) {
        self.duration += later.duration;
        self.lost += later.lost;
        self.notes.extend(later.notes.iter().cloned());
        later.stacks.iter().for_each(|(key, weight)| self.add(key, *weight));
    }

    /// Leaves out what our own threads did.
    pub(crate) fn without_our_threads(mut self) -> Self {
        self.stacks.retain(|key, _| !key.thread.is_ours());
        self
    }

    /// Makes the amounts add up to `used`, the CPU time that the process's clock shows.
    pub(crate) fn settle(&mut self, used: Duration) {
        let (used, sampled) = (used.as_nanos() as u64, self.amount());
        if sampled < used {
            let amount = used - sampled;
            let count = amount as f64 / self.period as f64;
            self.add(&Key::marker(Frame::UNSAMPLED), Weight { seen: 0, count, amount });
        } else if sampled > used {
            let scale = used as f64 / sampled as f64;
            self.stacks.values_mut().for_each(|weight| weight.amount = (weight.amount as f64 * scale) as u64);
        }
    }

    pub(crate) fn amount(&self) -> u64 {
        self.stacks.values().fold(0, |sum, weight| sum.saturating_add(weight.amount))
    }

    /// Roughly the memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        self.words * 8
    }

    /// Drops stacks until about `bytes` are left. Each is kept with a chance in proportion to its
    /// amount and stands in for those dropped, so that shares stay right on average.
    pub(crate) fn thin(&mut self, bytes: usize) {
        while self.bytes() > bytes && self.stacks.len() > 2 {
            let before = self.stacks.len();
            let step = (self.amount() / (before * bytes / self.bytes()).clamp(1, before - 1) as u64).max(1);
            let (stacks, mut owed, mut last) = (std::mem::take(&mut self.stacks), Weight::default(), None);
            self.words = 0;
            for (key, weight) in stacks {
                if weight.amount >= step {
                    self.add(&key, weight);
                    continue;
                }
                owed.add(weight);
                if owed.amount >= step {
                    let share = Weight { amount: step, ..owed };
                    owed = Weight { amount: owed.amount - step, ..Weight::default() };
                    self.add(&key, share);
                }
                last = Some(key);
            }
            last.inspect(|key| self.add(key, owed));
            self.notes
                .insert("rare stacks were thinned out to bound memory; small shares are rough".to_owned());
            if self.stacks.len() >= before {
                break;
            }
        }
    }

    /// Every frame, with repeats.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        self.stacks.keys().flat_map(|key| key.frames.iter().copied())
    }

    pub(crate) fn counts(&self) -> Counts {
        let seen = |(_, weight): (&Key, &Weight)| weight.seen;
        let cut = |(key, _): &(&Key, &Weight)| {
            key.frames.iter().rev().take(2).any(|frame| *frame == Frame::TRUNCATED)
        };
        Counts {
            taken: self.stacks.iter().map(seen).sum(),
            lost: self.lost,
            truncated: self.stacks.iter().filter(cut).map(seen).sum(),
        }
    }
}

/// How many samples a profile rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) taken: u64,
    pub(crate) lost: u64,
    /// Of those taken, how many do not reach their thread's root.
    pub(crate) truncated: u64,
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {} lost", text::counted(self.taken, "sample"), text::count(self.lost))?;
        if self.truncated > 0 {
            write!(f, ", {} truncated", text::count(self.truncated))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(stacks: u64, depth: usize) -> Samples {
        let mut samples = Samples::new(Mode::Cpu, 10);
        for stack in 0..stacks {
            let key = Key { thread: ThreadName::new(b"t"), frames: vec![Frame::new(1, stack); depth].into() };
            samples.add(&key, Weight { seen: 1, count: 1.0, amount: if stack == 0 { 5000 } else { 10 } });
        }
        samples
    }

    #[test]
    fn a_full_table_shows_its_overflow_and_keeps_the_total() {
        let samples = filled(2000, 1000);
        assert!(samples.bytes() < (MAX_WORDS + 2000) * 8);
        assert!(samples.stacks[&Key::marker(Frame::OVERFLOW)].seen > 900);
        assert_eq!(samples.amount(), 5000 + 1999 * 10);
    }

    #[test]
    fn thinning_keeps_the_total_and_large_stacks() {
        let mut samples = filled(1000, 40);
        samples.thin(20_000);
        assert!(samples.bytes() <= 20_000);
        assert_eq!((samples.amount(), samples.counts().taken), (5000 + 999 * 10, 1000));
        assert!(
            samples.stacks.iter().any(|(key, weight)| key.frames[0].address() == 0 && weight.amount == 5000)
        );
    }

    #[test]
    fn settling_matches_the_clock_from_either_side() {
        for used in [2500, 10_000] {
            let mut samples = filled(1, 1);
            samples.settle(Duration::from_nanos(used));
            assert_eq!(samples.amount(), used);
        }
    }
}
