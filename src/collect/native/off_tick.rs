//! Sampling between the kernel's ticks, for threads whose [rhythm](super::rhythm) would mislead a CPU timer.
//!
//! The sampling thread wakes once in each period, and signals each such thread that is on a core just then. A waiting
//! thread is never signalled. One may enter a call in the microseconds that the signal takes, so the [handler repeats
//! that call](crate::probe::failed_calls).
//!
//! Each moment of a thread's work must have the same chance. So a round that begins late is left out, since the
//! scheduler then chose its time. Rounds also miss a thread that shares our core. The samples that do come share
//! out the thread's CPU time, up to a limit, and the rest is `[unsampled]`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::cpu_thread::SampledThread;
use super::engine::UsualCost;
use super::random_part;
use crate::model::Tid;
use crate::probe::{failed_calls, sample_signal};
use crate::sys::native::{task, timer};

/// Waking an idle core can take this long. Any more delay is the scheduler's.
const MOST_DELAY: Duration = Duration::from_micros(200);
/// A thread that has been on a core for this long is out of the wait that it was woken from. A `poll` that is repeated
/// at its end would wait twice. Other threads are signalled at once, or the start of each run would get no samples.
const WAKING: Duration = Duration::from_micros(10);
/// A period is at least this many times the cost of a round, which holds rounds to 4% of a core.
const REST: u32 = 25;
/// Reading a wait is the most costly part of a round, so a well-known thread's wait is read only once in this many
/// turns.
const TURNS_PER_LOOK: usize = 4;
/// The golden ratio's fraction. Its multiples cover a period more evenly than random times, and fit no rhythm.
const PHASE_STEP: f64 = 0.618_033_988_749_895;

pub(super) struct OffTick {
    pub(super) threads: Vec<Tid>,
    /// The next round is `phase` of a period after `period_start`.
    period_start: Instant,
    phase: f64,
    pub(super) next_round: Instant,
    rounds: usize,
    cost: UsualCost,
    /// See [`sample_signal::can_repeat_calls`].
    is_safe: bool,
}

impl OffTick {
    pub(super) fn new(period: Duration) -> Self {
        let period_start = Instant::now() + random_part(period);
        let (threads, phase, rounds, cost, is_safe) = Default::default();
        Self { threads, period_start, phase, next_round: period_start, rounds, cost, is_safe }
    }

    /// Chooses the threads for the coming rounds.
    pub(super) fn follow(&mut self, threads: Vec<Tid>) {
        self.is_safe = !threads.is_empty() && sample_signal::can_repeat_calls();
        self.threads = threads;
    }

    /// Does a round, if one is due.
    pub(super) fn sample(&mut self, period: Duration, threads: &mut HashMap<Tid, SampledThread>) {
        let now = Instant::now();
        let Some(delay) = now.checked_duration_since(self.next_round) else { return };
        let may_signal = delay <= MOST_DELAY && self.is_safe && !failed_calls::host_has_seen_one();
        let rhythms = self.threads.iter().filter_map(|tid| Some((*tid, &threads.get(tid)?.rhythm)));
        for (tid, rhythm) in rhythms.filter(|(_, rhythm)| may_signal && rhythm.bears_signals()) {
            if is_on_a_core(tid, if rhythm.polls() { WAKING } else { Duration::ZERO }) {
                timer::signal_now(tid);
            }
        }
        // The threads take turns at having their waits looked at.
        self.rounds = self.rounds.wrapping_add(1);
        let turn = self.rounds.checked_rem(self.threads.len());
        if let Some(thread) = turn.and_then(|turn| threads.get_mut(&self.threads[turn]))
            && (!thread.rhythm.is_well_known()
                || (self.rounds / self.threads.len()).is_multiple_of(TURNS_PER_LOOK))
        {
            thread.rhythm.look_at_wait();
        }
        let period = period.max(self.cost.after(now.elapsed()) * REST);
        // Periods that have passed are skipped, so that the next round's time does not depend on this one's delay.
        let passed = Instant::now().saturating_duration_since(self.period_start).div_duration_f64(period);
        self.period_start += period.mul_f64(passed.floor() + 1.0);
        self.phase = (self.phase + PHASE_STEP).fract();
        self.next_round = self.period_start + period.mul_f64(self.phase);
    }
}

/// Whether the thread's CPU clock moves from each reading to the next, for longer than `time`.
fn is_on_a_core(tid: Tid, time: Duration) -> bool {
    let Some(first) = task::cpu_time(tid) else { return false };
    let mut last = first;
    while let Some(now) = task::cpu_time(tid).filter(|now| *now > last) {
        if now - first > time {
            return true;
        }
        last = now;
    }
    false
}
