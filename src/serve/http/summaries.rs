//! What the lists of dumps tell beyond the history: findings, missing state, and when sampling began.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use crate::model::{Dump, Finding, Format, Kind, Status};
use crate::store::META_EXTENSION;
use crate::sys::descriptors::Held;
use crate::sys::sync::Lock;

/// Fields of a snapshot or of a `.meta.json`. The others are passed over as they are read, so a
/// large state takes no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Summary {
    pub(super) findings: Vec<Finding>,
    errors: BTreeMap<String, String>,
    pub(super) sampled_from: Option<String>,
}

impl Summary {
    pub(super) fn missing_state(&self) -> Option<String> {
        let each = self.errors.iter().map(|(name, why)| format!("state {name} is missing: {why}"));
        Some(Vec::from_iter(each).join("; ")).filter(|all| !all.is_empty())
    }
}

/// A finished dump never changes, and the page lists them every two seconds. So each is read once.
#[derive(Default)]
pub(super) struct Summaries(Lock<HashMap<PathBuf, Arc<Summary>>>);

impl Summaries {
    /// The dump's summary. It is empty if the file cannot be read; opening the dump shows why.
    pub(super) fn of(&self, dump: &Dump) -> Arc<Summary> {
        let Some(first) = dump.files.first().filter(|_| dump.status == Status::Finished) else {
            return Arc::default();
        };
        let known = self.0.lock().get(first).cloned();
        known.unwrap_or_else(|| {
            let path = if dump.kind == Kind::Profile { meta_beside(first) } else { first.clone() };
            let Ok(file) = open(&path) else { return Arc::default() };
            let summary = Arc::new(serde_json::from_reader(buffered(&file)).unwrap_or_default());
            self.0.lock().insert(first.clone(), Arc::clone(&summary));
            summary
        })
    }

    pub(super) fn keep_only(&self, history: &[Dump]) {
        self.0.lock().retain(|path, _| history.iter().any(|dump| dump.files.first() == Some(path)));
    }
}

fn meta_beside(file: &Path) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let stem = Format::ALL.iter().find_map(|format| name.strip_suffix(format.extension()));
    file.with_file_name(format!("{}{META_EXTENSION}", stem.unwrap_or_default()))
}

pub(super) fn open(path: &Path) -> io::Result<Held<File>> {
    Held::open_on_private_thread(|| crate::store::open(path))
}

/// Each read may pass to another thread, so they are large.
pub(super) fn buffered(file: &Held<File>) -> BufReader<&Held<File>> {
    BufReader::with_capacity(128 << 10, file)
}
