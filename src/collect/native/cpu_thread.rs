//! Sampling the CPU time of one thread.
//!
//! It begins with a timer on the thread's CPU clock. The kernel checks such timers only at its tick, so work that is in
//! step with the tick is misread. Where perf events are allowed, one takes over for user code. It does not see the
//! kernel, so the timer stays for the ticks that fall there. These ticks share out the CPU time that the perf event has
//! not accounted for. Where perf events are not allowed, a thread that is in step with the tick is sampled [between
//! ticks](super::off_tick) instead.

use std::io;
use std::time::{Duration, Instant};

use super::random_part;
use super::rhythm::{Rhythm, see_wait};
use crate::model::Tid;
use crate::sys::native::perf::UserClock;
use crate::sys::native::task;
use crate::sys::native::timer::{self, Source, Timer};
use crate::sys::native::wait::OnSignal;

/// Each signal costs, so while a thread is seldom in the kernel its timer is this much slower.
const SLOWER: u32 = 8;
/// "Seldom" is when the perf event missed at most `FEW_MISSED` of these many periods.
const ROUND: u32 = 32;
const FEW_MISSED: u32 = 2;
/// A tick in the kernel stands for at most this many times its own period.
const MAX_STRETCH: f64 = 2.0;
/// A thread's sleeps are counted again after it has used this much CPU time: if it slept often, and if not.
const RECOUNT_SOON: Duration = Duration::from_millis(200);
const RECOUNT_LATE: Duration = Duration::from_secs(2);
/// A sample between ticks stands for at most this many periods, so that a lucky few cannot decide the shares.
const MAX_OFF_TICK_PERIODS: u32 = 4;
/// The periods for which such samples can still make up.
const OFF_TICK_BACKLOG: u32 = 16;
/// The share of this many more samples is kept back from each batch, so that small batches weigh alike.
const OFF_TICK_RESERVE: u32 = 2;

/// A perf event adds microseconds to each sleep, so a thread that sleeps more often a second has none.
pub(super) const MAX_SLEEPS: f64 = 5000.0;

pub(super) struct SampledThread {
    tid: Tid,
    pub(super) is_ours: bool,
    period: Duration,
    timer: Timer,
    perf: Option<Perf>,
    /// The thread's CPU clock when sampling began, and at the last look.
    first_clock: Duration,
    pub(super) clock: Duration,
    /// The CPU time that its timer has sampled before there was a perf event.
    timed: Duration,
    sleeps: Option<Sleeps>,
    pub(super) rhythm: Rhythm,
    /// While it is in step with the tick: the reading of its clock up to which its time is accounted for.
    off_tick: Option<Duration>,
    /// The thread's CPU clock when it was last seen in a wait that a stray signal does not disturb.
    wait_seen_at: Option<Duration>,
}

/// The last count of a thread's sleeps, and how they went since the one before.
#[derive(Clone, Copy)]
struct Sleeps {
    count: u64,
    at: Instant,
    clock: Duration,
    are_between_ticks: bool,
    are_too_many: bool,
}

struct Perf {
    _event: UserClock,
    /// The reading of the thread's clock up to which samples have accounted for its time.
    accounted: Duration,
    /// The time before it that no tick stands for. Its first sample takes two periods of that at most.
    backlog: Duration,
    timer_period: Duration,
    /// The clock at the start of this round, and the perf event's samples since.
    round: (Duration, u32),
}

fn start_timer(tid: Tid, source: Source, period: Duration) -> io::Result<Timer> {
    let timer = Timer::on_thread_cpu(tid, source)?;
    timer.arm(random_part(period), period).map(|()| timer)
}

impl SampledThread {
    /// `None` if the thread has exited.
    pub(super) fn start(tid: Tid, period: Duration, is_ours: bool) -> Option<io::Result<Self>> {
        let (timer, clock) = (start_timer(tid, Source::Thread, period), task::cpu_time(tid)?);
        Some(timer.map(|timer| Self {
            tid,
            is_ours,
            period,
            timer,
            perf: None,
            first_clock: clock,
            clock,
            timed: Duration::ZERO,
            sleeps: None,
            rhythm: Rhythm::new(tid, clock),
            off_tick: None,
            wait_seen_at: None,
        }))
    }

    /// Makes up for the time between the thread's last tick and its end, which is much of a short life.
    pub(super) fn expect_a_short_life(&self) {
        // If it fails, the timer goes on as it was.
        _ = self.timer.arm(random_part(self.period).saturating_sub(timer::kernel_tick() / 2), self.period);
    }

    /// Whether the wait that it is in, if any, would go on unchanged after a signal.
    pub(super) fn bears_a_stray_signal(&mut self) -> bool {
        if self.is_ours || self.wait_seen_at == Some(self.clock) {
            return true;
        }
        match see_wait(self.tid) {
            Ok(Some(wait)) if wait.on_signal > OnSignal::Repeatable => return false,
            Ok(Some(_)) => self.wait_seen_at = Some(self.clock),
            Ok(None) => {}
            Err(_) => return task::cpu_time(self.tid).is_none(),
        }
        true
    }

    pub(super) fn is_off_tick(&self) -> bool {
        self.off_tick.is_some()
    }

    /// Chooses whether the thread is sampled by its timer or between ticks. Returns the CPU time that no sample will
    /// stand for.
    pub(super) fn set_off_tick(&mut self, is_in_step: bool) -> Duration {
        let accounted = self.off_tick.unwrap_or(self.clock);
        let may_get_samples = is_in_step && !self.rhythm.would_notice_signals();
        // What no sample has claimed for long stays unsampled, rather than go to later work.
        let kept = if may_get_samples { self.period * OFF_TICK_BACKLOG } else { Duration::ZERO };
        let given_up = self.clock.saturating_sub(accounted).saturating_sub(kept);
        self.off_tick = is_in_step.then_some(accounted + given_up);
        given_up
    }

    /// The time that each stands for, of the `samples` that have just been taken between ticks.
    pub(super) fn weigh_off_tick(&mut self, samples: u32) -> Duration {
        let Some(accounted) = self.off_tick.as_mut() else { return Duration::ZERO };
        let owed = task::cpu_time(self.tid).unwrap_or(self.clock).saturating_sub(*accounted);
        let each = (owed / samples.saturating_add(OFF_TICK_RESERVE)).min(self.period * MAX_OFF_TICK_PERIODS);
        *accounted += each * samples;
        each
    }

    pub(super) fn has_perf(&self) -> bool {
        self.perf.is_some()
    }

    /// Whether it is the host's, runs enough to matter, and has only its timer.
    pub(super) fn wants_perf(&self) -> bool {
        !self.is_ours && self.perf.is_none() && self.clock - self.first_clock >= self.period / 2
    }

    /// After perf events were given out: whether it got none, or has lost its own.
    pub(super) fn is_denied_perf(&self) -> bool {
        self.wants_perf() || self.perf.is_none() && self.sleeps.is_some_and(|sleeps| sleeps.are_too_many)
    }

    /// A little off the timer's, so that it cannot stay in step with a loop of a round length.
    fn perf_period(&self) -> Duration {
        self.period - self.period / 257
    }

    /// Whether it sleeps so often that a perf event would slow it down. If so, it goes back to its timer.
    pub(super) fn spare_if_restless(&mut self) -> bool {
        let is_restless = self.count_sleeps().is_some_and(|sleeps| sleeps.are_too_many);
        if is_restless
            && self.perf.is_some()
            && let Ok(timer) = start_timer(self.tid, Source::Thread, self.period)
        {
            (self.timer, self.perf, self.first_clock, self.timed) = (timer, None, self.clock, Duration::ZERO);
        }
        is_restless
    }

    pub(super) fn start_perf(&mut self) -> io::Result<()> {
        let event = UserClock::start(self.tid, self.perf_period())?;
        let clock = task::cpu_time(self.tid).unwrap_or(self.clock);
        self.timer = start_timer(self.tid, Source::Kernel, self.period)?;
        // The event cannot begin at a random phase as a timer does, which would cost half a period on average.
        let backlog = (clock.saturating_sub(self.first_clock) + self.period / 2).saturating_sub(self.timed);
        self.off_tick = None;
        self.perf = Some(Perf {
            _event: event,
            accounted: clock,
            backlog,
            timer_period: self.period,
            round: (clock, 0),
        });
        Ok(())
    }

    /// The time that a tick of the timer stands for. Some are read only after the perf event has begun.
    pub(super) fn weigh_tick(&mut self, periods: u32) -> Duration {
        let weight = self.period * periods;
        self.timed += weight;
        self.perf.iter_mut().for_each(|perf| perf.backlog = perf.backlog.saturating_sub(weight));
        weight
    }

    /// The time that a sample of the perf event stands for.
    pub(super) fn weigh_user_sample(&mut self) -> Option<Duration> {
        let (period, perf) = (self.perf_period(), self.perf.as_mut()?);
        let weight = period + std::mem::take(&mut perf.backlog).min(self.period * 2);
        perf.accounted += period;
        perf.round.1 += 1;
        Some(weight)
    }

    /// The time that each period stands for, of the `periods` that have just fallen in the kernel.
    pub(super) fn weigh_kernel_periods(&mut self, periods: u32) -> Duration {
        let Some(perf) = self.perf.as_mut().filter(|_| periods > 0) else { return Duration::ZERO };
        let missing = task::cpu_time(self.tid).map(|clock| clock.saturating_sub(perf.accounted));
        let each = missing.map_or(perf.timer_period, |missing| {
            (missing / periods).min(perf.timer_period.mul_f64(MAX_STRETCH))
        });
        perf.accounted += each * periods;
        each
    }

    /// Suits the timer's rate to how much of the thread's time is in the kernel.
    pub(super) fn adjust_timer(&mut self) {
        let (perf_period, Some(perf)) = (self.perf_period(), self.perf.as_mut()) else { return };
        let periods = self.clock.saturating_sub(perf.round.0).div_duration_f64(perf_period) as u32;
        let wanted = match periods.saturating_sub(perf.round.1) {
            missed if missed > FEW_MISSED.max(periods * FEW_MISSED / ROUND) => self.period,
            _ if periods >= ROUND => self.period * SLOWER,
            _ => return,
        };
        perf.round = (self.clock, 0);
        // What no tick has claimed for long stays unsampled, rather than go to later work.
        perf.accounted = perf.accounted.max(self.clock.saturating_sub(self.period * ROUND));
        if wanted != perf.timer_period && self.timer.arm(random_part(wanted), wanted).is_ok() {
            perf.timer_period = wanted;
        }
    }

    /// Whether it is sampled between ticks, or mostly sleeps again before the tick has come round once.
    pub(super) fn runs_briefly(&mut self) -> bool {
        self.is_off_tick() || self.count_sleeps().is_some_and(|sleeps| sleeps.are_between_ticks)
    }

    fn count_sleeps(&mut self) -> Option<Sleeps> {
        let last = self.sleeps;
        let is_due = |last: Sleeps| {
            self.clock - last.clock >= if last.are_between_ticks { RECOUNT_SOON } else { RECOUNT_LATE }
        };
        if last.is_none_or(is_due)
            && let Some(count) = task::sleeps(crate::sys::process::Process::THIS, self.tid)
        {
            let new = count.saturating_sub(last.map_or(0, |last| last.count)) as f64;
            let used = self.clock - last.map_or(Duration::ZERO, |last| last.clock);
            self.sleeps = Some(Sleeps {
                count,
                at: Instant::now(),
                clock: self.clock,
                are_between_ticks: new > used.div_duration_f64(timer::kernel_tick()),
                are_too_many: last.is_some_and(|last| new > MAX_SLEEPS * last.at.elapsed().as_secs_f64()),
            });
        }
        self.sleeps
    }
}
