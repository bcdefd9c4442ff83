//! What is kept from one scrape to the next: names, and the counters that only go up.
//!
//! A thread starts with the first scrape. When none has come for a while it ends, and with it the
//! sampling of locks and the memory of names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::settings::Settings;
use crate::agent::{Namer, Pace, Session};
use crate::model::error::{Context, Error, Result};
use crate::model::{Capture, Event, Mode, Weight};
use crate::serve::exported_labels::ExportedLabels;
use crate::sys::sync::{Lock, Watched};
use crate::sys::thread::{self, Worker};

/// Longer than the interval of any usual scraper.
pub(super) const IDLE: Duration = Duration::from_secs(180);
/// Waits add up over minutes, so a low rate will do.
const PACE: Pace = Pace::Continuous(19);
/// For the stacks of allocations until the first scrape, which in most programs never comes.
const UNSCRAPED_BYTES: usize = 512 << 10;

pub(super) struct ScrapeTotals {
    /// For all kinds of scrape together.
    pub(super) labels: ExportedLabels,
    idle: Duration,
    allocations: Lock<Total>,
    locks: Lock<Total>,
    scrapes: Watched<Scrapes>,
}

#[derive(Default)]
struct Scrapes {
    namer: Arc<Namer>,
    /// When the last scrape came, and, while locks are sampled, when the last scrape of locks came.
    last: Option<Instant>,
    last_for_locks: Option<Instant>,
    thread: Option<Worker<()>>,
    stopped: bool,
}

#[derive(Default)]
struct Total {
    session: Option<Session>,
    sum: Option<Capture>,
}

impl Total {
    /// Adds what the session has sampled since the last call.
    fn catch_up(&mut self, labels: &ExportedLabels) {
        match (self.session.as_mut().map(|session| labels.bound(session.take())), &mut self.sum) {
            (Some(new), Some(sum)) => {
                // Notes hold figures, and would pile up.
                sum.notes.clear();
                add_to_total(sum, &new);
            }
            (new @ Some(_), sum) => *sum = new,
            (None, _) => {}
        }
    }
}

/// A total can never drop a stack. So that it does not go blind once it is full of rare ones, its
/// last quarter is kept for stacks that make up a hundredth of what comes between two scrapes.
fn add_to_total(sum: &mut Capture, new: &Capture) {
    let (room, large) = (sum.max_bytes, new.amount() / 100);
    for event in new.events().filter(|event| event.weight.seen >= 10 && event.weight.amount >= large) {
        sum.add(&Event { weight: Weight::default(), ..event });
    }
    sum.max_bytes = room / 4 * 3;
    sum.append(new);
    sum.max_bytes = room;
}

impl ScrapeTotals {
    pub(super) fn new(settings: &Settings, idle: Duration) -> Arc<Self> {
        // If it cannot start, a scrape tries again and says why.
        let mut session = Session::start(settings, Mode::Alloc, PACE).ok();
        session.iter_mut().for_each(|session| session.limit(UNSCRAPED_BYTES));
        let allocations = Total { session, sum: None };
        Arc::new(Self {
            labels: ExportedLabels::new(&settings.export_labels, true, str::to_owned),
            idle,
            allocations: Lock::new(allocations),
            locks: Lock::default(),
            scrapes: Watched::default(),
        })
    }

    /// The namer that scrapes share.
    pub(super) fn namer(self: &Arc<Self>) -> Result<Arc<Namer>> {
        let mut scrapes = self.scrapes.lock();
        self.note_scrape(&mut scrapes)?;
        Ok(Arc::clone(&scrapes.namer))
    }

    /// All that was sampled so far in `alloc` or `lock` mode.
    pub(super) fn read(self: &Arc<Self>, settings: &Settings, mode: Mode) -> Result<Capture> {
        let mut total = if mode == Mode::Lock { self.locks.lock() } else { self.allocations.lock() };
        self.scrapes.update(|scrapes| {
            scrapes.last_for_locks = scrapes.last_for_locks.max((mode == Mode::Lock).then(Instant::now));
            self.note_scrape(scrapes)
        })?;
        if total.session.is_none() {
            total.session = Some(Session::start(settings, mode, PACE)?);
        }
        if total.sum.is_none() {
            total.session.iter_mut().for_each(|session| session.limit(usize::MAX));
        }
        total.catch_up(&self.labels);
        total.sum.clone().ok_or(Error::NotRunning("it was shut down"))
    }

    fn note_scrape(self: &Arc<Self>, scrapes: &mut Scrapes) -> Result<()> {
        if scrapes.stopped {
            return Err(Error::NotRunning("it was shut down"));
        }
        scrapes.last = Some(Instant::now());
        if scrapes.thread.is_none() {
            let totals = Arc::clone(self);
            scrapes.thread =
                Some(thread::spawn("scrape", move || totals.expire()).context("start a thread")?);
        }
        Ok(())
    }

    /// Lets go of what no scrape has used for a while, and returns when nothing is left.
    fn expire(&self) {
        loop {
            let mut locks = self.locks.lock();
            let mut scrapes = self.scrapes.lock();
            let stopped = scrapes.stopped;
            let is_over = |last: &mut Instant| stopped || last.elapsed() >= self.idle;
            if scrapes.last_for_locks.take_if(is_over).is_some() {
                locks.catch_up(&self.labels);
                locks.session = None;
            }
            scrapes.last.take_if(is_over);
            let Some(oldest) = scrapes.last_for_locks.or(scrapes.last) else {
                (scrapes.thread, scrapes.namer) = (None, Arc::default());
                return;
            };
            drop((locks, scrapes));
            drop(self.scrapes.wait(Some(oldest + self.idle), |scrapes| scrapes.stopped));
        }
    }

    pub(super) fn stop(&self, deadline: Instant) {
        let thread = self.scrapes.update(|scrapes| {
            scrapes.stopped = true;
            scrapes.thread.take()
        });
        thread.and_then(|thread| thread.join(Some(deadline)));
    }
}

#[cfg(all(test, native))]
mod tests {
    use super::*;

    #[test]
    fn without_scrapes_sampling_stops_and_the_counters_stay() {
        let (idle, settings) = (Duration::from_millis(100), Settings::default());
        let totals = ScrapeTotals::new(&settings, idle);
        let sampled = || totals.read(&settings, Mode::Lock).map(|capture| capture.duration);
        let first = sampled().unwrap();
        let deadline = Instant::now() + Duration::from_secs(90);
        while totals.scrapes.lock().thread.is_some() {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(totals.locks.lock().session.is_none());
        let kept = totals.locks.lock().sum.as_ref().unwrap().duration;
        assert!(first < kept && kept <= sampled().unwrap());
        totals.stop(deadline);
        assert!(totals.locks.lock().session.is_none() && sampled().is_err());
    }
}
