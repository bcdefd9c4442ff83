//! The HTML report: one file that needs nothing else.
//!
//! The page's script draws from one JSON value. Stacks are stored there as a tree, so that what
//! they share is stored once.

use std::collections::HashMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{About, Point, escape};
use crate::model::profile::Profile;
use crate::model::text;

#[derive(Serialize)]
struct Data<'a> {
    /// Name and unit.
    types: Vec<[&'a str; 2]>,
    shown: usize,
    names: Vec<String>,
    /// For each name, a file that it is in.
    files: Vec<String>,
    threads: Vec<String>,
    /// For each node, its parent and its name. Nodes count from 1; 0 is the root.
    nodes: Vec<usize>,
    /// For each sample, its leaf node, its thread (or -1), and its values.
    samples: Vec<i64>,
    timeline: &'a [Point],
}

fn data<'a>(profile: &'a Profile, about: &'a About) -> Data<'a> {
    let (names, name_of) = profile.names();
    let mut data = Data {
        types: profile.types.iter().map(|kind| [kind.name.as_str(), kind.unit.as_str()]).collect(),
        shown: profile.shown,
        files: vec![String::new(); names.len()],
        names: names.into_iter().map(|name| text::printable(name).into_owned()).collect(),
        threads: Vec::new(),
        nodes: Vec::new(),
        samples: Vec::new(),
        timeline: &about.timeline,
    };
    for (function, name) in
        profile.functions.iter().zip(&name_of).filter(|(function, _)| !function.file.is_empty())
    {
        data.files[*name] = text::printable(&function.file).into_owned();
    }
    let mut nodes: HashMap<(usize, usize), usize> = HashMap::new();
    let mut threads: HashMap<&str, usize> = HashMap::new();
    for sample in &profile.samples {
        let leaf = profile.functions_of(sample).rev().fold(0, |parent, function| {
            *nodes.entry((parent, name_of[function])).or_insert_with(|| {
                data.nodes.extend([parent, name_of[function]]);
                data.nodes.len() / 2
            })
        });
        let thread = sample.thread.as_deref().map(|name| {
            *threads.entry(name).or_insert_with(|| {
                data.threads.push(text::printable(name).into_owned());
                data.threads.len() - 1
            })
        });
        data.samples.extend([leaf as i64, thread.map_or(-1, |thread| thread as i64)]);
        data.samples.extend(&sample.values);
    }
    data
}

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let facts = about
        .facts
        .iter()
        .map(|(name, value)| format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escape(name), escape(value)));
    let notes = profile.notes.iter().map(|note| format!("<li>{}</li>\n", escape(note)));
    write!(
        out,
        include_str!("report.html"),
        title = escape(&about.title),
        facts = facts.collect::<String>(),
        notes = notes.collect::<String>(),
        hottest = profile.hottest().iter().map(|line| escape(line) + "\n").collect::<String>(),
        // `<` occurs only inside JSON strings, and without it nothing can end the script element.
        data = serde_json::to_string(&data(profile, about))?.replace('<', "\\u003c"),
        style = include_str!("report.css"),
        script = include_str!("report.js"),
    )
}
