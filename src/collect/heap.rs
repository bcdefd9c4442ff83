//! Turning allocation sampling on and off, and reading its tables as profiles.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use crate::collect::Source;
use crate::model::capture::{Key, Samples, Weight};
use crate::model::error::{Error, Result};
use crate::model::{Frame, Mode, text};
use crate::probe::alloc::hook::{INTERVAL, WALKERS, WANTS_TABLES};
use crate::probe::alloc::{counters, live, sites};
use crate::sys::fork::PerProcess;
use crate::sys::process;
use crate::sys::sync::Lock;
use crate::unwind::{Interval, MAX_WORDS, Modules, OwnWalker};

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
    let now = Modules::current();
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
}

impl Window {
    pub(crate) fn start(mode: Mode) -> Result<Self> {
        if INTERVAL.load(Relaxed) == 0 {
            return Err(Error::NotRunning("allocations are not being sampled"));
        }
        let before = if mode == Mode::Alloc { sites::weights(false) } else { Vec::new() };
        Ok(Self { mode, since: (Instant::now(), SystemTime::now()), before })
    }
}

impl Source for Window {
    fn take(&mut self) -> Samples {
        let weights = sites::weights(self.mode == Mode::Heap);
        let modules = refresh();
        let interval = Interval::new(&modules, &modules);
        let mut samples = Samples::new(self.mode, INTERVAL.load(Relaxed));
        for (number, now) in weights.iter().enumerate() {
            let before = self.before.get(number).copied().unwrap_or_default();
            let weight = Weight {
                seen: now.seen.wrapping_sub(before.seen),
                count: now.count - before.count,
                amount: now.amount.wrapping_sub(before.amount),
            };
            let key = match number as u32 {
                _ if weight.amount == 0 => continue,
                sites::OVERFLOW => Key::marker(Frame::OVERFLOW),
                sites::UNSAMPLED => Key::marker(Frame::UNSAMPLED),
                _ => {
                    let (thread, addresses) = sites::read(number);
                    Key { thread, frames: addresses.map(|address| interval.frame(address)).collect() }
                }
            };
            samples.add(&key, weight);
        }
        if self.mode == Mode::Heap {
            account_for_the_rest(&mut samples);
        } else {
            let (since, started) = std::mem::replace(&mut self.since, (Instant::now(), SystemTime::now()));
            (samples.started, samples.duration) = (started, self.since.0 - since);
            self.before = weights;
        }
        samples
    }
}

/// Compares a heap profile with the exact count of live bytes.
fn account_for_the_rest(samples: &mut Samples) {
    samples.duration = Duration::ZERO;
    let exact = counters::stats().map_or(0, |stats| stats.live_bytes);
    let amount = exact.saturating_sub(samples.amount()).min(live::LEFT_OUT.load(Relaxed));
    if amount > 0 {
        samples.add(&Key::marker(Frame::OVERFLOW), Weight { amount, ..Weight::default() });
        samples.notes.insert("the table of live blocks was full; raise SIGDUMP_ALLOC_INTERVAL".to_owned());
    }
    let missing = exact.saturating_sub(samples.amount());
    if missing > exact / 4 && missing > 20 * samples.period {
        samples.notes.insert(format!(
            "{} of the {} that are live are not shown: they were allocated before sigdump started, or on its own threads",
            text::bytes(missing),
            text::bytes(exact)
        ));
    }
}
