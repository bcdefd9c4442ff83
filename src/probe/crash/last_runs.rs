//! When each thread last ran before it was halted. Halting wakes a thread, and the kernel then forgets that.
//!
//! This is read only for a signal that was sent from outside, as a watchdog does for a hang. There the waits are what
//! the reader is after, and nothing has gone wrong that the other threads could make worse in a few milliseconds.
//!
//! Only the owner of the crash writes the table, and it is done before the thread that reads it is told of the crash.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::model::Tid;
use crate::probe::exit::millis;
use crate::sys::halt::bare_proc;

/// The host runs on meanwhile, and the kernel takes about 3 KiB for each thread's files.
const MOST_MILLIS: u64 = 20;
const MOST_THREADS: usize = 256;

/// The fields of each [`LastRun`].
static TABLE: [[AtomicU64; 4]; MOST_THREADS] = [const { [const { AtomicU64::new(0) }; 4] }; MOST_THREADS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// When the reading began, in milliseconds of the monotonic clock.
static BEGAN: AtomicU64 = AtomicU64::new(0);

pub(crate) struct LastRun {
    pub(crate) tid: Tid,
    pub(crate) core: usize,
    /// When the thread last ran, by the clock of that core.
    pub(crate) time: Duration,
    /// How often it had gone to sleep. If it was more often by the time it halted, it has run in between.
    pub(crate) sleeps: u64,
}

/// Runs in the handler.
#[inline(never)]
pub(super) fn read() {
    let (began, mut places) = (millis(), TABLE.iter());
    BEGAN.store(began, SeqCst);
    bare_proc::for_each_thread(|tid| {
        let run = bare_proc::last_run(tid);
        let core =
            bare_proc::stat(tid, &mut [0; 1024]).filter(|stat| stat.is_asleep).and_then(|stat| stat.core);
        if let Some(((time, sleeps), core)) = run.zip(core)
            && let Some(place) = places.next()
        {
            let words = [tid as u64, core as u64, time.as_nanos() as u64, sleeps];
            place.iter().zip(words).for_each(|(place, word)| place.store(word, SeqCst));
        }
        if places.len() > 0 && millis() < began + MOST_MILLIS {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    COUNT.store(MOST_THREADS - places.len(), SeqCst);
}

/// The threads that were asleep.
pub(crate) fn all() -> impl Iterator<Item = LastRun> {
    TABLE.iter().take(COUNT.load(SeqCst)).map(|place| {
        let [tid, core, nanos, sleeps] = place.each_ref().map(|word| word.load(SeqCst));
        LastRun { tid: tid as Tid, core: core as usize, time: Duration::from_nanos(nanos), sleeps }
    })
}

/// How long ago they were read, at most.
pub(crate) fn age() -> Duration {
    Duration::from_millis((millis() + 1).saturating_sub(BEGAN.load(SeqCst)))
}
