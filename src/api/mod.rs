//! The public handles, and the start and end of a dumper.

mod builder;
mod control;
mod handle;
mod http;
mod labels;
mod lifecycle;
mod push;
#[cfg(feature = "tracing")]
mod span_labels;
mod track_malloc;

pub use builder::Builder;
pub use handle::{Dumper, RunningProfile};
pub use labels::{Labelled, LabelledFuture, with_labels};
#[cfg(feature = "tracing")]
pub use span_labels::{SpanLabels, span_labels};
