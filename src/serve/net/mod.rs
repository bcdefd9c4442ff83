//! What hyper needs to run on one of our threads, for the built-in server and for push.
//!
//! All sockets are in the private table of [descriptors](crate::sys::descriptors). tokio would not
//! do: where the host turns their features on, it and mio call the host's logger, which must not
//! run on a thread with that table.
// Each feature alone uses only a part.
#![cfg_attr(not(all(feature = "http", feature = "pyroscope")), allow(dead_code, unused_imports))]

mod event_loop;
mod socket;
mod waiter;

pub(super) use event_loop::{EventLoop, wake_at};
pub(super) use socket::{HyperIo, NonBlocking, pending_if_blocked, unblocked};
