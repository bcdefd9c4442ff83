//! A profile with only the user's own frames, for the view that a graph opens in. `html/folding.js`
//! does the same for the report.

use std::collections::HashMap;

use crate::analyze::own::hot::elsewhere_in;
use crate::analyze::own::{Home, short_name};
use crate::model::OwnCode;
use crate::model::profile::{Function, Line, Location, Profile, Sample};

/// What a frame of the folded profile stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part<'a> {
    Kept(&'a str),
    /// Other frames above an own one. They all have one name, so that the own frames below stay together.
    Between,
    /// The other frames below the innermost own one, by the first of them.
    Below(&'a str),
    /// A stack without own code, by its crate.
    Outside(&'a str),
}

impl Part<'_> {
    fn name(self) -> String {
        match self {
            Self::Kept(name) => name.to_owned(),
            Self::Between => "… frames of other code".to_owned(),
            Self::Below(name) => format!("{} …", short_name(name)),
            Self::Outside(home) => format!("… no own code, in {home}"),
        }
    }
}

/// Whether `profile` has both own frames and others.
pub(super) fn is_of_use(profile: &Profile, own: &OwnCode) -> bool {
    let homes = profile.homes(own);
    homes.contains(&Home::Own) && homes.iter().any(|home| !matches!(home, Home::Own | Home::Marker(_)))
}

/// A profile with library frames folded. It has only the shown value, and each distinct stack once.
pub(super) fn fold(profile: &Profile, own: &OwnCode) -> Profile {
    let homes = profile.homes(own);
    let mut folded = Profile { types: vec![profile.shown_type().clone()], ..Profile::default() };
    let (mut numbers, mut stacks) = (HashMap::new(), HashMap::<Vec<u32>, i64>::new());
    let mut number = |part| {
        *numbers.entry(part).or_insert_with(|| {
            let function = folded.functions.len() as u32;
            folded.functions.push(Function { name: Part::name(part), file: String::new() });
            folded.locations.push(Location {
                mapping: None,
                address: 0,
                lines: vec![Line { function, line: 0 }],
            });
            function
        })
    };
    for sample in &profile.samples {
        let stack = parts(profile, &homes, sample).into_iter().rev().map(&mut number);
        let sum = stacks.entry(stack.collect()).or_default();
        *sum = sum.saturating_add(sample.values[profile.shown]);
    }
    let sample = |(stack, value)| Sample { stack, values: vec![value], ..Sample::default() };
    Profile { samples: stacks.into_iter().map(sample).collect(), ..folded }
}

/// The parts of a sample's stack, from the root on. Markers such as `[running]` are kept where they begin a stack.
fn parts<'a>(profile: &'a Profile, homes: &'a [Home<'a>], sample: &Sample) -> Vec<Part<'a>> {
    let locations = sample.stack.iter().rev().map(|location| &profile.locations[*location as usize]);
    let (mut parts, mut run, mut has_own) = (Vec::new(), None, false);
    for line in locations.flat_map(|location| location.charged_lines(homes).rev()) {
        let name = profile.functions[line.function as usize].name.as_str();
        match homes[line.function as usize] {
            Home::Own => {
                parts.extend(run.take().map(|_| Part::Between).into_iter().chain([Part::Kept(name)]));
                has_own = true;
            }
            Home::Marker(_) if !has_own && run.is_none() => parts.push(Part::Kept(name)),
            _ => run = run.or(Some(name)),
        }
    }
    parts.extend(run.map(|first| match has_own {
        true => Part::Below(first),
        false => {
            let homes = Vec::from_iter(profile.functions_of(sample).map(|function| homes[function]));
            Part::Outside(elsewhere_in(homes.into_iter()))
        }
    }));
    parts
}
