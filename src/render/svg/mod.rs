//! A flame graph as one SVG file.
//!
//! Not drawn by `inferno`: it needs every stack in memory as text, which for recursive code is
//! hundreds of megabytes in the host, and it cannot draw negative values.

mod boxes;
mod folding;

use std::collections::HashSet;
use std::io::{self, Write};

use self::boxes::{Chosen, FlameBox};
use super::{About, box_label, escape};
use crate::analyze::SortedStacks;
use crate::analyze::own::Home;
use crate::analyze::own::hot::Lead;
use crate::model::order::Order;
use crate::model::profile::{Profile, ValueType};
use crate::model::text;

/// Sizes in pixels. `graph.js` has the same values.
const MARGIN: f64 = 10.0;
const WIDTH: f64 = 1180.0;
const LETTER: f64 = 7.25;
const ROW: usize = 16;
const MAX_NAME_BYTES: usize = 1000;
const MAX_NOTE_BYTES: usize = 2000;
const MAX_TITLE_BYTES: usize = 112;
/// Roughly the most bytes for the boxes of the whole graph, and for the boxes of the folded graph.
const MAX_BYTES: usize = 2_500_000;
const MAX_FOLDED_BYTES: usize = 1_000_000;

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
    let mut notes = super::sentences(&profile.notes_for_readers());
    let colours = if profile.has_negatives() { Colours::Signs } else { Colours::Names };
    if colours == Colours::Signs {
        notes.push("Widths are the sizes of the changes. Red grew, blue shrank.".to_owned());
    } else if let Some(first) =
        profile.own_top(&about.own, Lead::Own, false).rows.first().filter(|row| row.own != 0)
    {
        let (share, amount) =
            (100.0 * first.own as f64 / profile.total() as f64, profile.shown_type().show(first.own));
        notes
            .insert(0, format!("Most in own code, which is orange: {}, {share:.1}% ({amount})", first.label));
    }
    draw((profile, None), colours, about, notes, out)
}

/// The graph of `new`, red where a function itself takes more than in `old` and blue where less.
#[cfg(feature = "cli")]
pub(crate) fn write_difference(
    [old, new]: [&Profile; 2],
    about: &About,
    notes: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let legend = "Widths are the new profile's, and percentages are of its total. Red grew, blue shrank; what is \
                  gone has no width.";
    draw((new, Some(old)), Colours::Changes, about, [&[legend.to_owned()], notes].concat(), out)
}

fn draw(
    (profile, old): (&Profile, Option<&Profile>),
    colours: Colours,
    about: &About,
    mut notes: Vec<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let functions = profile.functions.iter().zip(profile.homes(&about.own));
    let own = functions.filter(|(_, home)| *home == Home::Own).map(|(function, _)| function.name.as_str());
    let style = Style { kind: profile.shown_type(), colours, own: own.collect() };
    let fold = |profile| folding::fold(profile, &about.own);
    let folded = folding::is_of_use(profile, &about.own).then(|| (fold(profile), old.map(fold)));
    let folded = folded.as_ref().map(|(new, old)| Graph::of(new, old.as_ref(), &style, MAX_FOLDED_BYTES));
    let all = Graph::of(profile, old, &style, MAX_BYTES);
    notes.extend(all.boxes.is_empty().then(|| "No samples.".to_owned()));
    notes.extend(folded.iter().filter_map(|graph| graph.left_out(" of the folded graph")));
    notes.extend(all.left_out(""));

    let findings = profile.findings.iter().map(|finding| ("finding", finding.headline()));
    let lines = findings.chain(notes.into_iter().map(|note| ("note", note)));
    let wrapped = |(class, line): (_, String)| {
        wrap(&text::shorten(&line, MAX_NOTE_BYTES)).into_iter().map(move |line| (class, line))
    };
    let lines = Vec::from_iter(lines.flat_map(wrapped));
    // Above a graph are the title, the notes and the buttons.
    let bottom = |graph: &Graph<'_>| (4 + lines.len() + graph.rows()) * ROW;
    let (title, first) =
        (escape(&text::shorten(&about.title, MAX_TITLE_BYTES)), bottom(folded.as_ref().unwrap_or(&all)));
    let (buttons, height, status) = ((3 + lines.len()) * ROW + 4, first + 2 * ROW, first + ROW + 4);
    write!(
        out,
        include_str!("head.svg"),
        title = title,
        buttons = buttons,
        height = height,
        status = status
    )?;
    for (row, (class, line)) in (3..).zip(&lines) {
        writeln!(out, r#"<text class="{class}" x="{MARGIN}" y="{}">{}</text>"#, row * ROW - 2, escape(line))?;
    }
    let shown = folded.iter().map(|graph| ("folded", "graph", graph));
    for (id, class, graph) in
        shown.chain([("frames", if folded.is_some() { "graph hidden" } else { "graph" }, &all)])
    {
        writeln!(out, r#"<g id="{id}" class="{class}">"#)?;
        graph.boxes.iter().try_for_each(|drawn| graph.write_box(drawn, bottom(graph), out))?;
        out.write_all(b"</g>\n")?;
    }
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("graph.js"))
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

/// What the folded graph and the whole one have in common.
struct Style<'a> {
    kind: &'a ValueType,
    colours: Colours,
    /// The names of own functions.
    own: HashSet<&'a str>,
}

struct Graph<'a> {
    style: &'a Style<'a>,
    names: Vec<&'a str>,
    /// Row by row, from the root on.
    boxes: Vec<FlameBox>,
    /// The root's width.
    whole: f64,
    largest_change: u64,
    /// How many boxes did not fit in the file, and the width of the widest.
    omitted: Option<(u64, u64)>,
}

impl<'a> Graph<'a> {
    fn of(profile: &'a Profile, old: Option<&'a Profile>, style: &'a Style<'a>, max_bytes: usize) -> Self {
        let stacks = SortedStacks::of(profile, old);
        let bytes = |name: &&str| {
            (escape(&text::shorten(name, MAX_NAME_BYTES)).len() + escape(&box_label::short(name)).len())
                as u16
        };
        let chosen = Chosen::of(&stacks, &Vec::from_iter(stacks.names.iter().map(bytes)), max_bytes);
        let mut boxes = chosen.boxes.into_vec();
        boxes.order_by_key(|drawn| (drawn.depth, drawn.start));
        Self {
            style,
            names: stacks.names,
            whole: boxes.first().map_or(0, |root| root.width.0) as f64,
            largest_change: boxes.iter().map(|drawn| drawn.own_change.unsigned_abs()).max().unwrap_or(0),
            omitted: chosen.best_left_out.map(|widest| (chosen.left_out, widest.width.0)),
            boxes,
        }
    }

    fn rows(&self) -> usize {
        self.boxes.last().map_or(0, |deepest| deepest.depth as usize + 1)
    }

    fn left_out(&self, of_which: &str) -> Option<String> {
        self.omitted.map(|(count, widest)| {
            format!(
                "To keep this file small, {}{of_which} are left out, none wider than {:.2}%. Their callers include \
                 their values, but a search does not find them. The other formats have every frame.",
                text::counted(count, "frame"),
                (1e4 * widest as f64 / self.whole).ceil() / 100.0
            )
        })
    }

    fn write_box(&self, drawn: &FlameBox, bottom: usize, out: &mut dyn Write) -> io::Result<()> {
        let name = text::shorten(self.names.get(drawn.name as usize).unwrap_or(&"all"), MAX_NAME_BYTES);
        let (start, width) = (drawn.start, drawn.width.0);
        let (x, pixels) = (MARGIN + WIDTH * start as f64 / self.whole, WIDTH * width as f64 / self.whole);
        let (y, [red, green, blue]) = (bottom - (drawn.depth as usize + 1) * ROW, self.colour(drawn, &name));
        let short = box_label::short(&name);
        let for_zooming =
            if short == name { String::new() } else { format!(r#" data-short="{}""#, escape(&short)) };
        writeln!(
            out,
            r#"<g data-x="{start}" data-w="{width}"><title>{} ({})</title><rect x="{x:.2}" y="{y}" width="{pixels:.2}" height="15" fill="rgb({red},{green},{blue})"/><text x="{:.1}" y="{}"{for_zooming}>{}</text></g>"#,
            escape(&name),
            escape(&self.figures(drawn)),
            x + 3.0,
            y + 12,
            escape(&label(&name, &short, pixels)),
        )
    }

    fn figures(&self, drawn: &FlameBox) -> String {
        let percent = |value: i64| 100.0 * value as f64 / self.whole;
        let unit = match self.style.kind.unit.as_str() {
            "nanoseconds" | "bytes" => String::new(),
            // The script takes the last bracket for the end of the name.
            unit => {
                format!(" {}", text::shorten(if unit == "count" { &self.style.kind.name } else { unit }, 40))
                    .replace('(', "[")
            }
        };
        let figures = format!("{}{unit}, {:.2}%", self.style.kind.show(drawn.value), percent(drawn.value));
        if self.style.colours != Colours::Changes {
            return figures;
        }
        let change = |by: i64| format!("{}, {:+.2}%", self.style.kind.show_change(by), percent(by));
        format!("{figures}; itself {}; with callees {}", change(drawn.own_change), change(drawn.change))
    }

    fn colour(&self, drawn: &FlameBox, name: &str) -> [u8; 3] {
        let strength = match self.style.colours {
            Colours::Names => {
                let hash =
                    name.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
                let [red, green, blue, _] = hash.wrapping_mul(0x9e37_79b9).to_be_bytes();
                return match &self.style.own {
                    own if own.is_empty() => [225 + red / 9, 100 + green / 2, 30 + blue / 5],
                    own if own.contains(name) => [252, 140 + green / 8, 100 + blue / 16],
                    _ if drawn.depth == 0 || name.starts_with(['…', '[']) || name.ends_with('…') => {
                        [224, 227, 232]
                    }
                    _ => [180 + red / 16, 205 + green / 20, 226],
                };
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

/// The whole name, or else its last two parts, or else the last. What is still too long is cut at its end.
fn label(name: &str, short: &str, pixels: f64) -> String {
    let room = ((pixels - 3.0) / LETTER) as usize;
    let last =
        short.split_once("::").filter(|(first, rest)| !first.contains(['(', '[']) && !rest.starts_with('{'));
    let last = last.map_or(short, |(_, last)| last);
    let least = last.split_once("::{").map_or(last.to_owned(), |(outer, _)| format!("{outer}::{{…}}"));
    match [name, short, last, &least].into_iter().find(|text| text.chars().count() <= room) {
        Some(text) => text.to_owned(),
        None if room < 3 => String::new(),
        None => least.chars().take(room - 1).chain(['…']).collect(),
    }
}
