//! The rule `stalled`. It works in two steps, so that a healthy service pays little.
//!
//! 1. Every few seconds, a cheap *sweep* tells where threads and tasks stand still, and which queues do.
//! 2. Where that is news, by the rules in [`suspicion`], a whole [`look`] is taken, as for a snapshot. Only its
//!    findings can fire the rule, once they have lasted as long as the rule asks.
//!
//! [`incident`] keeps what has been logged, so that a stall is logged once, and again when it ends.

mod incident;
mod look;
mod slow_peers;
mod suspicion;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::incident::Incident;
use self::slow_peers::SlowPeers;
use self::suspicion::Suspicion;
use super::limiter::Limiter;
use super::{Stop, rules, signals};
use crate::agent::settings::Rule;
use crate::agent::{Core, logger};
use crate::collect::heap_figures::LastingMemory;
use crate::collect::tasks::{Lookout, SweepCosts};
use crate::collect::{self, StillThreads};
use crate::model::error::{Context, Result};
use crate::model::note::{Note, TaskNote};
use crate::model::progress::{STUCK_AFTER, Signs};
use crate::model::tasks::NoTasks;
use crate::sys::native::leftovers;
use crate::sys::thread;
use crate::sys::time_limit::cpu_time;

const TRIGGER: &str = "rule stalled";
/// The shortest pause between two sweeps, and the longest usual one.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(4)];
/// Within those bounds, a pause is this many times the CPU time of a sweep.
const REST: u32 = 1200;
/// A pause is at least this many times that CPU time, even if it is then longer than the usual ones.
const LEAST_REST: u32 = 250;
/// The pauses between two readings of a queue grow from the first of these to the second.
const READING_PAUSES: [Duration; 2] = [Duration::from_millis(3), Duration::from_millis(97)];

pub(crate) fn start(core: &Arc<Core>) -> Result<Option<Stop>> {
    let Some(rule) = core.settings.stall_rule().map(|rule| rules::with_actions(rule, &core.settings)) else {
        return Ok(None);
    };
    let watch = StallWatch {
        core: Arc::clone(core),
        limiter: Limiter::new(rule.cooldown, rule.per_hour),
        can_follow_tasks: core.settings.tasks,
        rule,
        threads: StillThreads::default(),
        suspicion: Suspicion::new(),
        incident: Incident::default(),
        slow_peers: SlowPeers::default(),
        memory: LastingMemory::default(),
    };
    let (core, worker) =
        (Arc::clone(core), thread::spawn("stalls", || watch.run()).context("start a thread")?);
    Ok(Some(Box::new(move |deadline| {
        core.last_call.set_watching(false);
        worker.join(Some(deadline));
    })))
}

struct StallWatch {
    core: Arc<Core>,
    rule: Rule,
    limiter: Limiter,
    /// False where the build or a setting rules it out.
    can_follow_tasks: bool,
    threads: StillThreads,
    suspicion: Suspicion,
    incident: Incident,
    slow_peers: SlowPeers,
    memory: LastingMemory,
}

impl StallWatch {
    fn run(mut self) {
        // A service's start has enough to do.
        let has_stopped = self.core.stopping.wait(Instant::now() + PAUSES[0]);
        self.core.last_call.set_watching(true);
        self.memory.start_anew();
        if !has_stopped && !signals::catch_for_stalls(&self.core.settings) {
            logger::info(format_args!(
                "{TRIGGER}: there is no look on SIGTERM, as the service ignores it or has a handler of a special kind"
            ));
        }
        while !self.core.stopping.is_set() {
            let budget = collect::budget();
            if !self.can_follow_tasks || !budget.has_ample_room() {
                self.watch(None);
                continue;
            }
            self.memory.start_anew();
            Lookout::open(budget, |lookout| match lookout {
                Ok(mut lookout) => self.watch(Some(&mut lookout)),
                Err(why) => self.do_without_tasks(&why),
            });
            self.memory.start_anew();
            self.suspicion.forget_tasks();
            leftovers::give_back();
        }
    }

    fn do_without_tasks(&mut self, why: &Note) {
        self.can_follow_tasks = false;
        if *why != TaskNote::None(NoTasks::NoTokio).into() {
            logger::warn(format_args!("{TRIGGER}: only threads are watched, not async tasks; {why}"));
        }
    }

    /// Returns at shutdown, when memory gets too short for following the tasks, and when it is enough again.
    fn watch(&mut self, mut lookout: Option<&mut Lookout<'_, '_>>) {
        let (mut costs, mut has_told_of_gap) = (SweepCosts::default(), false);
        while !self.core.stopping.is_set() {
            let budget = collect::budget();
            let has_room =
                if lookout.is_some() { budget.admit_following().is_ok() } else { budget.has_ample_room() };
            if self.can_follow_tasks && has_room != lookout.is_some() {
                return;
            }
            let ending = self.core.last_call.asked();
            lookout.iter_mut().filter(|_| ending.is_none()).for_each(|lookout| lookout.look_for_runtimes());
            let (swept, began) = (Instant::now(), cpu_time());
            let mut still = self.threads.sweep(self.rule.hold);
            let mut queues = lookout.as_mut().map(|lookout| lookout.sweep(&mut still)).unwrap_or_default();
            let cost = costs.add(cpu_time().saturating_sub(began));
            if let Some(why) =
                lookout.as_mut().and_then(|lookout| lookout.take_gap()).filter(|_| !has_told_of_gap)
            {
                has_told_of_gap = true;
                logger::warn(format_args!("{TRIGGER}: a stall of async tasks may go unnoticed; {why}"));
            }
            queues.of.retain(|queue| {
                !self.suspicion.is_harmless(queue.address) && !self.incident.has_queue(queue.address)
            });
            let has_changed = self.incident.has_changed(&still, &self.core.settings.subject);
            let is_news =
                has_changed || self.suspicion.is_news(&still) || self.stands_still(&mut queues, STUCK_AFTER);
            let is_due = match ending {
                Some(_) => is_news || self.incident.is_on(),
                None => self.suspicion.is_time_to_look(is_news, self.incident.is_on(), &still),
            };
            if is_due {
                self.memory.publish();
                self.look(&still, lookout.as_deref_mut());
                self.memory.leave_out_the_rest();
            } else if is_news {
                self.suspicion.put_off();
            }
            if ending.is_some() {
                self.core.last_call.answer();
            }
            let next_sweep = swept + (cost * REST).clamp(PAUSES[0], PAUSES[1]).max(cost * LEAST_REST);
            self.memory.rest(|| self.core.last_call.sleep_until(next_sweep));
        }
    }

    /// Reads the queues for this long, or until all that are awaited have moved. Returns whether one has not.
    fn stands_still(&self, queues: &mut Signs, time: Duration) -> bool {
        let (mut pause, until) = (READING_PAUSES[0], queues.watched + time);
        // Pauses are added up, and real time is not read: while the whole process is held up, nothing can move.
        while queues.watched < until
            && queues.is_any_awaited()
            && !self.core.stopping.wait(Instant::now() + pause)
        {
            let began = cpu_time();
            collect::locks::look_again(&self.core.settings.subject, queues);
            queues.watched += pause;
            pause = (pause * 2).min(READING_PAUSES[1]).max(cpu_time().saturating_sub(began) * 50);
        }
        queues.is_any_awaited()
    }
}
