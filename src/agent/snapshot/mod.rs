//! A snapshot: the service's state, its figures and its threads.

mod document;
mod look;
mod pipeline;
mod providers;
mod spool;
mod take;

pub(crate) use document::Document;
pub(super) use look::log_findings;
pub(crate) use providers::{Limits, Provider, Providers, Sections, on_provider_thread};
