//! The second step of the rule `stalled`: a whole look, whose findings decide whether the rule fires.

use std::time::{Duration, Instant};

use super::slow_peers::{Callers, peer_of};
use super::{StallWatch, TRIGGER};
use crate::agent::settings::Action;
use crate::agent::{DumpRequest, log_findings, logger};
use crate::analyze::findings;
use crate::collect;
use crate::collect::tasks::Lookout;
use crate::model::progress::{SecondLook, Signs, Standstill};
use crate::model::{Finding, Verdict};
use crate::sys::{resident, thread};

impl StallWatch {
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

    /// Takes a whole look, brings the incident up to date, and fires the rule if a new stall has lasted long enough.
    pub(super) fn look(&mut self, still: &[Standstill], lookout: Option<&mut Lookout<'_, '_>>) {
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
