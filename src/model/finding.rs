//! Something that is wrong with the service, as snapshots and `.meta.json` hold it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The values of `code`.
pub(crate) mod code {
    pub(crate) const DEADLOCK: &str = "deadlock";
    pub(crate) const LOCK_HELD: &str = "lock-held";
    pub(crate) const BLOCKING_IN_ASYNC: &str = "blocking-in-async";
    pub(crate) const LONG_POLL: &str = "long-poll";
    pub(crate) const TASK_PILEUP: &str = "task-pileup";
    pub(crate) const DESCRIPTORS: &str = "descriptors";
    pub(crate) const MEMORY_NEAR_LIMIT: &str = "memory-near-limit";
    pub(crate) const MEMORY_OUTSIDE_HEAP: &str = "memory-outside-heap";
    pub(crate) const CPU_THROTTLED: &str = "cpu-throttled";
    pub(crate) const CPU_SPIKE: &str = "cpu-spike";

    /// Causes come before what may only follow from them.
    pub(crate) const IN_ORDER: [&str; 10] = [
        DEADLOCK,
        LOCK_HELD,
        BLOCKING_IN_ASYNC,
        LONG_POLL,
        TASK_PILEUP,
        DESCRIPTORS,
        MEMORY_NEAR_LIMIT,
        MEMORY_OUTSIDE_HEAP,
        CPU_THROTTLED,
        CPU_SPIKE,
    ];
}

/// None of its text is escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Finding {
    pub(crate) code: Cow<'static, str>,
    /// One sentence with the function, its line and the figure. What is inferred says "may".
    pub(crate) summary: String,
    /// A few lines of what was seen.
    pub(crate) evidence: Vec<String>,
    pub(crate) advice: String,
    /// What it is about, such as a function. Two findings with one code and subject are one finding.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) subject: String,
}

impl Finding {
    /// `code: summary`.
    pub(crate) fn headline(&self) -> String {
        format!("{}: {}", self.code, self.summary)
    }

    /// The headline, and below it the evidence and the advice.
    pub(crate) fn lines(&self) -> Vec<String> {
        let evidence = self.evidence.iter().map(|line| format!("    {line}"));
        let advice = (!self.advice.is_empty()).then(|| format!("    advice: {}", self.advice));
        [self.headline()].into_iter().chain(evidence).chain(advice).collect()
    }
}
