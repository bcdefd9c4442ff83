//! Folded stacks: `root;caller;leaf value`, a line for each distinct stack.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::model::profile::Profile;
use crate::model::text;

/// A name that cannot be taken for two frames, a value or a comment.
fn frame_name(name: &str) -> String {
    let name = text::printable(name.trim()).replace(';', ",");
    match name.rsplit_once(' ') {
        _ if name.is_empty() => "[unknown]".to_owned(),
        Some((rest, last)) if last.parse::<f64>().is_ok() || name.starts_with("# ") => {
            format!("{rest}_{last}").replacen("# ", "#_", 1)
        }
        _ => name,
    }
}

/// The stacks in order, with their shown values, which are all above zero.
pub(super) fn stacks(profile: &Profile) -> impl Iterator<Item = (String, i64)> {
    let (names, name_of) = profile.names();
    let names: Vec<String> = names.into_iter().map(frame_name).collect();
    let mut sums: BTreeMap<Vec<u32>, i64> = BTreeMap::new();
    for sample in profile.samples.iter().filter(|sample| !sample.stack.is_empty()) {
        let sum = sums
            .entry(profile.functions_of(sample).rev().map(|function| name_of[function] as u32).collect())
            .or_default();
        *sum = sum.saturating_add(sample.values[profile.shown]);
    }
    sums.into_iter().filter(|(_, sum)| *sum > 0).map(move |(stack, sum)| {
        (stack.iter().map(|name| names[*name as usize].as_str()).collect::<Vec<_>>().join(";"), sum)
    })
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    stacks(profile).try_for_each(|(stack, value)| writeln!(out, "{stack} {value}"))
}

#[cfg(test)]
mod tests {
    use super::frame_name;

    #[test]
    fn names_cannot_break_a_line() {
        let names = ["<[u8; 4] as A>::f", "a\nb 7", "# note", " "].map(frame_name);
        assert_eq!(names, ["<[u8, 4] as A>::f", "a\\nb_7", "#_note", "[unknown]"]);
    }
}
