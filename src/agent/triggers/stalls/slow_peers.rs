//! Telling a peer that is stuck from one that works through a burst.
//!
//! Both are silent on most of their connections, and one look cannot tell them apart. But only the second answers some
//! of the callers that have waited longest.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::collect::{Subject, peers};
use crate::model::Finding;
use crate::model::finding::Facts;
use crate::model::progress::STUCK_AFTER;

const RECOUNT_AFTER: Duration = Duration::from_secs(3);
/// Callers that time out leave too. So a peer counts as stuck anyway once it has been slow for this long.
const LONGEST_DOUBT: Duration = Duration::from_secs(60);

/// Who was waiting for a peer at one time.
pub(super) struct Callers {
    counted: Instant,
    by_descriptor: HashMap<u64, String>,
}

#[derive(Default)]
pub(super) struct SlowPeers {
    in_doubt_since: Option<Instant>,
}

/// The address of the peer that a finding is about.
pub(super) fn peer_of(finding: &Finding) -> Option<&str> {
    if let Facts::SilentPeer(facts) = &finding.facts { Some(&facts.peer.address) } else { None }
}

fn unanswered(subject: &Subject, least: Duration) -> HashMap<u64, String> {
    subject.target().live().map(|live| peers::unanswered(live, least)).unwrap_or_default()
}

impl Callers {
    pub(super) fn now(subject: &Subject) -> Self {
        Self { by_descriptor: unanswered(subject, STUCK_AFTER), counted: Instant::now() }
    }

    pub(super) fn recount_at(&self) -> Instant {
        self.counted + RECOUNT_AFTER
    }

    /// The peers of which a caller has gone on since. A descriptor that was used anew has been silent for less long.
    pub(super) fn served_by(self, subject: &Subject) -> Vec<String> {
        let still = unanswered(subject, self.counted.elapsed() + STUCK_AFTER / 2);
        let gone = self.by_descriptor.into_iter().filter(|(number, _)| !still.contains_key(number));
        gone.map(|(_, peer)| peer).collect()
    }
}

impl SlowPeers {
    /// To be told after each look whether it has found a slow peer. Returns whether that is not yet to count as a stall.
    pub(super) fn excuses(&mut self, is_any_slow: bool) -> bool {
        self.in_doubt_since = is_any_slow.then(|| self.in_doubt_since.unwrap_or_else(Instant::now));
        self.in_doubt_since.is_some_and(|since| since.elapsed() < LONGEST_DOUBT)
    }
}
