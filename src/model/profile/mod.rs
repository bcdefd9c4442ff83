//! A profile as a plain value, with names in place of addresses.

mod builder;
mod timeline;

use std::time::{Duration, SystemTime};

pub(crate) use builder::ProfileBuilder;
pub(crate) use timeline::{Moment, Point, Timeline};

use crate::model::{Labels, NamedPollSpan, Observation, text};

/// Indices into its own tables are always valid, and each sample has one value for each type.
#[derive(Clone, Debug, Default)]
#[cfg_attr(any(test, sigdump_fuzz), derive(PartialEq))]
pub(crate) struct Profile {
    pub(crate) types: Vec<ValueType>,
    /// The index of the type that graphs and tables show.
    pub(crate) shown: usize,
    /// What lies between two samples, and how much of it.
    pub(crate) period: Option<(ValueType, i64)>,
    pub(crate) started: Option<SystemTime>,
    pub(crate) duration: Duration,
    /// `None` where time is not known: in a heap profile, or in another tool's file.
    pub(crate) timeline: Option<Timeline>,
    pub(crate) samples: Vec<Sample>,
    /// The times in which a thread stayed long in one place.
    pub(crate) polls: Vec<NamedPollSpan>,
    /// What was seen of the process when the sampling ended.
    pub(crate) at_end: Option<Box<Observation>>,
    pub(crate) locations: Vec<Location>,
    pub(crate) functions: Vec<Function>,
    /// The executable first.
    pub(crate) mappings: Vec<Mapping>,
    /// What a reader must know so as not to be misled.
    pub(crate) notes: Vec<super::Note>,
    /// What is wrong, the gravest first.
    pub(crate) findings: Vec<super::Finding>,
}

/// What a value measures, in pprof's words: `cpu` in `nanoseconds`, say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct ValueType {
    pub(crate) name: String,
    pub(crate) unit: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    /// Locations, the innermost first.
    pub(crate) stack: Vec<u32>,
    pub(crate) values: Vec<i64>,
    /// The thread's name is one of them.
    pub(crate) labels: Labels,
    /// When it was seen. The amounts add up to the shown value. Empty without a timeline.
    pub(crate) moments: Vec<Moment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub(crate) mapping: Option<u32>,
    pub(crate) address: u64,
    /// The innermost inlined function first. Never empty.
    pub(crate) lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub(crate) function: u32,
    /// 0 where unknown.
    pub(crate) line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) name: String,
    /// Empty where unknown.
    pub(crate) file: String,
}

/// The code of one executable or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Mapping {
    pub(crate) start: u64,
    pub(crate) limit: u64,
    pub(crate) file_offset: u64,
    /// What loading added to the file's addresses. pprof files do not hold it, so there it is 0.
    pub(crate) bias: u64,
    pub(crate) path: String,
    pub(crate) build_id: String,
}

impl ValueType {
    pub(crate) fn new(name: &str, unit: &str) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned() }
    }

    /// A value of this type for people: `1.2s`, `3.5 MiB`, `2,970`.
    pub(crate) fn show(&self, value: i64) -> String {
        let size = value.unsigned_abs();
        let figure = match self.unit.as_str() {
            "nanoseconds" => text::duration(Duration::from_nanos(size)),
            "bytes" => text::bytes(size),
            _ => text::count(size),
        };
        if value < 0 { format!("-{figure}") } else { figure }
    }

    /// A change of the value, with its sign: `+1.2s`.
    pub(crate) fn show_change(&self, change: i64) -> String {
        format!("{}{}", if change > 0 { "+" } else { "" }, self.show(change))
    }
}

impl Profile {
    pub(crate) fn shown_type(&self) -> &ValueType {
        &self.types[self.shown]
    }

    /// Shows another of its types.
    #[cfg(feature = "cli")]
    pub(crate) fn show(&mut self, index: usize) {
        self.shown = index;
        self.samples.iter_mut().for_each(|sample| Moment::scale(&mut sample.moments, sample.values[index]));
    }

    /// The sum of the shown values.
    pub(crate) fn total(&self) -> i64 {
        self.samples.iter().fold(0, |total, sample| total.saturating_add(sample.values[self.shown]))
    }

    /// Replaces each address with the address in its module's file, because Pyroscope looks an address up as it is.
    #[cfg(feature = "pyroscope")]
    pub(crate) fn use_file_addresses(&mut self) {
        for location in &mut self.locations {
            let bias = location.mapping.map_or(0, |mapping| self.mappings[mapping as usize].bias);
            location.address = location.address.wrapping_sub(bias);
        }
        for mapping in &mut self.mappings {
            let bias = std::mem::take(&mut mapping.bias);
            (mapping.start, mapping.limit) =
                (mapping.start.wrapping_sub(bias), mapping.limit.wrapping_sub(bias));
        }
    }

    /// A sample's functions with the inlined ones spelt out, the innermost first.
    pub(crate) fn functions_of<'a>(
        &'a self,
        sample: &'a Sample,
    ) -> impl DoubleEndedIterator<Item = usize> + 'a {
        let lines = sample.stack.iter().flat_map(|location| &self.locations[*location as usize].lines);
        lines.map(|line| line.function as usize)
    }

    /// The distinct function names, and for each function the index of its name. Graphs and tables
    /// go by name, while a function is a name in one file.
    #[cfg(feature = "cli")]
    pub(crate) fn names(&self) -> (Vec<&str>, Vec<usize>) {
        let mut names: Vec<&str> = self.functions.iter().map(|function| function.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let index = |function: &Function| names.partition_point(|name| *name < function.name.as_str());
        let indices = self.functions.iter().map(index).collect();
        (names, indices)
    }
}
