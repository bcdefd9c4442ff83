//! The facts of the findings about descriptors and CPU.

use std::time::{Duration, SystemTime};

use crate::model::{Descriptors, Labels, Symbol};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ManyDescriptors {
    pub(crate) descriptors: Descriptors,
    pub(crate) is_near_limit: bool,
    /// The index of the group that the finding is about.
    pub(crate) main: Option<usize>,
    /// No healthy service keeps this many descriptors of that group.
    pub(crate) looks_leaked: bool,
}

/// The function with the largest share of a profile of what has run short.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hottest {
    /// The function, with its line.
    pub(crate) function: String,
    pub(crate) amount: u64,
    pub(crate) total: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CpuThrottled {
    pub(crate) quota_cores: f64,
    pub(crate) periods: u64,
    pub(crate) throttled_periods: u64,
    /// Summed over the cores.
    pub(crate) held_back: Duration,
    /// The time that the figures are of. `None` if that is the life of the cgroup.
    pub(crate) watched: Option<Duration>,
    pub(crate) hottest: Option<Hottest>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CpuSpike {
    /// The function, at its hottest line.
    pub(crate) symbol: Option<Symbol>,
    pub(crate) start: SystemTime,
    pub(crate) end: SystemTime,
    /// What the whole process used during the spike, and in the rest of the profile.
    pub(crate) cores: f64,
    pub(crate) usual_cores: f64,
    /// What the function used during the spike.
    pub(crate) cpu: Duration,
    /// The labels that most of the function's time had.
    pub(crate) labels: Labels,
}

/// Both figures are averages over the time that was watched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CpuStarved {
    /// How many threads were ready to run and had no core, and how many had one.
    pub(crate) ready_threads: f64,
    pub(crate) running_threads: f64,
    pub(crate) watched: Duration,
    pub(crate) hottest: Option<Hottest>,
}
