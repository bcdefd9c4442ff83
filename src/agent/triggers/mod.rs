//! Turning things that happen into requests.

pub(crate) mod heartbeat;
mod limiter;
pub(crate) mod panic;
mod rules;
pub(crate) mod signals;
pub(crate) mod watch;

use std::time::Instant;

/// Ends a trigger, waiting until the deadline at most. The dumper's `stopping` is set by then.
pub(crate) type Stop = Box<dyn FnOnce(Instant) + Send>;
