//! pprof's `profile.proto`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{About, proto};
use crate::model::profile::{Profile, ValueType};
use crate::model::text;

struct Strings(HashMap<String, i64>);

impl Strings {
    fn index(&mut self, text: &str) -> i64 {
        let next = self.0.len() as i64;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.to_owned()).or_insert(next))
    }

    fn value_type(&mut self, kind: &ValueType) -> proto::ValueType {
        proto::ValueType { name: self.index(&kind.name), unit: self.index(&kind.unit) }
    }

    fn into_table(self) -> Vec<String> {
        let mut strings: Vec<(String, i64)> = self.0.into_iter().collect();
        strings.sort_unstable_by_key(|(_, index)| *index);
        strings.into_iter().map(|(text, _)| text).collect()
    }
}

pub(super) fn write(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    encode(profile, about, &mut gzip)?;
    gzip.finish().map(drop)
}

/// Writes the bare message. Ids are 1 to n in table order, as Parca requires.
pub(crate) fn encode(profile: &Profile, about: &About, out: &mut dyn Write) -> io::Result<()> {
    let id = |index: u32| u64::from(index) + 1;
    let mut strings = Strings(HashMap::from([(String::new(), 0)]));
    // Messages that follow each other read as one, so the samples need not all be held at once.
    for samples in profile.samples.chunks(1024) {
        let sample = samples.iter().map(|sample| proto::Sample {
            location_id: sample.stack.iter().copied().map(id).collect(),
            value: sample.values.clone(),
            label: Vec::from_iter(
                sample
                    .thread
                    .as_ref()
                    .map(|name| proto::Label { key: strings.index("thread"), text: strings.index(name) }),
            ),
        });
        out.write_all(&proto::Profile { sample: sample.collect(), ..Default::default() }.encode_to_vec())?;
    }
    let mapping = profile.mappings.iter().zip(1..).map(|(mapping, id)| proto::Mapping {
        id,
        memory_start: mapping.start,
        memory_limit: mapping.limit,
        file_offset: mapping.file_offset,
        filename: strings.index(&mapping.path),
        build_id: strings.index(&mapping.build_id),
        // Without this, pprof asks a server for symbols and fails if there is none.
        has_functions: true,
    });
    let mapping = mapping.collect();
    let location = profile.locations.iter().zip(1..).map(|(location, number)| proto::Location {
        id: number,
        mapping_id: location.mapping.map_or(0, id),
        address: location.address,
        line: location
            .lines
            .iter()
            .map(|line| proto::Line { function_id: id(line.function), line: line.line.into() })
            .collect(),
    });
    let function = profile.functions.iter().zip(1..).map(|(function, id)| proto::Function {
        id,
        name: strings.index(&function.name),
        filename: strings.index(&function.file),
    });
    let function = function.collect();
    let facts = about.facts.iter().map(|(name, value)| format!("{name}: {value}"));
    let nanos = |span: std::time::Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    let rest = proto::Profile {
        sample_type: profile.types.iter().map(|kind| strings.value_type(kind)).collect(),
        sample: Vec::new(),
        mapping,
        location: location.collect(),
        function,
        time_nanos: profile
            .started
            .and_then(|started| started.duration_since(UNIX_EPOCH).ok())
            .map_or(0, nanos),
        duration_nanos: nanos(profile.duration),
        period_type: profile.period.as_ref().map(|(kind, _)| strings.value_type(kind)),
        period: profile.period.as_ref().map_or(0, |(_, period)| *period),
        comment: facts
            .chain(profile.notes.iter().cloned())
            .map(|line| strings.index(&text::printable(&line)))
            .collect(),
        default_sample_type: strings.index(&profile.shown_type().name),
        string_table: strings.into_table(),
    };
    out.write_all(&rest.encode_to_vec())
}
