//! A snapshot: the service's state, its figures and its threads.

mod document;
mod figures;
mod guard;
mod layout;
mod providers;
mod spool;
mod threads;

pub(crate) use document::{Document, Header};
pub(crate) use figures::{Extras, Memory};
pub(crate) use providers::{Limits, Provider, Providers, Sections, on_provider_thread};
pub(crate) use threads::Threads;
