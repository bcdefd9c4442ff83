//! The settings of the control socket, and what `sigdump record` passes to its command.

use super::parse;
use super::variables::Variable;
use crate::model::Mode;

pub(crate) struct Control {
    pub(crate) enabled: bool,
    pub(crate) record: Option<Record>,
}

impl Default for Control {
    fn default() -> Self {
        Self { enabled: true, record: None }
    }
}

/// `SIGDUMP_RECORD=<mode>:<secret>:<address>`.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) mode: Mode,
    /// Shows the recorder that we descend from it: anyone can see its address.
    pub(crate) secret: String,
    /// A socket's path, or `@` and an abstract name.
    pub(crate) address: String,
}

pub(super) const VARIABLES: &[Variable] = &[
    ("CONTROL", |to, text| parse::flag(text).map(|on| to.control.enabled = on)),
    ("RECORD", |to, text| record(text).map(|record| to.control.record = record)),
];

fn record(text: &str) -> Result<Option<Record>, String> {
    if parse::flag(text) == Ok(false) {
        return Ok(None);
    }
    let read = || {
        let (mode, rest) = text.split_once(':')?;
        let (secret, address) = rest.split_once(':')?;
        Some(Record { mode: mode.parse().ok()?, secret: secret.to_owned(), address: address.to_owned() })
    };
    read().map(Some).ok_or_else(|| "only `sigdump record -- COMMAND` sets this; unset it".to_owned())
}
