//! A finding in words, and in JSON. Nothing here is escaped.

mod chain_steps;
mod chains;
mod figures;
mod memory;
mod peers;
mod phrases;
mod waits;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Finding;
use crate::model::finding::{Certainty, Facts, StoredFinding};

impl Finding {
    /// The finding's sentences, places and figures.
    pub(crate) fn in_words(&self) -> StoredFinding {
        let is_certain = self.certainty == Certainty::Certain;
        let mut words = match &self.facts {
            Facts::Deadlock(facts) => chains::deadlock(facts, is_certain),
            Facts::HeldLock(facts) => chains::held_lock(facts),
            Facts::SilentPeer(facts) => peers::silent_peer(facts),
            Facts::BusyPoll(facts) => waits::busy_poll(facts),
            Facts::NoWaker(facts) => waits::no_waker(facts),
            Facts::LockContended(facts) => waits::lock_contended(facts),
            Facts::Blocking(facts) => waits::blocking(facts, is_certain),
            Facts::LongPoll(facts) => waits::long_poll(facts, is_certain),
            Facts::TaskPileup(facts) => waits::task_pileup(facts),
            Facts::Descriptors(facts) => figures::descriptors(facts),
            Facts::MemoryNearLimit(facts) => memory::near_limit(facts),
            Facts::MemoryRetained(facts) => memory::retained(facts),
            Facts::MemoryWithoutKeeper(facts) => memory::without_keeper(facts),
            Facts::AllocatorRetains(facts) => memory::allocator_retains(facts),
            Facts::CpuThrottled(facts) => figures::cpu_throttled(facts),
            Facts::CpuStarved(facts) => figures::cpu_starved(facts),
            Facts::CpuSpike(facts) => figures::cpu_spike(facts),
            Facts::Stored(stored) => StoredFinding::clone(stored),
        };
        words.chain = match &self.facts {
            Facts::Deadlock(facts) => chain_steps::of_deadlock(facts),
            Facts::HeldLock(facts) => chain_steps::of_held_lock(facts),
            Facts::SilentPeer(facts) => chain_steps::of_silent_peer(facts),
            _ => words.chain,
        };
        if self.left_out > 0 {
            words.evidence.push(format!("{} more of this kind are left out", self.left_out));
        }
        let (code, subject) = (self.code_name().to_owned(), self.subject.clone());
        StoredFinding { code, subject, certainty: self.certainty, ..words }
    }

    /// `code: summary`.
    pub(crate) fn headline(&self) -> String {
        format!("{}: {}", self.code_name(), self.in_words().summary)
    }

    /// The headline, and below it the evidence and the advice.
    pub(crate) fn lines(&self) -> Vec<String> {
        let StoredFinding { code, summary, evidence, advice, .. } = self.in_words();
        let evidence = evidence.into_iter().map(|line| format!("    {line}"));
        let advice = (!advice.is_empty()).then(|| format!("    advice: {advice}"));
        [format!("{code}: {summary}")].into_iter().chain(evidence).chain(advice).collect()
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.in_words().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredFinding::deserialize(deserializer)?;
        let (certainty, subject) = (stored.certainty, stored.subject.clone());
        Ok(Self::new(Facts::Stored(Box::new(stored)), certainty, subject))
    }
}
