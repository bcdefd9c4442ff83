//! pprof's `profile.proto`, written an entry at a time.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::pprof_time::{self, nanos};
use super::{About, proto};
use crate::model::profile::{Location, Profile, ValueType};
use crate::model::{Label, text};

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = BufWriter::with_capacity(16 << 10, GzEncoder::new(out, Compression::fast()));
    encode(profile, about, &mut gzip)?;
    gzip.into_inner()?.finish().map(drop)
}

/// Writes the bare message, in many small writes. Ids are 1 to n in table order, as Parca requires.
pub(crate) fn encode(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let id = |index: u32| u64::from(index) + 1;
    let facts = about.facts.iter().map(|(name, value)| format!("{name}: {value}"));
    let comments = facts.chain(super::sentences(&profile.notes));
    let comments = Vec::from_iter(comments.map(|line| text::printable(&line).into_owned()));
    let mut strings = Strings::default();
    strings.index("");
    // Messages that follow each other read as one, so each entry can be a message of its own.
    let mut add = |part: proto::Profile| out.write_all(&part.encode_to_vec());

    for sample in &profile.samples {
        let sample = proto::Sample {
            location_id: sample.stack.iter().copied().map(id).collect(),
            value: sample.values.clone(),
            label: sample.labels.iter().map(|label| strings.label(label)).collect(),
            moments: pprof_time::encode_moments(&sample.moments),
        };
        add(proto::Profile { sample: vec![sample], ..Default::default() })?;
    }
    let mut has_functions = vec![true; profile.mappings.len()];
    for mapping in profile.locations.iter().filter_map(|location| profile.stripped_mapping(location)) {
        has_functions[mapping] = false;
    }
    for ((mapping, id), has_functions) in profile.mappings.iter().zip(1..).zip(has_functions) {
        let mapping = proto::Mapping {
            id,
            memory_start: mapping.start,
            memory_limit: mapping.limit,
            file_offset: mapping.file_offset,
            filename: strings.index(&mapping.path),
            build_id: strings.index(&mapping.build_id),
            has_functions,
        };
        add(proto::Profile { mapping: vec![mapping], ..Default::default() })?;
    }
    for (location, number) in profile.locations.iter().zip(1..) {
        let lines = location.lines.iter();
        let mut line = Vec::from_iter(
            lines.map(|line| proto::Line { function_id: id(line.function), line: line.line.into() }),
        );
        // Pyroscope and Parca name only the locations that have no line.
        let placeholder = profile.stripped_mapping(location).and_then(|_| line.pop());
        let location = proto::Location {
            id: number,
            mapping_id: location.mapping.map_or(0, id),
            address: location.address,
            line,
            placeholder,
        };
        add(proto::Profile { location: vec![location], ..Default::default() })?;
    }
    for (function, id) in profile.functions.iter().zip(1..) {
        let (name, filename) = (strings.index(&function.name), strings.index(&function.file));
        add(proto::Profile { function: vec![proto::Function { id, name, filename }], ..Default::default() })?;
    }
    let started = profile.started.and_then(|started| started.duration_since(UNIX_EPOCH).ok());
    let rest = proto::Profile {
        sample_type: profile.types.iter().map(|kind| strings.value_type(kind)).collect(),
        time_nanos: started.map_or(0, nanos),
        duration_nanos: nanos(profile.duration),
        period_type: profile.period.as_ref().map(|(kind, _)| strings.value_type(kind)),
        period: profile.period.as_ref().map_or(0, |(_, period)| *period),
        comment: comments.iter().map(|line| strings.index(line)).collect(),
        timeline: profile.timeline.as_ref().map(pprof_time::encode),
        default_sample_type: strings.index(&profile.shown_type().name),
        ..Default::default()
    };
    add(rest)?;
    for text in strings.table {
        add(proto::Profile { string_table: vec![text.to_owned()], ..Default::default() })?;
    }
    super::pprof_observation::encode(profile, out)
}

impl Profile {
    /// The mapping of `location`, if it has only a `module+0x…` for a name, which whoever has the
    /// module's debug file should replace.
    ///
    /// A distribution's libraries keep those names. Every stack has a few such frames, and tools
    /// without the debug files would drop them or give them the nearest exported name.
    fn stripped_mapping(&self, location: &Location) -> Option<usize> {
        let ([line], Some(mapping)) = (&location.lines[..], location.mapping) else { return None };
        let (_, offset) = self.functions[line.function as usize].name.rsplit_once("+0x")?;
        let is_placeholder = u64::from_str_radix(offset, 16).is_ok();
        Some(mapping as usize)
            .filter(|mapping| is_placeholder && !is_system_library(&self.mappings[*mapping].path))
    }
}

/// `/lib64/libc.so.6` or `/usr/lib/x86_64-linux-gnu/libssl.so.3`, but not `/usr/lib/shop/server`.
pub(crate) fn is_system_library(path: &str) -> bool {
    let (directory, file) = path.rsplit_once('/').unwrap_or_default();
    let directory = directory.strip_prefix("/usr").unwrap_or(directory);
    let is_multiarch = directory.strip_prefix("/lib/").is_some_and(|rest| rest.contains("-linux-"));
    file.contains(".so") && (matches!(directory, "/lib" | "/lib64") || is_multiarch)
}

#[derive(Default)]
struct Strings<'a> {
    table: Vec<&'a str>,
    indices: HashMap<&'a str, i64>,
}

impl<'a> Strings<'a> {
    fn index(&mut self, text: &'a str) -> i64 {
        *self.indices.entry(text).or_insert_with(|| {
            self.table.push(text);
            self.table.len() as i64 - 1
        })
    }

    fn label(&mut self, label: &'a Label) -> proto::Label {
        let key = self.index(&label.key);
        match label.unit.as_ref().zip(label.value.parse().ok()) {
            Some((unit, number)) => proto::Label { key, text: 0, number, unit: self.index(unit) },
            None => proto::Label { key, text: self.index(&label.value), number: 0, unit: 0 },
        }
    }

    fn value_type(&mut self, kind: &'a ValueType) -> proto::ValueType {
        proto::ValueType { name: self.index(&kind.name), unit: self.index(&kind.unit) }
    }
}
