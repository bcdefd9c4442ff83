//! Reading typed values from a process's memory: their members, and all that they own.
//!
//! This folder knows the shapes that debug information describes, and asks `layouts` about the rest. The process
//! runs on meanwhile, so every word is untrusted and every loop has a bound. No value is ever kept: only
//! addresses, lengths and the names of types and fields.

mod collections;
mod dynamic;
pub(crate) mod kept;
mod memory;
pub(crate) mod musl_threads;
mod owned;
mod plans;
mod resident_pages;
mod routes;

pub(crate) use memory::{Memory, WINDOW_BYTES};
pub(crate) use owned::{Owned, Part};
pub(crate) use plans::Known;
pub(crate) use resident_pages::ResidentPages;
pub(crate) use routes::{Value, Values};
