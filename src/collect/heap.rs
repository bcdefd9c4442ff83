//! Turning allocation sampling on and off, and collecting its samples into profiles.
//!
//! `probe::alloc` says why this is safe beside the allocator hook.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::collect::Sampler;
use crate::model::error::{Error, Result};
use crate::model::note::SamplingNote;
use crate::model::order::Order;
use crate::model::{Actor, Budget, Capture, Event, EventKind, Frame, Labels, Mode, Weight};
use crate::probe::alloc::hook::{
    self, INTERVAL, RECORDERS, Recorder, TIMED_WINDOWS, WANTS_ROOM, WANTS_TABLES,
};
use crate::probe::alloc::{counters, live, sites};
use crate::probe::own_stack::OwnWalker;
use crate::sys::fork::PerProcess;
use crate::sys::process;
use crate::sys::sync::Lock;
use crate::target::{Interval, this_process};
use crate::unwind::{MAX_WORDS, Modules};

/// For the stacks of the live sites: some 10,000 stacks.
const MAX_STACK_BYTES: usize = 7 << 20;
/// What a site takes beside its frames.
const SITE_BYTES: usize = 128;

static COLLECTOR: PerProcess<Lock<Collector>> = PerProcess::new();

#[derive(Default)]
struct Collector {
    /// The stack of each site that had a live block when the logs were last emptied, by id.
    sites: HashMap<u64, SiteStack>,
    /// A site has been left out for lack of room.
    has_overflowed: bool,
    /// The `alloc` recordings that are running.
    windows: Vec<Weak<Lock<Capture>>>,
}

struct SiteStack {
    labels: Labels,
    frames: Arc<[Frame]>,
}

impl SiteStack {
    fn marker(frame: Frame) -> Self {
        Self { labels: Labels::default(), frames: Arc::new([frame]) }
    }

    /// Adds the site to `capture`. `times` says when its bytes were allocated, as far as that is known.
    fn add_to(&self, capture: &mut Capture, mut weight: Weight, times: &[(sites::When, u64)]) {
        let event =
            Event::anonymous(SystemTime::now(), EventKind::Allocation, Arc::clone(&self.frames), weight);
        let event = Event { labels: self.labels.clone(), ..event };
        for (when, amount) in if capture.keeps_time() { times } else { &[] } {
            let (time, actor) = (UNIX_EPOCH + when.time, Actor::Thread(when.tid));
            capture.add(&Event {
                time,
                actor,
                weight: Weight { amount: *amount, ..Weight::default() },
                ..event.clone()
            });
            weight.amount = weight.amount.saturating_sub(*amount);
        }
        let lasted = event.time.duration_since(capture.started).unwrap_or_default();
        capture.add(&Event { lasted, weight, ..event });
    }
}

/// Samples an allocation for every `interval` bytes from now on, if our allocator is in use.
pub(crate) fn start(interval: u64) -> io::Result<()> {
    if counters::live_bytes().is_some() {
        live::prepare()?;
        let modules = Modules::of(&*this_process());
        let recorder = |place| {
            let sites = sites::Log::new()?;
            Ok(Recorder { walker: OwnWalker::new(&modules, place)?, stack: [0; MAX_WORDS], sites })
        };
        RECORDERS.fill((0..(2 * process::cores()).clamp(4, 16)).map(recorder).collect::<io::Result<_>>()?);
        INTERVAL.store(interval, Relaxed);
        counters::make_all_due();
    }
    Ok(())
}

/// Blocks that were sampled are still followed until they are freed.
pub(crate) fn stop() {
    if INTERVAL.swap(0, Relaxed) != 0 {
        COLLECTOR.get().lock().collect();
        RECORDERS.fill(Vec::new());
    }
}

/// Makes room in the logs, or new unwind tables, if the hook has asked for that.
pub(crate) fn refresh_if_asked() {
    let [room, tables] = [&WANTS_ROOM, &WANTS_TABLES].map(|request| request.swap(false, SeqCst));
    if (room || tables) && INTERVAL.load(Relaxed) != 0 {
        let (now, mut is_stale) = (this_process().code().generation(), false);
        RECORDERS.for_each(|recorder| is_stale |= recorder.walker.modules.generation() != now);
        // To empty the logs for generated code would make its sites new, and have them ask again.
        if room || is_stale {
            COLLECTOR.get().lock().collect();
        }
    }
}

/// What each site holds now, the largest first.
fn live_by_site() -> Vec<(u64, Weight)> {
    let mut sites: HashMap<u64, Weight> = HashMap::new();
    live::blocks().for_each(|(site, weight)| sites.entry(site).or_default().add(weight));
    let mut sites = Vec::from_iter(sites);
    sites.order_by_key(|(_, weight)| Reverse(weight.amount));
    sites
}

impl Collector {
    fn collect(&mut self) {
        self.empty_logs(&[]);
        self.drop_dead_sites();
    }

    /// Takes in what the hook has logged, and gives it the modules of now. Keeps the stacks of the
    /// sites that are live, or that were in `earlier`.
    fn empty_logs(&mut self, earlier: &[(u64, Weight)]) {
        self.windows.retain(|window| window.strong_count() > 0);
        let (target, mut latest) = (this_process(), None);
        RECORDERS.for_each(|recorder| {
            let now = latest.as_ref().unwrap_or(&recorder.walker.modules).refreshed(&*target);
            let before = std::mem::replace(&mut recorder.walker.modules, Arc::clone(latest.insert(now)));
            // A log that is never used stays untouched, and so takes no memory.
            if recorder.sites.is_empty() {
                return;
            }
            let interval = Interval::new(&before, &recorder.walker.modules);
            let wanted: HashSet<u64> =
                live::blocks().chain(earlier.iter().copied()).map(|(site, _)| site).collect();
            let was_full = !recorder.sites.has_room();
            for site in recorder.sites.drain() {
                let is_wanted = wanted.contains(&site.id);
                if is_wanted || !self.windows.is_empty() {
                    let frames = site.stack.iter().map(|address| interval.frame(*address)).collect();
                    let stack = SiteStack { labels: site.labels.labels().on_thread(site.thread), frames };
                    self.add_to_windows(&stack, site.allocated, &Vec::from_iter(site.times()));
                    self.sites.extend(is_wanted.then_some((site.id, stack)));
                }
            }
            let overflow = std::mem::take(&mut recorder.sites.overflow);
            self.has_overflowed |= overflow.amount > 0;
            self.add_to_windows(&SiteStack::marker(Frame::OVERFLOW), overflow, &[]);
            // Gives the pages back after a burst, which may have filled every log.
            if was_full && let Ok(untouched) = sites::Log::new() {
                recorder.sites = untouched;
            }
        });
        self.add_to_windows(&SiteStack::marker(Frame::UNSAMPLED), hook::take_missed(), &[]);
    }

    fn add_to_windows(&self, stack: &SiteStack, weight: Weight, times: &[(sites::When, u64)]) {
        for window in self.windows.iter().filter(|_| weight.amount > 0).filter_map(Weak::upgrade) {
            let mut window = window.lock();
            stack.add_to(&mut window, weight, times);
            // Thinning keeps room for a stack that comes late and allocates much.
            let room = window.max_bytes;
            if window.bytes() > room / 4 * 3 {
                window.thin(room / 2);
            }
        }
    }

    /// Drops the sites that have no live block. If too many sites remain, the smallest are dropped too.
    fn drop_dead_sites(&mut self) {
        let (mut known, mut bytes) = (std::mem::take(&mut self.sites), 0);
        for (id, stack) in live_by_site().iter().filter_map(|(id, _)| known.remove_entry(id)) {
            bytes += SITE_BYTES + size_of_val(&*stack.frames) + size_of_val(stack.labels.iter().as_slice());
            if bytes > MAX_STACK_BYTES {
                self.has_overflowed = true;
                break;
            }
            self.sites.insert(id, stack);
        }
    }

    fn live(&mut self, max_bytes: usize) -> Capture {
        // The live blocks are read before the log of sites, so the site of each block is in the log by the time it is
        // needed.
        let live = live_by_site();
        self.empty_logs(&live);
        let mut capture = Capture::new(Mode::Heap, INTERVAL.load(Relaxed), SystemTime::now());
        capture.max_bytes = max_bytes;
        for (id, weight) in live {
            // Without an overflow, an unknown site is one that only the parent of a fork has seen.
            let is_overflow = self.has_overflowed && id != sites::UNSAMPLED;
            match self.sites.get(&id) {
                Some(stack) => stack.add_to(&mut capture, weight, &[]),
                None if is_overflow => capture.add_marker(Frame::OVERFLOW, EventKind::Allocation, weight),
                None => capture.add_marker(Frame::UNSAMPLED, EventKind::Allocation, weight),
            }
        }
        self.drop_dead_sites();
        account_for_the_rest(&mut capture);
        capture
    }
}

/// A recording in `alloc` or `heap` mode.
pub(crate) struct HeapSampler {
    since: Instant,
    /// In `alloc` mode, what the collector has added since then.
    allocated: Option<Arc<Lock<Capture>>>,
    keeps_time: bool,
    max_bytes: usize,
}

impl HeapSampler {
    pub(crate) fn start(mode: Mode, keeps_time: bool) -> Result<Self> {
        let interval @ 1.. = INTERVAL.load(Relaxed) else {
            return Err(Error::NotRunning("allocations are not being sampled"));
        };
        let keeps_time = keeps_time && mode == Mode::Alloc;
        TIMED_WINDOWS.fetch_add(keeps_time.into(), Relaxed);
        let allocated = (mode == Mode::Alloc).then(|| {
            let mut collector = COLLECTOR.get().lock();
            collector.collect();
            let allocated =
                Arc::new(Lock::new(Capture::new(mode, interval, SystemTime::now()).keeping_time(keeps_time)));
            collector.windows.push(Arc::downgrade(&allocated));
            allocated
        });
        Ok(Self { since: Instant::now(), allocated, keeps_time, max_bytes: Budget::of(None).stacks() })
    }
}

impl Drop for HeapSampler {
    fn drop(&mut self) {
        TIMED_WINDOWS.fetch_sub(self.keeps_time.into(), Relaxed);
    }
}

impl Sampler for HeapSampler {
    fn limit(&mut self, bytes: usize) {
        self.max_bytes = bytes;
        self.allocated.iter().for_each(|allocated| allocated.lock().max_bytes = bytes);
    }

    fn take(&mut self) -> Capture {
        let mut collector = COLLECTOR.get().lock();
        let Some(allocated) = &self.allocated else { return collector.live(self.max_bytes) };
        collector.collect();
        let since = std::mem::replace(&mut self.since, Instant::now());
        allocated.lock().restart(self.since - since, SystemTime::now())
    }
}

/// Compares a heap profile with the exact count of live bytes.
fn account_for_the_rest(capture: &mut Capture) {
    let exact = counters::live_bytes().unwrap_or(0);
    let amount = exact.saturating_sub(capture.amount()).min(live::LEFT_OUT.load(Relaxed));
    if amount > 0 {
        capture.add_marker(Frame::OVERFLOW, EventKind::Allocation, Weight { amount, ..Weight::default() });
        capture.notes.insert(SamplingNote::LiveTableFull.into());
    }
    let missing = exact.saturating_sub(capture.amount());
    if missing > exact / 4 && missing > 20 * capture.period {
        capture.notes.insert(SamplingNote::HeapNotShown { missing_bytes: missing, live_bytes: exact }.into());
    }
}

#[cfg(test)]
mod tests;
