//! The crates that are channels and nothing else.

use super::Names;
use super::waits::{Meaning, Waits};

pub(super) const WAITS: Waits = &[(Names(&["crossbeam_channel::*", "flume::*"]), Meaning::Channel)];
