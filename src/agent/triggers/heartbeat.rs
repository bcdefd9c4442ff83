//! A snapshot when the host stops ticking.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::limiter::Limiter;
use crate::agent::settings::Action;
use crate::agent::{Core, DumpRequest, logger};
use crate::model::error::{Context, Result};
use crate::model::text;
use crate::sys::sync::Watched;
use crate::sys::thread::{self, Worker};

/// A loop that stalls again and again must not flush the history.
const PER_HOUR: usize = 6;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(24 * 3600);

thread_local! {
    static TID: i32 = thread::current_id().unwrap_or(0);
}

/// Proof of life from a loop or a runtime, made by [`Dumper::heartbeat`](crate::Dumper::heartbeat).
///
/// Clones share their ticks. It is watched until the last of them is dropped.
#[derive(Clone, Debug)]
pub struct Heartbeat(Arc<LastTick>);

#[derive(Debug)]
struct LastTick {
    began: Instant,
    /// Nanoseconds from `began` to the last tick.
    last: AtomicU64,
    /// The thread that ticked last, or 0.
    tid: AtomicI32,
}

impl Heartbeat {
    /// Says that all is well. It reads the clock and stores two numbers, so it suits a hot loop.
    pub fn tick(&self) {
        self.0.last.store(self.0.began.elapsed().as_nanos() as u64, Relaxed);
        self.0.tid.store(TID.with(|tid| *tid), Relaxed);
    }
}

struct WatchedHeartbeat {
    name: String,
    deadline: Duration,
    last_tick: Weak<LastTick>,
    /// The last tick before the stall that was reported.
    reported: Option<u64>,
    limiter: Limiter,
}

#[derive(Default)]
struct WatchList {
    heartbeats: Vec<WatchedHeartbeat>,
    /// Something has changed that the thread has not seen.
    has_changed: bool,
    worker: Option<Worker<()>>,
}

/// All heartbeats of a dumper. Their thread starts with the first.
#[derive(Clone, Default)]
pub(crate) struct Heartbeats(Arc<Watched<WatchList>>);

impl Heartbeats {
    pub(crate) fn add(&self, core: &Arc<Core>, name: String, deadline: Duration) -> Result<Heartbeat> {
        if !(SHORTEST..=LONGEST).contains(&deadline) {
            let (name, value) = (format!("the deadline of heartbeat {name}"), text::duration(deadline));
            return Err(crate::model::Error::Setting {
                name,
                value,
                accepted: "expected a duration from 10ms to a day".to_owned(),
            });
        }
        let last_tick =
            Arc::new(LastTick { began: Instant::now(), last: AtomicU64::new(0), tid: AtomicI32::new(0) });
        // Turning sigdump off must not make the host's start-up fail.
        if core.settings.enabled {
            core.check_running()?;
            self.0.update(|list| {
                if list.worker.is_none() {
                    let (this, core) = (self.clone(), Arc::clone(core));
                    list.worker =
                        Some(thread::spawn("pulse", move || this.watch(&core)).context("start a thread")?);
                }
                let limiter = Limiter::new(Duration::ZERO, PER_HOUR);
                list.heartbeats.push(WatchedHeartbeat {
                    name,
                    deadline,
                    last_tick: Arc::downgrade(&last_tick),
                    reported: None,
                    limiter,
                });
                list.has_changed = true;
                Ok(())
            })?;
        }
        Ok(Heartbeat(last_tick))
    }

    pub(crate) fn stop(&self, deadline: Instant) {
        let worker = self.0.update(|list| {
            list.has_changed = true;
            list.worker.take()
        });
        worker.and_then(|worker| worker.join(Some(deadline)));
    }

    fn watch(&self, core: &Arc<Core>) {
        let mut wake: Option<Instant> = None;
        // When we last overslept. The whole process was stopped or starved then, so no loop is to blame.
        let mut resumed = Instant::now();
        while !core.stopping.is_set() {
            let mut list = self.0.wait(wake, |list| list.has_changed);
            list.has_changed = false;
            list.heartbeats.retain(|heartbeat| heartbeat.last_tick.strong_count() > 0);
            let now = Instant::now();
            let shortest = list.heartbeats.iter().map(|heartbeat| heartbeat.deadline).min();
            if wake.zip(shortest).is_some_and(|(wake, shortest)| now > wake + shortest / 4) {
                resumed = now;
            }
            let mut stalls = Vec::new();
            wake = list
                .heartbeats
                .iter_mut()
                .filter_map(|heartbeat| heartbeat.check(now, resumed, &mut stalls))
                .min();
            drop(list);
            for trigger in stalls {
                core.submit(
                    "heartbeat",
                    DumpRequest { trigger, actions: vec![Action::Stall], by_operator: false },
                );
            }
        }
    }
}

impl WatchedHeartbeat {
    /// Adds a trigger to `stalls` if a new one has begun. Returns when to look again.
    fn check(&mut self, now: Instant, resumed: Instant, stalls: &mut Vec<String>) -> Option<Instant> {
        let last_tick = self.last_tick.upgrade()?;
        let last = last_tick.last.load(Relaxed);
        let ticked = last_tick.began + Duration::from_nanos(last);
        let due = (ticked + self.deadline).max(resumed + self.deadline / 2);
        if now >= due && self.reported.replace(last) != Some(last) {
            let by = Some(last_tick.tid.load(Relaxed))
                .filter(|tid| *tid != 0)
                .map(|tid| format!(" from thread {tid}"));
            let trigger = format!(
                "heartbeat {}: no tick{} for {}",
                self.name,
                by.unwrap_or_default(),
                text::duration(now - ticked)
            );
            if self.limiter.allows(now) {
                stalls.push(trigger);
            } else {
                logger::warn(format_args!(
                    "{trigger}; no snapshot, as it has had {PER_HOUR} within the hour"
                ));
            }
        }
        // Looking at least twice within a deadline is what lets oversleeping be noticed.
        Some(if due > now { due.min(now + self.deadline / 2) } else { now + self.deadline / 2 })
    }
}
