//! Turning things that happen into requests.

pub(crate) mod control;
pub(crate) mod heartbeat;
#[cfg(feature = "http")]
pub(crate) mod http;
mod limiter;
pub(crate) mod panic;
pub(crate) mod record;
mod rules;
pub(crate) mod signals;
pub(crate) mod watch;

use std::time::Instant;

/// Ends a trigger, waiting until the deadline at most. The dumper's `stopping` is set by then.
pub(crate) type Stop = Box<dyn FnOnce(Instant) + Send>;
