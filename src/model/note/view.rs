//! How the command has changed a dump in reading, merging or narrowing it.

use serde::{Deserialize, Serialize};

use super::Note;
use crate::model::profile::ValueType;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ViewNote {
    /// The note of one of several merged files.
    InFile {
        path: String,
        note: Box<Note>,
    },
    /// One of several merged files has findings, which may not be true of the sum.
    FindingsInFile {
        path: String,
        count: u64,
    },
    Rounded {
        values: u64,
    },
    TooManyStacks,
    Negatives {
        kind: ValueType,
        whole: i64,
    },
    Focused {
        texts: Vec<String>,
        portion: Portion,
    },
    Hidden {
        text: String,
        is_found: bool,
    },
    NoLines,
    /// `range` and `labels` are as the user is shown them.
    TimeRange {
        range: String,
        portion: Portion,
    },
    Labelled {
        labels: String,
        what: String,
        portion: Portion,
    },
}

/// How much of a dump is left.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Portion {
    pub(crate) kind: ValueType,
    pub(crate) kept: i64,
    pub(crate) all: i64,
}
