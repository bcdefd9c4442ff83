//! The paths at which two JSON texts differ.
//!
//! The texts are walked as they are. As a tree of values, a list of small numbers would take 16 times its size.

use std::borrow::Cow;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::text;

/// More changes are only counted.
pub(super) const MAX_KEPT: usize = 1_000_000;
/// Deeper values are compared as text.
const MAX_DEPTH: usize = 128;
/// A key is repeated in the path of every change below it.
const MAX_KEY_BYTES: usize = 200;
/// The fields by which the items of two lists are paired, where one tells them all apart.
const IDENTITIES: [&str; 4] = ["tid", "id", "name", "key"];

#[derive(Serialize)]
pub(super) struct PathChange<'a> {
    pub(super) path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) old: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Changes<'a> {
    pub(super) kept: Vec<PathChange<'a>>,
    pub(super) not_kept: usize,
    /// Where the walk is. It is spelt as for jq, but for items that are paired by a field.
    path: String,
    depth: usize,
}

/// Sorted by key.
type Keyed<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

impl<'a> Changes<'a> {
    /// Compares the values of one key of an object.
    pub(super) fn compare_field(&mut self, key: &str, old: Option<&'a RawValue>, new: Option<&'a RawValue>) {
        let is_plain = key.starts_with(char::is_alphabetic)
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let short = text::shorten(key, MAX_KEY_BYTES);
        match is_plain {
            true => self.compare(format_args!(".{short}"), old, new),
            false => self.compare(format_args!("[{}]", Value::from(short)), old, new),
        }
    }

    fn compare(
        &mut self,
        step: std::fmt::Arguments<'_>,
        old: Option<&'a RawValue>,
        new: Option<&'a RawValue>,
    ) {
        if old.map(RawValue::get) == new.map(RawValue::get) {
            return;
        }
        let length = self.path.len();
        _ = self.path.write_fmt(step);
        self.depth += 1;
        let first = |value: &RawValue| value.get().bytes().next();
        match old.zip(new).filter(|(old, new)| first(old) == first(new) && self.depth <= MAX_DEPTH) {
            Some((old, new)) if first(old) == Some(b'{') => {
                join(&fields(old), &fields(new), |key, old, new| self.compare_field(key, old, new));
            }
            Some((old, new)) if first(old) == Some(b'[') => self.compare_lists(old, new),
            Some((old, new)) if is_spelt_differently(old, new) => {}
            _ if self.kept.len() == MAX_KEPT => self.not_kept += 1,
            _ => self.kept.push(PathChange { path: self.path.clone(), old, new }),
        }
        self.depth -= 1;
        self.path.truncate(length);
    }

    fn compare_lists(&mut self, old: &'a RawValue, new: &'a RawValue) {
        let paired =
            IDENTITIES.iter().find_map(|field| Some((field, by_field(old, field)?, by_field(new, field)?)));
        if let Some((field, old, new)) = paired {
            return join(&old, &new, |key, old, new| {
                self.compare(format_args!("[{field}={}]", text::shorten(key, MAX_KEY_BYTES)), old, new);
            });
        }
        let (mut old, mut new) = (parts(old), parts(new));
        for at in 0_usize.. {
            match (old.next(), new.next()) {
                (None, None) => break,
                (old, new) => self.compare(format_args!("[{at}]"), old, new),
            }
        }
    }
}

/// Whether two strings or two fractions have one value, as `1.0` and `1.00` do. Integers count with all their digits.
fn is_spelt_differently(old: &RawValue, new: &RawValue) -> bool {
    let value = |raw: &RawValue| {
        let is_string_or_fraction = raw.get().contains(['"', '.', 'e', 'E']);
        is_string_or_fraction.then(|| serde_json::from_str::<Value>(raw.get()).ok()).flatten()
    };
    value(old).is_some_and(|old| Some(old) == value(new))
}

/// The items of a list, or an object's keys and values in turn. A `RawValue` is known to be valid JSON.
fn parts(whole: &RawValue) -> impl Iterator<Item = &RawValue> {
    let mut rest = whole.get();
    std::iter::from_fn(move || {
        // What is skipped is the opening bracket, a comma, a colon or the closing bracket.
        rest = rest.trim_ascii_start().get(1..)?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let part = values.next()?.ok()?;
        rest = &rest[values.byte_offset()..];
        Some(part)
    })
}

fn unsorted_fields(object: &RawValue) -> impl Iterator<Item = (Cow<'_, str>, &RawValue)> {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
    let mut parts = parts(object);
    std::iter::from_fn(move || {
        let key = parts.next()?.get();
        Some((serde_json::from_str(key).map_or(key.into(), |Key(key)| key), parts.next()?))
    })
}

fn fields(object: &RawValue) -> Keyed<'_> {
    let mut fields = Vec::from_iter(unsorted_fields(object));
    fields.sort_by(|(one, _), (other, _)| one.cmp(other));
    fields
}

/// The items of a list by the JSON of one of their fields, if each has another value there.
fn by_field<'a>(list: &'a RawValue, field: &str) -> Option<Keyed<'a>> {
    let keyed = |item: &'a RawValue| {
        let object = Some(item).filter(|item| item.get().starts_with('{'))?;
        let (_, value) = unsorted_fields(object).find(|(key, _)| key == field)?;
        Some((Cow::from(value.get()), item))
    };
    let mut items: Keyed<'a> = parts(list).map(keyed).collect::<Option<_>>()?;
    items.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    items.is_sorted_by(|(one, _), (other, _)| one < other).then_some(items)
}

/// Calls `each` with every key of either side, and the values that it has.
fn join<'a>(
    old: &Keyed<'a>,
    new: &Keyed<'a>,
    mut each: impl FnMut(&str, Option<&'a RawValue>, Option<&'a RawValue>),
) {
    let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
    while let Some(key) = [old.peek(), new.peek()].into_iter().flatten().copied().map(|(key, _)| key).min() {
        let [old, new] =
            [&mut old, &mut new].map(|side| side.next_if(|(other, _)| other == key).map(|(_, value)| *value));
        each(key, old, new);
    }
}
