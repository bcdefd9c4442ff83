//! Reads pprof's `profile.proto` into a profile whose indices have been checked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use prost::encoding::decode_varint;

use super::{MAX_BYTES, MAX_ENTRIES, MAX_FRAMES};
use crate::model::profile::{
    Function, Line, Location, Mapping, Profile, ProfileBuilder, Sample, Timeline, ValueType,
};
use crate::model::{Label, Labels, text};
use crate::render::{pprof_time, proto};

/// No sample, location or string is longer.
const MAX_FIELD_BYTES: u64 = 4 << 20;
const MAX_TYPES: usize = 64;
/// The memory that a label takes, in frames.
const LABEL_FRAMES: usize = 32;
const SAMPLE: u64 = 2;

fn damaged(why: impl std::fmt::Display) -> String {
    format!("is cut off or damaged ({why}); copy it again")
}

pub(super) fn too_many() -> String {
    let [entries, frames] = [MAX_ENTRIES, MAX_FRAMES].map(|limit| text::count(limit as u64));
    format!("has more than {entries} entries or {frames} frames, which is the limit")
}

enum FieldError {
    CutOff,
    Foreign,
}

/// Takes one field of the outer message off `bytes`. Returns its number and its body.
fn field<'a>(bytes: &mut &'a [u8]) -> Result<(u64, &'a [u8]), FieldError> {
    let key = decode_varint(bytes).map_err(|_| FieldError::CutOff)?;
    let number = Some(key >> 3).filter(|number| (1..32).contains(number) && matches!(key & 7, 0 | 2));
    let (number, value) =
        (number.ok_or(FieldError::Foreign)?, decode_varint(bytes).map_err(|_| FieldError::CutOff)?);
    match key & 7 {
        0 if number < 7 => Err(FieldError::Foreign),
        0 => Ok((number, &[])),
        _ if value > MAX_FIELD_BYTES => Err(FieldError::Foreign),
        _ => Ok((number, bytes.split_off(..value as usize).ok_or(FieldError::CutOff)?)),
    }
}

pub(super) fn could_start(mut head: &[u8]) -> bool {
    loop {
        if let Err(flaw) = field(&mut head) {
            return matches!(flaw, FieldError::CutOff);
        }
    }
}

/// Reads the bare message.
pub(crate) fn decode(mut bytes: &[u8]) -> Result<Profile, String> {
    // The samples are left as they are until the tables, which may follow them, are known.
    let (mut message, mut samples, mut entries) = (proto::Profile::default(), Vec::new(), 0);
    while !bytes.is_empty() {
        let before = bytes;
        match field(&mut bytes) {
            Ok((SAMPLE, body)) => samples.push(body),
            Ok((number, body)) => {
                let whole = &before[..before.len() - bytes.len()];
                // Strings are bytes to Go, and a thread's name may be cut in mid-character.
                if number == 6 {
                    message.string_table.push(String::from_utf8_lossy(body).into_owned());
                } else {
                    message.merge(whole).map_err(|_| damaged("a table cannot be read"))?;
                }
            }
            Err(FieldError::CutOff) => return Err(damaged("it ends in mid-field")),
            Err(FieldError::Foreign) => return Err(damaged("it has a field that is not pprof's")),
        }
        entries += 1;
        if entries
            .max(message.comment.len())
            .max(message.timeline.as_ref().map_or(0, |time| time.usage.len().max(time.gaps.len())))
            > MAX_ENTRIES
        {
            return Err(too_many());
        }
    }
    if !(1..=MAX_TYPES).contains(&message.sample_type.len()) {
        return Err(damaged("it does not say what it measures"));
    }
    if message.string_table.first().is_none_or(|first| !first.is_empty()) {
        return Err(damaged("it has no table of strings"));
    }
    Decoder { message: &message, tables: ProfileBuilder::default(), copied: 0, shared: HashMap::new() }
        .profile(&samples)
}

struct Decoder<'a> {
    message: &'a proto::Profile,
    tables: ProfileBuilder,
    /// The bytes of all strings that were used. One string can be used any number of times.
    copied: u64,
    /// The strings of labels, by index.
    shared: HashMap<i64, Arc<str>>,
}

/// A table by its ids, which nearly always run from 1 in order.
struct ById<T> {
    dense: Vec<T>,
    sparse: HashMap<u64, T>,
}

impl<T: Copy> ById<T> {
    fn of(entries: impl Iterator<Item = Result<(u64, T), String>>) -> Result<Self, String> {
        let mut table = Self { dense: Vec::new(), sparse: HashMap::new() };
        for entry in entries {
            let (id, value) = entry?;
            if id == 0 || table.get(id).is_some() {
                return Err(damaged(format_args!("the id {id} is not unique")));
            } else if id == table.dense.len() as u64 + 1 {
                table.dense.push(value);
            } else {
                table.sparse.insert(id, value);
            }
        }
        Ok(table)
    }

    fn get(&self, id: u64) -> Option<T> {
        self.dense.get(usize::try_from(id.checked_sub(1)?).ok()?).or_else(|| self.sparse.get(&id)).copied()
    }
}

impl<'a> Decoder<'a> {
    fn text(&self, index: i64) -> Result<&'a str, String> {
        let found = usize::try_from(index).ok().and_then(|index| self.message.string_table.get(index));
        found.map(String::as_str).ok_or_else(|| damaged("a string is missing"))
    }

    fn copy(&mut self, index: i64) -> Result<String, String> {
        let text = self.text(index)?;
        self.copied += text.len() as u64;
        if self.copied > MAX_BYTES { Err(super::too_large(MAX_BYTES)) } else { Ok(text.to_owned()) }
    }

    fn share(&mut self, index: i64) -> Result<Arc<str>, String> {
        let text = self.text(index)?;
        Ok(Arc::clone(self.shared.entry(index).or_insert_with(|| text.into())))
    }

    fn label(&mut self, label: &proto::Label) -> Result<Label, String> {
        let key = self.share(label.key)?;
        if label.text != 0 || label.number == 0 && label.unit == 0 {
            return Ok(Label::new(key, self.share(label.text)?));
        }
        Ok(Label { key, value: label.number.to_string().into(), unit: Some(self.share(label.unit)?) })
    }

    fn value_type(&mut self, kind: &proto::ValueType) -> Result<ValueType, String> {
        Ok(ValueType { name: self.copy(kind.name)?, unit: self.copy(kind.unit)? })
    }

    /// Each location's index, and how many frames it stands for.
    fn locations(&mut self) -> Result<ById<(u32, usize)>, String> {
        let message = self.message;
        let mappings = ById::of(message.mapping.iter().map(|found| {
            let (path, build_id) = (self.copy(found.filename)?, self.copy(found.build_id)?);
            let (start, limit, file_offset) = (found.memory_start, found.memory_limit, found.file_offset);
            Ok((
                found.id,
                (self.tables.mapping(Mapping { start, limit, file_offset, bias: 0, path, build_id }), found),
            ))
        }))?;
        let functions = ById::of(message.function.iter().map(|found| {
            let name = Some(self.copy(found.name)?).filter(|name| !name.is_empty());
            let function = Function {
                name: name.unwrap_or_else(|| "[unknown]".to_owned()),
                file: self.copy(found.filename)?,
            };
            Ok((found.id, self.tables.function(function)))
        }))?;
        ById::of(message.location.iter().map(|found| {
            let line = |line: &proto::Line| {
                Some(Line {
                    function: functions.get(line.function_id)?,
                    line: line.line.try_into().unwrap_or(0),
                })
            };
            let placeholder = found.placeholder.as_ref().filter(|_| found.line.is_empty());
            let lines: Option<Vec<Line>> = found.line.iter().chain(placeholder).map(line).collect();
            let mut lines = lines.ok_or_else(|| damaged("a function is missing"))?;
            let mapping = mappings.get(found.mapping_id);
            if lines.is_empty() {
                let name = match mapping {
                    Some((_, module)) => {
                        let offset =
                            found.address.wrapping_sub(module.memory_start).wrapping_add(module.file_offset);
                        format!(
                            "{}+{offset:#x}",
                            self.copy(module.filename)?.rsplit('/').next().unwrap_or_default()
                        )
                    }
                    None => format!("{:#x}", found.address),
                };
                lines.push(Line {
                    function: self.tables.function(Function { name, file: String::new() }),
                    line: 0,
                });
            }
            let (frames, mapping) = (lines.len(), mapping.map(|(index, _)| index));
            Ok((
                found.id,
                (self.tables.location(Location { mapping, address: found.address, lines }), frames),
            ))
        }))
    }

    fn samples(
        &mut self,
        bodies: &[&[u8]],
        timeline: Option<&Timeline>,
        shown: usize,
    ) -> Result<Vec<Sample>, String> {
        let locations = self.locations()?;
        let (mut samples, mut found, mut frames) =
            (Vec::with_capacity(bodies.len()), proto::Sample::default(), 0);
        let mut known_labels: HashMap<Vec<proto::Label>, Labels> = HashMap::new();
        for body in bodies {
            found.clear();
            found.merge(*body).map_err(|_| damaged("a sample cannot be read"))?;
            if found.value.len() != self.message.sample_type.len() {
                return Err(damaged("a sample has the wrong number of values"));
            }
            let mut stack = Vec::with_capacity(found.location_id.len());
            for id in &found.location_id {
                let (location, lines) = locations.get(*id).ok_or_else(|| damaged("a location is missing"))?;
                stack.push(location);
                frames += lines;
            }
            if frames > MAX_FRAMES {
                return Err(too_many());
            }
            // Without a frame its value would be in the total but in no graph.
            if stack.is_empty() {
                stack.push(self.tables.named("[unknown]"));
            }
            let labels = match known_labels.get(&found.label) {
                Some(labels) => labels.clone(),
                None => {
                    frames += found.label.len() * LABEL_FRAMES;
                    let labels = found.label.iter().map(|label| self.label(label));
                    let labels: Labels = labels.collect::<Result<_, _>>()?;
                    known_labels.insert(found.label.clone(), labels.clone());
                    labels
                }
            };
            frames += found.moments.len() * 2;
            let moments = timeline.map_or(Some(Vec::new()), |timeline| {
                pprof_time::decode_moments(&found.moments, timeline, found.value[shown])
            });
            let moments = moments.ok_or_else(|| damaged("a sample's times do not fit"))?;
            samples.push(Sample { stack, values: found.value.clone(), labels, moments });
        }
        Ok(samples)
    }

    fn profile(mut self, samples: &[&[u8]]) -> Result<Profile, String> {
        let message = self.message;
        let types: Vec<ValueType> =
            message.sample_type.iter().map(|kind| self.value_type(kind)).collect::<Result<_, _>>()?;
        let default = self.text(message.default_sample_type)?;
        let nanos = |nanos: i64| Duration::from_nanos(nanos.try_into().unwrap_or(0));
        let period = message.period_type.as_ref().map(|kind| self.value_type(kind)).transpose()?;
        // If two types have the same name, the last is taken, as the last type is pprof's default too.
        let shown = types.iter().rposition(|kind| kind.name == default).unwrap_or(types.len() - 1);
        let timeline = message
            .timeline
            .as_ref()
            .map(|found| pprof_time::decode(found).ok_or_else(|| damaged("its timeline makes no sense")))
            .transpose()?;
        let mut profile = Profile {
            shown,
            types,
            period: period.map(|kind| (kind, message.period)),
            started: (message.time_nanos > 0).then(|| UNIX_EPOCH + nanos(message.time_nanos)),
            duration: nanos(message.duration_nanos),
            samples: self.samples(samples, timeline.as_ref(), shown)?,
            timeline,
            ..Profile::default()
        };
        let comments = message.comment.iter().map(|line| self.copy(*line)).collect::<Result<_, _>>()?;
        crate::render::pprof_observation::decode(&message.observation, comments, &mut profile)
            .ok_or_else(|| damaged("its findings cannot be read"))?;
        Ok(self.tables.finish(profile))
    }
}
