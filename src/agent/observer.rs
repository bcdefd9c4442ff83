//! Looking at the process: its figures, threads, descriptors and tasks become an [`Observation`].

use std::time::{Duration, Instant};

use super::settings::Settings;
use super::trend::Trend;
use super::{Namer, memory, tasks};
use crate::analyze::{self, findings, holders};
use crate::collect::{self, figures::Extras, heap_figures::CountedAsDump};
use crate::model::error::{Error, Result};
use crate::model::keepers::NOTABLE_BYTES;
use crate::model::note::Missing;
use crate::model::progress::SecondLook;
use crate::model::snapshot::{MemoryFigures, ProcessFigures, Throttling};
use crate::model::tasks::NoTasks;
use crate::model::{EarlierThrottling, FrameTable, MemoryReport, Names, Observation, RawThread, Verdict};
use crate::sys::descriptors::on_private_thread;
use crate::sys::process::Process;
use crate::sys::resident;

/// Threads as they are captured, and what their frames stand for.
pub(crate) type RawThreads = (Vec<RawThread>, FrameTable);

/// The methods that read the process run on a private thread, and wait for it.
#[derive(Clone, Copy)]
pub(crate) struct Observer<'a>(pub(super) &'a Settings, pub(super) &'a Trend);

/// The start of a time over which throttling and the use of the cores are judged.
#[derive(Clone, Copy)]
pub(super) struct Beginning {
    at: Instant,
    throttling: Option<Throttling>,
    cpu_time: Option<Duration>,
}

impl Beginning {
    pub(super) fn throttling(self) -> Option<EarlierThrottling> {
        Some(EarlierThrottling {
            reading: self.throttling?,
            seconds_earlier: self.at.elapsed().as_secs_f64(),
        })
    }

    /// How many cores the host's threads have used since, on average.
    pub(super) fn cores_used(self, of: Process) -> Option<f64> {
        let used = of.host_cpu_time()?.saturating_sub(self.cpu_time?);
        Some((used.div_duration_f64(self.at.elapsed()) * 1e3).round() / 1e3).filter(|cores| cores.is_finite())
    }
}

impl Observer<'_> {
    pub(super) fn begin(self) -> Beginning {
        let (of, at) = (self.0.subject.process(), Instant::now());
        let (throttling, cpu_time) =
            on_private_thread(|| (of.and_then(Throttling::read), of.and_then(Process::host_cpu_time)));
        Beginning { at, throttling, cpu_time }
    }

    pub(crate) fn memory(self) -> MemoryFigures {
        on_private_thread(|| memory::figures(&self.0.subject, self.0.extras))
    }

    /// The memory figures that are quick to read. The slow ones are left out, whatever the settings say.
    pub(crate) fn cheap_memory(self) -> MemoryFigures {
        on_private_thread(|| memory::figures(&self.0.subject, Extras::default()))
    }

    /// The figures, the keepers, and what the resident memory is made of.
    pub(crate) fn memory_report(self) -> MemoryReport {
        let _counted = CountedAsDump::begin();
        resident::on_worker_thread(Duration::ZERO, || memory::report(self.0))
    }

    /// An observation that has only the figures, with the extras that the settings ask for.
    pub(crate) fn figures(self) -> Observation {
        self.figures_with(self.0.extras)
    }

    /// The figures without the environment and the command line, which only a snapshot may hold.
    pub(super) fn plain_figures(self) -> Observation {
        self.figures_with(Extras { mallinfo: self.0.extras.mallinfo, ..Extras::default() })
    }

    fn figures_with(self, extras: Extras) -> Observation {
        let subject = &self.0.subject;
        let process = || subject.process().map(|of| ProcessFigures::read(of, extras)).unwrap_or_default();
        let (process, memory) = on_private_thread(|| (process(), memory::figures(subject, extras)));
        Observation { process, memory, ..self.blank() }
    }

    /// What is known before anything is read.
    fn blank(self) -> Observation {
        let (of_core, (notes, _)) = (self.0.subject.is_core(), self.0.subject.gaps());
        Observation { own_crates: self.0.own.clone(), of_core, notes, ..Observation::default() }
    }

    /// Every thread, as yet without names. With `stacks`, their stacks too.
    pub(crate) fn raw_threads(self, stacks: bool) -> Result<RawThreads> {
        on_private_thread(|| collect::threads::capture(&self.0.subject, stacks, self.0.sampling))
    }

    /// The threads alone, with their stacks whatever the setting for snapshots says.
    pub(crate) fn threads(self) -> Result<Verdict> {
        let _counted = CountedAsDump::begin();
        let mut seen = self.blank();
        let names = self.name_threads(&mut seen, self.raw_threads(true)?);
        self.answer_open_questions(&mut seen, &names);
        Ok(findings::judge(seen))
    }

    /// The tasks, with the findings of a whole look.
    pub(crate) fn tasks(self) -> Result<Verdict> {
        let _counted = CountedAsDump::begin();
        let (seen, no_tasks) =
            on_private_thread(|| self.look_at(self.plain_figures(), self.raw_threads(true), SecondLook::Now));
        if let Some(why) = no_tasks {
            return Err(Error::Unsupported(why.to_string()));
        }
        let Verdict { findings, seen: Observation { tasks, own_crates, .. } } = findings::judge(seen);
        Ok(Verdict { findings, seen: Observation { tasks, own_crates, ..Observation::default() } })
    }

    /// All that a snapshot holds but the state. It has stacks, whatever the setting says.
    pub(super) fn look_on_worker_thread(self, second_look: SecondLook) -> Observation {
        resident::on_worker_thread(Duration::ZERO, || {
            let (mut seen, no_tasks) =
                self.look_at(self.plain_figures(), self.raw_threads(true), second_look);
            memory::add_to(&mut seen, self.0, no_tasks.as_ref());
            self.1.add_to(&mut seen);
            seen
        })
    }

    /// As [`complete`](Self::complete), with the keepers of a process that has enough memory for them to matter.
    pub(crate) fn complete_with_keepers(
        self,
        figures: Observation,
        threads: Result<RawThreads>,
    ) -> Observation {
        let (mut seen, no_tasks) = self.look_at(figures, threads, SecondLook::Now);
        self.add_keepers(&mut seen, no_tasks.as_ref());
        seen
    }

    /// Only for a process that has enough memory for them to matter.
    pub(super) fn add_keepers(self, seen: &mut Observation, no_tasks: Option<&NoTasks>) {
        let is_large = seen.of_core || seen.memory.private_bytes() >= Some(2 * NOTABLE_BYTES);
        if is_large && !crate::sys::pace::is_hurried() {
            memory::add_to(seen, self.0, no_tasks);
        }
        self.1.add_to(seen);
    }

    /// Adds the threads, the descriptors and the tasks to `figures`. To be called on a private thread.
    pub(crate) fn complete(
        self,
        figures: Observation,
        threads: Result<RawThreads>,
        second_look: SecondLook,
    ) -> Observation {
        self.look_at(figures, threads, second_look).0
    }

    /// As [`complete`](Self::complete). Also returns why there are no tasks, if there are none.
    fn look_at(
        self,
        mut seen: Observation,
        threads: Result<RawThreads>,
        second_look: SecondLook,
    ) -> (Observation, Option<NoTasks>) {
        seen.descriptors = self.0.subject.process().and_then(collect::descriptors::read);
        let names = threads
            .map(|threads| self.name_threads(&mut seen, threads))
            .map_err(|error| seen.notes.push(Missing::Threads { cause: error.to_string() }.into()));
        #[cfg(native)]
        self.add_panics(&mut seen);
        let tasks = tasks::read(self.0, seen.threads(), second_look);
        let no_tasks = tasks.map(|tasks| seen.tasks = Some(tasks)).err();
        no_tasks.iter().for_each(|why| seen.note_missed_tasks(why));
        #[cfg(native)]
        if seen.tasks.as_ref().map_or(no_tasks == Some(NoTasks::Stripped), |tasks| tasks.lacks_types()) {
            seen.silent_peers = self.0.subject.target().live().map(collect::peers::list).unwrap_or_default();
        }
        names.iter().for_each(|names| self.answer_open_questions(&mut seen, names));
        (seen, no_tasks)
    }

    /// Only the library sees panics.
    #[cfg(native)]
    fn add_panics(self, seen: &mut Observation) {
        let raw = collect::panics::all();
        if raw.is_empty() || !self.0.subject.is_this() {
            return;
        }
        let (stacks, table) = collect::panics::frames(&raw);
        let names = Namer::of(&self.0.subject).names(&table, stacks.iter().flatten().copied());
        let named = |(raw, frames): (collect::panics::RawPanic, Vec<_>)| {
            let (stack, task) = analyze::panics::stack_and_task(&frames, &names);
            crate::model::Panic {
                location: raw.location,
                count: raw.count,
                time: crate::model::text::time(raw.at.0),
                seconds_ago: raw.at.1.elapsed().as_millis() as f64 / 1e3,
                thread: raw.thread.bytes().map(|name| String::from_utf8_lossy(name).into_owned()),
                task,
                stack: Some(stack),
            }
        };
        seen.panics = raw.into_iter().zip(stacks).map(named).collect();
    }

    /// Adds the types of the threads' variables, which help to find the holders of locks. A crash report has no time
    /// for this, and relies on the other evidence.
    #[cfg(native)]
    fn add_types(self, threads: &mut [crate::model::snapshot::Thread], names: &Names) -> Option<Missing> {
        use collect::lock_types::{TIME_LIMIT, read};
        let frames = analyze::thread_types::wanted_frames(threads, names, &self.0.own);
        if frames.is_empty() || crate::sys::pace::is_hurried() {
            return None;
        }
        let (target, budget) = (self.0.subject.target(), on_private_thread(super::session::budget));
        let read = move || read(&*target, &frames, budget);
        let found = super::namer::read_files(crate::model::note::Reading::Symbols, 2 * TIME_LIMIT, read);
        let Ok(Some(found)) = found else { return Some(Missing::ThreadsVariables) };
        analyze::thread_types::add(threads, &found);
        None
    }

    /// Looks among the threads' variables for what neither their locks nor the tasks explain.
    fn answer_open_questions(self, seen: &mut Observation, names: &Names) {
        #[cfg(native)]
        if analyze::thread_types::has_open_question(seen) {
            let threads = seen.threads.as_deref_mut().unwrap_or_default();
            if !analyze::thread_types::has_waiter(threads) {
                seen.notes.extend(self.add_types(threads, names).map(Into::into));
            }
            analyze::thread_types::answer_open_questions(seen);
        }
        #[cfg(not(native))]
        let _ = (seen, names);
    }

    fn name_threads(self, seen: &mut Observation, (raw, table): RawThreads) -> Names {
        let names = Namer::of(&self.0.subject).names(&table, raw.iter().flat_map(RawThread::frames));
        self.add_threads(seen, raw, &names);
        names
    }

    /// Adds the threads with these names, and works out who holds their locks.
    #[inline(never)]
    pub(super) fn add_threads(self, seen: &mut Observation, raw: Vec<RawThread>, names: &Names) {
        let Observation { threads, modules, notes, .. } = analyze::threads::name(raw, names);
        let mut threads = threads.unwrap_or_default();
        if self.0.subject.is_core() {
            analyze::threads::mark_as_of_core(&mut threads);
        }
        #[cfg(native)]
        if analyze::thread_types::has_waiter(&threads) {
            seen.notes.extend(self.add_types(&mut threads, names).map(Into::into));
        }
        let locks = holders::waited_for(&threads);
        // Once names are added, any wait that is not understood now may turn out to be for a lock.
        let unknown = threads.iter().filter_map(|thread| thread.evidence.futex);
        let mut words = locks.clone();
        words.extend(unknown.flat_map(|(word, parked_on)| [word, parked_on.unwrap_or(word)]));
        if !words.is_empty() {
            let sought = holders::sought_in_code(&threads, words, names, &self.0.own);
            on_private_thread(|| collect::locks::find_in_code(&self.0.subject, &mut threads, &sought));
            holders::mark(&mut threads, &locks, &self.0.own);
        }
        #[cfg(native)]
        if let Some(live) = self.0.subject.target().live().filter(|_| self.0.tasks) {
            on_private_thread(|| collect::peers::add_to_threads(live, &mut threads));
        }
        (seen.threads, seen.modules) = (Some(threads), modules);
        seen.notes.extend(notes);
    }
}
