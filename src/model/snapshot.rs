//! A snapshot, as its JSON file holds it. The fields' names and order here are the file's.
//!
//! The service writes the [`Header`] and the figures, streams the state, and then writes the findings and the rest of
//! the observation. A reader passes over fields that a later version has added, and does without fields that someone
//! has removed with `jq`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::crash::Crash;
use super::{Address, RawEvidence, Symbol, ThreadState, Tid, WaitKind};

/// The value of `format`. Fields may be added within one.
pub(crate) const FORMAT: u32 = 1;

/// A whole file.
#[cfg(any(feature = "cli", feature = "http"))]
#[derive(Serialize)]
pub(crate) struct Snapshot {
    #[serde(flatten)]
    pub(crate) header: Header,
    /// Each provider's JSON, unparsed.
    pub(crate) state: BTreeMap<String, Box<serde_json::value::RawValue>>,
    /// For each provider that has no section, why.
    pub(crate) errors: BTreeMap<String, String>,
    /// What is wrong, the gravest first.
    pub(crate) findings: Vec<super::Finding>,
    #[serde(flatten)]
    pub(crate) seen: super::Observation,
    /// The top-level fields that this version does not know.
    #[serde(flatten)]
    pub(crate) added: BTreeMap<String, serde_json::Value>,
}

/// Which process a snapshot shows, when, and why.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub(crate) format: u32,
    pub(crate) service: String,
    pub(crate) pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<String>,
    pub(crate) time: String,
    pub(crate) trigger: String,
    /// Only in a crash report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) crash: Option<Crash>,
    pub(crate) labels: BTreeMap<String, String>,
}

/// To the microsecond, which prints without a tail of digits.
pub(crate) fn seconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e6
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) uptime_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cpu_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) open_fds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) throttling: Option<Throttling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) command_line: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) environment: Option<BTreeMap<String, String>>,
}

/// How the cgroup's CPU quota has held its processes back, since the cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Throttling {
    pub(crate) quota_cores: f64,
    /// The periods in which the cgroup has run at all.
    pub(crate) periods: u64,
    pub(crate) throttled_periods: u64,
    /// Summed over the cores.
    pub(crate) throttled_seconds: f64,
    pub(crate) period_seconds: f64,
    /// What sigdump's threads have taken of the quota.
    pub(crate) own_cpu_seconds: f64,
}

/// Declares a struct of numbers, and after `;` of groups of numbers. What was not measured is `None`,
/// and is left out of the file.
macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident { $($number:ident),* $(; $($group:ident: $kind:ident),*)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub(crate) struct $name {
            $(#[serde(skip_serializing_if = "Option::is_none")] pub(crate) $number: Option<u64>,)*
            $($(#[serde(skip_serializing_if = "Option::is_none")] pub(crate) $group: Option<$kind>,)*)?
        }

        impl $name {
            /// The measured numbers in order. A group's are called `group_number`.
            pub(crate) fn listed(&self) -> Vec<(String, u64)> {
                let mut all = Vec::new();
                $(all.extend(self.$number.map(|value| (stringify!($number).to_owned(), value)));)*
                $($(for (name, value) in self.$group.iter().flat_map($kind::listed) {
                    all.push((format!("{}_{name}", stringify!($group)), value));
                })*)?
                all
            }
        }
    )*};
}

figures! {
    MemoryFigures {
        rss_bytes, peak_rss_bytes, anon_bytes, file_bytes, swap_bytes, virtual_bytes;
        heap: HeapFigures, cgroup: CgroupFigures, smaps: SmapsFigures, malloc: MallocFigures,
        limit: LimitFigures
    }
    /// The limits beside the cgroup's: the machine's memory, and `ulimit -v`.
    LimitFigures { machine_bytes, virtual_bytes }
    /// The figures of our global allocator. What dumps allocate is only in the figures that begin with `dump_`.
    HeapFigures {
        live_bytes, live_objects, allocated_bytes, allocations, frees, dump_live_bytes, dump_allocated_bytes
    }
    CgroupFigures { version, usage_bytes, limit_bytes, peak_bytes, anon_bytes, file_bytes, oom_kills }
    SmapsFigures { pss_bytes, private_dirty_bytes, lazy_free_bytes, anon_huge_pages_bytes }
    /// The figures of glibc's `malloc`.
    MallocFigures { in_use_bytes, free_bytes, system_bytes }
}

impl MemoryFigures {
    /// What only this process can give back: its resident memory that is of no file, and what is swapped out.
    pub(crate) fn private_bytes(&self) -> Option<u64> {
        Some(self.anon_bytes?.saturating_add(self.swap_bytes.unwrap_or(0)))
    }

    /// What is live in Rust's heap, where our allocator counts it.
    pub(crate) fn live_bytes(&self) -> Option<u64> {
        self.heap.as_ref()?.live_bytes
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Thread {
    pub(crate) tid: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    pub(crate) state: ThreadState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cpu_seconds: Option<f64>,
    /// One of sigdump's own threads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) own: bool,
    /// The labels of the future, span or closure that the thread is in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: BTreeMap<String, String>,
    /// The system call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waits_in: Option<String>,
    /// The thread has not run for at least this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waited_seconds: Option<f64>,
    /// The thread is from a core file, which does not record how long it has waited.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) of_core: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lock: Option<WaitedLock>,
    /// The locks that name this thread as their owner. Only locks that somebody waits for are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) holds: Vec<WaitedLock>,
    /// The locks that record no owner, and of which it is among the likeliest holders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) may_hold: Vec<WaitedLock>,
    /// The thread's `lock` is known to protect no receiver or socket, so the lock's holder is not an idle worker.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lock_has_plain_data: bool,
    /// The full channel that it waits to send to, by a number that stands for the type of its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sends_to: Option<u32>,
    /// The full channels, numbered as in `sends_to`, for which the thread has a receiver in scope.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) may_receive: Vec<u32>,
    /// The thread is blocked in a job of rayon that has made a channel, so it waits for a reply and not for work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_reply: bool,
    /// The thread whose end it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) joins: Option<Tid>,
    /// The silent peer or child that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) peer: Option<Box<super::stuck::Peer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stack: Option<NamedStack>,
    /// In a raw crash report: an earlier thread that has the same stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) same_stack_as: Option<Tid>,
    #[serde(rename = "raw", skip_serializing_if = "RawEvidence::is_empty")]
    pub(crate) evidence: RawEvidence,
    /// Why it has no stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

impl Thread {
    /// Whether it runs or is ready to.
    pub(crate) fn is_running(&self) -> bool {
        self.state == ThreadState::Running
    }

    /// Whether it holds or may hold something that others wait for.
    pub(crate) fn is_holder(&self) -> bool {
        !self.holds.is_empty() || !self.may_hold.is_empty()
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.stack.iter().flat_map(NamedStack::symbols)
    }

    /// Whether the thread has waited for at least `least`. In a core file, any thread that waits may have.
    pub(crate) fn may_have_waited(&self, least: Duration) -> bool {
        self.waited() >= least || self.of_core && self.state == ThreadState::Sleeping
    }

    /// Zero where that is not known.
    pub(crate) fn waited(&self) -> Duration {
        self.waited_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WaitedLock {
    pub(crate) kind: WaitKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    /// The thread that has locked it, where the lock records that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<Tid>,
}

/// Functions, the innermost first. Stacks share their symbols, so a frame takes one word.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamedStack(pub(crate) Arc<[Arc<Symbol>]>);

impl NamedStack {
    pub(crate) fn symbols(&self) -> impl ExactSizeIterator<Item = &Symbol> + Clone {
        self.0.iter().map(Arc::as_ref)
    }
}

impl Serialize for NamedStack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.symbols())
    }
}

impl<'de> Deserialize<'de> for NamedStack {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::<Symbol>::deserialize(deserializer)?.into_iter().map(Arc::new).collect()))
    }
}
