//! Our own samplers of running and waiting threads.

#[cfg(outside)]
pub(crate) mod core_threads;
mod cpu_thread;
mod cpu_timers;
mod engine;
mod lock_code;
mod off_tick;
#[cfg(outside)]
pub(crate) mod outside;
mod poll_watch;
mod rhythm;
mod running_events;
mod running_task;
mod short_lived;
mod still_threads;
mod thread_stacks;
mod waiting_thread;
mod waits;
mod wall;
mod watched_thread;

use std::time::Duration;

pub(super) use engine::Subscription;
#[cfg(feature = "itimer")]
pub(super) use engine::has_cpu_timers;
pub(super) use lock_code::find_locks_in_code;
pub(crate) use still_threads::StillThreads;
pub(super) use thread_stacks::capture_threads;

/// A random time up to `period`, so that threads that use less than a period are sampled fairly.
fn random_part(period: Duration) -> Duration {
    Duration::from_nanos(crate::sys::random_number() % (period.as_nanos() as u64).max(1))
}
