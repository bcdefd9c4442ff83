//! Every set of labels that the process has used, each under a number.
//!
//! A set is one label and a smaller set. Labels and sets are kept in tables with linear probing, and
//! their number is their place there. A place is filled by compare-and-swap and never changes again,
//! so nobody waits and a number stays good, in a lane or in the child of a `fork`. Nothing is
//! freed; the limits below bound the memory, to about 9 MB.

use std::hash::{BuildHasher, Hash};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crate::model::{Label, Labels, text};

/// Past these, new keys, a key's new values, and the last value of a new set are `[other]`.
pub(crate) const MAX_KEYS: usize = 32;
pub(crate) const MAX_VALUES: usize = 1000;
pub(crate) const MAX_SETS: usize = 65_536;
/// Room beyond `MAX_SETS`, for sets that end in `[other]`.
const SPARE_SETS: usize = 32_768;
/// A longer key or value is cut.
const MAX_TEXT_BYTES: usize = 128;

/// The number of a set fits into this many bits, so three numbers fit into a word.
const SET_BITS: u32 = 18;

static TABLES: AtomicPtr<Tables> = AtomicPtr::new(ptr::null_mut());

/// Made on first use, since `mlockall` makes all of a static resident.
struct Tables {
    keys: [AtomicPtr<Key>; 4 * MAX_KEYS],
    labels: [AtomicPtr<Known>; 1 << 16],
    /// The smaller set, and the label's place plus one.
    sets: [AtomicU64; 1 << (SET_BITS - 1)],
    /// The latest answers of `nest`: the outer set, the inner set, and both together.
    nested: [AtomicU64; 1024],
    key_count: AtomicUsize,
    set_count: AtomicUsize,
}

struct Key {
    /// The key with the value `[other]`.
    other: Label,
    value_count: AtomicUsize,
}

struct Known {
    key: &'static Key,
    label: Label,
}

/// The default has no labels. Each key is in a set once at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LabelSet(pub(crate) u32);

impl LabelSet {
    /// This set with one more label, which replaces any of the same key.
    pub(crate) fn with(self, key: &str, value: &str) -> Self {
        let (key, value) = (text::shorten(key, MAX_TEXT_BYTES), text::shorten(value, MAX_TEXT_BYTES));
        let Some(tables) = Tables::get_or_make().filter(|_| !key.is_empty()) else { return self };
        let label = match tables.key(&key) {
            Some(key) => tables.label(key, &value),
            None => tables.unknown_key(),
        };
        label.map_or(self, |label| tables.with(self, label))
    }

    /// The labels of both sets. Where they share a key, the value of `inner` wins.
    #[inline]
    pub(crate) fn nest(self, inner: Self) -> Self {
        if self.0 == 0 { inner } else { Tables::get().map_or(inner, |tables| tables.nest(self, inner)) }
    }

    /// Safe in a signal handler. A number that was never given out has no labels.
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static Label> {
        let steps = Tables::get().into_iter().flat_map(move |tables| tables.steps(self));
        steps.map(|(_, _, known)| &known.label)
    }

    pub(crate) fn labels(self) -> Labels {
        self.iter().cloned().collect()
    }
}

/// Spreads numbers over the top bits.
fn scatter(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

fn follow<T>(place: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: a place is null, or points to a value that is never freed and only ever shared.
    unsafe { place.load(Acquire).as_ref() }
}

/// The place of the value for which `is_wanted` is true. If there is none, the value from `make` is added, and its
/// place is returned.
fn find_or_add<T: 'static>(
    places: &[AtomicPtr<T>],
    hashed: impl Hash,
    is_wanted: impl Fn(&T) -> bool,
    make: impl Fn() -> Option<T>,
) -> Option<usize> {
    let first = scatter(foldhash::fast::FixedState::default().hash_one(hashed));
    for at in (first..first + places.len()).map(|at| at % places.len()) {
        if follow(&places[at]).is_none() {
            let new = Box::into_raw(Box::new(make()?));
            if places[at].compare_exchange(ptr::null_mut(), new, Release, Relaxed).is_err() {
                // SAFETY: `new` came from `Box::into_raw` above and was not published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        if follow(&places[at]).is_some_and(&is_wanted) {
            return Some(at);
        }
    }
    None
}

/// Counts one more, unless that would pass `limit`.
fn admits(count: &AtomicUsize, limit: usize) -> bool {
    count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).is_ok()
}

impl Tables {
    fn get() -> Option<&'static Self> {
        follow(&TABLES)
    }

    /// The memory is libc's, so that it is no part of the host's heap profile.
    fn get_or_make() -> Option<&'static Self> {
        Self::get().or_else(|| {
            // SAFETY: `Tables` has only atomics, for which zeroes are valid, and `calloc` aligns
            // for those. A thread that loses the race frees what nobody else has seen.
            unsafe {
                let new = libc::calloc(1, size_of::<Self>());
                if TABLES.compare_exchange(ptr::null_mut(), new.cast(), AcqRel, Acquire).is_err() {
                    libc::free(new);
                }
            }
            Self::get()
        })
    }

    fn key(&self, name: &str) -> Option<&'static Key> {
        let make = || {
            let is_admitted = name == Labels::OTHER || admits(&self.key_count, MAX_KEYS);
            is_admitted.then(|| Key { other: Label::new(name, Labels::OTHER), value_count: 0.into() })
        };
        follow(&self.keys[find_or_add(&self.keys, name, |key| *key.other.key == *name, make)?])
    }

    /// The place of the label, or of the key's `[other]`.
    fn label(&self, key: &'static Key, value: &str) -> Option<usize> {
        let is_other = value == Labels::OTHER;
        let is_wanted = |known: &Known| ptr::eq(known.key, key) && *known.label.value == *value;
        let make = || {
            let is_admitted = is_other || admits(&key.value_count, MAX_VALUES);
            is_admitted.then(|| Known { key, label: Label::new(key.other.key.clone(), value) })
        };
        let found = find_or_add(&self.labels, (ptr::from_ref(key), value), is_wanted, make);
        if found.is_some() || is_other { found } else { self.label(key, Labels::OTHER) }
    }

    /// The label that stands for all with a key that is past the limit.
    fn unknown_key(&self) -> Option<usize> {
        self.label(self.key(Labels::OTHER)?, Labels::OTHER)
    }

    /// A set's smaller set, the place of its last label, and that label.
    fn split(&self, set: LabelSet) -> Option<(LabelSet, usize, &'static Known)> {
        let word = self.sets.get((set.0 as usize).checked_sub(1)?)?.load(Acquire);
        let label = (word as u32 as usize).checked_sub(1)?;
        Some((LabelSet((word >> 32) as u32), label, follow(self.labels.get(label)?)?))
    }

    fn steps(&self, set: LabelSet) -> impl Iterator<Item = (LabelSet, usize, &'static Known)> {
        std::iter::successors(self.split(set), |(smaller, ..)| self.split(*smaller))
    }

    fn with(&self, set: LabelSet, label: usize) -> LabelSet {
        let Some(Known { key, .. }) = follow(&self.labels[label]) else { return set };
        let smaller = self.without(set, key);
        let with_other = || self.join(smaller, self.label(key, Labels::OTHER)?, MAX_SETS + SPARE_SETS);
        let only_other = || self.join(LabelSet::default(), self.unknown_key()?, usize::MAX);
        self.join(smaller, label, MAX_SETS).or_else(with_other).or_else(only_other).unwrap_or_default()
    }

    /// The set without `key`. This recurses at most once for each key.
    fn without(&self, set: LabelSet, key: &Key) -> LabelSet {
        if !self.steps(set).any(|(.., known)| ptr::eq(known.key, key)) {
            return set;
        }
        match self.split(set) {
            Some((smaller, _, known)) if ptr::eq(known.key, key) => smaller,
            Some((smaller, label, _)) => self.with(self.without(smaller, key), label),
            None => set,
        }
    }

    /// The set of `smaller` and `label`, unless it is new and there are `limit` sets.
    fn join(&self, smaller: LabelSet, label: usize, limit: usize) -> Option<LabelSet> {
        let word = u64::from(smaller.0) << 32 | (label as u64 + 1);
        for at in (scatter(word)..).take(self.sets.len()).map(|at| at % self.sets.len()) {
            if self.sets[at].load(Acquire) == 0 {
                admits(&self.set_count, limit).then_some(())?;
                let _ = self.sets[at].compare_exchange(0, word, Release, Relaxed);
            }
            if self.sets[at].load(Acquire) == word {
                return Some(LabelSet(at as u32 + 1));
            }
        }
        None
    }

    fn nest(&self, outer: LabelSet, inner: LabelSet) -> LabelSet {
        let question = u64::from(outer.0) << SET_BITS | u64::from(inner.0);
        let place = &self.nested[scatter(question) % self.nested.len()];
        let remembered = place.load(Acquire);
        if remembered >> SET_BITS == question {
            return LabelSet((remembered % (1 << SET_BITS)) as u32);
        }
        let both = self.merge(outer, inner);
        place.store(question << SET_BITS | u64::from(both.0), Release);
        both
    }

    /// The labels of both sets. This recurses at most once for each key.
    #[cold]
    fn merge(&self, outer: LabelSet, inner: LabelSet) -> LabelSet {
        self.split(inner).map_or(outer, |(smaller, label, _)| self.with(self.merge(outer, smaller), label))
    }
}
