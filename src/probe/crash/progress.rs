//! Telling that the threads which finish the report hang, as on a lock that a halted thread holds.
//! All but `expect_a_wait` runs in the handler.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::probe::exit::millis;
use crate::sys::halt::{self, bare_proc, own_threads};
use crate::sys::native::task;
use crate::sys::thread;

/// The jobs of the threads that have a part in a report. Others of ours wake for work of their own.
const JOBS: [&[u8]; 5] = [b"signal", b"spawn", b"work", b"read", b"state"];
const LOOK_EVERY_MILLIS: u64 = 20;
/// This is longer than any sleep that is a part of their work, but for those that are announced.
const STILL_MILLIS: u64 = 500;
/// A thread that waits for another wakes now and then to look at the time, which takes less than this.
const LEAST_WORK: Duration = Duration::from_millis(1);

/// Until when a wait has been announced, in milliseconds of the monotonic clock.
static WAITS_UNTIL: AtomicU64 = AtomicU64::new(0);

/// During a crash, says that our threads may all sleep for this long, and will then go on by themselves.
pub(crate) fn expect_a_wait(span: Duration) {
    if halt::has_begun() {
        WAITS_UNTIL.fetch_max(millis() + span.as_millis() as u64, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Progress {
    looked_at: u64,
    /// When they last did some work, and their CPU time then.
    worked_at: u64,
    cpu_time: Duration,
}

impl Progress {
    /// To be called often. It is false for as long as that cannot be told.
    pub(super) fn has_stopped(&mut self) -> bool {
        let now = millis();
        if now < self.looked_at + LOOK_EVERY_MILLIS {
            return false;
        }
        self.looked_at = now;
        let cpu_time = cpu_time_if_all_sleep();
        if self.worked_at == 0 || cpu_time.is_none_or(|time| time.abs_diff(self.cpu_time) >= LEAST_WORK) {
            (self.worked_at, self.cpu_time) = (now, cpu_time.unwrap_or(self.cpu_time));
        }
        now > self.worked_at.max(WAITS_UNTIL.load(SeqCst)) + STILL_MILLIS
    }
}

/// `None` if one of them runs, waits for a core or a disk, or cannot be read.
fn cpu_time_if_all_sleep() -> Option<Duration> {
    let (mut sum, mut room) = (Duration::ZERO, [0; 1024]);
    for tid in own_threads::list().filter(|tid| Some(*tid) != thread::current_id()) {
        let stat = bare_proc::stat(tid, &mut room)?;
        if stat.name.strip_prefix(thread::NAME_PREFIX.as_bytes()).is_some_and(|job| JOBS.contains(&job)) {
            sum = sum.saturating_add(task::cpu_time(tid).filter(|_| stat.is_asleep)?);
        }
    }
    Some(sum)
}
