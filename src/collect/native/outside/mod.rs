//! Sampling other processes.
//!
//! Waiting threads are read as in this process, by [`wall`](super::wall). Running ones are sampled by
//! perf events where those are allowed, and else by [`pauses`]. An [`engine`] does the rounds, for one
//! [`program`] or for all that a command starts.

mod engine;
mod pauses;
mod program;
mod running_stacks;
mod tree;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use engine::{Engine, Running, Way};
use program::Program;
pub(crate) use running_stacks::capture_threads;
pub(crate) use tree::{Recorded, RunningTree, Tree};

use crate::collect::{Options, Sampler};
use crate::model::error::{Error, Result};
use crate::model::{Capture, Mode};
use crate::sys::native::other::events::{Events, Scope};
use crate::sys::native::other::rights;
use crate::target::{Image, Live, OtherProcess};

/// A recording of one other process.
pub(crate) struct Attached {
    running: Running,
    target: Arc<OtherProcess>,
    since: Instant,
    cpu_since: Duration,
}

impl Attached {
    pub(crate) fn start(target: &Arc<OtherProcess>, mode: Mode, options: Options) -> Result<Self> {
        // Perf events need fewer rights: Yama does not stand in their way.
        if mode == Mode::Cpu { target.check_code() } else { target.check_memory() }.map_err(Error::Failed)?;
        let mut engine = Engine::new(mode, options, Arc::clone(target.catalog()));
        if mode != Mode::Lock {
            engine.way = choose_way(target, engine.period)?;
        }
        let cpu_since = target.process().cpu_time().unwrap_or_default();
        let (since, capture) = (Instant::now(), engine.new_capture(SystemTime::now()));
        let mut program = Program::new(target.process().id(), Vec::new(), capture);
        program.attach(Arc::clone(target), &engine.way);
        if let Way::Events(_) = engine.way {
            program.list_mappings(target);
        }
        program.watch_poll_spans();
        engine.programs.insert(program.pid, program);
        Ok(Self { running: engine.start()?, target: Arc::clone(target), since, cpu_since })
    }
}

fn choose_way(target: &OtherProcess, period: Duration) -> Result<Way> {
    // If there is no room to sample all threads, the busiest are chosen.
    let mut tids = target.threads().map_err(|error| Error::Failed(error.to_string()))?;
    tids.sort_by_cached_key(|tid| std::cmp::Reverse(target.cpu_time(*tid)));
    Events::open(Scope::Family(&tids), period).map(Way::Events).or_else(|no_events| {
        match target.check_memory().err().or_else(|| rights::why_not_traceable(target.process())) {
            Some(why) => Err(Error::Failed(format!("{why}. Perf events cannot be used either: {no_events}"))),
            None => Ok(Way::pauses(no_events)),
        }
    })
}

impl Sampler for Attached {
    fn limit(&mut self, bytes: usize) {
        self.running.lock().programs.values_mut().for_each(|program| program.capture.max_bytes = bytes);
    }

    fn take(&mut self) -> Capture {
        let mut engine = self.running.lock();
        engine.catch_up();
        let (now, mode) = (Instant::now(), engine.mode);
        let duration = now - std::mem::replace(&mut self.since, now);
        let Some(program) = engine.programs.values_mut().next() else {
            return engine.new_capture(SystemTime::now());
        };
        let mut capture = program.capture.restart(duration, SystemTime::now());
        if mode == Mode::Cpu {
            let used = program.cpu_time.saturating_sub(self.cpu_since);
            self.cpu_since = program.cpu_time;
            capture.match_cpu_clock(used);
        }
        if self.target.has_ended() {
            capture.notes.insert(crate::model::note::SamplingNote::ProcessEnded { after: duration }.into());
        }
        engine.add_notes(&mut capture, 0);
        capture
    }
}
