//! A time limit for work that may get little of a core.
//!
//! On a crowded host or under a CPU quota, most of the time goes by without the work being done. A limit on real time
//! would then cut short the very dumps that are needed. So work also gets that much CPU time, if that takes at most
//! four times as long.

use std::time::{Duration, Instant};

use super::{pace, read_clock};

/// However little CPU time the work has had, it ends after this many times its limit in real time.
pub(crate) const MOST_STRETCH: u32 = 4;

/// A limit on CPU time. It applies to the thread that has made it.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit {
    earliest: Instant,
    latest: Instant,
    /// On the thread's CPU clock.
    cpu_end: Duration,
}

impl TimeLimit {
    pub(crate) fn of(limit: Duration) -> Self {
        let now = Instant::now();
        Self { earliest: now + limit, latest: now + limit * MOST_STRETCH, cpu_end: cpu_time() + limit }
    }

    /// A crash or an exit does not wait for the extra time.
    pub(crate) fn is_over(&self) -> bool {
        let now = Instant::now();
        now >= self.earliest && (now >= self.latest || pace::is_hurried() || cpu_time() >= self.cpu_end)
    }

    /// Leaves out a pause that the work has made on purpose.
    pub(crate) fn put_off(&mut self, pause: Duration) {
        (self.earliest, self.latest) = (self.earliest + pause, self.latest + pause);
    }
}

/// The CPU time of the calling thread.
pub(crate) fn cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_core_counts_only_at_the_latest_end() {
        let (now, hour) = (Instant::now(), Duration::from_secs(3600));
        let starved = TimeLimit { earliest: now, ..TimeLimit::of(hour) };
        assert!(!starved.is_over());
        assert!(TimeLimit { cpu_end: cpu_time(), ..starved }.is_over());
        assert!(TimeLimit { latest: now, ..starved }.is_over());
    }
}
