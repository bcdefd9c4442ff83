//! Our own samplers of running and waiting threads.

mod cpu;
mod engine;
mod thread_stacks;
mod waiting_thread;
mod wall;

pub(super) use engine::Subscription;
#[cfg(feature = "itimer")]
pub(super) use engine::has_cpu_timers;
pub(super) use thread_stacks::capture_threads;
