//! Profiles that Go has and our samplers do not: two side by side, a difference, and threads.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::Frame;
use crate::model::profile::{Function, Line, Location, Profile, ProfileBuilder, Sample, ValueType};
use crate::model::{Names, RawThread, ThreadName};

/// Adds profiles up, each times its factor, with a column for every sample type among them. The notes are merged, and
/// the period and times come from the first profile. Stacks that add up to zero are left out.
pub(crate) fn sum(parts: &[(&Profile, i64)]) -> Profile {
    let mut all = Profile::default();
    if let Some((first, _)) = parts.first() {
        all =
            Profile { period: first.period.clone(), started: first.started, duration: first.duration, ..all };
    }
    for (part, _) in parts {
        extend_with_new(&mut all.types, &part.types);
        extend_with_new(&mut all.notes, &part.notes);
    }
    let mut builder = ProfileBuilder::default();
    let mut rows = BTreeMap::new();
    for (part, factor) in parts {
        let locations = builder.adopt(part);
        for sample in &part.samples {
            let stack: Vec<u32> = sample.stack.iter().map(|location| locations[*location as usize]).collect();
            let row =
                rows.entry((stack, sample.labels.clone())).or_insert_with(|| vec![0_i64; all.types.len()]);
            for (total, kind) in row.iter_mut().zip(&all.types) {
                let value = part.types.iter().zip(&sample.values).find(|(own, _)| *own == kind);
                *total = total.saturating_add(value.map_or(0, |(_, value)| value.saturating_mul(*factor)));
            }
        }
    }
    let rows = rows.into_iter().filter(|(_, values)| values.iter().any(|value| *value != 0));
    all.samples =
        rows.map(|((stack, labels), values)| Sample { stack, values, labels, moments: Vec::new() }).collect();
    all.shown = all.types.len().saturating_sub(1);
    builder.finish(all)
}

fn extend_with_new<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    let new: Vec<T> = more.iter().filter(|item| !all.contains(item)).cloned().collect();
    all.extend(new);
}

/// One sample for each of the host's threads, under the type that scrapers expect.
pub(crate) fn of_threads(threads: Vec<RawThread>, names: &Names) -> Profile {
    let (kind, mut builder) = (ValueType::new("goroutine", "count"), ProfileBuilder::default());
    let mut profile = Profile { types: vec![kind.clone()], period: Some((kind, 1)), ..Profile::default() };
    let mut stacks = Vec::new();
    // Our own threads come without a stack.
    for (labels, stack) in threads.into_iter().filter_map(|thread| {
        Some((
            thread.labels.on_thread(ThreadName::new(thread.name.unwrap_or_default().as_bytes())),
            thread.stack?,
        ))
    }) {
        let missing = stack
            .as_ref()
            .err()
            .map(|cause| crate::model::note::Missing::Threads { cause: cause.clone() }.into());
        extend_with_new(&mut profile.notes, missing.as_slice());
        stacks.push((labels, stack.unwrap_or_else(|_| Arc::new([Frame::UNREADABLE]))));
    }

    profile.notes.extend(names.notes.iter().cloned());
    let mut locations = BTreeMap::new();
    let mut locate = |frame: &Frame| {
        *locations.entry(*frame).or_insert_with(|| {
            let lines = names.symbols(*frame).into_iter().map(|symbol| Line {
                line: symbol.line.unwrap_or(0),
                function: builder
                    .function(Function { name: symbol.function, file: symbol.file.unwrap_or_default() }),
            });
            let lines = lines.collect();
            builder.location(Location { mapping: None, address: 0, lines })
        })
    };
    for (labels, frames) in stacks {
        let stack = frames.iter().map(&mut locate).collect();
        profile.samples.push(Sample { stack, values: vec![1], labels, moments: Vec::new() });
    }
    builder.finish(profile)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(kind: &str, samples: &[(&str, i64)]) -> Profile {
        let mut builder = ProfileBuilder::default();
        let sample = |(name, value): &(&str, i64)| {
            let function = builder.function(Function { name: (*name).to_owned(), file: String::new() });
            let location = Location { mapping: None, address: 0, lines: vec![Line { function, line: 0 }] };
            Sample { stack: vec![builder.location(location)], values: vec![*value], ..Sample::default() }
        };
        let samples = samples.iter().map(sample).collect();
        builder.finish(Profile { types: vec![ValueType::new(kind, "bytes")], samples, ..Profile::default() })
    }

    #[test]
    fn equal_stacks_meet_across_columns_and_cancel() {
        let allocated = profile("alloc", &[("a", 5), ("b", 7)]);
        let after = profile("inuse", &[("c", 1), ("b", 2), ("d", 3)]);
        let before = profile("inuse", &[("d", 3), ("c", 4)]);
        let all = sum(&[(&allocated, 1), (&after, 1), (&before, -1)]);
        let name = |sample| all.functions[all.functions_of(sample).next().unwrap()].name.as_str();
        let rows = Vec::from_iter(all.samples.iter().map(|sample| (name(sample), sample.values.clone())));
        assert_eq!(rows, [("a", vec![5, 0]), ("b", vec![7, 2]), ("c", vec![0, -3])]);
    }
}
