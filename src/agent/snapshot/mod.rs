//! A snapshot: the service's state, its figures and its threads.

mod document;

mod pipeline;
mod providers;
mod spool;
mod take;

pub(crate) use document::Document;
pub(crate) use providers::{Limits, Provider, Providers, Sections, on_provider_thread};
pub(crate) use take::Snapshots;
