//! `--label` and `top --by`.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use serde_json::{Map, Value, json};

use super::{CommandResult, output, top};
use crate::model::Observation;
use crate::model::note::{Note, Portion, ViewNote};
use crate::model::profile::{Profile, ValueType};
use crate::model::{Labels, text};

/// An error suggests at most this many keys or values.
const OFFERED: usize = 10;

#[derive(Args, Default)]
pub(super) struct LabelFilter {
    /// Keep only what has this label. If repeated, all keys must match, each with any of its values
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = key_and_value)]
    wanted: Vec<(String, String)>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected a key and a value, such as tenant=acme")
}

impl LabelFilter {
    pub(super) fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.wanted.iter().map(|(key, _)| key.as_str())
    }

    /// An empty value asks for what lacks the key.
    fn matches<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> bool {
        let has = |(key, value): &(String, String)| {
            let mut values =
                labels.clone().filter(|(other, _)| other == key).map(|(_, value)| value).peekable();
            value.is_empty() && values.peek().is_none() || values.any(|other| other == value)
        };
        self.wanted.iter().all(|(key, _)| self.wanted.iter().filter(|(other, _)| other == key).any(has))
    }

    fn describe(&self) -> String {
        Vec::from_iter(self.wanted.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
    }

    /// Refuses labels that none of `profiles` has. Each profile's notes say what was left out.
    pub(super) fn narrow(&self, profiles: &mut [&mut Profile]) -> CommandResult {
        if self.is_empty() {
            return Ok(());
        }
        let all = || profiles.iter().flat_map(|profile| &profile.samples).map(|sample| &sample.labels);
        let matches = |labels: &Labels| self.matches(labels.iter().map(|label| (&*label.key, &*label.value)));
        if !all().any(matches) {
            let mut offers = Vec::new();
            for key in BTreeSet::from_iter(self.wanted.iter().map(|(key, _)| key)) {
                check_key(key, all())?;
                let labels = all().flat_map(Labels::iter).filter(|label| *label.key == **key);
                offers.push(format!("{key} is {}", offer(labels.map(|label| &*label.value))));
            }
            return Err(format!("no sample has {}; {}", self.describe(), offers.join("; ")).into());
        }
        for profile in profiles {
            let (kind, all) = (profile.shown_type().clone(), profile.total());
            profile.samples.retain(|sample| matches(&sample.labels));
            profile.notes.push(self.note("samples", Portion { kind, kept: profile.total(), all }));
        }
        Ok(())
    }

    fn note(&self, what: &str, portion: Portion) -> Note {
        ViewNote::Labelled { labels: self.describe(), what: what.to_owned(), portion }.into()
    }

    fn note_of_count(&self, what: &str, kept: u64, all: u64) -> Note {
        self.note(what, Portion { kind: ValueType::new(what, "count"), kept: kept as i64, all: all as i64 })
    }

    /// Keeps the threads and tasks that have the labels. A thread's name counts as its `thread`.
    pub(super) fn narrow_snapshot(&self, seen: &mut Observation) {
        if self.is_empty() {
            return;
        }
        let matches = |labels: &BTreeMap<String, String>, name: Option<&str>| {
            let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            self.matches(labels.chain(name.map(|name| (Labels::THREAD, name))))
        };
        if let Some(threads) = &mut seen.threads {
            let all = threads.len();
            threads.retain(|thread| matches(&thread.labels, thread.name.as_deref()));
            seen.notes.push(self.note_of_count("threads", threads.len() as u64, all as u64));
        }
        if let Some(tasks) = &mut seen.tasks {
            tasks.groups.retain(|group| matches(&group.labels, None));
            tasks.others.retain(|group| matches(&group.labels, None));
            let all = std::mem::replace(&mut tasks.total, tasks.groups.iter().map(|group| group.count).sum());
            tasks.notes.push(self.note_of_count("tasks", tasks.total, all));
        }
    }
}

fn offer<'a>(choices: impl Iterator<Item = &'a str>) -> String {
    let choices = BTreeSet::from_iter(choices);
    let first =
        Vec::from_iter(choices.iter().take(OFFERED).map(|choice| text::shorten(choice, 60))).join(", ");
    match choices.len().saturating_sub(OFFERED) {
        0 => first,
        more => format!("{first} and {} more", text::count(more as u64)),
    }
}

fn check_key<'a>(key: &str, all: impl Iterator<Item = &'a Labels>) -> CommandResult {
    let keys = BTreeSet::from_iter(all.flat_map(Labels::iter).map(|label| &*label.key));
    if keys.contains(key) {
        Ok(())
    } else if keys.is_empty() {
        Err(format!("no sample has the label {key}, as this profile has no labels").into())
    } else {
        Err(format!("no sample has the label {key}; the labels are {}", offer(keys.into_iter())).into())
    }
}

/// `top --by`: a row for each value of the keys.
pub(super) fn top_by(profile: &Profile, keys: &[String], limit: Option<usize>, json: bool) -> CommandResult {
    keys.iter().try_for_each(|key| check_key(key, profile.samples.iter().map(|sample| &sample.labels)))?;
    let mut rows = profile.by_labels(keys);
    let rest = output::cut(&mut rows, limit, json);
    if json {
        let row = |(values, total): &(Vec<Option<std::sync::Arc<str>>>, i64)| {
            let labels = keys.iter().zip(values).map(|(key, value)| (key.clone(), json!(value.as_deref())));
            json!({ "labels": Map::from_iter(labels), "total": total })
        };
        let mut document = profile.totals_as_json();
        document["by"] = Value::from_iter(rows.iter().map(row));
        return output::json(&document);
    }
    let (kind, all) = (profile.shown_type(), profile.whole());
    let cells = rows.iter().map(|(values, total)| {
        let pairs = keys.iter().zip(values).map(|(key, value)| match value {
            Some(value) => format!("{key}={value}"),
            None => format!("(no {key})"),
        });
        [kind.show(*total), output::percent(*total, all), Vec::from_iter(pairs).join("  ")]
    });
    top::print_table(profile, [">TOTAL", ">TOTAL%", "LABELS"], cells, rest)
}
