//! A profile's distinct stacks by function name, in an order in which they can be streamed as a tree.
//!
//! The stacks are never copied. Only the samples' numbers are sorted, which takes 8 bytes a sample.

use std::cmp::Ordering;
use std::convert::Infallible;

use crate::model::profile::{Profile, Sample};

pub(crate) struct SortedStacks<'a> {
    /// The distinct function names, in order.
    pub(crate) names: Vec<&'a str>,
    /// The profile and then the one that it is compared with, if any. Each has, for every function,
    /// the index of its name.
    profiles: Vec<(&'a Profile, Vec<u32>)>,
    order: Vec<SampleNumber>,
}

#[derive(Clone, Copy)]
struct SampleNumber {
    profile: u32,
    sample: u32,
}

/// The samples whose stacks have the same names.
pub(crate) struct DistinctStack<'a> {
    /// Indices of names, from the root on, with inlined functions spelt out.
    pub(crate) path: &'a [u32],
    /// How much of the path the stack before has too.
    pub(crate) shared: usize,
    /// The sum of the shown values, and that in the profile that is compared with.
    pub(crate) value: i64,
    pub(crate) old_value: i64,
}

impl<'a> SortedStacks<'a> {
    pub(crate) fn of(profile: &'a Profile, old: Option<&'a Profile>) -> Self {
        let profiles = || [profile].into_iter().chain(old);
        let functions = profiles().flat_map(|profile| &profile.functions);
        let mut names = Vec::from_iter(functions.map(|function| function.name.as_str()));
        names.sort_unstable();
        names.dedup();
        let index = |name: &str| names.partition_point(|other| *other < name) as u32;
        let name_of =
            |profile: &Profile| profile.functions.iter().map(|function| index(&function.name)).collect();
        let mut order = Vec::with_capacity(profiles().map(|profile| profile.samples.len()).sum());
        for (profile, length) in (0..).zip(profiles().map(|profile| profile.samples.len() as u32)) {
            order.extend((0..length).map(|sample| SampleNumber { profile, sample }));
        }
        let profiles = profiles().map(|profile| (profile, name_of(profile))).collect();
        let unsorted = Self { names, profiles, order: Vec::new() };
        order.sort_unstable_by(|one, other| unsorted.compare(*one, *other));
        Self { order, ..unsorted }
    }

    /// Visits the stacks in order. A stack comes before the longer stacks that begin with it.
    pub(crate) fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(DistinctStack<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut path = Vec::new();
        for numbers in self.order.chunk_by(|one, other| self.compare(*one, *other).is_eq()) {
            let shared =
                self.path(numbers[0], 0).zip(&path).take_while(|(name, before)| name == *before).count();
            path.truncate(shared);
            path.extend(self.path(numbers[0], 0).skip(shared));
            let mut sums = [0_i64; 2];
            for number in numbers {
                let (sum, shown) = (&mut sums[number.profile as usize], self.profile(*number).0.shown);
                *sum = sum.saturating_add(self.sample(*number).values[shown]);
            }
            let [value, old_value] = sums;
            visit(DistinctStack { path: &path, shared, value, old_value })?;
        }
        Ok(())
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(DistinctStack<'_>)) {
        let Ok(()) = self.try_for_each::<Infallible>(|stack| {
            visit(stack);
            Ok(())
        });
    }

    fn profile(&self, number: SampleNumber) -> &(&'a Profile, Vec<u32>) {
        &self.profiles[number.profile as usize]
    }

    fn sample(&self, number: SampleNumber) -> &'a Sample {
        &self.profile(number).0.samples[number.sample as usize]
    }

    /// The names of a sample from its root on, leaving out the first `skipped` locations.
    fn path(&self, number: SampleNumber, skipped: usize) -> impl Iterator<Item = u32> {
        let (profile, name_of) = self.profile(number);
        let locations = self.sample(number).stack.iter().rev().skip(skipped);
        let lines = locations.flat_map(|location| profile.locations[*location as usize].lines.iter().rev());
        lines.map(|line| name_of[line.function as usize])
    }

    fn compare(&self, one: SampleNumber, other: SampleNumber) -> Ordering {
        // Equal locations of one profile have equal names, which saves looking most of them up.
        let pairs = self.sample(one).stack.iter().rev().zip(self.sample(other).stack.iter().rev());
        let equal = pairs.take_while(|(left, right)| left == right && one.profile == other.profile).count();
        self.path(one, equal).cmp(self.path(other, equal))
    }
}

impl Profile {
    /// Whether some shown value is negative, as in a difference of two profiles.
    pub(crate) fn has_negatives(&self) -> bool {
        self.samples.iter().any(|sample| sample.values[self.shown] < 0)
    }

    /// What shares are of: the total, or with negative values the sizes of all stacks added up.
    pub(crate) fn whole(&self) -> i64 {
        if !self.has_negatives() {
            return self.total();
        }
        let mut whole = 0_i64;
        SortedStacks::of(self, None)
            .for_each(|stack| whole = whole.saturating_add(stack.value.saturating_abs()));
        whole
    }

    /// The notes, and how to read negative values if there are any.
    pub(crate) fn notes_for_readers(&self) -> Vec<crate::model::Note> {
        let note = || crate::model::note::ViewNote::Negatives {
            kind: self.shown_type().clone(),
            whole: self.whole(),
        };
        let negatives = self.has_negatives().then(|| note().into());
        self.notes.iter().cloned().chain(negatives).collect()
    }
}
