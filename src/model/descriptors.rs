//! The open descriptors, as a snapshot holds them. The fields' names here are the file's.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::text;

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

/// `1,204 of 4,096 descriptors are open: 1,190 file, 12 tcp, 2 eventfd`.
impl fmt::Display for Descriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit.map(|limit| format!(" of {}", text::count(limit))).unwrap_or_default();
        let mut kinds = Vec::from_iter(&self.kinds);
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let kinds =
            Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{} {kind}", text::count(**count))));
        let colon = if kinds.is_empty() { "" } else { ": " };
        write!(f, "{}{limit} descriptors are open{colon}{}", text::count(self.open), kinds.join(", "))
    }
}

/// `900 tcp sockets from 10.0.0.7 on port 8080 (close_wait)`, `40 files at /tmp/*`.
impl fmt::Display for DescriptorGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = if ["tcp", "udp", "unix"].contains(&&*self.kind) { " socket" } else { "" };
        f.write_str(&text::counted(self.count, &format!("{}{socket}", self.kind)))?;
        self.path.iter().try_for_each(|path| write!(f, " at {}", text::shorten(path, 200)))?;
        let direction = if self.port.is_some() { "from" } else { "to" };
        self.peer.iter().try_for_each(|peer| write!(f, " {direction} {peer}"))?;
        self.port.iter().try_for_each(|port| write!(f, " on port {port}"))?;
        self.state.iter().try_for_each(|state| write!(f, " ({state})"))
    }
}
