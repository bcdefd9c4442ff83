//! All that was seen of a process in one look. Findings are a pure function of it.

use serde::{Deserialize, Serialize};

use super::crash::LoadedModule;
use super::keepers::Keepers;
use super::resident::Resident;
use super::snapshot::{MemoryFigures, ProcessFigures, Thread, Throttling};
use super::stuck::Silence;
use super::tasks::Tasks;
use super::trend::MemoryTrend;
use super::{Descriptors, Finding, Note, OwnCode, Panic};

/// A snapshot, a crash report, the end of a profile and a diagnosis each make one, and store it whole.
/// Any part may be missing. The fields' names here are the file's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observation {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) process: ProcessFigures,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) memory: MemoryFigures,
    /// What `SIGDUMP_OWN` names, so that a reader folds the same frames.
    #[serde(skip_serializing_if = "OwnCode::is_automatic")]
    pub(crate) own_crates: OwnCode,
    /// The observation is from a core file, and so of one moment: nothing is known of how long anything has waited.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) of_core: bool,
    /// Why threads, tasks or names are missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<Note>,
    /// The latest panics that the process has outlived, the newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) panics: Vec<Panic>,
    /// Without it, throttling is judged over the life of the cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) throttling_before: Option<EarlierThrottling>,
    /// At the end of a profile: how many cores the host's threads have used during it, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cores_used: Option<f64>,
    /// This field and the next are left out of a snapshot of a process that has little memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) keepers: Option<Keepers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resident: Option<Resident>,
    /// Only with the watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory_trend: Option<MemoryTrend>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) descriptors: Option<Descriptors>,
    /// Only for a build whose tasks cannot be read in full. Those that owe something come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) silent_peers: Vec<Silence>,
    /// The modules that the threads' stacks lie in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) modules: Vec<LoadedModule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) threads: Option<Vec<Thread>>,
    /// Left out in a program without tokio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tasks: Option<Tasks>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A reading from the start of a profile or a diagnosis.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct EarlierThrottling {
    pub(crate) reading: Throttling,
    pub(crate) seconds_earlier: f64,
}

/// The answer to `sigdump memory`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MemoryReport {
    #[serde(flatten)]
    pub(crate) figures: MemoryFigures,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keepers: Option<Keepers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) resident: Option<Resident>,
}

/// An observation, and what it shows to be wrong, the gravest first.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) findings: Vec<Finding>,
    #[serde(flatten)]
    pub(crate) seen: Observation,
}

impl Observation {
    /// The threads. Empty if they were not listed.
    pub(crate) fn threads(&self) -> &[Thread] {
        self.threads.as_deref().unwrap_or_default()
    }

    /// Whether something could not be read, so that a fault may have gone unseen. A note says what.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn is_partial(&self) -> bool {
        let hides_waits = |tasks: &Tasks| !tasks.complete || tasks.lacks_types();
        !self.notes.is_empty() || self.tasks.as_ref().is_some_and(hides_waits)
    }
}

/// Two are the same if they are stored the same.
#[cfg(any(test, sigdump_fuzz))]
impl PartialEq for Observation {
    fn eq(&self, other: &Self) -> bool {
        serde_json::to_value(self).ok() == serde_json::to_value(other).ok()
    }
}
