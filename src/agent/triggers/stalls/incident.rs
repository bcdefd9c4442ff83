//! The stalls that have been logged, and the signs by which their end is noticed.

use std::time::{Duration, Instant};

use super::TRIGGER;
use crate::agent::logger;
use crate::collect::{self, Subject};
use crate::model::finding::Code;
use crate::model::progress::{Signs, Site, Standstill};
use crate::model::{Finding, Verdict, text};

/// A stall's findings may name other places as more get stuck. This many are remembered.
const MOST_KNOWN: usize = 64;

#[derive(Default)]
pub(super) struct Incident {
    /// Each with when it began at the latest.
    known: Vec<(Finding, Instant)>,
    queues: Signs,
    /// The sites that were news when a stall was found, and the fewest that have stood still there at a look since.
    /// So a site at which tasks come and go asks for a look only a few times.
    suspects: Vec<(Site, u64)>,
}

impl Incident {
    pub(super) fn is_on(&self) -> bool {
        !self.known.is_empty()
    }

    pub(super) fn has(&self, finding: &Finding) -> bool {
        self.known.iter().any(|(known, _)| known.is_same_as(finding))
    }

    pub(super) fn has_queue(&self, address: u64) -> bool {
        self.queues.of.iter().any(|queue| queue.address == address)
    }

    pub(super) fn codes(&self) -> Vec<Code> {
        self.known.iter().map(|(finding, _)| finding.code()).collect()
    }

    pub(super) fn since(&self) -> Option<Instant> {
        self.known.iter().map(|(_, since)| *since).min()
    }

    /// Whether something that was stuck has gone on.
    pub(super) fn has_changed(&mut self, still: &[Standstill], subject: &Subject) -> bool {
        let before = self.queues.of.len();
        collect::locks::look_again(subject, &mut self.queues);
        let has_moved = self.queues.of.len() < before;
        if has_moved {
            collect::tasks::keep_ages_of_queues(&self.queues, Instant::now());
        }
        has_moved || self.suspects.iter().any(|(site, count)| count_at(*site, still) < *count)
    }

    /// Takes in a look, and logs the stalls that have ended. Returns whether any has.
    pub(super) fn update(
        &mut self,
        verdict: &Verdict,
        queues: &Signs,
        news: Vec<Site>,
        still: &[Standstill],
    ) -> bool {
        let stalls = Vec::from_iter(verdict.findings.iter().filter_map(|it| Some((it, it.stuck_for()?))));
        let (now, seen) = (Instant::now(), &verdict.seen);
        let could_see =
            seen.threads.is_some() && seen.tasks.as_ref().map_or(self.queues.of.is_empty(), |it| it.complete);
        // A stall can change its kind, as when a holder comes to wait for its own waiters. So it ends only when none is left.
        let has_ended = could_see && self.is_on() && stalls.is_empty();
        if let Some(since) = self.since().filter(|_| has_ended) {
            let lasted = text::duration(Duration::from_secs(since.elapsed().as_secs()));
            logger::warn(format_args!(
                "{TRIGGER}: the stall has ended after about {lasted}; it was {}",
                self.known[0].0.headline()
            ));
            *self = Self::default();
        } else if could_see {
            self.known.retain(|(known, _)| stalls.iter().any(|(finding, _)| finding.code() == known.code()));
        }
        for (finding, stuck_for) in stalls {
            if !self.has(finding) && self.known.len() < MOST_KNOWN {
                let since = now.checked_sub(stuck_for).filter(|_| stuck_for != Duration::MAX);
                self.known.push((finding.clone(), since.unwrap_or(now)));
            }
        }
        if self.is_on() {
            let awaited = queues.of.iter().filter(|queue| !queue.is_reply);
            self.queues = Signs { of: awaited.cloned().collect(), ..Signs::default() };
            let is_known = |site: &Site| self.suspects.iter().any(|(known, _)| known == site);
            let new = Vec::from_iter(news.into_iter().filter(|site| !is_known(site)));
            self.suspects.extend(new.into_iter().map(|site| (site, u64::MAX)));
            self.suspects.iter_mut().for_each(|(site, least)| *least = count_at(*site, still).min(*least));
        }
        collect::tasks::keep_ages_of_queues(&self.queues, now.checked_sub(queues.watched).unwrap_or(now));
        has_ended
    }
}

fn count_at(site: Site, still: &[Standstill]) -> u64 {
    still.iter().find(|it| it.site == site).map_or(0, |it| it.count)
}
