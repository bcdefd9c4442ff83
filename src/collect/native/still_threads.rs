//! The threads' side of the watch for stalls: where threads of this process have not run for a while.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::waiting_thread::{self, Look};
use crate::model::Tid;
use crate::model::progress::{Site, Standstill};
use crate::sys::pace;
use crate::target::this_process;
use crate::unwind::WaitingWalker;

#[derive(Default)]
pub(crate) struct StillThreads(HashMap<Tid, Seen>);

#[derive(Clone, Copy)]
struct Seen {
    clock: Duration,
    since: Instant,
    /// Where the thread waits. Its stack is read once, when it has stood still for long enough.
    site: Option<Site>,
}

impl StillThreads {
    /// The sites of the threads that have not run for `least`.
    pub(crate) fn sweep(&mut self, least: Duration) -> Vec<Standstill> {
        let (target, now, before) = (this_process(), Instant::now(), std::mem::take(&mut self.0));
        let (mut walker, mut by_site) = (None, HashMap::<Site, Standstill>::default());
        for tid in target.threads().unwrap_or_default().into_iter().filter(|tid| !target.is_ours(*tid)) {
            pace::rest();
            let Some(clock) = target.cpu_time(tid) else { continue };
            let unchanged = before.get(&tid).copied().filter(|seen| seen.clock == clock);
            let mut seen = unchanged.unwrap_or(Seen { clock, since: now, site: None });
            if seen.site.is_none() && unchanged.is_some() && now - seen.since >= least {
                let walker = walker.get_or_insert_with(|| WaitingWalker::new(target.clone()));
                if let Look::Waiting(_, frames) = waiting_thread::look(&*target, walker, tid, clock) {
                    seen.site = Some(Site::Threads(foldhash::fast::FixedState::default().hash_one(frames)));
                }
            }
            if let Some(site) = seen.site {
                let all = by_site.entry(site).or_insert(Standstill { site, count: 0, latest: seen.since });
                (all.count, all.latest) = (all.count + 1, all.latest.max(seen.since + least));
            }
            self.0.insert(tid, seen);
        }
        by_site.into_values().collect()
    }
}
