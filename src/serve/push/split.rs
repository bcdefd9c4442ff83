//! Fitting a profile to the server's limits, with its total unchanged.
//!
//! The server adds up the profiles of a stretch of time, so a large window is cut into parts. It does not add up
//! profiles of live memory, each of which shows one moment, so these are thinned instead.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crate::model::profile::{Function, Line, Location, Profile, ProfileBuilder, Sample};
use crate::model::{Mode, text};
use crate::render::{About, encode_pprof};

/// The server's limit.
const MAX_SAMPLES: usize = 16_000;
/// Past this the server would silently drop the leaf end, which matters most.
const MAX_DEPTH: usize = 1000;
/// Half of a tenant's burst, which is counted uncompressed. A larger profile could never pass.
const MAX_BYTES: usize = 1_000_000;
/// Well below the length at which the server would drop a name's beginning.
const MAX_NAME_BYTES: usize = 16 << 10;

/// The server keeps only one of a series' profiles that begin in the same millisecond.
const PART_SPACING: Duration = Duration::from_millis(1);

const TRUNCATED: &str = "[truncated]";
const SMALLER: &str = "[smaller stacks]";

/// Gives `emit` each profile to push, as a bare pprof message. There is at least one.
pub(super) fn encode(
    mode: Mode,
    mut profile: Profile,
    emit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    profile.use_file_addresses();
    let mut samples = std::mem::take(&mut profile.samples);
    merge_samples(&mut samples);
    for function in &mut profile.functions {
        for name in [&mut function.name, &mut function.file] {
            *name = text::shorten(name, MAX_NAME_BYTES).into_owned();
        }
    }
    if mode.is_immediate() { emit(&thinned(profile, samples)?) } else { in_parts(profile, &samples, emit) }
}

/// Adds up the samples that have the same stack and labels, and drops the samples that weigh nothing.
fn merge_samples(samples: &mut Vec<Sample>) {
    samples.retain(|sample| sample.values.iter().any(|value| *value > 0));
    // Stacks are sorted from the root, so that the samples of one part share their frames.
    samples.sort_unstable_by(|a, b| {
        a.stack.iter().rev().cmp(b.stack.iter().rev()).then_with(|| a.labels.cmp(&b.labels))
    });
    samples.dedup_by(|later, kept| {
        let same = later.stack == kept.stack && later.labels == kept.labels;
        if same {
            kept.values
                .iter_mut()
                .zip(&later.values)
                .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        same
    });
}

fn in_parts(
    mut whole: Profile,
    samples: &[Sample],
    emit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut pending = vec![(samples, MAX_DEPTH)];
    while let Some((samples, depth)) = pending.pop() {
        if samples.len() <= MAX_SAMPLES {
            let bytes = encode_part(&whole, samples, depth)?;
            if bytes.len() <= MAX_BYTES || samples.len() <= 1 && depth <= 3 {
                emit(&bytes)?;
                whole.started = whole.started.map(|started| started + PART_SPACING);
                continue;
            }
        }
        match samples.split_at(samples.len() / 2) {
            ([], single) => pending.push((single, depth / 2)),
            (first, second) => pending.extend([(second, depth), (first, depth)]),
        }
    }
    Ok(())
}

/// As many of the largest stacks as fit, and the sum of the others under one frame.
fn thinned(mut whole: Profile, mut samples: Vec<Sample>) -> io::Result<Vec<u8>> {
    let lines = vec![Line { function: whole.functions.len() as u32, line: 0 }];
    let smaller = whole.locations.len() as u32;
    whole.functions.push(Function { name: SMALLER.to_owned(), file: String::new() });
    whole.locations.push(Location { mapping: None, address: 0, lines });
    samples.sort_by_key(|sample| Reverse(sample.values[whole.shown]));
    let mut kept = samples.len();
    loop {
        if samples.len() <= MAX_SAMPLES || kept == 0 {
            let bytes = encode_part(&whole, &samples, MAX_DEPTH)?;
            if bytes.len() <= MAX_BYTES || kept == 0 {
                return Ok(bytes);
            }
        }
        kept = kept.min(MAX_SAMPLES) * 3 / 4;
        let mut others = samples.split_off(kept);
        others.iter_mut().for_each(|sample| sample.stack = vec![smaller]);
        merge_samples(&mut others);
        samples.append(&mut others);
    }
}

fn encode_part(whole: &Profile, samples: &[Sample], depth: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_pprof(&part(whole, samples, depth), &About::default(), &mut bytes)?;
    Ok(bytes)
}

/// A profile of `samples`, cut to `depth`, with only the entries of `whole`'s tables that they use.
fn part(whole: &Profile, samples: &[Sample], depth: usize) -> Profile {
    let mut tables = PartTables { whole, builder: ProfileBuilder::default(), locations: HashMap::new() };
    // The executable stays first.
    whole.mappings.first().inspect(|mapping| _ = tables.builder.mapping((*mapping).clone()));
    let samples = samples.iter().map(|sample| Sample {
        stack: tables.stack(&sample.stack, depth),
        values: sample.values.clone(),
        labels: sample.labels.clone(),
        moments: Vec::new(),
    });
    let samples = samples.collect();
    tables.builder.finish(Profile {
        types: whole.types.clone(),
        shown: whole.shown,
        period: whole.period.clone(),
        started: whole.started,
        duration: whole.duration,
        samples,
        notes: whole.notes.clone(),
        ..Profile::default()
    })
}

struct PartTables<'a> {
    whole: &'a Profile,
    builder: ProfileBuilder,
    /// Maps an index in the whole profile to the index in the part.
    locations: HashMap<u32, u32>,
}

impl PartTables<'_> {
    fn stack(&mut self, stack: &[u32], depth: usize) -> Vec<u32> {
        if stack.len() <= depth {
            return stack.iter().map(|location| self.location(*location)).collect();
        }
        let root = stack.last().copied().filter(|root| self.is_heading(*root));
        let leaf_end = stack.iter().take(depth - 1 - usize::from(root.is_some()));
        let mut cut: Vec<u32> = leaf_end.map(|location| self.location(*location)).collect();
        let function = self.builder.function(Function { name: TRUNCATED.to_owned(), file: String::new() });
        let lines = vec![Line { function, line: 0 }];
        cut.push(self.builder.location(Location { mapping: None, address: 0, lines }));
        cut.extend(root.map(|root| self.location(root)));
        cut
    }

    /// Whether a root says what kind of sample this is, as `[waiting]` does, and so must stay.
    fn is_heading(&self, root: u32) -> bool {
        let name = |line: &Line| self.whole.functions[line.function as usize].name.as_str();
        let lines = &self.whole.locations[root as usize].lines;
        lines.iter().map(name).any(|name| name.starts_with('[') && name != TRUNCATED)
    }

    fn location(&mut self, index: u32) -> u32 {
        let Self { whole, builder, locations } = self;
        *locations.entry(index).or_insert_with(|| {
            let Location { mapping, address, lines } = &whole.locations[index as usize];
            let mapping = mapping.map(|mapping| builder.mapping(whole.mappings[mapping as usize].clone()));
            let line = |line: &Line| Line {
                function: builder.function(whole.functions[line.function as usize].clone()),
                line: line.line,
            };
            let lines = lines.iter().map(line).collect();
            builder.location(Location { mapping, address: *address, lines })
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::model::profile::ValueType;

    #[derive(Message)]
    struct Part {
        #[prost(message, repeated, tag = "2")]
        samples: Vec<PartSample>,
        #[prost(int64, tag = "9")]
        nanoseconds: i64,
    }

    #[derive(Message)]
    struct PartSample {
        #[prost(uint64, repeated, tag = "1")]
        stack: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        values: Vec<i64>,
    }

    /// Location `n` is in the function `names[n]`. Each sample weighs 7.
    fn profile(names: impl Iterator<Item = String>, stacks: impl Iterator<Item = Vec<u32>>) -> Profile {
        let functions: Vec<_> = names.map(|name| Function { name, file: String::new() }).collect();
        let location =
            |function| Location { mapping: None, address: 0, lines: vec![Line { function, line: 0 }] };
        Profile {
            types: vec![ValueType::new("wall", "nanoseconds")],
            started: Some(std::time::SystemTime::now()),
            locations: (0..functions.len() as u32).map(location).collect(),
            functions,
            samples: stacks.map(|stack| Sample { stack, values: vec![7], ..Sample::default() }).collect(),
            ..Profile::default()
        }
    }

    #[test]
    fn parts_keep_to_the_limits_and_add_up() {
        let mut random = fastrand::Rng::with_seed(6);
        // Nothing; too many samples; too many bytes; too deep; one sample that is too large.
        for (samples, depth, functions, name_bytes, least_parts) in [
            (0, 1, 1, 1, 1),
            (40_000, 3, 99, 1, 3),
            (300, 9, 900, 4000, 3),
            (9, 1025, 9, 1, 1),
            (1, 999, 150, 70_000, 1),
        ] {
            let whole = profile(
                (0..functions).map(|number| number.to_string() + &"x".repeat(name_bytes)),
                (0..samples).map(|_| (0..depth).map(|_| random.u32(..functions)).collect()),
            );
            for (mode, count) in [(Mode::Wall, least_parts..=usize::MAX), (Mode::Heap, 1..=1)] {
                let (mut milliseconds, mut total) = (Vec::new(), 0);
                let mut check = |bytes: &[u8]| {
                    let part = Part::decode(bytes)?;
                    assert!(bytes.len() <= MAX_BYTES && part.samples.len() <= MAX_SAMPLES);
                    assert!(part.samples.iter().all(|sample| sample.stack.len() <= MAX_DEPTH));
                    total += part.samples.iter().map(|sample| sample.values[0]).sum::<i64>();
                    milliseconds.push(part.nanoseconds / 1_000_000);
                    Ok(())
                };
                encode(mode, whole.clone(), &mut check).unwrap();
                assert!(total == 7 * samples, "{mode}, {samples} samples: {total}");
                assert!(count.contains(&milliseconds.len()) && milliseconds.is_sorted_by(|a, b| a < b));
            }
        }
    }

    #[test]
    fn a_cut_stack_keeps_its_leaf_and_its_heading() {
        let names = ["leaf", "a", "b", "c", "main", "[waiting]"].map(String::from);
        let whole = profile(names.into_iter(), [vec![0, 1, 2, 3, 4], vec![0, 1, 2, 3, 4, 5]].into_iter());
        let part = part(&whole, &whole.samples, 4);
        let shown =
            |sample| Vec::from_iter(part.functions_of(sample).map(|at| part.functions[at].name.as_str()));
        assert_eq!(shown(&part.samples[0]), ["leaf", "a", "b", TRUNCATED]);
        assert_eq!(shown(&part.samples[1]), ["leaf", "a", TRUNCATED, "[waiting]"]);
        assert_eq!(part.functions.len(), 5);
    }
}
