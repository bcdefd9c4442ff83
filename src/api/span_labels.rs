//! Labels from the spans of `tracing`.

use std::fmt::{self, Write};
use std::sync::Arc;

use tracing_core::Subscriber;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::probe::labels::LabelSet;
use crate::probe::labels::spans::{self, SpanSets};

/// A little more than a label keeps, so that it is seen to be cut.
const ENOUGH_BYTES: usize = 256;

/// A layer for `tracing_subscriber` that labels what is done in a span. The labels are the fields named here, from the
/// span and its parents, and the span's name as `span`.
///
/// Fields that are recorded later count from then on. A span that a filter disables has no labels. The limits are the
/// same as for [`Labelled::labelled`](crate::Labelled::labelled).
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(sigdump::span_labels(["route", "tenant"])).init();
/// ```
pub fn span_labels(fields: impl IntoIterator<Item = impl AsRef<str>>) -> SpanLabels {
    let fields = fields.into_iter().map(|field| field.as_ref().to_owned()).collect();
    SpanLabels { fields, sets: SpanSets::new() }
}

/// The layer that [`span_labels`] returns.
pub struct SpanLabels {
    fields: Vec<String>,
    sets: Arc<SpanSets>,
}

impl fmt::Debug for SpanLabels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpanLabels").field("fields", &self.fields).finish_non_exhaustive()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLabels {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let parent = context.span(id).and_then(|span| span.parent());
        let inherited = parent.map(|parent| self.sets.get(parent.id().into_u64())).unwrap_or_default();
        let mut visitor = Visitor { fields: &self.fields, set: inherited };
        attributes.record(&mut visitor);
        self.sets.insert(id.into_u64(), visitor.set.with("span", attributes.metadata().name()));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        let (id, before) = (id.into_u64(), self.sets.get(id.into_u64()));
        let mut visitor = Visitor { fields: &self.fields, set: before };
        values.record(&mut visitor);
        if visitor.set != before {
            self.sets.insert(id, visitor.set);
            spans::change(id, visitor.set);
        }
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        spans::enter(id.into_u64(), self.sets.get(id.into_u64()));
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        spans::exit(id.into_u64());
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.sets.remove(id.into_u64());
    }
}

/// Adds the wanted fields to a set.
struct Visitor<'a> {
    fields: &'a [String],
    set: LabelSet,
}

impl Visitor<'_> {
    fn wants(&self, field: &Field) -> bool {
        self.fields.iter().any(|wanted| wanted == field.name())
    }
}

impl Visit for Visitor<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if self.wants(field) {
            self.set = self.set.with(field.name(), value);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.wants(field) {
            let mut text = Beginning(String::new());
            // What was written before an error is still the best that there is.
            let _ = write!(text, "{value:?}");
            // `#[instrument]` records a `String` or a `Path` in quotes, which nobody would type.
            let bare = text.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            self.set = self.set.with(field.name(), bare.unwrap_or(&text.0));
        }
    }
}

/// Keeps the beginning of what is written.
struct Beginning(String);

impl Write for Beginning {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(&text[..text.floor_char_boundary(ENOUGH_BYTES - self.0.len())]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tracing::field::Empty;
    use tracing::info_span;
    use tracing_subscriber::prelude::*;

    use crate::api::labels::tests::now;
    use crate::with_labels;

    fn traced(work: impl FnOnce()) {
        let layer = super::span_labels(["a", "b"]);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), work);
        assert_eq!(now(), "");
    }

    #[test]
    fn a_span_has_its_named_fields_and_its_parents() {
        traced(|| {
            let parent = info_span!("request", a = ?String::from("x"), b = 7, unwanted = 1);
            assert_eq!(parent.in_scope(now), "a=x, b=7, span=request");
            let child = info_span!(parent: &parent, "query", b = %"y");
            assert_eq!(
                with_labels([("c", "1"), ("a", "1")], || child.in_scope(now)),
                "a=x, b=y, c=1, span=query"
            );
        });
    }

    #[test]
    fn a_field_that_is_recorded_later_counts_at_once() {
        traced(|| {
            let outer = info_span!("outer", a = Empty, b = Empty).entered();
            info_span!("inner").in_scope(|| {
                outer.record("a", "late");
                assert_eq!(now(), "a=late, span=inner");
            });
            with_labels([("c", "1")], || {
                outer.record("b", true);
                let inner = info_span!("inner", a = Empty).entered();
                with_labels([("c", "2")], || _ = inner.record("a", "later"));
                assert_eq!(now(), "a=later, b=true, c=1, span=inner");
            });
            assert_eq!(now(), "a=late, b=true, span=outer");
        });
    }

    #[test]
    fn spans_that_are_left_out_of_order_leave_nothing_behind() {
        traced(|| {
            let first = info_span!("first", a = 1).entered();
            let second = info_span!(parent: None, "second", b = 2).entered();
            drop(first);
            assert_eq!(now(), "b=2, span=second");
            let third = info_span!("third").entered();
            with_labels([("c", "1")], || drop((third, second)));
            assert_eq!(now(), "");
            let escaped = with_labels([("c", "1")], || info_span!("escaped").entered());
            drop(escaped);
        });
    }
}
