//! The labels of a task, from the labelled futures and the spans that it awaits through.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::values::{Value, Values};
use crate::model::{Label, Labels};
use crate::probe::labels::LabelSet;
use crate::symbols::types::{Type, Types};

const LABELLED: &str = "sigdump::api::labels::LabelledFuture";
const SPAN: &str = "tracing::span::Span";
/// Labels split the groups of tasks, so past these, new values and new sets are `[other]`.
const MAX_VALUES: usize = 64;
const MAX_SETS: usize = 256;

/// Whether a future of this type polls its parts under labels. One that has a span enters it to do so.
pub(super) fn has_labels(of_type: &Type, types: &mut Types<'_>) -> bool {
    of_type.name == LABELLED || of_type.members().iter().any(|member| types.get(member.of_type).name == SPAN)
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

    /// Takes a future that [`has_labels`] and lies inside `outer`. Returns the labels inside it.
    pub(super) fn enter(&mut self, outer: Nested, future: Value, values: &mut Values<'_, '_, '_>) -> Nested {
        let Some(own) = own_set(future, values).filter(|set| set.iter().next().is_some()) else {
            return outer;
        };
        let inner = Nested { set: outer.set.nest(own), depth: outer.depth + 1 };
        if outer.depth == self.innermost.depth && !self.has_split {
            self.innermost = inner;
        } else if outer.depth < self.innermost.depth && inner.set != self.innermost.set {
            (self.innermost, self.has_split) = (outer, true);
        }
        inner
    }
}

fn own_set(future: Value, values: &mut Values<'_, '_, '_>) -> Option<LabelSet> {
    let of_type = values.types.get(future.of_type);
    if of_type.name == LABELLED {
        return values.number(future, "label_set")?.try_into().ok().map(LabelSet);
    }
    #[cfg(feature = "tracing")]
    {
        let span = of_type.members().iter().find(|member| values.types.get(member.of_type).name == SPAN)?;
        let inner = values.member(future.part(span.offset, span.of_type), "inner")?;
        values.number(inner, "id").map(crate::probe::labels::spans::of_span)
    }
    #[cfg(not(feature = "tracing"))]
    None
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
