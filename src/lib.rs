//! Profiles, thread stacks and state snapshots from a running service, on a signal.
//!
//! ```no_run
//! fn main() -> Result<(), sigdump::Error> {
//!     sigdump::init()?;
//!     // The service runs. `kill -USR1 <pid>` writes a profile, `kill -USR2 <pid>` a snapshot.
//!     Ok(())
//! }
//! ```
//!
//! The [`Builder`] adds the service's own state to snapshots, and the [`Dumper`] does from code
//! what the signals do:
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use std::time::Duration;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let nodes = Arc::new(Mutex::new(vec!["a1", "a2"]));
//! let dumper = sigdump::Dumper::builder()
//!     .service("scheduler")
//!     .root_dir(&directory)
//!     .state("nodes", move || nodes.lock().unwrap().clone())
//!     .start()?;
//!
//! let snapshot = dumper.snapshot()?;
//! let profile = dumper.profile(sigdump::Mode::Cpu, Duration::from_millis(100))?.wait()?;
//! assert!(snapshot.files[0].exists() && profile.files[0].exists());
//! # Ok(())
//! # }
//! ```
//!
//! [`Labelled`] and [`with_labels`] say for whom the work is done, such as a tenant or a route.
//!
//! Heap statistics and profiles need the [`Allocator`], and [`track_malloc!`] adds C's blocks. Log lines go to the `log` crate under the
//! target `sigdump`, or to stderr where the host has no logger.

// Much of what the native samplers share with the rest has no other user.
#![cfg_attr(not(native), allow(dead_code, unused_imports))]

#[cfg(not(unix))]
compile_error!("sigdump needs Unix signals; make it a dependency under [target.'cfg(unix)'.dependencies]");

mod agent;
mod analyze;
mod api;
// Public only so that the command's binary can call it; no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod collect;
// The fuzz targets' way to the private parsers.
#[cfg(sigdump_fuzz)]
#[path = "../fuzz/entries.rs"]
pub mod fuzzing;
mod layouts;
mod model;
mod probe;
mod render;
mod serve;
mod store;
#[cfg(native)]
mod symbols;
mod sys;
#[cfg(native)]
mod target;
#[cfg(native)]
mod unwind;
#[cfg(native)]
mod values;
mod wire;

pub use agent::triggers::heartbeat::Heartbeat;
pub use api::{Builder, Dumper, Labelled, LabelledFuture, RunningProfile, with_labels};
#[cfg(feature = "tracing")]
pub use api::{SpanLabels, span_labels};
pub use model::{Dump, Error, Format, Kind, Mode, Status};
pub use probe::alloc::Allocator;
// Public only so that `track_malloc!` can call it; no part of the API.
#[cfg(native)]
#[doc(hidden)]
pub use probe::alloc::malloc_hooks;
#[cfg(feature = "http")]
pub use serve::http::{HttpBody, HttpRoutes};

/// Starts the dumper with the defaults and the `SIGDUMP_` variables.
///
/// The handle may be dropped; the signals go on working.
pub fn init() -> Result<Dumper, Error> {
    Dumper::builder().start()
}
