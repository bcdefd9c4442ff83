//! What a stored snapshot, crash report or `.meta.json` is of, and what it has found, read without the rest.

use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::Finding;

/// The other fields are passed over as they are read, so a large state takes no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) struct Outline {
    pub(crate) format: u32,
    pub(crate) service: String,
    pub(crate) pid: u32,
    pub(crate) hostname: Option<String>,
    #[serde(alias = "started")]
    pub(crate) time: String,
    /// Only a profile has one.
    pub(crate) mode: Option<String>,
    pub(crate) crash: Option<IgnoredAny>,
    /// The earliest files have no such field.
    pub(crate) findings: Option<Vec<Finding>>,
}

impl Outline {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        Ok(serde_json::from_reader(BufReader::with_capacity(
            64 << 10,
            &mut super::open(path)? as &mut dyn Read,
        ))?)
    }
}

impl crate::model::Dump {
    /// Reads the findings of a snapshot or a crash report from its file. A profile already has its findings.
    #[cfg(any(target_os = "linux", feature = "cli"))]
    pub(crate) fn with_findings(mut self) -> Self {
        if let Some(file) = self.files.first().filter(|_| self.mode.is_none()) {
            self.findings = Outline::read(file).ok().and_then(|outline| outline.findings).unwrap_or_default();
        }
        self
    }
}
