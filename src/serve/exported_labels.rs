//! Which labels are pushed or scraped, and a bound on their values.
//!
//! Pyroscope and Parca make a series of each combination of values, and a Pyroscope tenant may have
//! 5,000 in all. A service that numbers its threads or labels its requests would use them up. And a
//! label may name a customer, so it leaves the host only if its key was allowed.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::model::note::{Note, SamplingNote};
use crate::model::{Capture, Label, Labels};
use crate::sys::sync::Lock;

const MAX_VALUES: usize = 64;
const MAX_COMBINATIONS: usize = 512;

pub(super) struct ExportedLabels {
    /// Each allowed key, and what it is sent as.
    keys: HashMap<String, Arc<str>>,
    sent: Lock<Sent>,
}

/// The label values that were sent. None is forgotten, so a total under one value never moves to another.
#[derive(Default)]
struct Sent {
    values: HashMap<Arc<str>, HashSet<Arc<str>>>,
    combinations: HashSet<Labels>,
}

impl ExportedLabels {
    /// `rename` gives the name under which a key is sent.
    pub(super) fn new(keys: &[String], with_thread: bool, rename: fn(&str) -> String) -> Self {
        let keys = keys.iter().map(String::as_str).chain(with_thread.then_some(Labels::THREAD));
        Self { keys: keys.map(|key| (key.to_owned(), rename(key).into())).collect(), sent: Lock::default() }
    }

    /// What is sent in place of `labels`. A note is added to `notes` if that has an `[other]`.
    pub(super) fn admit(&self, labels: &Labels, notes: &mut BTreeSet<Note>) -> Labels {
        let Sent { values, combinations } = &mut *self.sent.lock();
        let admit = |label: &Label| {
            let key = self.keys.get(&*label.key).filter(|_| !label.value.is_empty())?;
            let values = values.entry(Arc::clone(key)).or_default();
            if values.len() < MAX_VALUES {
                values.insert(Arc::clone(&label.value));
            }
            Some(Label::new(
                Arc::clone(key),
                values.get(&label.value).cloned().unwrap_or_else(|| {
                    let note =
                        SamplingNote::TooManyExportedValues { key: key.to_string(), limit: MAX_VALUES };
                    notes.insert(note.into());
                    Labels::OTHER.into()
                }),
            ))
        };
        let admitted: Labels = labels.iter().filter_map(admit).collect();
        if combinations.len() < MAX_COMBINATIONS {
            combinations.insert(admitted.clone());
        }
        if admitted.iter().len() < 2 || combinations.contains(&admitted) {
            return admitted;
        }
        notes.insert(SamplingNote::TooManyExportedCombinations { limit: MAX_COMBINATIONS }.into());
        admitted.iter().map(|label| Label::new(Arc::clone(&label.key), Labels::OTHER)).collect()
    }

    /// Admits the labels in `capture`, the heaviest first.
    pub(super) fn bound(&self, mut capture: Capture) -> Capture {
        let allowed = |labels: &Labels| -> Labels {
            labels.iter().filter(|label| self.keys.contains_key(&*label.key)).cloned().collect()
        };
        let mut amounts = HashMap::<Labels, u64>::new();
        for event in capture.events() {
            let amount = amounts.entry(allowed(&event.labels)).or_default();
            *amount = amount.saturating_add(event.weight.amount);
        }
        let mut sets = Vec::from_iter(amounts);
        sets.sort_unstable_by_key(|(_, amount)| Reverse(*amount));
        let sent: HashMap<&Labels, Labels> =
            sets.iter().map(|(labels, _)| (labels, self.admit(labels, &mut capture.notes))).collect();
        capture.relabel(|labels| sent.get(&allowed(labels)).cloned().unwrap_or_default());
        capture
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::model::{Event, EventKind, Frame, Mode, Weight};

    /// A thousand rows, of the amounts 1 to 1,000.
    fn capture(labels: impl Fn(u64) -> Vec<Label>) -> Capture {
        let mut capture = Capture::new(Mode::Cpu, 1, UNIX_EPOCH);
        for amount in 1..=1000 {
            let weight = Weight { amount, ..Weight::default() };
            let event = Event::anonymous(UNIX_EPOCH, EventKind::Running, [Frame::UNSAMPLED].into(), weight);
            capture.add(&Event { labels: labels(amount).into_iter().collect(), ..event });
        }
        capture
    }

    #[test]
    fn the_heaviest_threads_keep_their_names_for_good() {
        let exported = ExportedLabels::new(&[], true, str::to_owned);
        let thread = |number| vec![Label::new("thread", format!("t{number}")), Label::new("secret", "x")];
        let bounded = exported.bound(capture(thread));
        assert_eq!((bounded.events().count(), bounded.amount()), (MAX_VALUES + 1, 500_500));
        let sent =
            |number| exported.admit(&thread(number).into_iter().collect(), &mut BTreeSet::new()).to_string();
        assert_eq!([937, 936].map(sent), ["thread=t937", "thread=[other]"]);
    }

    #[test]
    fn combinations_are_bounded_too() {
        let exported = ExportedLabels::new(&["a".into(), "b".into()], false, str::to_owned);
        let pair = |number: u64| {
            vec![Label::new("a", (number % 40).to_string()), Label::new("b", (number / 40).to_string())]
        };
        let bounded = exported.bound(capture(pair));
        assert_eq!((bounded.events().count(), bounded.amount()), (MAX_COMBINATIONS + 1, 500_500));
        assert!(bounded.notes.iter().any(|note| note.to_string().contains("512 combinations")));
    }
}
