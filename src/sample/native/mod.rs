//! Our own samplers of running and waiting threads.

mod cpu;
mod engine;
mod lanes;
mod moment;
mod waits;
mod wall;

pub(super) use engine::Subscription;
#[cfg(feature = "itimer")]
pub(super) use engine::has_cpu_timers;
pub(super) use moment::capture_threads;
