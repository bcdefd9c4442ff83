//! A bound on the thread names in what is pushed or scraped.
//!
//! Pyroscope and Parca make a series of each name, and a Pyroscope tenant may have 5,000 in all. A
//! service that numbers its threads would use them up.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::model::Capture;
use crate::sys::sync::Lock;

const MAX_NAMES: usize = 64;
const OTHER: &str = "[other]";

/// The names that have been given out. None is forgotten, so a total under one never moves to another.
#[derive(Default)]
pub(super) struct ThreadNames(Lock<HashSet<Arc<str>>>);

impl ThreadNames {
    /// `name`, or `[other]` for a new one once there are too many.
    pub(super) fn admit(&self, name: &Arc<str>) -> Arc<str> {
        let mut names = self.0.lock();
        if names.len() < MAX_NAMES {
            names.insert(Arc::clone(name));
        }
        names.get(name).cloned().unwrap_or_else(|| OTHER.into())
    }

    /// Admits the names in `capture`, those of the threads that weigh most first.
    pub(super) fn bound(&self, mut capture: Capture) -> Capture {
        let mut amounts = HashMap::<_, u64>::new();
        for event in capture.events() {
            if let Some(name) = event.labels.thread() {
                let amount = amounts.entry(Arc::clone(name)).or_default();
                *amount = amount.saturating_add(event.weight.amount);
            }
        }
        let mut names = Vec::from_iter(amounts);
        names.sort_unstable_by_key(|(_, amount)| Reverse(*amount));
        if names.iter().any(|(name, _)| self.admit(name) != *name) {
            capture.rename_threads(|name| self.admit(name));
            capture.notes.insert(format!("past {MAX_NAMES} thread names, new ones are labelled {OTHER}"));
        }
        capture
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::model::{Event, EventKind, Frame, Labels, Mode, ThreadName, Weight};

    #[test]
    fn the_heaviest_threads_keep_their_names_for_good() {
        let (names, mut capture) = (ThreadNames::default(), Capture::new(Mode::Cpu, 1, UNIX_EPOCH));
        for amount in 1..=1000 {
            let weight = Weight { amount, ..Weight::default() };
            let event = Event::anonymous(UNIX_EPOCH, EventKind::Running, [Frame::UNSAMPLED].into(), weight);
            let labels = Labels::of_thread(ThreadName::new(format!("t{amount}").as_bytes()));
            capture.add(&Event { labels, ..event });
        }
        let bounded = names.bound(capture);
        assert_eq!((bounded.events().count(), bounded.amount()), (MAX_NAMES + 1, 500_500));
        assert_eq!(["t937", "t936"].map(|name| names.admit(&name.into())), ["t937".into(), OTHER.into()]);
    }
}
