//! What is kept from one scrape to the next: parsed symbols, and the counters that only go up.
//!
//! Symbols are tied to a thread, so scrapes hand their last step to that thread as a job. It starts
//! with the first job. When none has come for a while it ends, and its memory and sampling with it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::reply::{Outcome, Refusal};
use crate::collect::{Options, Recording};
use crate::model::capture::{Counts, Samples};
use crate::model::error::{Context, Result};
use crate::model::profile::Profile;
use crate::model::{Mode, text};
use crate::symbols::Resolver;
use crate::sys::sync::{Lock, Watched};
use crate::sys::thread::{self, Worker};

/// Longer than the interval of any usual scraper.
pub(super) const IDLE: Duration = Duration::from_secs(180);
const PATIENCE: Duration = Duration::from_secs(60);
/// More than can be waited for at once, so only a thread that is stuck lets them pile up.
const MAX_JOBS: usize = 32;
/// Waits add up over minutes, so a low rate will do.
const LOCK_FREQUENCY: u32 = 19;

type Job = Box<dyn FnOnce(&mut Resolver, &mut Totals) + Send>;

pub(super) struct Keeper {
    idle: Duration,
    queue: Watched<Queue>,
    totals: Lock<Totals>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    thread: Option<Worker<()>>,
    stopped: bool,
}

pub(super) struct Totals {
    options: Options,
    allocations: Total,
    locks: Total,
    /// When `locks` was last read, while it is sampling.
    locks_read: Option<Instant>,
}

#[derive(Default)]
struct Total {
    recording: Option<Recording>,
    sum: Option<Samples>,
}

impl Total {
    fn read(&mut self, mode: Mode, options: Options) -> Result<&Samples> {
        let recording = self.recording.take().map_or_else(|| Recording::start(mode, options), Ok)?;
        let new = self.recording.insert(recording).take();
        let sum = match self.sum.take() {
            Some(mut sum) => {
                // Notes hold figures, and would pile up.
                sum.notes.clear();
                sum.append(&new);
                sum
            }
            None => new,
        };
        Ok(self.sum.insert(sum))
    }
}

impl Totals {
    /// All that was sampled so far in `alloc` or `lock` mode.
    pub(super) fn read(&mut self, mode: Mode) -> Result<&Samples> {
        if mode == Mode::Alloc {
            return self.allocations.read(mode, self.options);
        }
        self.locks_read = Some(Instant::now());
        self.locks.read(mode, self.options)
    }

    /// Stops sampling locks if nobody has asked for `idle`. Otherwise returns when that will be.
    fn rest(&mut self, idle: Duration) -> Option<Instant> {
        if self.locks_read.take_if(|read| read.elapsed() >= idle).is_some() && self.locks.recording.is_some()
        {
            // A recording that runs cannot fail.
            drop(self.locks.read(Mode::Lock, self.options));
            self.locks.recording = None;
        }
        self.locks_read.map(|read| read + idle)
    }
}

pub(super) fn name(samples: &Samples, resolver: &mut Resolver) -> (Profile, Counts) {
    samples.to_profile_with(resolver.resolve(samples.frames()))
}

impl Keeper {
    pub(super) fn new(sampling: Options, idle: Duration) -> Arc<Self> {
        let options =
            Options { frequency: sampling.frequency.min(LOCK_FREQUENCY), continuous: true, ..sampling };
        // This one costs nothing to keep. If it cannot start, a scrape tries again and says why.
        let allocations = Total { recording: Recording::start(Mode::Alloc, options).ok(), sum: None };
        let totals = Lock::new(Totals { options, allocations, locks: Total::default(), locks_read: None });
        Arc::new(Self { idle, queue: Watched::default(), totals })
    }

    /// Runs `job` on the keeper's thread, and waits for it.
    pub(super) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut Resolver, &mut Totals) -> Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let too_slow =
            || Refusal::overloaded(format!("reading symbols took over {}", text::duration(PATIENCE)));
        let (answer, answered) = mpsc::channel();
        self.queue.update(|queue| {
            if queue.stopped || queue.jobs.len() >= MAX_JOBS {
                return Err(if queue.stopped { Refusal::shut_down() } else { too_slow() });
            }
            if queue.thread.is_none() {
                let keeper = Arc::clone(self);
                queue.thread =
                    Some(thread::spawn("scrape", move || keeper.serve()).context("start a thread")?);
            }
            queue.jobs.push_back(Box::new(move |resolver, totals| drop(answer.send(job(resolver, totals)))));
            Ok(())
        })?;
        match answered.recv_timeout(PATIENCE) {
            Ok(outcome) => Ok(outcome?),
            Err(mpsc::RecvTimeoutError::Timeout) => Err(too_slow()),
            Err(_) if self.queue.lock().stopped => Err(Refusal::shut_down()),
            Err(_) => Err(Refusal::internal("reading symbols failed")),
        }
    }

    fn serve(&self) {
        let (mut resolver, mut end) = (Resolver::new(), Instant::now() + self.idle);
        loop {
            let wake = self.totals.lock().rest(self.idle).map_or(end, |rest| rest.min(end));
            let mut queue = self.queue.wait(Some(wake), |queue| !queue.jobs.is_empty() || queue.stopped);
            if let Some(job) = queue.jobs.pop_front() {
                drop(queue);
                if catch_unwind(AssertUnwindSafe(|| job(&mut resolver, &mut self.totals.lock()))).is_err() {
                    resolver = Resolver::new();
                }
                end = Instant::now() + self.idle;
            } else if queue.stopped || Instant::now() >= end {
                queue.thread = None;
                drop(queue);
                self.totals.lock().rest(Duration::ZERO);
                return;
            }
        }
    }

    pub(super) fn stop(&self, deadline: Instant) {
        let thread = self.queue.update(|queue| {
            queue.stopped = true;
            queue.jobs.clear();
            queue.thread.take()
        });
        thread.and_then(|thread| thread.join(Some(deadline)));
    }
}

#[cfg(all(test, native))]
mod tests {
    use super::*;

    #[test]
    fn an_idle_keeper_stops_sampling_and_keeps_its_counters() {
        let idle = Duration::from_millis(100);
        let keeper = Keeper::new(crate::agent::settings::Settings::default().sampling, idle);
        let sampled = || keeper.run(|_, totals| Ok(totals.read(Mode::Lock)?.duration)).ok().unwrap();
        sampled();
        let deadline = Instant::now() + Duration::from_secs(90);
        while keeper.queue.lock().thread.is_some() || keeper.totals.lock().locks.recording.is_some() {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(sampled() >= idle);
        keeper.stop(deadline);
        assert!(keeper.totals.lock().locks.recording.is_none());
        assert!(keeper.run(|_, _| Ok(())).is_err());
    }
}
