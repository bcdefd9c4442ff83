//! Folded stacks, as profilers write them and editors save them.

use std::collections::HashMap;

use super::{FOREIGN, MAX_ENTRIES, MAX_FRAMES};
use crate::model::profile::{Function, Line, Location, Profile, Sample, ValueType};
use crate::model::text;

/// One line's stack and value, and whether the value had to be rounded.
type StackLine<'a> = (&'a str, i64, bool);

fn rows(text: &str) -> impl Iterator<Item = Result<StackLine<'_>, String>> {
    // A mark can be in mid-file after `cat`, and DOS ends a file with Ctrl-Z.
    let is_mark = |c: char| matches!(c, '\u{feff}' | '\u{200b}' | '\x1a');
    // A space at the start stays: before a number, it is all that there is of an empty stack.
    let lines = text.lines().flat_map(|line| line.split('\r')).map(move |line| {
        line.trim_end_matches(|c: char| c.is_whitespace() || is_mark(c)).trim_start_matches(is_mark)
    });
    let is_comment = |line: &str| line.starts_with("# ") || line.starts_with('#') && row(line).is_none();
    let lines =
        (1_u64..).zip(lines).filter(move |(_, line)| !line.is_empty() && !is_comment(line.trim_start()));
    lines.enumerate().map(|(good, (number, line))| {
        row(line).ok_or_else(|| {
            let verdict = if good == 0 { FOREIGN } else { "is cut off or damaged" };
            let end = &line[line.ceil_char_boundary(line.len().saturating_sub(60))..];
            format!("{verdict}: line {number} ends in {end:?}; expected a stack and a plain number, as in \"main;run 1250\"")
        })
    })
}

fn row(line: &str) -> Option<StackLine<'_>> {
    let (stack, value) = line.rsplit_once(char::is_whitespace)?;
    let (value, is_rounded) = match value.parse::<i64>() {
        Ok(whole) => (whole, false),
        Err(_) => {
            let number = value.parse::<f64>().ok().filter(|number| number.abs() < 9e18)?;
            (number.round() as i64, number.fract() != 0.0)
        }
    };
    Some((stack.trim_end(), value, is_rounded))
}

/// Whether every line is a stack.
pub(super) fn check(text: &str) -> Result<(), String> {
    rows(text).try_for_each(|row| row.map(drop))
}

pub(super) fn parse(text: &str) -> Result<Profile, String> {
    // The format names no unit.
    let mut profile = Profile { types: vec![ValueType::new("weight", "count")], ..Profile::default() };
    let mut known: HashMap<&str, u32> = HashMap::new();
    // The line before, from its root: where each frame's `;` is, and its location.
    let (mut before, mut path): (&str, Vec<(usize, u32)>) = ("", Vec::new());
    let (mut rounded, mut frames, mut all_have_two_values) = (0, 0, true);
    for row in rows(text) {
        let (stack, value, is_rounded) = row?;
        rounded += u64::from(is_rounded);
        all_have_two_values = all_have_two_values && self::row(stack).is_some();
        // py-spy writes no frame for a thread that runs no Python.
        let stack = if stack.is_empty() { "[unknown]" } else { stack };
        // Files are mostly sorted, so the frames that two lines share need no look-up.
        let shared = shared_bytes(before.as_bytes(), stack.as_bytes());
        path.truncate(path.partition_point(|(end, _)| *end < shared));
        let mut start = path.last().map_or(0, |(end, _)| end + 1);
        for frame in stack[start..].split(';') {
            let (name, next) = (frame.trim(), known.len() as u32);
            if !name.is_empty() {
                let location = *known.entry(name).or_insert(next);
                if location == next {
                    profile.functions.push(Function { name: name.to_owned(), file: String::new() });
                }
                path.push((start + frame.len(), location));
            }
            start += frame.len() + 1;
            if known.len().max(path.len()).max(profile.samples.len()) > MAX_ENTRIES || frames > MAX_FRAMES {
                return Err(super::pprof::too_many());
            }
        }
        if path.is_empty() {
            return Err(format!("is damaged: the stack {:?} has no frames", text::shorten(stack, 60)));
        }
        (before, frames) = (stack, frames + path.len());
        let stack = path.iter().rev().map(|(_, location)| *location).collect();
        profile.samples.push(Sample { stack, values: vec![value], ..Sample::default() });
    }
    if all_have_two_values && profile.samples.len() > 1 {
        return Err(
            "has two numbers on each line, as a difference has; use the two profiles that it came from"
                .to_owned(),
        );
    }
    if rounded > 0 {
        profile.notes.push(crate::model::note::ViewNote::Rounded { values: rounded }.into());
    }
    let location = |function| Location { mapping: None, address: 0, lines: vec![Line { function, line: 0 }] };
    profile.locations = (0..known.len() as u32).map(location).collect();
    Ok(profile)
}

fn shared_bytes(one: &[u8], other: &[u8]) -> usize {
    let blocks = one.as_chunks::<16>().0.iter().zip(other.as_chunks::<16>().0);
    let at = 16 * blocks.take_while(|(one, other)| one == other).count();
    at + one[at..].iter().zip(&other[at..]).take_while(|(one, other)| one == other).count()
}
