//! One set of timers and one thread, shared by all `cpu`, `wall` and `lock` recordings.
//!
//! Whoever holds the engine's lock does the work: a recording when it starts, takes its samples
//! or ends, and in between the engine's thread. Nothing exists while nobody records.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::cpu_timers::{Coverage, CpuTimers};
use super::poll_watch::PollWatch;
use super::random_part;
use super::running_events::RunningEvents;
use super::wall::WallSampler;
use crate::collect::{Options, Sampler};
use crate::model::error::{Context, Result};
use crate::model::note::SamplingNote;
use crate::model::{Capture, Frame, Mode, Tid};
use crate::probe::labels::LabelSet;
use crate::probe::lanes::Lanes;
use crate::sys::fork::PerProcess;
use crate::sys::native::perf;
use crate::sys::native::timer::{self, Source, Timer};
use crate::sys::sync::Watched;
use crate::sys::{descriptors::on_private_thread, process, read_clock, thread};
use crate::target::this_process;

/// How often the lanes are emptied and new threads are looked for: while short-lived threads are
/// suspected, at first, and once the threads have long stayed the same.
const LOOK_SOON: Duration = Duration::from_millis(30);
const LOOK: Duration = Duration::from_millis(100);
const LOOK_SELDOM: Duration = Duration::from_millis(500);
/// How often a profile that someone waits for watches for long polls, where there may be any. The others do
/// so only to check a suspicion.
const WATCH: Duration = Duration::from_millis(40);

/// The pause after a piece of work is at least this many times its cost. That holds looking for
/// threads to 0.25% of a core, and wall ticks and watching to 1% each, however many threads there are.
const LOOK_REST: u32 = 400;
const TICK_REST: u32 = 100;
const WATCH_REST: u32 = 100;
/// The few looks that check a suspected long poll may take 4%, or else they would outlast it.
const SUSPICION_REST: u32 = 25;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// How far the captures of one recording may be off the CPU clock, all together.
const CARRIED_PERIODS: u32 = 2;

pub(super) static ENGINE: PerProcess<Watched<Engine>> = PerProcess::new();

#[derive(Default)]
pub(super) struct Engine {
    recordings: HashMap<u64, Subscriber>,
    /// Counts up whenever the recordings change.
    version: u64,
    has_thread: bool,
    // Timers are dropped before the lanes that they fill.
    cpu: Option<CpuTimers>,
    wall: Option<WallSampler>,
    lanes: Option<Lanes>,
    poll_watch: Option<PollWatch>,
    /// The stacks and labels that probes have brought. `Some` while someone waits for them.
    pub(super) probed: Option<HashMap<Tid, Probed>>,
}

type Probed = (Arc<[Frame]>, LabelSet);

struct Subscriber {
    options: Options,
    capture: Capture,
    since: Instant,
    cpu_since: Duration,
    ticks: u32,
    coverage_since: Coverage,
    /// By how many nanoseconds the CPU clock is ahead of the captures so far.
    remainder: i64,
    /// The first and the last capture match the clock exactly.
    may_carry: bool,
}

impl Subscriber {
    /// The CPU time that a capture is to add up to. A short one has now a sample too many and now one
    /// too few. That evens out if it is carried over, while matching each to the clock would shrink
    /// the samples and call the rest unsampled.
    fn total(&mut self, sampled: u64, used: Duration) -> Duration {
        let due = used.as_nanos() as i64 + self.remainder;
        let slack = if self.may_carry { (self.period() * CARRIED_PERIODS).as_nanos() as i64 } else { 0 };
        let total = (sampled as i64).clamp(due - slack, due + slack).max(0);
        (self.remainder, self.may_carry) = (due - total, true);
        Duration::from_nanos(total as u64)
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1) / self.options.frequency
    }
}

pub(crate) struct Subscription(u64, Mode);

impl Subscription {
    pub(crate) fn start(mode: Mode, options: Options) -> Result<Self> {
        ENGINE.get().update(|engine| {
            engine.catch_up();
            engine.cpu.iter_mut().for_each(|cpu| cpu.last_found = Instant::now());
            engine.version += 1;
            let id = engine.version;
            let capture = Capture::new(mode, 1_000_000_000 / u64::from(options.frequency), SystemTime::now())
                .keeping_time(options.keeps_time);
            let coverage_since = engine.cpu.as_ref().map(|cpu| cpu.coverage).unwrap_or_default();
            let cpu_since = process::cpu_time().unwrap_or_default();
            engine.recordings.insert(
                id,
                Subscriber {
                    options,
                    capture,
                    since: Instant::now(),
                    cpu_since,
                    ticks: 0,
                    coverage_since,
                    remainder: 0,
                    may_carry: false,
                },
            );
            engine.adjust_samplers().map(|()| Self(id, mode)).inspect_err(|_| engine.remove(id))
        })
    }
}

impl Sampler for Subscription {
    fn prepare_to_end(&mut self) {
        if let Some(recording) = ENGINE.get().lock().recordings.get_mut(&self.0) {
            recording.may_carry = false;
        }
    }

    fn limit(&mut self, bytes: usize) {
        if let Some(recording) = ENGINE.get().lock().recordings.get_mut(&self.0) {
            recording.capture.max_bytes = bytes;
        }
    }

    fn take(&mut self) -> Capture {
        let mut engine = ENGINE.get().lock();
        let (now, cpu) = (Instant::now(), process::cpu_time().unwrap_or_default());
        engine.catch_up();
        let cpu_trouble =
            engine.cpu.as_ref().and_then(|cpu| cpu.trouble.clone()).filter(|_| self.1 != Mode::Lock);
        let wall_trouble =
            engine.wall.as_ref().and_then(|wall| wall.trouble.clone()).filter(|_| self.1 != Mode::Cpu);
        let Engine { recordings, cpu: timers, poll_watch, .. } = &mut *engine;
        let Some(recording) = recordings.get_mut(&self.0) else {
            return Capture::new(self.1, 1, SystemTime::now());
        };
        let mut capture =
            recording.capture.restart(now - std::mem::replace(&mut recording.since, now), SystemTime::now());
        capture.notes.extend(cpu_trouble.into_iter().chain(wall_trouble));
        poll_watch
            .iter()
            .flat_map(PollWatch::present)
            .filter(|_| recording.options.keeps_time)
            .for_each(|poll_span| poll_span.add_to(&mut capture.poll_spans));
        let ticks = std::mem::take(&mut recording.ticks).max(1);
        let used = cpu.saturating_sub(std::mem::replace(&mut recording.cpu_since, cpu));
        if let Some(timers) = timers.as_ref().filter(|_| self.1 != Mode::Lock) {
            let before = std::mem::replace(&mut recording.coverage_since, timers.coverage);
            capture.notes.extend(timers.unplaced_note(before).map(Into::into));
        }
        if self.1 == Mode::Cpu {
            let total = recording.total(capture.amount(), used);
            capture.match_cpu_clock(total);
        } else if capture.duration / ticks > recording.period().mul_f64(1.25) {
            capture.period = (capture.duration / ticks).as_nanos() as u64;
            let (asked, period) = (recording.period(), capture.duration / ticks);
            capture.notes.insert(SamplingNote::RateLowered { asked, period }.into());
        }
        capture
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // Perf events are closed under the engine's lock, which must not then wait for another thread.
        on_private_thread(|| ENGINE.get().update(|engine| engine.remove(self.0)));
    }
}

impl Engine {
    /// The shortest period among the recordings in one of `modes`.
    fn period(&self, modes: &[Mode]) -> Option<Duration> {
        self.recordings
            .values()
            .filter(|recording| modes.contains(&recording.capture.mode))
            .map(Subscriber::period)
            .min()
    }

    fn remove(&mut self, id: u64) {
        self.recordings.remove(&id);
        self.version += 1;
        // Less is needed than before, so there is nothing to start that could fail.
        drop(self.adjust_samplers());
    }

    /// Starts what the recordings and probes need, and stops what they do not.
    pub(super) fn adjust_samplers(&mut self) -> Result<()> {
        let began = Instant::now();
        let cpu_period = self.period(&[Mode::Cpu, Mode::Wall]);
        let wants_wall = self.period(&[Mode::Wall, Mode::Lock]).is_some();
        let wakes = wants_wall && self.recordings.values().any(|recording| recording.options.signal_waiting);
        let wants_lanes = cpu_period.is_some() || wakes || self.probed.is_some();
        if self.cpu.as_ref().is_some_and(|cpu| Some(cpu.period) != cpu_period) {
            self.drain();
        }
        self.cpu.take_if(|_| cpu_period.is_none());
        self.wall.take_if(|_| !wants_wall);
        self.lanes.take_if(|_| !wants_lanes);
        let wants_poll_spans = self.recordings.values().any(|recording| recording.options.keeps_time);
        self.poll_watch = wants_poll_spans
            .then(|| self.poll_watch.take().unwrap_or_else(|| PollWatch::new(this_process())));
        if !self.has_thread && !self.recordings.is_empty() {
            thread::spawn("sample", serve).context("start the sampling thread")?;
            self.has_thread = true;
        }
        if wants_lanes && self.lanes.is_none() {
            self.lanes = Some(Lanes::open().context("set up the sampling signal")?);
        }
        match (&mut self.cpu, cpu_period) {
            (Some(cpu), Some(period)) if cpu.period != period => cpu.set_period(period),
            (None, Some(period)) => {
                self.cpu =
                    Some(CpuTimers::start(period, self.process_timer_allowed()).context("start CPU timers")?);
            }
            _ => {}
        }
        if wants_wall && self.wall.is_none() {
            self.wall = Some(
                WallSampler::start(this_process(), began).context("list the threads in /proc/self/task")?,
            );
        }
        Ok(())
    }

    fn process_timer_allowed(&self) -> bool {
        self.recordings.values().all(|recording| recording.options.process_timer)
    }

    /// Hands everything sampled so far to the recordings.
    fn catch_up(&mut self) {
        self.tick();
        self.drain();
        self.wall.iter_mut().for_each(WallSampler::flush);
        self.share_spans();
        self.share_poll_spans();
    }

    pub(super) fn drain(&mut self) {
        let Some(lanes) = &mut self.lanes else { return };
        let (hits, lost) = lanes.drain();
        let mut cpu_recordings: Vec<&mut Capture> = self
            .recordings
            .values_mut()
            .map(|recording| &mut recording.capture)
            .filter(|capture| capture.mode == Mode::Cpu)
            .collect();
        cpu_recordings.iter_mut().for_each(|capture| capture.lost += lost);
        for hit in hits.iter().filter(|hit| hit.source == Source::Probe) {
            self.wall.iter_mut().for_each(|wall| wall.saw_woken(hit));
            self.probed
                .iter_mut()
                .for_each(|probed| drop(probed.insert(hit.tid, (hit.stack.clone(), hit.entry.set()))));
        }
        let mut events = RunningEvents::default();
        for (hit, weight) in self.cpu.as_mut().map(|cpu| cpu.weigh(hits)).unwrap_or_default() {
            self.poll_watch.iter_mut().for_each(|poll_watch| poll_watch.saw_running(&hit, weight));
            if weight.is_zero() {
                continue;
            }
            if let (Some(wall), Some(cpu)) = (&mut self.wall, &mut self.cpu) {
                wall.saw_running(&hit, weight, cpu.runs_briefly(hit.tid));
            }
            let mut event = events.of(hit, weight);
            for capture in &mut cpu_recordings {
                event.weight.count = event.weight.amount as f64 / capture.period as f64;
                capture.add(&event);
            }
        }
    }

    fn tick(&mut self) {
        let Some(wall) = &mut self.wall else { return };
        let unreadable = wall.tick();
        if !unreadable.is_empty()
            && self.recordings.values().any(|recording| recording.options.signal_waiting)
        {
            wall.trouble = Some(SamplingNote::WokenBySignal.into());
            let wake = |tid: Tid| {
                Timer::waking(tid).and_then(|timer| timer.arm(Duration::ZERO, Duration::ZERO).map(|()| timer))
            };
            for batch in unreadable.chunks(64) {
                // A thread that is not reached in this time stays `[unreadable]` for this wait.
                let _timers: Vec<Timer> = batch.iter().filter_map(|tid| wake(*tid).ok()).collect();
                std::thread::sleep(Duration::from_millis(3));
                self.drain();
            }
        }
        self.recordings
            .values_mut()
            .for_each(|recording| recording.ticks = recording.ticks.saturating_add(1));
        self.drain();
        self.share_spans();
    }

    fn share_spans(&mut self) {
        let time = SystemTime::now();
        for span in self.wall.iter_mut().flat_map(|wall| wall.spans.drain(..)) {
            span.add_to(time, self.recordings.values_mut().map(|recording| &mut recording.capture));
        }
    }

    fn share_poll_spans(&mut self) {
        for poll_span in self.poll_watch.iter_mut().flat_map(|poll_watch| poll_watch.ended.drain(..)) {
            let wanting = self.recordings.values_mut().filter(|recording| recording.options.keeps_time);
            wanting.for_each(|recording| poll_span.clone().add_to(&mut recording.capture.poll_spans));
        }
    }

    /// Watches for long polls. Returns how long until it should do so again, if that is before the next look.
    fn watch_poll_spans(&mut self) -> Option<Duration> {
        let (is_worthwhile, cost) = costed(|| self.poll_watch.as_mut().is_some_and(PollWatch::look));
        self.share_poll_spans();
        let is_awaited = self.recordings.values().any(|recording| !recording.options.continuous);
        let is_unsettled = self.poll_watch.as_ref().is_some_and(PollWatch::needs_more_looks);
        let rest = cost * if is_unsettled { SUSPICION_REST } else { WATCH_REST };
        (is_worthwhile && (is_awaited || is_unsettled)).then(|| rest.clamp(WATCH, LOOK_SELDOM))
    }

    /// Follows the threads, and returns how long until it should do so again.
    fn look(&mut self) -> Duration {
        let allowed = self.process_timer_allowed();
        let soon = self.cpu.as_mut().is_some_and(|cpu| cpu.look(allowed));
        // A `cpu` profile gets this time from the process's clock.
        for (tid, cpu_time) in self.cpu.iter_mut().flat_map(|cpu| cpu.unplaced.drain(..)) {
            self.wall.iter_mut().for_each(|wall| wall.saw_unplaced(tid, cpu_time));
        }
        if let (Some(lanes), Some(cpu)) = (&self.lanes, &mut self.cpu)
            && let Err(error) = lanes.claim_signal()
        {
            cpu.trouble = Some(SamplingNote::NoHandler { cause: error.to_string() }.into());
        }
        if soon { LOOK_SOON } else { self.drain_interval() }
    }

    fn drain_interval(&self) -> Duration {
        let all = |wanted: fn(&Options) -> bool| {
            self.recordings.values().all(|recording| wanted(&recording.options))
        };
        match &self.cpu {
            _ if !all(|options| options.frequency <= 100) => LOOK,
            // So a thread that is found late has lost a tenth of the time before it, at most.
            Some(cpu) if !all(|options| options.continuous) => {
                (cpu.last_found.elapsed() / 10).clamp(LOOK, LOOK_SELDOM)
            }
            _ => LOOK_SELDOM,
        }
    }
}

/// Whether running threads are being sampled just now.
#[cfg(feature = "itimer")]
pub(crate) fn has_cpu_timers() -> bool {
    ENGINE.get().lock().cpu.is_some()
}

/// Runs `work`, and returns its result with the CPU time that it took.
pub(super) fn costed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let clock = || read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    let (before, result) = (clock(), work());
    (result, clock().saturating_sub(before))
}

/// The cost by which the rest after recurring work is set. It is the lesser of the last two, so that a single
/// slow round earns no long rest, in which something new would go unseen.
#[derive(Default)]
pub(super) struct UsualCost(Duration);

impl UsualCost {
    pub(super) fn after(&mut self, cost: Duration) -> Duration {
        std::mem::replace(&mut self.0, cost).min(cost)
    }
}

/// The engine's thread. It ends with the last recording.
fn serve() {
    let (mut next_look, mut next_tick) = (Instant::now() + LOOK_SOON, Instant::now());
    let (mut tick_cost, mut look_cost, mut next_watch) = (Duration::ZERO, UsualCost::default(), None);
    timer::wake_punctually();
    let mut engine = ENGINE.get().lock();
    while !engine.recordings.is_empty() {
        let now = Instant::now();
        let tick_period = engine.period(&[Mode::Wall, Mode::Lock]);
        if let Some(period) = tick_period.filter(|_| now >= next_tick) {
            // A running mean, so that the gap after a tick does not depend on what that tick saw.
            tick_cost = (tick_cost * 7 + costed(|| engine.tick()).1) / 8;
            let period = period.max((tick_cost * TICK_REST).min(LONGEST_REST));
            // Jitter keeps the ticks from falling in step with a periodic host.
            next_tick = now + period * 3 / 4 + random_part(period / 2);
        } else {
            engine.drain();
        }
        if now >= next_watch.unwrap_or(next_look) {
            next_watch = engine.watch_poll_spans().map(|pause| now + pause);
        }
        if now >= next_look {
            engine.drain();
            let perf_started = |engine: &Engine| engine.cpu.as_ref().map_or(0, |cpu| cpu.perf_started);
            let before = perf_started(&engine);
            let (pause, cost) = costed(|| engine.look());
            // Starting the first perf events is dear, but is done once, so it earns no rest.
            let is_setting_up = before < perf::allowance() && perf_started(&engine) > before;
            let cost = look_cost.after(if is_setting_up { Duration::ZERO } else { cost });
            let rest = if pause == LOOK_SOON { Duration::ZERO } else { (cost * LOOK_REST).min(LONGEST_REST) };
            // Looks at a round interval can meet periodic work always at the same point, and never see it wait.
            next_look = now + pause.max(rest) - LOOK_SOON / 2 + random_part(LOOK_SOON);
        }
        let wake =
            next_look.min(now + engine.drain_interval()).min(tick_period.map_or(next_look, |_| next_tick));
        let wake = wake.min(next_watch.unwrap_or(wake));
        let version = engine.version;
        loop {
            let sooner = engine.cpu.as_mut().and_then(CpuTimers::between_looks).filter(|time| *time < wake);
            drop(engine);
            engine = ENGINE.get().wait(sooner.or(Some(wake)), |engine| engine.version != version);
            if sooner.is_none() || engine.version != version {
                break;
            }
        }
        if engine.version != version {
            next_look = next_look.min(Instant::now() + LOOK);
        }
    }
    engine.has_thread = false;
}
