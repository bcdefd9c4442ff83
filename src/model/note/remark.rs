//! What one profile came to: why it is empty, or that a notable part of it is not the host's code.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remark {
    Idle {
        cpu: Duration,
        duration: Duration,
    },
    /// CPU time was used, but no sample came.
    NoSamples {
        cpu: Duration,
    },
    NoLockWait,
    NoTask,
    NoAwait,
    NothingKept,
    TooShort,
    NoAllocation {
        interval_bytes: u64,
    },
    /// No process of a recorded run gave a sample.
    NothingRecorded {
        duration: Duration,
    },
    /// This share and the next two are of all that was recorded. A view may show only a part of that.
    Unsampled {
        percent: u32,
    },
    SigdumpsWork {
        percent: u32,
    },
    Overflow {
        permille: u32,
    },
    /// In place of `Unsampled`, where the reader is never shown all that was recorded.
    SomeUnsampled,
    /// In a lock profile, some waits may or may not be for a lock.
    WaitsWithoutSymbols,
    WaitsOnUnknownFutex,
}
