//! What the dumps and the watch have found lately, for a scrape that must not look by itself.

use std::collections::{BTreeMap, HashMap};
use std::time::{Instant, SystemTime};

use crate::model::finding::Code;
use crate::model::{Dump, Finding, Kind};
use crate::sys::sync::Lock;

#[derive(Default)]
pub(crate) struct Vitals(Lock<Lately>);

#[derive(Clone, Default)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct Lately {
    /// The findings of the stall that is going on, and when it began.
    pub(crate) stalls: Vec<Code>,
    pub(crate) stalled_since: Option<Instant>,
    /// When a dump last had each finding.
    pub(crate) found: BTreeMap<Code, Instant>,
    /// How many dumps of each kind there were, and the time of the last.
    pub(crate) dumps: HashMap<Kind, (u64, SystemTime)>,
}

impl Vitals {
    pub(super) fn add_dump(&self, dump: &Dump, findings: &[Finding]) {
        self.add_findings(findings);
        let mut lately = self.0.lock();
        let (count, last) = lately.dumps.entry(dump.kind).or_insert((0, dump.started));
        (*count, *last) = (*count + 1, dump.started.max(*last));
    }

    pub(crate) fn add_findings(&self, findings: &[Finding]) {
        let mut lately = self.0.lock();
        // The watch knows when its stalls end, so they must not linger.
        let is_watched = |finding: &&Finding| finding.stuck_for().is_some() && lately.stalled_since.is_some();
        let codes = Vec::from_iter(findings.iter().filter(|finding| !is_watched(finding)).map(Finding::code));
        lately.found.extend(codes.into_iter().map(|code| (code, Instant::now())));
    }

    #[cfg(native)]
    pub(super) fn set_stalls(&self, stalls: Vec<Code>, since: Option<Instant>) {
        let mut lately = self.0.lock();
        lately.found.retain(|code, _| !stalls.contains(code));
        (lately.stalls, lately.stalled_since) = (stalls, since);
    }

    #[cfg(feature = "http")]
    pub(crate) fn read(&self) -> Lately {
        self.0.lock().clone()
    }
}
