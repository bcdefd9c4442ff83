//! Turning allocation sampling on and off, and reading its tables as profiles.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use crate::collect::Sampler;
use crate::model::error::{Error, Result};
use crate::model::{Budget, Event, EventKind, Labels};
use crate::model::{Capture, Weight};
use crate::model::{Frame, Mode, text};
use crate::probe::alloc::hook::{INTERVAL, WALKERS, WANTS_TABLES};
use crate::probe::alloc::{counters, live, sites};
use crate::probe::own_stack::OwnWalker;
use crate::sys::fork::PerProcess;
use crate::sys::process;
use crate::sys::sync::Lock;
use crate::target::{Interval, this_process};
use crate::unwind::{MAX_WORDS, Modules};

/// The modules that the sites' addresses refer to.
static MODULES: PerProcess<Lock<Option<Arc<Modules>>>> = PerProcess::new();

/// Samples an allocation for every `interval` bytes from now on, if our allocator is in use.
pub(crate) fn start(interval: u64) -> io::Result<()> {
    if counters::stats().is_some() {
        let modules = refresh();
        let walker = |place| Ok((OwnWalker::new(&modules, place)?, [0; MAX_WORDS]));
        WALKERS.fill((0..(2 * process::cores()).clamp(4, 16)).map(walker).collect::<io::Result<_>>()?);
        INTERVAL.store(interval, Relaxed);
        counters::make_all_due();
    }
    Ok(())
}

/// Blocks that were sampled are still followed until they are freed.
pub(crate) fn stop() {
    INTERVAL.store(0, Relaxed);
    WALKERS.fill(Vec::new());
}

/// Makes new unwind tables if the hook has asked for them.
pub(crate) fn refresh_if_asked() {
    if WANTS_TABLES.load(Relaxed) && INTERVAL.load(Relaxed) != 0 {
        refresh();
    }
}

fn refresh() -> Arc<Modules> {
    let mut known = MODULES.get().lock();
    let target = this_process();
    let now = known.as_ref().map_or_else(|| Modules::of(&*target), |known| known.refreshed(&*target));
    if let Some(before) = known.replace(Arc::clone(&now)).filter(|before| !Arc::ptr_eq(before, &now)) {
        let interval = Interval::new(&before, &now);
        sites::retire(|address| interval.still_holds(address));
        WALKERS.for_each(|(walker, _)| walker.modules = Arc::clone(&now));
        // Generated code is in no module ever, and must not wake us again and again.
        WANTS_TABLES.store(false, Relaxed);
    }
    now
}

/// A recording in `alloc` or `heap` mode.
pub(crate) struct Window {
    mode: Mode,
    since: (Instant, SystemTime),
    /// What each site had allocated when the window began.
    before: Vec<Weight>,
    max_bytes: usize,
}

impl Window {
    pub(crate) fn start(mode: Mode) -> Result<Self> {
        if INTERVAL.load(Relaxed) == 0 {
            return Err(Error::NotRunning("allocations are not being sampled"));
        }
        let before = if mode == Mode::Alloc { sites::weights(false) } else { Vec::new() };
        Ok(Self {
            mode,
            since: (Instant::now(), SystemTime::now()),
            before,
            max_bytes: Budget::of(None).stacks(),
        })
    }
}

impl Sampler for Window {
    fn limit(&mut self, bytes: usize) {
        self.max_bytes = bytes;
    }

    fn take(&mut self) -> Capture {
        let weights = sites::weights(self.mode == Mode::Heap);
        let modules = refresh();
        let interval = Interval::new(&modules, &modules);
        let mut capture = Capture::new(self.mode, INTERVAL.load(Relaxed), SystemTime::now());
        capture.max_bytes = self.max_bytes;
        for (number, now) in weights.iter().enumerate() {
            let before = self.before.get(number).copied().unwrap_or_default();
            let weight = Weight {
                seen: now.seen.wrapping_sub(before.seen),
                count: now.count - before.count,
                amount: now.amount.wrapping_sub(before.amount),
            };
            match number as u32 {
                _ if weight.amount == 0 => {}
                sites::OVERFLOW => capture.add_marker(Frame::OVERFLOW, EventKind::Allocation, weight),
                sites::UNSAMPLED => capture.add_marker(Frame::UNSAMPLED, EventKind::Allocation, weight),
                _ => {
                    let (thread, addresses) = sites::read(number);
                    let stack = addresses.map(|address| interval.frame(address)).collect();
                    let event = Event::anonymous(capture.started, EventKind::Allocation, stack, weight);
                    capture.add(&Event { labels: Labels::of_thread(thread), ..event });
                }
            }
        }
        if self.mode == Mode::Heap {
            account_for_the_rest(&mut capture);
        } else {
            let (since, started) = std::mem::replace(&mut self.since, (Instant::now(), SystemTime::now()));
            (capture.started, capture.duration) = (started, self.since.0 - since);
            self.before = weights;
        }
        capture
    }
}

/// Compares a heap profile with the exact count of live bytes.
fn account_for_the_rest(capture: &mut Capture) {
    capture.duration = Duration::ZERO;
    let exact = counters::stats().map_or(0, |stats| stats.live_bytes);
    let amount = exact.saturating_sub(capture.amount()).min(live::LEFT_OUT.load(Relaxed));
    if amount > 0 {
        capture.add_marker(Frame::OVERFLOW, EventKind::Allocation, Weight { amount, ..Weight::default() });
        capture.notes.insert("the table of live blocks was full; raise SIGDUMP_ALLOC_INTERVAL".to_owned());
    }
    let missing = exact.saturating_sub(capture.amount());
    if missing > exact / 4 && missing > 20 * capture.period {
        capture.notes.insert(format!(
            "{} of the {} that are live are not shown: they were allocated before sigdump started, or on its own threads",
            text::bytes(missing),
            text::bytes(exact)
        ));
    }
}
