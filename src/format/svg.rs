//! A flame graph as one SVG file, drawn by `inferno`.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::{About, escape, folded};
use crate::profile::Profile;
use crate::text;

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let lines: Vec<String> =
        folded::stacks(profile).map(|(stack, value)| format!("{stack} {value}")).collect();
    let notes = profile.notes.join("; ");
    if lines.is_empty() {
        let (title, notes) = (escape(&about.title), escape(&notes));
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="90" font-family="sans-serif"><text x="20" y="32" font-size="17">{title}</text><text x="20" y="62" font-size="13">No samples. {notes}</text></svg>"#
        );
    }
    let kind = profile.shown_type();
    let mut options = Options::default();
    options.title = text::printable(&about.title).into_owned();
    options.subtitle = Some(text::printable(&notes).into_owned()).filter(|notes| !notes.is_empty());
    (options.count_name, options.factor) = match kind.unit.as_str() {
        "nanoseconds" => ("ms".to_owned(), 1e-6),
        "count" => (text::printable(&kind.name).into_owned(), 1.0),
        unit => (text::printable(unit).into_owned(), 1.0),
    };
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Left;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
