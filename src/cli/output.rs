//! The terminal. All text passes through here, so none of it can steer one.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use super::{CommandResult, Failure};
use crate::model::text::printable;

const DEFAULT_ROWS: usize = 25;

pub(super) fn stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> CommandResult {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => format!("cannot write to stdout: {error}").into(),
    })
}

pub(super) fn lines<S: AsRef<str>>(lines: impl IntoIterator<Item = S>) -> CommandResult {
    stdout(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{}", printable(line.as_ref()))))
}

pub(super) fn json(value: &impl serde::Serialize) -> CommandResult {
    let mut text = String::new();
    // JSON itself escapes only ASCII's control codes.
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c >= '\x7f' && printable(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    stdout(|out| writeln!(out, "{text}"))
}

/// One line on stderr. If that is closed, there is nobody to tell.
pub(super) fn say(line: impl Display) {
    drop(io::stderr().write_all(format!("{}\n", printable(&line.to_string())).as_bytes()));
}

pub(super) fn note(line: impl Display) {
    say(format_args!("note: {line}"));
}

/// Prints a table. A heading that starts with `>` marks a column of figures.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> CommandResult {
    let first = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> =
        [first].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    // One long cell does not push the other rows off the screen.
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= 80).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    lines(rows.iter().map(|row| {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            match heading.starts_with('>') {
                true => format!("{cell:>width$}  "),
                false => format!("{cell:<width$}  "),
            }
        });
        cells.collect::<String>().trim_end().to_owned()
    }))
}

/// Keeps the rows that were asked for. Returns a line that says how many are left out, if any are.
pub(super) fn cut<T>(rows: &mut Vec<T>, limit: Option<usize>, json: bool) -> Option<String> {
    let limit = limit.or((!json).then_some(DEFAULT_ROWS)).filter(|limit| (1..rows.len()).contains(limit))?;
    Some(format!(
        "… and {} more; -n 0 shows all",
        crate::model::text::count(rows.drain(limit..).len() as u64)
    ))
}

pub(super) fn percent(part: i64, whole: i64) -> String {
    if whole == 0 { "-".to_owned() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}
