//! Cutting a profile into parts that the server takes whole. The parts add up to the profile.

use std::collections::HashMap;
use std::io;

use crate::model::profile::{Function, Line, Location, Profile, ProfileBuilder, Sample};
use crate::model::text;
use crate::render::{About, encode_pprof};

/// The server's limit.
const MAX_SAMPLES: usize = 16_000;
/// Past this the server would silently drop the leaf end, which matters most.
const MAX_DEPTH: usize = 1000;
/// Half of a tenant's burst, which is counted uncompressed. A larger profile could never pass.
const MAX_BYTES: usize = 1_000_000;
/// Well below the length at which the server would drop a name's beginning.
const MAX_NAME_BYTES: usize = 16 << 10;

const TRUNCATED: &str = "[truncated]";

/// Adds up the samples that have the same stack and thread, and drops those that weigh nothing.
pub(super) fn merge_samples(profile: &mut Profile) {
    let samples = &mut profile.samples;
    samples.retain(|sample| sample.values.iter().any(|value| *value > 0));
    // By the root first, so that the samples of one part share their frames.
    samples.sort_unstable_by(|a, b| {
        a.stack.iter().rev().cmp(b.stack.iter().rev()).then_with(|| a.thread.cmp(&b.thread))
    });
    samples.dedup_by(|later, kept| {
        let same = later.stack == kept.stack && later.thread == kept.thread;
        if same {
            kept.values
                .iter_mut()
                .zip(&later.values)
                .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        same
    });
}

/// Gives each part, as a bare pprof message, to `emit`. There is at least one.
pub(super) fn encode_parts(
    mut profile: Profile,
    emit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let samples = std::mem::take(&mut profile.samples);
    for function in &mut profile.functions {
        for name in [&mut function.name, &mut function.file] {
            *name = text::shorten(name, MAX_NAME_BYTES).into_owned();
        }
    }
    let mut pending = vec![(samples.as_slice(), MAX_DEPTH)];
    while let Some((samples, depth)) = pending.pop() {
        if samples.len() <= MAX_SAMPLES {
            let mut bytes = Vec::new();
            encode_pprof(&part(&profile, samples, depth), &About::default(), &mut bytes)?;
            if bytes.len() <= MAX_BYTES || samples.len() <= 1 && depth <= 3 {
                emit(&bytes)?;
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

/// `samples`, at most `depth` deep, with only those of `whole`'s tables that they use.
fn part(whole: &Profile, samples: &[Sample], depth: usize) -> Profile {
    let mut tables = Tables { whole, builder: ProfileBuilder::default(), locations: HashMap::new() };
    // The executable stays first.
    whole.mappings.first().inspect(|mapping| _ = tables.builder.mapping((*mapping).clone()));
    let samples = samples.iter().map(|sample| Sample {
        stack: tables.stack(&sample.stack, depth),
        values: sample.values.clone(),
        thread: sample.thread.clone(),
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

struct Tables<'a> {
    whole: &'a Profile,
    builder: ProfileBuilder,
    /// From the whole's indices to the part's.
    locations: HashMap<u32, u32>,
}

impl Tables<'_> {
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
            locations: (0..functions.len() as u32).map(location).collect(),
            functions,
            samples: stacks.map(|stack| Sample { stack, values: vec![7], thread: None }).collect(),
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
            let mut whole = profile(
                (0..functions).map(|number| number.to_string() + &"x".repeat(name_bytes)),
                (0..samples).map(|_| (0..depth).map(|_| random.u32(..functions)).collect()),
            );
            merge_samples(&mut whole);
            let (mut parts, mut total) = (0, 0);
            let mut check = |bytes: &[u8]| {
                let part = Part::decode(bytes)?;
                assert!(bytes.len() <= MAX_BYTES && part.samples.len() <= MAX_SAMPLES);
                assert!(part.samples.iter().all(|sample| sample.stack.len() <= MAX_DEPTH));
                total += part.samples.iter().map(|sample| sample.values[0]).sum::<i64>();
                parts += 1;
                Ok(())
            };
            encode_parts(whole, &mut check).unwrap();
            assert!(total == 7 * samples && parts >= least_parts, "{samples} samples: {total} in {parts}");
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
