//! What the report's script draws from: one JSON object, which is streamed. `data.js` reads it.
//!
//! | Field | Holds |
//! |---|---|
//! | `types`, `shown` | Each value's name and unit; the index of the one that is shown first |
//! | `names`, `shortNames`, `homeOfNames` | For each function, its name, that for a narrow box, and its index in `homes` |
//! | `homes` | Where functions come from: a `kind` and a `name` |
//! | `files`, `shortFiles` | Each file's path, and that within its package |
//! | `labelSets` | The distinct lists of keys with values |
//! | `timeline` | See [`axis`]. Null where time is not known |
//! | `numbers` | All that grows with the samples, as varints, gzipped and in base64 |
//! | `counts` | How many `samples`, `nodes` of the tree of calls and `ticks` those hold |
//!
//! The numbers are the count of locations; for each, the count of its lines, and from the outermost on
//! each line's function, file and number; and then the samples, as [`Tables::write_samples`] has them.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::analyze::own::{Home, short_file};
use crate::model::profile::{Profile, Timeline};
use crate::model::text::printable;
use crate::model::{Labels, OwnCode, Tid};
use crate::render::box_label;

pub(super) fn write(profile: &Profile, own: &OwnCode, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::default();
    write!(out, r#"{{"shown":{},"numbers":""#, profile.shown)?;
    let mut base64 = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
    let mut gzip = BufWriter::new(GzEncoder::new(&mut base64 as &mut dyn Write, Compression::new(3)));
    tables.write_locations(profile, own, &mut Numbers(&mut gzip))?;
    let counts = tables.write_samples(profile, &mut Numbers(&mut gzip))?;
    gzip.into_inner()?.finish()?;
    base64.finish()?;
    drop(base64);
    write!(out, r#"","counts":{counts}"#)?;

    let Tables { functions, homes, files, label_sets, threads } = &tables;
    let text = |text: &str| Value::from(printable(text));
    let pairs =
        |set: &&Labels| set.iter().map(|label| json!([text(&label.key), text(&label.value)])).collect();
    let mut list = |name, items: &mut dyn Iterator<Item = Value>| write_list(name, items, out);
    list("types", &mut profile.types.iter().map(|kind| json!([text(&kind.name), kind.unit])))?;
    list("names", &mut functions.values.iter().map(|(name, ..)| text(name)))?;
    list("shortNames", &mut functions.values.iter().map(|(name, ..)| text(&box_label::short(name))))?;
    list("homeOfNames", &mut functions.values.iter().map(|(_, home, _)| (*home).into()))?;
    list("homes", &mut homes.values.iter().map(|(kind, name)| json!({ "kind": kind, "name": text(name) })))?;
    list("files", &mut files.values.iter().map(|file| text(file)))?;
    list("shortFiles", &mut files.values.iter().map(|file| text(short_file(file))))?;
    list("labelSets", &mut label_sets.values.iter().map(pairs))?;
    let axis = profile.timeline.as_ref().map(|timeline| axis(profile, timeline, &threads.values));
    write!(out, r#","timeline":{}}}"#, for_script(&axis.into()))
}

/// Times are in milliseconds. A reading is its end, the cores in use until then, and the resident bytes.
fn axis(profile: &Profile, timeline: &Timeline, threads: &[(Tid, &str)]) -> Value {
    let millis = |span: Duration| span.as_secs_f64() * 1e3;
    let (step, all_steps) = (millis(timeline.slot), millis(timeline.slot) * f64::from(timeline.slots));
    // The last step is as a rule cut short by the profile's end.
    let length = Some(millis(profile.duration))
        .filter(|length| *length > all_steps - step && timeline.gaps.is_empty());
    let period = profile.period.as_ref().filter(|(kind, _)| kind.unit == "nanoseconds");
    let thread = |&(tid, name): &(Tid, &str)| {
        let title = match (tid, printable(name)) {
            (0, name) if name.is_empty() => "no known thread".to_owned(),
            (0, name) => name.into_owned(),
            (tid, name) => format!("{name} ({tid})"),
        };
        json!({ "title": title, "id": tid })
    };
    let gaps =
        timeline.gaps.iter().map(|gap| json!([gap.start.as_millis() as u64, gap.end.as_millis() as u64]));
    let readings =
        timeline.usage.iter().map(|at| json!([(at.seconds * 1e3).round(), at.cores as f32, at.rss_bytes]));
    json!({
        "started": millis(timeline.start.duration_since(UNIX_EPOCH).unwrap_or_default()).floor(),
        "millis": length.map_or(all_steps, |length| length.min(all_steps)),
        "steps": timeline.slots,
        "stepMillis": step,
        "periodMillis": period.map_or(0.0, |(_, nanoseconds)| *nanoseconds as f64 / 1e6),
        "readings": Value::from_iter(readings),
        "gaps": Value::from_iter(gaps),
        "threads": Value::from_iter(threads.iter().map(thread)),
    })
}

/// What the numbers refer to.
#[derive(Default)]
struct Tables<'a> {
    /// A name and its home. An inlined function may have only a bare name, and then its file too.
    functions: Numbered<(&'a str, usize, Option<usize>)>,
    homes: Numbered<(&'static str, &'a str)>,
    files: Numbered<&'a str>,
    label_sets: Numbered<&'a Labels>,
    threads: Numbered<(Tid, &'a str)>,
}

impl<'a> Tables<'a> {
    fn write_locations(
        &mut self,
        profile: &'a Profile,
        own: &OwnCode,
        out: &mut Numbers<'_>,
    ) -> io::Result<()> {
        let numbered = profile.functions.iter().zip(profile.homes(own)).map(|(function, home)| {
            let kind = match home {
                Home::Own => "own",
                Home::Std => "std",
                Home::Crate(_) => "crate",
                Home::System(_) => "system",
                Home::Marker(_) => "marker",
            };
            let home = self.homes.number((kind, home.name()));
            let file = self.files.number(&function.file);
            let is_bare = !function.name.contains("::");
            [self.functions.number((&function.name, home, is_bare.then_some(file))), file]
        });
        let numbered = Vec::from_iter(numbered);
        out.add(&[profile.locations.len()])?;
        for location in &profile.locations {
            out.add(&[location.lines.len()])?;
            for line in location.lines.iter().rev() {
                out.add(&numbered[line.function as usize])?;
                out.add(&[line.line as usize])?;
            }
        }
        Ok(())
    }

    /// Each sample is written as: how many locations it shares with the sample before, from the root on; the count of
    /// its other locations, and these locations; its labels; its values; and the count of its moments. Each moment is
    /// written as: how many steps it is after the one before, its length in steps, its thread and its amount.
    fn write_samples(&mut self, profile: &'a Profile, out: &mut Numbers<'_>) -> io::Result<Value> {
        let from_root = |sample: usize| profile.samples[sample].stack.iter().rev().map(|at| *at as usize);
        let mut order = Vec::from_iter(0..profile.samples.len());
        order.sort_unstable_by(|one, other| from_root(*one).cmp(from_root(*other)));
        let (mut nodes, mut ticks, mut before) = (0, 0, None);
        for index in order {
            let sample = &profile.samples[index];
            let pairs = before.replace(index).into_iter().flat_map(from_root).zip(from_root(index));
            let shared = pairs.take_while(|(one, other)| one == other).count();
            out.add(&[shared, sample.stack.len() - shared])?;
            for location in from_root(index).skip(shared) {
                nodes += profile.locations[location].lines.len();
                out.add(&[location])?;
            }
            out.add(&[self.label_sets.number(&sample.labels)])?;
            sample.values.iter().try_for_each(|value| out.add_signed(*value))?;
            out.add(&[sample.moments.len()])?;
            let (mut slot, name) = (0, sample.labels.thread().map_or("", |name| name));
            for moment in &sample.moments {
                out.add_signed(i64::from(moment.slot) - std::mem::replace(&mut slot, moment.slot.into()))?;
                out.add(&[moment.slots as usize, self.threads.number((moment.tid, name))])?;
                out.add_signed(moment.amount)?;
            }
            ticks += sample.moments.len();
        }
        Ok(json!({ "samples": profile.samples.len(), "nodes": nodes, "ticks": ticks }))
    }
}

/// Values, each once, in the order in which they came.
struct Numbered<T> {
    values: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Copy + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: T) -> usize {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}

/// Writes varints, as protobuf does.
struct Numbers<'a>(&'a mut dyn Write);

impl Numbers<'_> {
    fn add(&mut self, numbers: &[usize]) -> io::Result<()> {
        numbers.iter().try_for_each(|number| self.add_varint(*number as u64))
    }

    /// The sign is the lowest bit.
    fn add_signed(&mut self, number: i64) -> io::Result<()> {
        self.add_varint(((number << 1) ^ (number >> 63)) as u64)
    }

    fn add_varint(&mut self, number: u64) -> io::Result<()> {
        let mut bytes = [0; 10];
        prost::encoding::encode_varint(number, &mut &mut bytes[..]);
        self.0.write_all(&bytes[..prost::encoding::encoded_len_varint(number)])
    }
}

fn write_list(name: &str, items: &mut dyn Iterator<Item = Value>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#","{name}":["#)?;
    for (index, item) in items.enumerate() {
        write!(out, "{}{}", if index == 0 { "" } else { "," }, for_script(&item))?;
    }
    out.write_all(b"]")
}

/// `<` occurs only inside JSON strings, and without it nothing can end the script element.
fn for_script(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}
