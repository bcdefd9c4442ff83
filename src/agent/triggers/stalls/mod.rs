//! The rule `stalled`. It works in two steps, so that a healthy service pays little.
//!
//! 1. Every few seconds, a cheap *sweep* tells where threads and tasks stand still, and which queues do.
//! 2. Where that is news, by the rules in [`suspicion`], a whole *look* is taken, as for a snapshot. Only its
//!    findings can fire the rule, once they have lasted as long as the rule asks.
//!
//! [`incident`] keeps what has been logged, so that a stall is told of once, and again when it ends.

mod incident;
mod slow_peers;
mod suspicion;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::incident::Incident;
use self::slow_peers::{Callers, SlowPeers, peer_of};
use self::suspicion::Suspicion;
use super::limiter::Limiter;
use super::{Stop, rules, signals};
use crate::agent::settings::{Action, Rule};
use crate::agent::{Core, DumpRequest, log_findings, logger};
use crate::analyze::findings;
use crate::collect::heap_figures::LastingMemory;
use crate::collect::tasks::{Lookout, SweepCosts};
use crate::collect::{self, StillThreads};
use crate::model::error::{Context, Result};
use crate::model::note::{Note, TaskNote};
use crate::model::progress::{STUCK_AFTER, SecondLook, Signs, Standstill};
use crate::model::tasks::NoTasks;
use crate::model::{Finding, Verdict};
use crate::sys::native::leftovers;
use crate::sys::time_limit::cpu_time;
use crate::sys::{resident, thread};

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
        self.memory = LastingMemory::begin();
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
            self.memory = LastingMemory::begin();
            Lookout::open(budget, |lookout| match lookout {
                Ok(mut lookout) => self.watch(Some(&mut lookout)),
                Err(why) => self.do_without_tasks(&why),
            });
            self.memory = LastingMemory::begin();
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
            self.memory.publish();
            self.core
                .last_call
                .sleep_until(swept + (cost * REST).clamp(PAUSES[0], PAUSES[1]).max(cost * LEAST_REST));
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

    fn observe(&self, second_look: SecondLook) -> Option<Verdict> {
        let (_active, observer) = (self.core.admit().ok()?, self.core.observer());
        collect::budget().admit_look().ok()?;
        let look = || {
            findings::judge(observer.complete(observer.figures(), observer.raw_threads(true), second_look))
        };
        Some(resident::on_worker_thread(Duration::ZERO, look)).filter(|_| !self.core.stopping.is_set())
    }

    /// For how long the longest of the stalls that are not yet known has lasted.
    fn longest_new(&self, verdict: &Verdict) -> Option<Duration> {
        verdict
            .findings
            .iter()
            .filter(|finding| !self.incident.has(finding))
            .filter_map(Finding::stuck_for)
            .max()
    }

    /// A look, and whether a slow peer was left out of its findings, and so is to be looked at again.
    fn observe_until_sure(&mut self) -> Option<(Verdict, bool)> {
        let subject = &self.core.settings.subject;
        let is_new_peer = |finding: &Finding| peer_of(finding).is_some() && !self.incident.has(finding);
        let callers =
            |verdict: &Verdict| verdict.findings.iter().any(is_new_peer).then(|| Callers::now(subject));
        let verdict = self.observe(SecondLook::Now)?;
        let earlier = callers(&verdict);
        let mut verdict = self.once_old_enough(verdict)?;
        let callers = earlier.or_else(|| callers(&verdict));
        callers.iter().for_each(|callers| self.core.last_call.sleep_until(callers.recount_at()));
        // There is no later look at a service that is told to end.
        let callers = callers.filter(|_| self.core.last_call.asked().is_none());
        let serving = callers.map(|callers| callers.served_by(subject)).unwrap_or_default();
        let is_slow =
            |it: &Finding| is_new_peer(it) && serving.iter().any(|peer| Some(&**peer) == peer_of(it));
        let has_lasted = |it: &Finding| is_slow(it) && it.stuck_for() >= Some(self.rule.hold);
        let is_excused = self.slow_peers.excuses(verdict.findings.iter().any(has_lasted));
        verdict.findings.retain(|finding| !(is_excused && is_slow(finding)));
        Some((verdict, is_excused))
    }

    /// If a look has found a stall that is too young, that is watched until it is old enough, and looked at again.
    fn once_old_enough(&self, mut verdict: Verdict) -> Option<Verdict> {
        let lacking = self.longest_new(&verdict).map(|longest| self.rule.hold.saturating_sub(longest));
        let Some(lacking) = lacking.filter(|lacking| !lacking.is_zero()) else { return Some(verdict) };
        let (mut queues, until) = (take_signs(&mut verdict), Instant::now() + lacking);
        while Instant::now() < until && !self.core.stopping.is_set() && self.core.last_call.asked().is_none()
        {
            if !self.stands_still(&mut queues, Duration::from_millis(250)) {
                self.core.last_call.sleep_until(until);
            }
        }
        // The last pauses may have come to a little less than the real time.
        if self.core.last_call.asked().is_none() {
            let rest = self.rule.hold.saturating_sub(queues.watched).min(lacking);
            self.stands_still(&mut queues, rest);
        }
        self.observe(SecondLook::Done(queues))
    }

    fn look(&mut self, still: &[Standstill], lookout: Option<&mut Lookout<'_, '_>>) {
        let began = thread::own_cpu_time();
        let verdict = self.observe_until_sure();
        self.suspicion.pay(thread::own_cpu_time().saturating_sub(began));
        let Some((mut verdict, is_in_doubt)) = verdict else { return };
        lookout.zip(verdict.seen.tasks.as_ref()).into_iter().for_each(|(it, tasks)| it.adopt(&tasks.places));
        let (ending, longest) = (self.core.last_call.asked(), self.longest_new(&verdict));
        let is_new = longest.is_some_and(|longest| longest >= self.rule.hold || ending.is_some());
        if longest.is_some() && !is_new {
            return self.suspicion.put_off();
        }
        let (queues, suspects) = (take_signs(&mut verdict), self.suspicion.news_among(still));
        let has_ended = self.incident.update(&verdict, &queues, suspects, still);
        self.suspicion.settle(still, has_ended, if self.incident.is_on() { &[] } else { &queues.of });
        if is_in_doubt {
            self.suspicion.put_off();
        }
        self.core.vitals.set_stalls(self.incident.codes(), self.incident.since());
        match ending {
            Some(trigger) if self.incident.is_on() => self.fire(&trigger, verdict, &[Action::Snapshot]),
            None if is_new => {
                let actions = if self.limiter.allows(Instant::now()) { &self.rule.actions[..] } else { &[] };
                self.fire(TRIGGER, verdict, actions);
            }
            _ => {}
        }
        if self.core.last_call.asked().is_some() {
            self.core.last_call.answer();
        }
    }

    fn fire(&self, trigger: &str, verdict: Verdict, actions: &[Action]) {
        let rest = if actions.is_empty() { "; no dump, as the rule has had its share for now" } else { "" };
        logger::warn(format_args!("{trigger}: something is stuck{rest}"));
        log_findings(&verdict.findings);
        if actions.contains(&Action::Snapshot) {
            drop(self.core.snapshots().store_on_worker_thread(trigger, verdict.seen));
        }
        let actions = Vec::from_iter(actions.iter().copied().filter(|action| *action != Action::Snapshot));
        if !actions.is_empty() {
            self.core
                .submit(trigger, DumpRequest { trigger: trigger.to_owned(), actions, by_operator: false });
        }
    }
}

/// Takes the signs of progress of the queues that have stood still during the look.
fn take_signs(verdict: &mut Verdict) -> Signs {
    verdict.seen.tasks.as_mut().map(|tasks| std::mem::take(&mut tasks.signs)).unwrap_or_default()
}
