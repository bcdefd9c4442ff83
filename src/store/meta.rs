//! A profile's `.meta.json`.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::model::{Dump, Finding, Mode, Status, text};

pub(crate) const META_EXTENSION: &str = "meta.json";

impl Dump {
    /// A finished dump, of which only the name is known.
    pub(crate) fn named(name: &Name, files: Vec<PathBuf>) -> Self {
        Self {
            kind: name.kind,
            mode: name.mode,
            status: Status::Finished,
            service: name.service.clone(),
            pid: name.pid,
            trigger: None,
            started: name.time,
            finished: None,
            duration: None,
            samples: None,
            message: None,
            files,
            findings: Vec::new(),
        }
    }
}

/// A profile's `.meta.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub(crate) format: u32,
    pub(crate) status: Status,
    pub(crate) mode: String,
    pub(crate) service: String,
    pub(crate) pid: u32,
    pub(crate) trigger: String,
    pub(crate) started: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) finished: Option<String>,
    /// When sampling began. For the recent past that is long before `started`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sampled_from: Option<String>,
    pub(crate) duration_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    pub(crate) files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) samples: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lost_samples: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) truncated_samples: Option<u64>,
    #[serde(default)]
    pub(crate) findings: Vec<Finding>,
}

impl Meta {
    pub(crate) fn running(name: &Name, trigger: &str, duration: Duration) -> Self {
        Self {
            format: 1,
            status: Status::Running,
            mode: name.mode.map_or("", Mode::name).to_owned(),
            service: name.service.clone(),
            pid: name.pid,
            trigger: trigger.to_owned(),
            started: text::time(name.time),
            finished: None,
            sampled_from: None,
            duration_seconds: duration.as_secs_f64(),
            message: None,
            files: Vec::new(),
            samples: None,
            lost_samples: None,
            truncated_samples: None,
            findings: Vec::new(),
        }
    }

    /// `files` are those that exist; the names in the document are never used as paths.
    pub(crate) fn into_dump(self, name: &Name, files: Vec<PathBuf>) -> Dump {
        Dump {
            status: self.status,
            trigger: Some(self.trigger),
            finished: self.finished.as_deref().and_then(text::parse_time),
            duration: Duration::try_from_secs_f64(self.duration_seconds).ok(),
            samples: self.samples,
            message: self.message,
            findings: self.findings,
            ..Dump::named(name, files)
        }
    }
}
