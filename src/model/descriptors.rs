//! The open descriptors, as a snapshot holds them. The fields' names here are the file's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::words::words;

words! {
    /// Any other kind has the kernel's word, such as `pipe` or `eventfd`.
    #[derive(Default)]
    DescriptorKind {
        #[default]
        File = "file",
        Tcp = "tcp",
        Udp = "udp",
        Unix = "unix",
        /// A socket of another family, or one that was not found in the kernel's tables.
        Socket = "socket",
    }
}

words! {
    DescriptorState {
        Established = "established",
        Connecting = "connecting",
        CloseWait = "close_wait",
        Listening = "listening",
        Closing = "closing",
        /// A file that has no name any more.
        Deleted = "deleted",
        /// A socket that the kernel does not list: one that was reset, or never connected.
        Unconnected = "unconnected",
    }
}

impl DescriptorState {
    /// Converts the kernel's number for a state of TCP.
    pub(crate) fn of_tcp(number: u8) -> Self {
        match number {
            1 => Self::Established,
            2 | 3 => Self::Connecting,
            8 => Self::CloseWait,
            10 => Self::Listening,
            _ => Self::Closing,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Descriptors {
    pub(crate) open: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<u64>,
    /// Set if there were too many descriptors to look at all. It is how many were looked at, and the counts below are
    /// then estimates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sampled: Option<u64>,
    pub(crate) kinds: BTreeMap<DescriptorKind, u64>,
    pub(crate) states: BTreeMap<DescriptorState, u64>,
    /// The largest few, the largest first.
    pub(crate) groups: Vec<DescriptorGroup>,
}

/// Descriptors that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DescriptorGroup {
    pub(crate) count: u64,
    pub(crate) kind: DescriptorKind,
    /// Ends in `/*` for different files of one directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<String>,
    /// The port that is listened on, or that the connections came in by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u16>,
    /// The other end. It includes the port only if the service made the connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<DescriptorState>,
}

impl Descriptors {
    /// How many of these descriptors are of the same kind as `group`.
    pub(crate) fn count_like(&self, group: &DescriptorGroup) -> u64 {
        let is_like = |own: &&DescriptorGroup| DescriptorGroup { count: own.count, ..group.clone() } == **own;
        self.groups.iter().find(is_like).map_or(0, |own| own.count)
    }
}
