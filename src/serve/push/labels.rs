//! The labels of a series, within what the server accepts.

use std::collections::{BTreeMap, BTreeSet};

use crate::agent::settings::push::MAX_LABEL_VALUE_BYTES;
use crate::agent::settings::{Settings, refuse};
use crate::model::error::Result;

/// The server's limits.
const MAX_LABELS: usize = 30;
const MAX_NAME_BYTES: usize = 1024;

const SERVICE: &str = "service_name";
const INSTANCE: &str = "instance_id";

pub(super) type SeriesLabels = BTreeMap<String, String>;

/// All labels but `__name__`. The instance id keeps the processes of one host apart.
pub(super) fn of(settings: &Settings, instance: &str) -> Result<SeriesLabels> {
    let mut labels = SeriesLabels::new();
    // To the server, an empty label is no label.
    for (key, value) in settings.labels.iter().filter(|(_, value)| !value.is_empty()) {
        let name = plain_name(key);
        let accepted = if name == SERVICE {
            "set SIGDUMP_PYROSCOPE_APPLICATION in place of this label".to_owned()
        } else if name.starts_with("__") {
            "Pyroscope keeps names that begin with __ for itself; rename this label".to_owned()
        } else if name == "thread" && settings.push.thread_label {
            "SIGDUMP_PYROSCOPE_THREAD_LABEL sets this label too; rename it".to_owned()
        } else if name.len() > MAX_NAME_BYTES || value.len() > MAX_LABEL_VALUE_BYTES {
            format!(
                "Pyroscope takes names of {MAX_NAME_BYTES} and values of {MAX_LABEL_VALUE_BYTES} bytes at most"
            )
        } else if labels.insert(name.clone(), value.clone()).is_some() {
            format!("this label and another are both pushed as {name}; rename one")
        } else {
            continue;
        };
        return Err(refuse("LABELS", &crate::model::text::shorten(&format!("{key}={value}"), 100), accepted));
    }
    labels.entry(INSTANCE.to_owned()).or_insert_with(|| instance.to_owned());
    labels
        .insert(SERVICE.to_owned(), settings.push.application.as_ref().unwrap_or(&settings.service).clone());
    // Without this label, Pyroscope's older storage would subtract each push of `alloc` from the next.
    labels.insert("__delta__".to_owned(), "false".to_owned());
    let mut of_samples = BTreeSet::from_iter(settings.push.thread_label.then(|| "thread".to_owned()));
    for key in &settings.export_labels {
        let name = plain_name(key);
        let is_taken = !of_samples.insert(name.clone()) && key != "thread" || labels.contains_key(&name);
        if is_taken || name.starts_with("__") {
            let accepted = format!(
                "it would be pushed as {name}, which Pyroscope or another label has; use another key"
            );
            return Err(refuse("EXPORT_LABELS", &crate::model::text::shorten(key, 100), accepted));
        }
    }
    let count = labels.len() + 1 + of_samples.len();
    if count > MAX_LABELS {
        let names = Vec::from_iter(settings.labels.keys().map(String::as_str)).join(",");
        let accepted = format!(
            "Pyroscope takes {MAX_LABELS} labels, and with sigdump's own{} these are {count}; remove {}",
            if settings.export_labels.is_empty() { "" } else { " and SIGDUMP_EXPORT_LABELS" },
            count - MAX_LABELS
        );
        return Err(refuse("LABELS", &crate::model::text::shorten(&names, 100), accepted));
    }
    Ok(labels)
}

/// The selector that finds this process on the server.
pub(super) fn identity(labels: &SeriesLabels) -> String {
    let pair = |name: &str| format!("{name}={:?}", labels.get(name).map_or("", String::as_str));
    format!("{{{}, {}}}", pair(SERVICE), pair(INSTANCE))
}

/// `key` within `[a-zA-Z_][a-zA-Z0-9_]*`, which every version of the server takes.
pub(super) fn plain_name(key: &str) -> String {
    let lead = key.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    lead.into_iter().chain(key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })).collect()
}
