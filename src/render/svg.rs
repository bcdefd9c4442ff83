//! A flame graph as one SVG file, drawn by `inferno`.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::{About, escape, folded};
use crate::model::profile::{Profile, ValueType};
use crate::model::text;

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let lines: Vec<String> =
        folded::stacks(profile).map(|(stack, value)| format!("{stack} {value}")).collect();
    let kind = profile.shown_type();
    let unit = match kind.unit.as_str() {
        "nanoseconds" => ("ms", 1e-6),
        _ => (unit_name(kind), 1.0),
    };
    draw(&lines, &about.title, &profile.notes.join("; "), unit, out)
}

/// The graph of `new`, red where a function itself takes more than in `old` and blue where less.
#[cfg(feature = "cli")]
pub(crate) fn write_difference(
    old: &Profile,
    new: &Profile,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut stacks = std::collections::BTreeMap::<String, [i64; 2]>::new();
    for (side, profile) in [old, new].into_iter().enumerate() {
        for (stack, value) in folded::stacks(profile) {
            stacks.entry(stack).or_default()[side] += value;
        }
    }
    let any_left = stacks.values().any(|[_, new]| *new > 0);
    let lines: Vec<String> = stacks
        .iter()
        .filter(|_| any_left)
        .map(|(stack, [old, new])| format!("{stack} {old} {new}"))
        .collect();
    let legend = "Widths are the new profile's. Red grew, blue shrank; what is gone has no width.";
    // inferno's percentages of change are right only for values that it does not scale.
    draw(&lines, title, legend, (unit_name(new.shown_type()), 1.0), out)
}

fn unit_name(kind: &ValueType) -> &str {
    if kind.unit == "count" { &kind.name } else { &kind.unit }
}

/// `unit` is a name, and the factor that brings the values to it.
fn draw(
    lines: &[String],
    title: &str,
    notes: &str,
    unit: (&str, f64),
    out: &mut dyn Write,
) -> io::Result<()> {
    if lines.is_empty() {
        let (title, notes) = (escape(title), escape(notes));
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="90" font-family="sans-serif"><text x="20" y="32" font-size="17">{title}</text><text x="20" y="62" font-size="13">No samples. {notes}</text></svg>"#
        );
    }
    let mut options = Options::default();
    options.title = text::printable(title).into_owned();
    options.subtitle = Some(text::printable(notes).into_owned()).filter(|notes| !notes.is_empty());
    (options.count_name, options.factor) = (text::printable(unit.0).into_owned(), unit.1);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Left;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
