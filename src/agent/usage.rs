//! Following the process's use of CPU and memory while a session runs.

use std::time::{Duration, Instant};

use crate::model::profile::Point;
use crate::sys::descriptors::on_private_thread;
use crate::sys::process::Process;

/// The CPU clock moves in ticks, so a shorter step would draw a spike. It counts towards the next.
const SHORTEST_STEP: Duration = Duration::from_millis(50);

pub(super) struct UsageLog {
    process: Process,
    /// When the present capture began.
    since: Instant,
    /// The last point's time and CPU clock.
    last: (Instant, Duration),
    points: Vec<Point>,
}

impl UsageLog {
    pub(super) fn start(process: Process) -> Self {
        let since = Instant::now();
        Self {
            process,
            since,
            last: (since, process.host_cpu_time().unwrap_or_default()),
            points: Vec::new(),
        }
    }

    pub(super) fn add_point(&mut self) {
        let (now, Some(cpu)) = (Instant::now(), self.process.host_cpu_time()) else { return };
        let step = now - self.last.0;
        if step >= SHORTEST_STEP {
            self.points.push(Point {
                seconds: (now - self.since).as_millis() as f64 / 1e3,
                cores: (1e3 * cpu.saturating_sub(self.last.1).div_duration_f64(step)).round() / 1e3,
                rss_bytes: on_private_thread(|| self.process.rss()),
            });
            self.last = (now, cpu);
            Point::bound(&mut self.points);
        }
    }

    /// The points since the start or the last call.
    pub(super) fn take(&mut self) -> Vec<Point> {
        self.add_point();
        self.since = Instant::now();
        std::mem::take(&mut self.points)
    }
}
