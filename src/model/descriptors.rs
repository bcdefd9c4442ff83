//! The open descriptors, as a snapshot holds them. The fields' names here are the file's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The state of a file that has no name any more.
pub(crate) const DELETED: &str = "deleted";
/// The state of a socket that the kernel does not list: one that was reset, or never connected.
pub(crate) const UNCONNECTED: &str = "unconnected";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Descriptors {
    pub(crate) open: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<u64>,
    /// If they were too many to look at, so many were, and the counts below are estimates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sampled: Option<u64>,
    pub(crate) kinds: BTreeMap<String, u64>,
    pub(crate) states: BTreeMap<String, u64>,
    /// The largest few, the largest first.
    pub(crate) groups: Vec<DescriptorGroup>,
}

/// Descriptors that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DescriptorGroup {
    pub(crate) count: u64,
    /// `file`, `tcp`, `udp`, `unix`, `socket`, `pipe`, or the kernel's word, such as `eventfd`.
    pub(crate) kind: Cow<'static, str>,
    /// Ends in `/*` for different files of one directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<String>,
    /// The port that is listened on, or that the connections came in by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u16>,
    /// With its port only if the service made the connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<String>,
    /// TCP's state, such as `close_wait`, or [`DELETED`] or [`UNCONNECTED`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<Cow<'static, str>>,
}
