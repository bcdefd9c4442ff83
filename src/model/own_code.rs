//! Which crates are the user's own. `analyze::own` judges frames by it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The crates that `SIGDUMP_OWN` names. With none, files and well-known crate names tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OwnCode {
    /// Spelt as in paths, with `_` for `-`.
    pub(crate) crates: Vec<String>,
}

impl OwnCode {
    pub(crate) fn is_automatic(&self) -> bool {
        self.crates.is_empty()
    }
}

impl fmt::Display for OwnCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.crates.join(","))
    }
}
