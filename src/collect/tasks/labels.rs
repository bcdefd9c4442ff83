//! The labels of a task, from the labelled futures and the spans that it awaits through.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::layouts::types::Route;
use crate::layouts::{sigdump, tracing};
use crate::model::{Label, Labels};
use crate::probe::labels::LabelSet;
use crate::symbols::types::{Type, TypeId, Types};
use crate::values::{Value, Values};

/// Labels split the groups of tasks, so past these, new values and new sets are `[other]`.
const MAX_VALUES: usize = 64;
const MAX_SETS: usize = 256;

/// Where a future keeps the labels that it polls its parts under.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Labelled,
    /// The offset and type of its span, which it enters to poll them.
    Span(u64, TypeId),
}

impl Source {
    pub(super) fn of(of_type: &Type, types: &mut Types<'_>) -> Option<Self> {
        if sigdump::LABELLED_FUTURE.has_type(&of_type.name) {
            return Some(Self::Labelled);
        }
        let span = of_type.members().iter().find(|it| tracing::SPAN.has_type(&types.get(it.of_type).name));
        span.map(|span| Self::Span(span.offset, span.of_type))
    }

    /// The part of `future` that has the number of its labels, and the way to that number.
    pub(super) fn place(self, future: Value) -> (Value, Route) {
        match self {
            Self::Labelled => (future, sigdump::LABEL_SET),
            Self::Span(offset, of_type) => (future.part(offset, of_type), tracing::SPAN_ID),
        }
    }

    pub(super) fn read(self, future: Value, values: &mut Values<'_, '_, '_>) -> Option<LabelSet> {
        let (part, route) = self.place(future);
        let number = values.number(part, route)?;
        match self {
            Self::Labelled => number.try_into().ok().map(LabelSet),
            #[cfg(feature = "tracing")]
            Self::Span(..) => Some(crate::probe::labels::spans::of_span(number)),
            #[cfg(not(feature = "tracing"))]
            Self::Span(..) => None,
        }
    }
}

/// The labels at some place in a task, and how many futures have added to them.
#[derive(Clone, Copy, Default)]
pub(super) struct Nested {
    set: LabelSet,
    depth: u32,
}

/// The labels that all of a task's labelled branches share.
#[derive(Default)]
pub(super) struct Shared {
    innermost: Nested,
    has_split: bool,
}

impl Shared {
    pub(super) fn set(&self) -> LabelSet {
        self.innermost.set
    }

    /// Takes the labels of a future that lies inside `outer`. Returns the labels inside it.
    pub(super) fn enter(&mut self, outer: Nested, own: Option<LabelSet>) -> Nested {
        let Some(own) = own.filter(|set| set.iter().next().is_some()) else { return outer };
        let inner = Nested { set: outer.set.nest(own), depth: outer.depth + 1 };
        if outer.depth == self.innermost.depth && !self.has_split {
            self.innermost = inner;
        } else if outer.depth < self.innermost.depth && inner.set != self.innermost.set {
            (self.innermost, self.has_split) = (outer, true);
        }
        inner
    }
}

/// The labels by which the tasks of one reading are grouped.
#[derive(Default)]
pub(super) struct GroupLabels {
    values: HashMap<Arc<str>, HashSet<Arc<str>>>,
    sets: HashSet<Labels>,
}

impl GroupLabels {
    pub(super) fn admit(&mut self, set: LabelSet) -> Labels {
        let other = |label: &Label| Label::new(Arc::clone(&label.key), Labels::OTHER);
        let admit = |label: &Label| {
            let values = self.values.entry(Arc::clone(&label.key)).or_default();
            values.extend((values.len() < MAX_VALUES).then(|| Arc::clone(&label.value)));
            if values.contains(&label.value) { label.clone() } else { other(label) }
        };
        let labels: Labels = set.iter().map(admit).collect();
        self.sets.extend((self.sets.len() < MAX_SETS).then(|| labels.clone()));
        if self.sets.contains(&labels) { labels } else { labels.iter().map(other).collect() }
    }
}
