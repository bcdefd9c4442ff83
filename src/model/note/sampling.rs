//! How a recording fell short of what was asked.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SamplingNote {
    EndedEarly {
        why: EarlyEnd,
        after: Duration,
        asked: Duration,
    },
    ProcessEnded {
        after: Duration,
    },
    Thinned,

    // Labels.
    LabelsTooFine,
    LabelLimits {
        keys: Vec<String>,
        max_keys: usize,
        max_values: usize,
        max_sets: usize,
    },
    TooManyExportedValues {
        key: String,
        limit: usize,
    },
    TooManyExportedCombinations {
        limit: usize,
    },

    // The samplers in the process.
    RateLowered {
        asked: Duration,
        period: Duration,
    },
    PeriodicWorkUnsampled {
        no_events: String,
    },
    WokenBySignal,
    NoHandler {
        cause: String,
    },
    NewThreadsUnlisted {
        cause: String,
    },
    ShortThreadsMissed,
    NoTimer {
        cause: String,
    },
    LocksSinceFirstScrape {
        sampled: Duration,
        idle_limit: Duration,
    },
    ItimerLostSamples {
        cause: String,
    },
    ItimerStopped {
        cause: String,
    },
    ItimerBesideTimers,

    // The heap.
    LiveTableFull,
    HeapNotShown {
        missing_bytes: u64,
        live_bytes: u64,
    },

    // From outside.
    KernelUnsampled,
    ThreadsLeftOut {
        count: u64,
    },
    Paused {
        no_events: String,
    },
    NotPaused {
        cause: String,
    },
    RateMissed {
        asked: Duration,
        period: Duration,
    },
    NoThread {
        cause: String,
    },
    ShortProcessesUnsampled {
        percent: u32,
        period: Duration,
    },
    ProgramLeftOut {
        name: String,
        cause: String,
    },
    /// A process of a recorded run could not send its samples.
    RecordingFailed {
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EarlyEnd {
    Stopped,
    Shutdown,
}
