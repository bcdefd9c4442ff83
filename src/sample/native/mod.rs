//! Our own samplers of running and waiting threads.

mod cpu;
mod engine;
mod lanes;
mod moment;
mod waits;
mod wall;

pub(super) use engine::Subscription;
pub(super) use moment::capture_threads;
