//! Looking at the process: its figures, threads, descriptors and tasks become an [`Observation`].

use std::time::{Duration, Instant};

use super::settings::Settings;
use super::{Namer, tasks};
use crate::analyze::{self, findings, holders};
use crate::collect::{self, figures::Extras};
use crate::model::error::{Error, Result};
use crate::model::note::Missing;
use crate::model::snapshot::{MemoryFigures, ProcessFigures, Throttling};
use crate::model::tasks::{NoTasks, Tasks};
use crate::model::{Address, EarlierThrottling, FrameTable, Names, Observation, RawThread, Verdict};
use crate::sys::descriptors::on_private_thread;
use crate::sys::resident;

/// Threads as they are captured, and what their frames stand for.
pub(crate) type RawThreads = (Vec<RawThread>, FrameTable);

/// The methods that read the process run on a private thread, and wait for it.
#[derive(Clone, Copy)]
pub(crate) struct Observer<'a>(pub(super) &'a Settings);

/// The start of a time over which throttling is judged.
#[derive(Clone, Copy)]
pub(super) struct Beginning(Instant, Option<Throttling>);

impl Beginning {
    pub(super) fn throttling(self) -> Option<EarlierThrottling> {
        Some(EarlierThrottling { reading: self.1?, seconds_earlier: self.0.elapsed().as_secs_f64() })
    }
}

impl Observer<'_> {
    pub(super) fn begin(self) -> Beginning {
        Beginning(Instant::now(), on_private_thread(|| Throttling::read(self.0.subject.process())))
    }

    pub(crate) fn memory(self) -> MemoryFigures {
        on_private_thread(|| MemoryFigures::read(self.0.subject.process(), self.0.extras))
    }

    /// An observation that has only the figures, with the extras that the settings ask for.
    pub(crate) fn figures(self) -> Observation {
        self.figures_with(self.0.extras)
    }

    /// The same for what is not a snapshot, and so holds neither the environment nor the command line.
    pub(super) fn plain_figures(self) -> Observation {
        self.figures_with(Extras { mallinfo: self.0.extras.mallinfo, ..Extras::default() })
    }

    fn figures_with(self, extras: Extras) -> Observation {
        let of = self.0.subject.process();
        let (process, memory) =
            on_private_thread(|| (ProcessFigures::read(of, extras), MemoryFigures::read(of, extras)));
        Observation { process, memory, own_crates: self.0.own.clone(), ..Observation::default() }
    }

    /// Every thread, as yet without names. With `stacks`, their stacks too.
    pub(crate) fn raw_threads(self, stacks: bool) -> Result<RawThreads> {
        on_private_thread(|| collect::threads::capture(&self.0.subject, stacks, self.0.sampling))
    }

    /// The threads alone, with their stacks whatever the setting for snapshots says.
    pub(crate) fn threads(self) -> Result<Verdict> {
        let mut seen = Observation { own_crates: self.0.own.clone(), ..Observation::default() };
        self.name_threads(&mut seen, self.raw_threads(true)?);
        Ok(findings::judge(seen))
    }

    /// The tasks, with the findings of a whole look.
    pub(crate) fn tasks(self) -> Result<Verdict> {
        let (seen, no_tasks) =
            on_private_thread(|| self.look_at(self.plain_figures(), self.raw_threads(true)));
        if let Some(why) = no_tasks {
            return Err(Error::Unsupported(why.to_string()));
        }
        let Verdict { findings, seen: Observation { tasks, own_crates, .. } } = findings::judge(seen);
        Ok(Verdict { findings, seen: Observation { tasks, own_crates, ..Observation::default() } })
    }

    /// All that a snapshot holds but the state. It has stacks, whatever the setting says.
    pub(super) fn look_on_worker_thread(self) -> Observation {
        resident::on_worker_thread(Duration::ZERO, || {
            self.complete(self.plain_figures(), self.raw_threads(true))
        })
    }

    /// Adds the threads, the descriptors and the tasks to `figures`. To be called on a private thread.
    pub(crate) fn complete(self, figures: Observation, threads: Result<RawThreads>) -> Observation {
        self.look_at(figures, threads).0
    }

    /// As [`complete`](Self::complete). Also returns why there are no tasks, if there are none.
    fn look_at(self, mut seen: Observation, threads: Result<RawThreads>) -> (Observation, Option<NoTasks>) {
        seen.descriptors = collect::descriptors::read(self.0.subject.process());
        match threads {
            Ok(threads) => self.name_threads(&mut seen, threads),
            Err(error) => seen.notes.push(Missing::Threads { cause: error.to_string() }.into()),
        }
        let tasks = tasks::read(self.0, seen.threads());
        let no_tasks = tasks.map(|tasks| self.add_tasks(&mut seen, tasks)).err();
        no_tasks.iter().for_each(|why| seen.note_missed_tasks(why));
        (seen, no_tasks)
    }

    /// Watches the async locks that `tasks` wait for, which takes a moment if one stands still.
    pub(super) fn add_tasks(self, seen: &mut Observation, tasks: Tasks) {
        let locks = findings::async_locks(&tasks).iter().map(|lock| lock.0).collect();
        let stuck = tasks
            .oldest_waiter_offset
            .map(|offset| collect::locks::find_stuck(&self.0.subject, locks, offset));
        seen.stuck_locks = stuck.into_iter().flatten().map(Address).collect();
        seen.tasks = Some(tasks);
    }

    fn name_threads(self, seen: &mut Observation, (raw, table): RawThreads) {
        let names = Namer::of(&self.0.subject).names(&table, raw.iter().flat_map(RawThread::frames));
        self.add_threads(seen, raw, &names);
    }

    /// Adds the threads with these names, and works out who holds their locks.
    #[inline(never)]
    pub(super) fn add_threads(self, seen: &mut Observation, raw: Vec<RawThread>, names: &Names) {
        let Observation { threads, modules, notes, .. } = analyze::threads::name(raw, names);
        let mut threads = threads.unwrap_or_default();
        let locks = holders::waited_for(&threads);
        // Once names are added, any wait that is not understood now may turn out to be for a lock.
        let unknown = threads.iter().filter_map(|thread| thread.evidence.futex);
        let mut words = locks.clone();
        words.extend(unknown.map(|(word, parked_on)| parked_on.unwrap_or(word)));
        if !words.is_empty() {
            let sought = holders::sought_in_code(&threads, words, names, &self.0.own);
            on_private_thread(|| collect::locks::find_in_code(&self.0.subject, &mut threads, &sought));
            holders::mark(&mut threads, &locks, &self.0.own);
        }
        (seen.threads, seen.modules) = (Some(threads), modules);
        seen.notes.extend(notes);
    }
}
