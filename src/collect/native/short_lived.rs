//! Sampling threads that end before a look would find them and give them a timer.
//!
//! A timer on the process's clock samples whichever thread runs. But while that thread blocks the signal, as each
//! does when it starts and ends, the kernel gives it to another, and cuts that one's wait short. So this timer
//! runs only while every wait in the process would go on unchanged. Otherwise new threads are searched for up
//! to a thousand times a second, which misses the beginning of each.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::cpu_thread::SampledThread;
use super::engine::UsualCost;
use super::random_part;
use crate::model::Tid;
use crate::probe::{failed_calls, sample_signal};
use crate::sys::native::timer::Timer;

/// Short-lived threads are sampled once they use over this share of the CPU time in two looks running,
/// and until they use less in `CALM_LOOKS` running.
const UNTIMED_SHARE: f64 = 0.05;
const CALM_LOOKS: u32 = 10;
/// After this many periods of untimed CPU time without a sample, the threads evidently block the signal.
const FUTILE_PERIODS: u32 = 20;
/// The shortest pause between two searches. It is also this many times their cost, which holds them to 2% of a core.
const SEARCH: Duration = Duration::from_millis(1);
const SEARCH_REST: u32 = 50;
/// Searches are not worth their cost for threads that use less of a core than this.
const LEAST_SEARCHED_LOAD: f64 = 0.02;

#[derive(Default)]
pub(super) struct ShortLived {
    way: Way,
    /// How many looks in a row have spoken for starting or for stopping.
    streak: u32,
    /// The process's timer has been refused, or found to be unsafe or useless.
    is_timer_ruled_out: bool,
    /// Untimed CPU time in the looks since the process's timer last gave a sample.
    futile: Duration,
    /// The process's timer has given a sample since the last look.
    was_fruitful: bool,
    /// The untimed CPU time that its samples have not accounted for, in seconds. They run ahead between looks.
    missed: f64,
    /// What its ticks on threads with a timer of their own stood for, and is not yet given to other samples.
    diverted: Duration,
}

#[derive(Default)]
enum Way {
    #[default]
    None,
    ProcessTimer(Timer),
    Searches {
        next: Instant,
        cost: UsualCost,
    },
}

/// What the host's threads have used between two looks.
pub(super) struct Used {
    pub(super) all: Duration,
    pub(super) untimed: Duration,
    pub(super) real_time: Duration,
}

impl ShortLived {
    /// Starts the process's timer whatever the threads wait in.
    pub(super) fn start_timer(&mut self, period: Duration) -> io::Result<()> {
        let timer = Timer::on_process_cpu()?;
        timer.arm(random_part(period), period)?;
        (self.way, self.missed, self.diverted) = (Way::ProcessTimer(timer), 0.0, Duration::ZERO);
        Ok(())
    }

    pub(super) fn set_period(&mut self, period: Duration) {
        if matches!(&self.way, Way::ProcessTimer(timer) if timer.arm(random_part(period), period).is_err()) {
            self.way = Way::None;
        }
    }

    /// The CPU time for a sample of the process's timer that stands for `periods` of that timer.
    ///
    /// The kernel notices that the timer is due only at a tick that meets one of the process's threads. Where
    /// cores are shared, short-lived threads often run between ticks, and the signal for their time goes to
    /// a thread with its own timer. The other samples make up for that, as far as the clocks bear it out.
    pub(super) fn weigh(&mut self, periods: Duration) -> Duration {
        let owed = Duration::try_from_secs_f64(self.missed).unwrap_or_default();
        let more = owed.min(self.diverted).min(periods);
        (self.futile, self.was_fruitful) = (Duration::ZERO, true);
        self.diverted -= more;
        self.missed -= (periods + more).as_secs_f64();
        periods + more
    }

    /// Takes note of a sample of the process's timer that met a thread with a timer of its own.
    pub(super) fn divert(&mut self, periods: Duration, period: Duration) {
        self.diverted = (self.diverted + periods).min(period * FUTILE_PERIODS);
    }

    /// When new threads are next searched for.
    pub(super) fn next_search(&self) -> Option<Instant> {
        if let Way::Searches { next, .. } = self.way { Some(next) } else { None }
    }

    pub(super) fn searched(&mut self, took: Duration) {
        if let Way::Searches { next, cost } = &mut self.way {
            let pause = SEARCH.max(cost.after(took) * SEARCH_REST);
            *next = Instant::now() + pause * 3 / 4 + random_part(pause / 2);
        }
    }

    /// Whether the next look may start sampling them.
    pub(super) fn is_about_to_start(&self) -> bool {
        matches!(self.way, Way::None) && self.streak > 0
    }

    pub(super) fn stop(&mut self) {
        (self.way, self.streak) = (Way::None, 0);
    }

    /// Whether the process's timer was given up because its signal never reached these threads.
    pub(super) fn are_deaf(&self, period: Duration) -> bool {
        self.futile > period * FUTILE_PERIODS
    }

    /// Starts, changes or stops the way in which they are sampled.
    pub(super) fn steer(&mut self, used: Used, period: Duration, threads: &mut HashMap<Tid, SampledThread>) {
        let matters = used.untimed > used.all.mul_f64(UNTIMED_SHARE);
        let (is_running, has_timer) =
            (!matches!(self.way, Way::None), matches!(self.way, Way::ProcessTimer(_)));
        if has_timer {
            let limit = (period * FUTILE_PERIODS).as_secs_f64();
            self.missed = (self.missed + used.untimed.as_secs_f64()).clamp(-limit, limit);
        }
        if !std::mem::take(&mut self.was_fruitful) && has_timer && matters {
            self.futile += used.untimed;
        }
        if self.are_deaf(period) {
            return self.stop();
        }
        if !self.is_timer_ruled_out && (matters || has_timer) {
            self.is_timer_ruled_out = failed_calls::host_has_seen_one()
                || !sample_signal::can_repeat_calls()
                || !threads.values_mut().all(SampledThread::bears_a_stray_signal);
        }
        let is_worth_searches = used.untimed > used.real_time.mul_f64(LEAST_SEARCHED_LOAD);
        let is_wanted = matters && (is_worth_searches || !self.is_timer_ruled_out);
        self.streak = if is_wanted == is_running { 0 } else { self.streak + 1 };
        let is_due = self.streak >= if is_running { CALM_LOOKS } else { 2 };
        if is_due && is_running {
            self.stop();
        } else if is_due || has_timer && self.is_timer_ruled_out {
            self.streak = 0;
            self.is_timer_ruled_out = self.is_timer_ruled_out || self.start_timer(period).is_err();
            if self.is_timer_ruled_out {
                self.way = Way::Searches { next: Instant::now(), cost: UsualCost::default() };
            }
        }
    }
}
