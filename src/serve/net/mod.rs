//! What hyper needs to run on one of our threads, for the built-in server and for push.
//!
//! tokio would not do. Its descriptors belong to the thread that polls it, and where the host turns
//! their features on, it and mio call the host's logger, which must not run on a thread with our
//! private table of descriptors.

mod event_loop;
mod socket;

pub(super) use event_loop::{EventLoop, wake_at};
pub(super) use socket::{HyperIo, NonBlocking, pending_if_blocked, unblocked};
