//! A panic that the process has outlived. The fields' names here are the file's.

use serde::{Deserialize, Serialize};

use super::snapshot::NamedStack;

/// The panics at one line. Their messages are not kept, since those can quote the service's data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Panic {
    /// The file, line and column.
    pub(crate) location: String,
    pub(crate) count: u64,
    /// The rest is about the latest of them.
    pub(crate) time: String,
    pub(crate) seconds_ago: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) thread: Option<String>,
    /// The function of the task that it has ended, where it was in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stack: Option<NamedStack>,
}
