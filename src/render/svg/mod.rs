//! A flame graph as one SVG file.
//!
//! Not drawn by `inferno`: it needs every stack in memory as text, which for recursive code is
//! hundreds of megabytes in the host, and it cannot draw negative values.

mod boxes;

use std::io::{self, Write};

use self::boxes::{Chosen, FlameBox};
use super::{About, escape};
use crate::analyze::SortedStacks;
use crate::model::profile::{Profile, ValueType};
use crate::model::text;

/// In pixels. `graph.js` has the same.
const MARGIN: f64 = 10.0;
const WIDTH: f64 = 1180.0;
const LETTER: f64 = 7.25;
const ROW: usize = 16;
const MAX_NAME_BYTES: usize = 1000;
const MAX_NOTE_BYTES: usize = 2000;

/// What the colours show.
#[derive(Clone, Copy, PartialEq)]
enum Colours {
    Names,
    /// Whether the value is above or below zero.
    Signs,
    /// How the function itself has changed.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    Changes,
}

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let mut notes = profile.notes_for_readers();
    let colours = if profile.has_negatives() { Colours::Signs } else { Colours::Names };
    if colours == Colours::Signs {
        notes.push("Widths are the sizes of the changes. Red grew, blue shrank.".to_owned());
    }
    draw(&SortedStacks::of(profile, None), profile.shown_type(), colours, &about.title, notes, out)
}

/// The graph of `new`, red where a function itself takes more than in `old` and blue where less.
#[cfg(feature = "cli")]
pub(crate) fn write_difference(
    [old, new]: [&Profile; 2],
    title: &str,
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let legend =
        "Widths and percentages are the new profile's. Red grew, blue shrank; what is gone has no width.";
    let notes = [&[legend.to_owned()], notes].concat();
    draw(&SortedStacks::of(new, Some(old)), new.shown_type(), Colours::Changes, title, notes, out)
}

fn draw(
    stacks: &SortedStacks<'_>,
    kind: &ValueType,
    colours: Colours,
    title: &str,
    mut notes: Vec<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let name_bytes =
        stacks.names.iter().map(|name| escape(&text::shorten(name, MAX_NAME_BYTES)).len() as u16);
    let chosen = Chosen::of(stacks, &Vec::from_iter(name_bytes));
    let mut boxes = chosen.boxes.into_vec();
    boxes.sort_unstable_by_key(|drawn| (drawn.depth, drawn.start));
    let whole = boxes.first().map_or(0, |root| root.width.0) as f64;
    let largest_change = boxes.iter().map(|drawn| drawn.own_change.unsigned_abs()).max().unwrap_or(0);
    let graph = Graph { names: &stacks.names, kind, colours, whole, largest_change };
    notes.extend(boxes.is_empty().then(|| "No samples.".to_owned()));
    notes.extend(chosen.best_left_out.map(|widest| {
        format!(
            "To keep this file small, {} are left out, none wider than {:.2}%. Their callers include their \
             values, but a search does not find them. The other formats have every frame.",
            text::counted(chosen.left_out, "frame"),
            (1e4 * widest.width.0 as f64 / whole).ceil() / 100.0
        )
    }));
    let lines = Vec::from_iter(notes.iter().flat_map(|note| wrap(&text::shorten(note, MAX_NOTE_BYTES))));
    let rows = boxes.last().map_or(0, |deepest| deepest.depth as usize + 1);
    let bottom = (3 + lines.len() + rows) * ROW;
    let (title, height, status) = (escape(title), bottom + 2 * ROW, bottom + ROW + 4);
    write!(out, include_str!("head.svg"), title = title, height = height, status = status)?;
    for (row, line) in (3..).zip(&lines) {
        writeln!(out, r#"<text class="note" x="{MARGIN}" y="{}">{}</text>"#, row * ROW - 2, escape(line))?;
    }
    out.write_all(b"<g id=\"frames\">\n")?;
    boxes.iter().try_for_each(|drawn| graph.write_box(drawn, bottom, out))?;
    writeln!(out, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("graph.js"))
}

/// Breaks `note` at spaces into lines as wide as the graph.
fn wrap(note: &str) -> Vec<String> {
    let (mut lines, mut rest) = (Vec::new(), note);
    while let Some((end, _)) = rest.char_indices().nth((WIDTH / LETTER) as usize) {
        let (line, after) = rest.split_at(rest[..end].rfind(' ').map_or(end, |space| space + 1));
        lines.push(line.to_owned());
        rest = after;
    }
    lines.push(rest.to_owned());
    lines
}

struct Graph<'a> {
    names: &'a [&'a str],
    kind: &'a ValueType,
    colours: Colours,
    /// The root's width.
    whole: f64,
    largest_change: u64,
}

impl Graph<'_> {
    fn write_box(&self, drawn: &FlameBox, bottom: usize, out: &mut dyn Write) -> io::Result<()> {
        let name = text::shorten(self.names.get(drawn.name as usize).unwrap_or(&"all"), MAX_NAME_BYTES);
        let (start, width) = (drawn.start, drawn.width.0);
        let (x, pixels) = (MARGIN + WIDTH * start as f64 / self.whole, WIDTH * width as f64 / self.whole);
        let (y, [red, green, blue]) = (bottom - (drawn.depth as usize + 1) * ROW, self.colour(drawn, &name));
        writeln!(
            out,
            r#"<g data-x="{start}" data-w="{width}"><title>{} ({})</title><rect x="{x:.2}" y="{y}" width="{pixels:.2}" height="15" fill="rgb({red},{green},{blue})"/><text x="{:.1}" y="{}">{}</text></g>"#,
            escape(&name),
            escape(&self.figures(drawn)),
            x + 3.0,
            y + 12,
            escape(&label(&name, pixels)),
        )
    }

    fn figures(&self, drawn: &FlameBox) -> String {
        let percent = |value: i64| 100.0 * value as f64 / self.whole;
        let unit = match self.kind.unit.as_str() {
            "nanoseconds" | "bytes" => String::new(),
            // The script takes the last bracket for the end of the name.
            unit => format!(" {}", text::shorten(if unit == "count" { &self.kind.name } else { unit }, 40))
                .replace('(', "["),
        };
        let figures = format!("{}{unit}, {:.2}%", self.kind.show(drawn.value), percent(drawn.value));
        if self.colours != Colours::Changes {
            return figures;
        }
        let change = |by: i64| format!("{}, {:+.2}%", self.kind.show_change(by), percent(by));
        format!("{figures}; itself {}; with callees {}", change(drawn.own_change), change(drawn.change))
    }

    fn colour(&self, drawn: &FlameBox, name: &str) -> [u8; 3] {
        let strength = match self.colours {
            Colours::Names => {
                let hash =
                    name.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
                let [red, green, blue, _] = hash.wrapping_mul(0x9e37_79b9).to_be_bytes();
                return [225 + red / 9, 100 + green / 2, 30 + blue / 5];
            }
            Colours::Signs => drawn.value as f64 / drawn.width.0 as f64,
            Colours::Changes => drawn.own_change as f64 / self.largest_change.max(1) as f64,
        };
        let pale = (215.0 - 105.0 * strength.abs()) as u8;
        match strength {
            0.0 => [225; 3],
            ..0.0 => [pale, pale, 255],
            _ => [255, pale, pale],
        }
    }
}

/// As much of the end of `name` as fits, since the end says the most.
fn label(name: &str, pixels: f64) -> String {
    let (room, length) = (((pixels - 3.0) / LETTER) as usize, name.chars().count());
    match room {
        _ if length <= room => name.to_owned(),
        0..3 => String::new(),
        _ => "..".chars().chain(name.chars().skip(length + 2 - room)).collect(),
    }
}
