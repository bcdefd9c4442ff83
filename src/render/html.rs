//! The HTML report: one file that needs nothing else.
//!
//! The page's script draws from one JSON object, which is streamed. Stacks are stored there as a
//! tree, so that what they share is stored once.
//!
//! | Field | Holds |
//! |---|---|
//! | `types`, `shown` | Each value's name and unit; the index of the one that is shown first |
//! | `names`, `files` | The function names; for each, a file that it is in |
//! | `threads` | The threads' names |
//! | `nodes` | For each node, its parent and its name. Nodes count from 1; 0 is the root |
//! | `samples` | For each sample, its leaf node, its thread (or -1), and its values |
//! | `timeline` | A list of [`Point`](crate::model::profile::Point) |

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

use super::{About, escape};
use crate::analyze::SortedStacks;
use crate::model::profile::Profile;
use crate::model::text::printable;

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let facts = about
        .facts
        .iter()
        .map(|(name, value)| format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escape(name), escape(value)));
    let notes = profile.notes_for_readers().into_iter().map(|note| format!("<li>{}</li>\n", escape(&note)));
    write!(
        out,
        include_str!("report.html"),
        title = escape(&about.title),
        facts = facts.collect::<String>(),
        notes = notes.collect::<String>(),
        hottest = profile.hottest(&about.own, 5).iter().map(|line| escape(line) + "\n").collect::<String>(),
        style = include_str!("report.css"),
    )?;
    out.write_all(br#"<script id="data" type="application/json">"#)?;
    write_data(profile, out)?;
    writeln!(out, "</script>\n<script>\n{}</script>\n</body>\n</html>", include_str!("report.js"))
}

fn write_data(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let stacks = SortedStacks::of(profile, None);
    let mut files = vec![""; stacks.names.len()];
    for (function, name) in profile.functions.iter().zip(stacks.name_of_functions()) {
        if !function.file.is_empty() {
            files[*name as usize] = &function.file;
        }
    }
    let mut threads = BTreeSet::new();
    threads.extend(profile.samples.iter().filter_map(|sample| sample.labels.thread().map(|name| &**name)));
    let threads = Vec::from_iter(threads);

    write!(out, r#"{{"shown":{}"#, profile.shown)?;
    write_list("types", profile.types.iter().map(|kind| [&kind.name, &kind.unit]), out)?;
    write_list("names", stacks.names.iter().copied().map(printable), out)?;
    write_list("files", files.into_iter().map(printable), out)?;
    write_list("threads", threads.iter().copied().map(printable), out)?;
    write_list("timeline", profile.timeline.iter().flat_map(|timeline| &timeline.usage), out)?;

    // Both passes number the nodes alike: each stack adds those that it does not share.
    let (mut tree, mut list) = (NodeNumbers::default(), Numbers::begin("nodes", out)?);
    stacks.try_for_each(|stack| {
        tree.step(stack.shared, stack.path.len());
        (stack.shared..stack.path.len())
            .try_for_each(|depth| list.add([tree.at(depth), stack.path[depth].into()]))
    })?;
    out.write_all(b"]")?;
    let (mut tree, mut list) = (NodeNumbers::default(), Numbers::begin("samples", out)?);
    stacks.try_for_each(|stack| {
        tree.step(stack.shared, stack.path.len());
        stack.samples().try_for_each(|sample| {
            let thread =
                sample.labels.thread().map(|name| &**name).and_then(|name| threads.binary_search(&name).ok());
            list.add([tree.at(stack.path.len()), thread.map_or(-1, |thread| thread as i64)])?;
            list.add(sample.values.iter().copied())
        })
    })?;
    out.write_all(b"]}")
}

fn write_list(name: &str, items: impl IntoIterator<Item: Serialize>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#","{name}":["#)?;
    for (index, item) in items.into_iter().enumerate() {
        // `<` occurs only inside JSON strings, and without it nothing can end the script element.
        let json = serde_json::to_string(&item)?.replace('<', "\\u003c");
        write!(out, "{}{json}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"]")
}

/// A list of numbers that is being written.
struct Numbers<'a> {
    out: &'a mut dyn Write,
    separator: &'static str,
}

impl<'a> Numbers<'a> {
    fn begin(name: &str, out: &'a mut dyn Write) -> io::Result<Self> {
        write!(out, r#","{name}":["#).map(|()| Self { out, separator: "" })
    }

    fn add(&mut self, numbers: impl IntoIterator<Item = i64>) -> io::Result<()> {
        let mut numbers = numbers.into_iter();
        numbers.try_for_each(|number| {
            write!(self.out, "{}{number}", std::mem::replace(&mut self.separator, ","))
        })
    }
}

/// The numbers of the nodes along the current stack.
#[derive(Default)]
struct NodeNumbers {
    path: Vec<i64>,
    count: i64,
}

impl NodeNumbers {
    fn step(&mut self, shared: usize, length: usize) {
        self.path.truncate(shared);
        self.path.resize_with(length, || {
            self.count += 1;
            self.count
        });
    }

    /// The node that is `depth` frames from the root.
    fn at(&self, depth: usize) -> i64 {
        depth.checked_sub(1).map_or(0, |index| self.path[index])
    }
}
