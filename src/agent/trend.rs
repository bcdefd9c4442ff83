//! The watch's record of memory: its size over the last day, and who kept it at a few earlier times.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Core, log_findings, memory};
use crate::analyze::findings;
use crate::collect;
use crate::model::trend::{EarlierLook, MemoryTrend, TrendReading};
use crate::model::{MemoryReport, Observation};
use crate::sys::sync::Lock;
use crate::sys::{pace, resident};

/// The readings are this far apart at first. When there are too many, every other one goes, until they span a day.
pub(super) const STEP: Duration = Duration::from_secs(1);
const LONGEST_STEP: Duration = Duration::from_secs(1024);
const MOST_READINGS: usize = 96;
/// Keepers are read only while memory grows, by this much and by a thirtieth since they last were.
const LEAST_GAIN: u64 = 4 << 20;
/// Keepers are first read after this long at the earliest, then whenever the watch's age has doubled, and later each hour.
const FIRST_LOOK: Duration = Duration::from_secs(10);
const HOUR: Duration = Duration::from_secs(3600);
const MOST_LOOKS: usize = 12;

#[derive(Default)]
pub(super) struct Trend(Lock<Option<Record>>);

struct Record {
    began: Instant,
    step: Duration,
    /// This list and the next have the oldest entry first.
    readings: Vec<(Instant, u64)>,
    looks: Vec<(Instant, Observation)>,
    /// When the next look may be, and the size from which it is worth it.
    next_look: (Instant, u64),
}

/// To be called at each [`STEP`].
pub(super) fn add_reading(core: &Arc<Core>) {
    let now = Instant::now();
    let is_early =
        |record: &Record| record.readings.last().is_some_and(|(at, _)| now - *at + STEP / 2 < record.step);
    if core.trend.0.lock().as_ref().is_some_and(is_early) {
        return;
    }
    let Some(bytes) = core.observer().cheap_memory().private_bytes() else { return };
    let next_size = bytes + LEAST_GAIN.max(bytes / 30);
    let mut locked = core.trend.0.lock();
    let new = || Record {
        began: now,
        step: STEP,
        readings: Vec::new(),
        looks: Vec::new(),
        next_look: (now + FIRST_LOOK, next_size),
    };
    let record = locked.get_or_insert_with(new);
    record.add((now, bytes));
    let has_room = || core.settings.tasks && collect::budget().admit_following().is_ok();
    if now >= record.next_look.0 && bytes >= record.next_look.1 && has_room() {
        record.next_look = (now + (now - record.began).min(HOUR), next_size);
        drop(locked);
        if let Ok(active) = core.admit() {
            resident::spawn_on_worker_thread(move || add_look(&active.0));
        }
    }
}

/// Adds a look at the keepers to the trend, and logs a leak that has gone on for an hour.
fn add_look(core: &Core) {
    let MemoryReport { figures, keepers, resident } = memory::report(&core.settings);
    let seen = Observation { memory: figures, keepers, resident, ..Observation::default() };
    let mut with_trend = seen.clone();
    core.trend.add_to(&mut with_trend);
    let since = with_trend.memory_trend.as_ref().and_then(|trend| trend.earlier.as_ref());
    if since.is_some_and(|earlier| earlier.seconds_ago >= HOUR.as_secs()) {
        let leaks = findings::of_trend(&with_trend);
        log_findings(&leaks);
        core.vitals.add_findings(&leaks);
    }
    if let Some(record) = core.trend.0.lock().as_mut() {
        record.looks.push((Instant::now(), seen));
        record.looks.drain(..record.looks.len().saturating_sub(MOST_LOOKS));
    }
}

impl Record {
    fn add(&mut self, reading: (Instant, u64)) {
        if self.readings.len() >= MOST_READINGS && self.step >= LONGEST_STEP {
            self.readings.remove(0);
        } else if self.readings.len() >= MOST_READINGS {
            (self.readings, self.step) = (self.readings.iter().copied().step_by(2).collect(), self.step * 2);
        }
        self.readings.push(reading);
    }
}

impl Trend {
    /// Nothing is added without the watch.
    pub(super) fn add_to(&self, seen: &mut Observation) {
        let record = (!pace::is_hurried()).then(|| self.0.lock());
        let Some(record) = record.as_ref().and_then(|record| record.as_ref()) else { return };
        let ago = |at: &Instant| at.elapsed().as_secs();
        let readings = record
            .readings
            .iter()
            .map(|(at, bytes)| TrendReading { seconds_ago: ago(at), private_bytes: *bytes });
        let mut trend = MemoryTrend { readings: readings.collect(), earlier: None };
        let earlier =
            record.looks.iter().find(|(at, _)| seen.keepers.is_some() && trend.has_grown_steadily(ago(at)));
        trend.earlier =
            earlier.map(|(at, seen)| EarlierLook { seconds_ago: ago(at), seen: Box::new(seen.clone()) });
        seen.memory_trend = Some(trend);
    }
}
