//! Adding profiles up.

use std::collections::HashMap;

use super::merge_time::MergedTime;
use crate::model::Labels;
use crate::model::profile::{Function, Line, Location, Profile, ProfileBuilder, Sample, ValueType};

/// 256 MiB of stacks. Past this, new stacks are counted under `[overflow]`.
const MAX_FRAMES: usize = 64 << 20;
/// What a stack takes beside its frames, in frames.
const ENTRY_FRAMES: usize = 32;
const MAX_NOTES: usize = 20;

/// The sum of profiles that show the same type. It has the types that all of them have.
#[derive(Default)]
pub(crate) struct Merger {
    /// All but the samples and tables.
    head: Option<Profile>,
    tables: ProfileBuilder,
    /// Each has its number and its sums.
    stacks: HashMap<StackAndLabels, (u32, Vec<i64>)>,
    time: MergedTime,
    frames: usize,
}

type StackAndLabels = (Vec<u32>, Labels);

impl Merger {
    /// Adds `profile`, with the frame `root` under each of its stacks if that is given. The error
    /// is the other type that the sum shows.
    pub(crate) fn add(&mut self, profile: &Profile, root: Option<&str>) -> Result<(), ValueType> {
        let columns = self.add_head(profile)?;
        self.time.begin(profile);
        let locations = self.tables.adopt(profile);
        let root = root.map(|name| self.tables.named(name));
        for sample in &profile.samples {
            let stack = sample.stack.iter().map(|location| locations[*location as usize]).chain(root);
            let mut key: StackAndLabels = (stack.collect(), sample.labels.clone());
            if !self.stacks.contains_key(&key) {
                self.frames += key.0.len() + ENTRY_FRAMES;
                if self.frames > MAX_FRAMES {
                    key = (
                        [self.tables.named("[overflow]")].into_iter().chain(root).collect(),
                        Labels::default(),
                    );
                }
            }
            let next = self.stacks.len() as u32;
            let (row, sums) = self.stacks.entry(key).or_insert_with(|| (next, vec![0; columns.len()]));
            self.time.add(*row, profile, sample);
            for (sum, column) in sums.iter_mut().zip(&columns) {
                *sum = sum.saturating_add(sample.values[*column]);
            }
        }
        Ok(())
    }

    /// Returns where `profile` has each of the sum's types, or else the other type that the sum shows.
    fn add_head(&mut self, profile: &Profile) -> Result<Vec<usize>, ValueType> {
        let head = self.head.get_or_insert_with(|| Profile {
            types: profile.types.clone(),
            shown: profile.shown,
            period: profile.period.clone(),
            ..Profile::default()
        });
        if head.shown_type() != profile.shown_type() {
            return Err(head.shown_type().clone());
        }
        let column = |(at, kind): (usize, &ValueType)| match at == head.shown {
            true => Some(profile.shown),
            false => profile.types.iter().position(|other| other == kind),
        };
        let columns: Vec<Option<usize>> = head.types.iter().enumerate().map(column).collect();
        for (lacking, _) in columns.iter().enumerate().rev().filter(|(_, column)| column.is_none()) {
            head.types.remove(lacking);
            head.shown -= usize::from(lacking < head.shown);
            self.stacks.values_mut().for_each(|(_, sums)| _ = sums.remove(lacking));
        }
        head.started = head.started.into_iter().chain(profile.started).min();
        head.duration = head.duration.saturating_add(profile.duration);
        for note in &profile.notes {
            if head.notes.len() < MAX_NOTES && !head.notes.contains(note) {
                head.notes.push(note.clone());
            }
        }
        Ok(columns.into_iter().flatten().collect())
    }

    /// The sum, unless nothing was added.
    pub(crate) fn finish(self) -> Option<Profile> {
        let mut head = self.head?;
        if self.frames > MAX_FRAMES {
            head.notes.push(crate::model::note::ViewNote::TooManyStacks.into());
        }
        let mut stacks = Vec::from_iter(self.stacks);
        stacks.sort_unstable();
        let mut totals = vec![0; stacks.len()];
        stacks.iter().for_each(|(_, (row, sums))| totals[*row as usize] = sums[head.shown]);
        let (timeline, mut moments) = self.time.finish(&totals).unzip();
        let sample = |((stack, labels), (row, values))| {
            let moments = moments.as_mut().map(|by_row| std::mem::take(&mut by_row[row as usize]));
            Sample { stack, values, labels, moments: moments.unwrap_or_default() }
        };
        (head.samples, head.timeline) = (stacks.into_iter().map(sample).collect(), timeline);
        Some(self.tables.finish(head))
    }
}

impl ProfileBuilder {
    /// The location of a function of which only the name is known.
    pub(crate) fn named(&mut self, name: &str) -> u32 {
        let function = self.function(Function { name: name.to_owned(), file: String::new() });
        self.location(Location { mapping: None, address: 0, lines: vec![Line { function, line: 0 }] })
    }
}
