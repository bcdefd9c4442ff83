//! All that sigdump knows of other code's private names and layouts, in one file for each library.
//!
//! Nothing here reads memory or files. The files are tables, written in three small notations:
//!
//! - [`Names`] picks functions and types by their crate and their own name, so that they are still
//!   found after they have moved to another module. It works on a [`Path`], which is the same in
//!   legacy symbols, v0 symbols and debug information.
//! - [`waits`] says what it means that a thread sleeps in a function.
//! - [`types`] says where the members of a known type are. A reader checks them all against the debug
//!   information first. If one is missing, the type is *not recognised*, and the dump says so.
//!   [`collections`] and [`owners`] say what a value owns, and [`keeping`] what memory it keeps.
//!
//! To support another library, add a file with its `WAITS` or `TYPES`, and list them in [`waits`] or
//! [`types`]. Use each new type in the program that `tests/suite/tasks` reads, which checks its members.
//! A container gets a table `KEEPING`, and a case in `tests/hosts/src/bin/keepers`, which checks its bytes.

pub(crate) mod allocators;
mod bb8;
pub(crate) mod bytes;
mod channels;
pub(crate) mod collections;
mod containers;
mod deadpool;
mod flume;
pub(crate) mod futures;
pub(crate) mod glibc;
mod h2;
pub(crate) mod hashbrown;
pub(crate) mod hyper;
pub(crate) mod keeping;
pub(crate) mod merged;
mod moka;
pub(crate) mod musl;
mod names;
mod once_cell;
pub(crate) mod owners;
pub(crate) mod parking_lot;
pub(crate) mod path;
#[cfg(feature = "itimer")]
pub(crate) mod pprof;
pub(crate) mod rayon;
pub(crate) mod rustc;
pub(crate) mod sigdump;
mod smol;
mod sqlx;
pub(crate) mod stdlib;
pub(crate) mod tokio;
pub(crate) mod tracing;
pub(crate) mod types;
pub(crate) mod v0;
pub(crate) mod waits;

pub(crate) use names::Names;
pub(crate) use path::Path;
