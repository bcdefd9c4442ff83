//! A thread that stayed long in one place. If that was inside a task, it was a long poll.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Address, Frame, Labels, Symbol, Tid};

/// A capture keeps at most this many spans. The next limit is for the threads that share one name.
const MAX_SPANS: usize = 256;
const MAX_SPANS_OF_A_NAME: usize = 64;

/// A span as a profile holds it. Each function of its stacks has its address in memory if it has no line,
/// so that `symbolize` can name it.
pub(crate) type NamedPollSpan = PollSpan<Vec<(Symbol, Option<Address>)>>;

/// A long time that a thread spent in one poll. Its stacks have the innermost frame first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PollSpan<Stack = Arc<[Frame]>> {
    pub(crate) tid: Tid,
    /// The thread's name is one of them.
    #[serde(with = "labels_as_map")]
    pub(crate) labels: Labels,
    pub(crate) proof: Proof,
    /// The span runs from the first to the last time that the poll was seen, so the poll was somewhat longer.
    pub(crate) start: SystemTime,
    pub(crate) duration: Duration,
    /// The thread mostly waited in the kernel.
    pub(crate) is_waiting: bool,
    pub(crate) is_over: bool,
    /// How many like it have ended, of which this is the longest.
    pub(crate) count: u64,
    /// The stack that was seen most, and the one that had least in common with the others.
    pub(crate) stack: Stack,
    pub(crate) outlier: Stack,
}

mod labels_as_map {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::model::{Label, Labels};

    pub(super) fn serialize<S: Serializer>(labels: &Labels, serializer: S) -> Result<S::Ok, S::Error> {
        labels.to_map().serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
        let map = BTreeMap::<String, String>::deserialize(deserializer)?;
        Ok(map.into_iter().map(|(key, value)| Label::new(key, value)).collect())
    }
}

/// How it is known that the thread stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Proof {
    /// The thread was in one poll of a labelled future.
    Poll,
    /// The thread was in one span or labelled closure, and was also seen outside it.
    Span,
    /// The thread was in one span or labelled closure, which may hold a whole runtime.
    EndlessSpan,
    /// The thread was in one wait, with no labels.
    Wait,
    /// The same task was running at every look, with no labels. It may have yielded in between.
    Task,
}

impl PollSpan {
    /// Adds this span to the list. It is merged with a span that was in the same call.
    pub(crate) fn add_to(mut self, spans: &mut Vec<Self>) {
        let is_alike =
            |other: &Self| other.proof == self.proof && other.stack.get(1..) == self.stack.get(1..);
        if let Some(alike) = spans.iter_mut().find(|other| is_alike(other)) {
            self.count += alike.count;
            alike.count = self.count;
            if self.duration >= alike.duration {
                *alike = self;
            }
            return;
        }
        // Threads that are no runtime's workers stay long by nature, and must not crowd out the rest.
        let name = self.labels.thread().cloned();
        spans.push(self);
        let is_crowded =
            spans.iter().filter(|span| span.labels.thread() == name.as_ref()).count() > MAX_SPANS_OF_A_NAME;
        if is_crowded || spans.len() > MAX_SPANS {
            let rivals =
                (0..spans.len()).filter(|at| !is_crowded || spans[*at].labels.thread() == name.as_ref());
            rivals.min_by_key(|at| spans[*at].duration).map(|at| spans.swap_remove(at));
        }
    }
}

impl<Stack> PollSpan<Stack> {
    /// The same span with its stacks in another form.
    pub(crate) fn map<New>(&self, name: impl Fn(&Stack) -> New) -> PollSpan<New> {
        let Self { tid, proof, start, duration, is_waiting, is_over, count, .. } = *self;
        let (labels, stack, outlier) = (self.labels.clone(), name(&self.stack), name(&self.outlier));
        PollSpan { tid, labels, proof, start, duration, is_waiting, is_over, count, stack, outlier }
    }
}
