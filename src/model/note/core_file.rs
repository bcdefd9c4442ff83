//! What a core file lacks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CoreNote {
    Cut {
        missing_bytes: u64,
    },
    /// The core's list of threads and files cannot be read to the end.
    DamagedNotes,
    /// Neither the core nor a file on this machine has the code of a module that threads are in.
    NoCode {
        path: String,
        build_id: String,
    },
}
