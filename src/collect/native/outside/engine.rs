//! The thread that does the rounds of other processes.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use super::pauses::Answer;
use super::program::Program;
use super::tree::Family;
use crate::collect::Options;
use crate::collect::native::engine::costed;
use crate::collect::native::random_part;
use crate::model::error::{Context, Result};
use crate::model::note::SamplingNote;
use crate::model::{Capture, Frame, Mode, ThreadName};
use crate::sys::native::other::events::{Events, News, Record};
use crate::sys::native::other::{self, rights};
use crate::sys::process::Process;
use crate::sys::sync::Watched;
use crate::sys::thread;
use crate::target::Catalog;
use crate::unwind::CopyWalker;

/// The pause after a piece of work is at least this many times its cost, which holds ticks to 5% of
/// a core, and the watch for long polls to 1%.
const TICK_REST: u32 = 20;
const WATCH_REST: u32 = 100;
const LONGEST_REST: Duration = Duration::from_secs(1);
const WATCH: Duration = Duration::from_millis(40);

/// How running threads are sampled.
pub(super) enum Way {
    /// Running threads are not sampled, as in the mode `lock`.
    None,
    Events(Events),
    Pauses {
        no_events: String,
        ask: Sender<Answer>,
        answers: Receiver<Answer>,
    },
}

impl Way {
    pub(super) fn pauses(no_events: String) -> Self {
        let (ask, answers) = mpsc::channel();
        Self::Pauses { no_events, ask, answers }
    }
}

pub(super) struct Engine {
    pub(super) mode: Mode,
    pub(super) period: Duration,
    keeps_time: bool,
    pub(super) way: Way,
    pub(super) catalog: Arc<Catalog>,
    pub(super) programs: HashMap<i32, Program>,
    /// Where all that a command starts is sampled.
    pub(super) family: Option<Family>,
    walker: CopyWalker,
    lost: u64,
    /// The time since the first tick, and how many there were.
    ticks: (Instant, u32),
    /// Why a pause was refused, and how many more were than have succeeded.
    refusals: (Option<String>, i64),
    is_over: bool,
}

/// The engine runs until this is dropped.
pub(super) struct Running(Arc<Watched<Engine>>);

impl Running {
    pub(super) fn lock(&self) -> MutexGuard<'_, Engine> {
        self.0.lock()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.update(|engine| (engine.is_over, engine.way) = (true, Way::None));
    }
}

impl Engine {
    pub(super) fn new(mode: Mode, options: Options, catalog: Arc<Catalog>) -> Self {
        let (period, keeps_time, ticks) =
            (Duration::from_secs(1) / options.frequency, options.keeps_time, (Instant::now(), 0));
        let (programs, family, walker, lost, refusals, is_over) = Default::default();
        Self {
            mode,
            period,
            keeps_time,
            way: Way::None,
            catalog,
            programs,
            family,
            walker,
            lost,
            ticks,
            refusals,
            is_over,
        }
    }

    pub(super) fn new_capture(&self, started: SystemTime) -> Capture {
        Capture::new(self.mode, self.period.as_nanos() as u64, started).keeping_time(self.keeps_time)
    }

    pub(super) fn start(mut self) -> Result<Running> {
        other::raise_descriptor_limit();
        self.ticks = (Instant::now(), 0);
        let shared = Arc::new(Watched::new(self));
        let running = Running(Arc::clone(&shared));
        thread::spawn("sample", move || serve(&shared)).context("start the sampling thread").map(|_| running)
    }

    /// Puts everything sampled so far into the programs' captures.
    pub(super) fn catch_up(&mut self) {
        self.drain();
        self.tick(false);
        self.programs.values_mut().for_each(Program::flush);
    }

    fn drain(&mut self) {
        match &mut self.way {
            Way::None => {}
            Way::Events(events) => events.drain().into_iter().for_each(|record| self.hear(record)),
            Way::Pauses { answers, .. } => {
                Vec::from_iter(answers.try_iter()).into_iter().for_each(|answer| self.take(answer))
            }
        }
    }

    fn take(&mut self, Answer { pid, tid, time, outcome }: Answer) {
        // After an `exec`, the stack is another program's.
        let Some(program) =
            self.programs.get_mut(&pid).filter(|program| program.pauses.is_some() && !program.has_ended())
        else {
            return;
        };
        self.refusals.1 += if outcome.is_ok() { -1 } else { 1 };
        match outcome {
            Ok(paused) if program.pauses.as_ref().is_some_and(|pauses| !pauses.is_fair(tid, &paused)) => {}
            Ok(paused) => program.add_sample(tid, time, Some(&paused.stack), &mut self.walker, &self.catalog),
            // A thread that is exiting refuses too, and so does one that another profile has paused.
            Err(_) if self.refusals.1 < 10 || self.refusals.0.is_some() => {}
            Err(error) => {
                self.refusals.0 =
                    rights::why_not_traceable(Process::other(pid, tid)).or(Some(error.to_string()))
            }
        }
    }

    fn hear(&mut self, Record { pid, tid, time, news }: Record) {
        match (news, self.programs.get_mut(&pid)) {
            (News::Lost(count), _) => {
                self.lost += count;
                self.recover();
            }
            (News::Named { name, by_exec: true }, _) if self.family.is_some() => {
                self.begin_after_exec(pid, name, time)
            }
            (News::Born { parent_pid, parent_tid }, _) if parent_pid != pid => {
                self.begin_after_fork(pid, (parent_pid, parent_tid), time)
            }
            (_, None) => {}
            (News::Named { by_exec: true, .. }, Some(program)) => {
                program.detach();
                self.is_over = true;
            }
            (_, _) if self.is_over => {}
            (News::Named { name, .. }, Some(program)) => {
                _ = program.thread_names.insert(tid, ThreadName::new(&name))
            }
            (News::Born { parent_tid, .. }, Some(program)) => {
                let inherited = program.thread_names.get(&parent_tid).copied();
                program.thread_names.extend(inherited.map(|name| (tid, name)));
            }
            (News::Exited, Some(program)) => {
                program.thread_names.remove(&tid);
                if program.thread_names.is_empty() {
                    self.end(pid, time);
                }
            }
            (News::Mapped(mapping), Some(program)) => program.add_mapping(mapping),
            // The library's threads may still run after it has sent its last samples.
            (News::Sample(_), Some(program)) if self.family.is_some() && program.is_of_library(tid) => {}
            (News::Sample(copy), Some(program)) => {
                match self.family.as_ref().and_then(|family| (family.linked)(pid, time)) {
                    Some(service) => program.leave_to_library(service),
                    None => program.add_sample(tid, time, copy.as_ref(), &mut self.walker, &self.catalog),
                }
            }
        }
    }

    fn tick(&mut self, may_pause: bool) {
        self.follow_family();
        let ask =
            if let Way::Pauses { ask, .. } = &self.way { Some(ask).filter(|_| may_pause) } else { None };
        for program in self.programs.values_mut() {
            match program.has_ended() {
                // If it has called `exec`, the search for new programs is yet to notice.
                true if self.family.is_some() => {}
                true => program.detach(),
                false => program.tick(ask),
            }
        }
        self.ticks.1 = self.ticks.1.saturating_add(1);
    }

    /// Adds what a reader should know of how the capture was made. Other captures have `more` of the total.
    pub(super) fn add_notes(&mut self, capture: &mut Capture, more: u64) {
        capture.lost += std::mem::take(&mut self.lost);
        let unsampled = capture.events().filter(|event| event.stack.first() == Some(&Frame::UNSAMPLED));
        let misses_much = unsampled.map(|event| event.weight.amount).sum::<u64>()
            > ((capture.amount() + more) / 10).max(2 * capture.period);
        match &self.way {
            Way::Events(events) => {
                capture.notes.extend(
                    (misses_much && !events.sees_kernel).then_some(SamplingNote::KernelUnsampled.into()),
                );
                let count = events.left_out as u64;
                capture.notes.extend((count > 0).then_some(SamplingNote::ThreadsLeftOut { count }.into()));
            }
            Way::Pauses { no_events, .. } => {
                capture.notes.insert(SamplingNote::Paused { no_events: no_events.clone() }.into());
                let refusals = self.refusals.0.iter().cloned();
                capture.notes.extend(refusals.map(|cause| SamplingNote::NotPaused { cause }.into()));
            }
            Way::None => {}
        }
        let between = self.ticks.0.elapsed() / self.ticks.1.max(1);
        let rests_on_ticks = self.mode != Mode::Cpu || matches!(self.way, Way::Pauses { .. });
        if rests_on_ticks && self.ticks.1 > 10 && between > self.period * 3 / 2 {
            capture.notes.insert(SamplingNote::RateMissed { asked: self.period, period: between }.into());
        }
    }
}

fn serve(shared: &Watched<Engine>) {
    let (mut next_tick, mut next_watch, mut tick_cost) = (Instant::now(), Instant::now(), Duration::ZERO);
    let mut engine = shared.lock();
    while !engine.is_over {
        let now = Instant::now();
        engine.drain();
        // A ring has room for a few samples, so with perf events alone every other period will do.
        let is_only_draining = engine.mode == Mode::Cpu && matches!(engine.way, Way::Events(_));
        let period = engine.period * if is_only_draining { 2 } else { 1 };
        if now >= next_tick {
            // A running mean, so that the gap after a tick does not depend on what that tick saw.
            tick_cost = (tick_cost * 7 + costed(|| engine.tick(true)).1.min(4 * tick_cost + period / 2)) / 8;
            let period = period.max((tick_cost * TICK_REST).min(LONGEST_REST));
            // Jitter keeps the ticks from falling in step with a periodic program.
            next_tick = now + period * 3 / 4 + random_part(period / 2);
        }
        if now >= next_watch {
            let ((), cost) = costed(|| engine.programs.values_mut().for_each(Program::look_for_poll_spans));
            next_watch = now + (cost * WATCH_REST).clamp(WATCH, LONGEST_REST);
        }
        let wake = next_tick.min(now + (engine.period * 5 / 2).min(WATCH));
        drop(engine);
        engine = shared.wait(Some(wake), |engine| engine.is_over);
    }
}
