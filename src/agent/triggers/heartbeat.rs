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
/// Clones share one pulse. It is watched until the last of them is dropped.
#[derive(Clone, Debug)]
pub struct Heartbeat(Arc<Pulse>);

#[derive(Debug)]
struct Pulse {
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

struct Patient {
    name: String,
    deadline: Duration,
    pulse: Weak<Pulse>,
    /// The last tick before the stall that was reported.
    reported: Option<u64>,
    limiter: Limiter,
}

#[derive(Default)]
struct Ward {
    patients: Vec<Patient>,
    /// Something has changed that the thread has not seen.
    news: bool,
    worker: Option<Worker<()>>,
}

/// All heartbeats of a dumper. Their thread starts with the first.
#[derive(Clone, Default)]
pub(crate) struct Heartbeats(Arc<Watched<Ward>>);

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
        let pulse =
            Arc::new(Pulse { began: Instant::now(), last: AtomicU64::new(0), tid: AtomicI32::new(0) });
        // Turning sigdump off must not make the host's start-up fail.
        if core.settings.enabled {
            core.check_running()?;
            self.0.update(|ward| {
                if ward.worker.is_none() {
                    let (this, core) = (self.clone(), Arc::clone(core));
                    ward.worker =
                        Some(thread::spawn("pulse", move || this.watch(&core)).context("start a thread")?);
                }
                let limiter = Limiter::new(Duration::ZERO, PER_HOUR);
                ward.patients.push(Patient {
                    name,
                    deadline,
                    pulse: Arc::downgrade(&pulse),
                    reported: None,
                    limiter,
                });
                ward.news = true;
                Ok(())
            })?;
        }
        Ok(Heartbeat(pulse))
    }

    pub(crate) fn stop(&self, deadline: Instant) {
        let worker = self.0.update(|ward| {
            ward.news = true;
            ward.worker.take()
        });
        worker.and_then(|worker| worker.join(Some(deadline)));
    }

    fn watch(&self, core: &Arc<Core>) {
        let mut wake: Option<Instant> = None;
        // When we last overslept. The whole process was stopped or starved then, so no loop is to blame.
        let mut resumed = Instant::now();
        while !core.stopping.is_set() {
            let mut ward = self.0.wait(wake, |ward| ward.news);
            ward.news = false;
            ward.patients.retain(|patient| patient.pulse.strong_count() > 0);
            let now = Instant::now();
            let shortest = ward.patients.iter().map(|patient| patient.deadline).min();
            if wake.zip(shortest).is_some_and(|(wake, shortest)| now > wake + shortest / 4) {
                resumed = now;
            }
            let mut stalls = Vec::new();
            wake = ward
                .patients
                .iter_mut()
                .filter_map(|patient| patient.examine(now, resumed, &mut stalls))
                .min();
            drop(ward);
            for trigger in stalls {
                core.submit(
                    "heartbeat",
                    DumpRequest { trigger, actions: vec![Action::Stall], by_operator: false },
                );
            }
        }
    }
}

impl Patient {
    /// Adds a trigger to `stalls` if a new one has begun. Returns when to look again.
    fn examine(&mut self, now: Instant, resumed: Instant, stalls: &mut Vec<String>) -> Option<Instant> {
        let pulse = self.pulse.upgrade()?;
        let last = pulse.last.load(Relaxed);
        let ticked = pulse.began + Duration::from_nanos(last);
        let due = (ticked + self.deadline).max(resumed + self.deadline / 2);
        if now >= due && self.reported.replace(last) != Some(last) {
            let by = Some(pulse.tid.load(Relaxed))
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
