//! When the watch for stalls takes a whole look.
//!
//! Every service has idle threads and tasks. Once a look has found no fault with the waiters at a site, they cause no
//! further look until their number has more than doubled. So a healthy service gets a few looks at first, and then
//! hardly any.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::model::progress::{SignsOf, Site, Standstill};

/// Without news, the time between two looks is this many times the cost of one.
const REST: u32 = 4000;
/// With news, this many looks may follow each other without a pause.
const BURST: u32 = 20;
/// Further ones are this many times their cost apart.
const REST_WITH_NEWS: u32 = 100;
const MOST_REMEMBERED: usize = 1 << 14;

pub(super) struct Suspicion {
    /// How many stood still at each site, at most, when looks found nothing new there.
    settled: HashMap<Site, u64>,
    /// The addresses of queues that stood still without a fault, such as a mutex round a shared receiver.
    harmless: HashSet<u64>,
    /// News that no look has settled yet.
    is_pending: bool,
    last_look: Instant,
    last_cost: Duration,
    /// When the looks so far will have had their rest.
    paid_until: Instant,
}

impl Suspicion {
    pub(super) fn new() -> Self {
        let (now, (settled, harmless)) = (Instant::now(), Default::default());
        Self {
            settled,
            harmless,
            is_pending: false,
            last_look: now,
            last_cost: Duration::ZERO,
            paid_until: now,
        }
    }

    pub(super) fn is_harmless(&self, queue: u64) -> bool {
        self.harmless.contains(&queue)
    }

    pub(super) fn news_among(&self, still: &[Standstill]) -> Vec<Site> {
        let is_news = |it: &&Standstill| it.count > self.settled.get(&it.site).map_or(0, |count| 2 * count);
        still.iter().filter(is_news).map(|it| it.site).collect()
    }

    pub(super) fn is_news(&self, still: &[Standstill]) -> bool {
        self.is_pending || !self.news_among(still).is_empty()
    }

    pub(super) fn is_time_to_look(&self, is_news: bool, is_stalled: bool, still: &[Standstill]) -> bool {
        if is_news {
            return self.paid_until <= Instant::now() + self.last_cost * REST_WITH_NEWS * BURST;
        }
        let may_have_changed = is_stalled || still.iter().any(|it| it.latest > self.last_look);
        may_have_changed && self.last_look.elapsed() > self.last_cost * REST
    }

    /// Keeps the present news for a later sweep.
    pub(super) fn put_off(&mut self) {
        self.is_pending = true;
    }

    /// For a look that has just ended.
    pub(super) fn pay(&mut self, cost: Duration) {
        // A look that was refused has cost nothing, and must not be tried again at every sweep for good.
        (self.last_look, self.last_cost) = (Instant::now(), cost.max(Duration::from_millis(20)));
        self.paid_until = self.paid_until.max(self.last_look) + self.last_cost * REST_WITH_NEWS;
    }

    /// After a look. Once a stall has ended, its sites are news again if it comes back.
    pub(super) fn settle(&mut self, still: &[Standstill], has_stall_ended: bool, harmless: &[SignsOf]) {
        if has_stall_ended || self.settled.len() + self.harmless.len() > MOST_REMEMBERED {
            (self.settled, self.harmless) = Default::default();
        }
        for Standstill { site, count, .. } in still {
            self.settled.entry(*site).and_modify(|most| *most = (*most).max(*count)).or_insert(*count);
        }
        self.harmless.extend(harmless.iter().filter(|queue| !queue.is_reply).map(|queue| queue.address));
        self.is_pending = false;
    }

    /// The numbers of the tasks' sites last only as long as one lookout.
    pub(super) fn forget_tasks(&mut self) {
        self.settled.retain(|site, _| matches!(site, Site::Threads(_)));
    }
}
