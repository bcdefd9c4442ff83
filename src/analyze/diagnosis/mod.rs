//! Works out what is wrong with a process from some seconds of watching it, wherever the data came from.

pub(super) mod growth;
mod task_waits;

use std::time::Duration;

pub(crate) use growth::{Grown, Growth};
pub(crate) use task_waits::TaskWait;

use super::activity::Activity;
use super::findings;
use super::findings::{cpu_starved, memory_growth};
use super::own::hot::Lead;
use crate::model::diagnosis::DiagnosisPart;
use crate::model::finding::Facts;
use crate::model::keepers::NOTABLE_BYTES;
use crate::model::note::{FileProblem, NamingNote, Note, Remark};
use crate::model::profile::{Profile, Sample};
use crate::model::snapshot::MemoryFigures;
use crate::model::{Finding, Mode, Observation, OwnCode, Symbol};

/// If the process uses at least this much of a core, its hottest code is always shown.
const BUSY_CORES: f64 = 0.05;
/// Own code is shown from this much on: a hot loop on a crowded machine may get little more.
const LEAST_CORES: f64 = 0.005;

/// What a wall profile has in place of a stack for a thread that runs only briefly, while it waits for a core.
const READY: &str = "[ready]";

/// One look at the process, and its live heap then.
struct Look {
    /// Since the start of the first look.
    at: Duration,
    seen: Observation,
    heap: Option<Profile>,
}

/// All that was taken while a process was watched. What could not be is missing, and a note says why.
#[derive(Default)]
pub(crate) struct Watch {
    looks: Vec<Look>,
    cpu: Option<Profile>,
    wall: Option<Profile>,
    awaits: Option<Profile>,
    memory: Vec<(Duration, MemoryFigures)>,
    notes: Vec<Note>,
}

/// The profiles have only the host's threads, and are left out where they have nothing to show.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) struct Diagnosis {
    pub(crate) latest: Observation,
    pub(crate) span: Duration,
    pub(crate) findings: Vec<Finding>,
    /// Something could not be taken or read, and a note says what.
    pub(crate) is_partial: bool,
    /// The executable has no names.
    pub(crate) is_stripped: bool,
    pub(crate) growth: Vec<Growth>,
    pub(crate) cores: Option<f64>,
    /// How many threads, on average, were ready to run but had no core.
    pub(crate) ready_threads: Option<f64>,
    pub(crate) cpu: Option<Profile>,
    /// The waits that are not an idle worker's.
    pub(crate) waits: Option<Profile>,
    /// Where tasks have waited in the middle of their work.
    pub(crate) awaits: Option<Profile>,
    pub(crate) task_waits: Vec<TaskWait>,
    pub(crate) heap: Option<Profile>,
    pub(crate) notes: Vec<Note>,
}

impl Watch {
    pub(crate) fn add(&mut self, part: DiagnosisPart) {
        match part {
            DiagnosisPart::Look(at, seen) => self.looks.push(Look { at, seen: *seen, heap: None }),
            DiagnosisPart::Profile(Mode::Cpu, profile) => self.cpu = Some(*profile),
            DiagnosisPart::Profile(Mode::Wall, profile) => self.wall = Some(*profile),
            DiagnosisPart::Profile(Mode::Await, profile) => self.awaits = Some(*profile),
            DiagnosisPart::Profile(_, heap) => {
                if let Some(look) = self.looks.last_mut() {
                    look.heap = Some(*heap);
                }
            }
            DiagnosisPart::Memory(at, figures) => self.memory.push((at, *figures)),
            DiagnosisPart::Missing(note) if self.notes.contains(&note) => {}
            DiagnosisPart::Missing(note) => self.notes.push(note),
        }
    }

    /// Notes what is missing since the watch ended early.
    #[cfg(feature = "cli")]
    pub(crate) fn cut_short(&mut self, cause: String) {
        use crate::model::note::Missing;
        for (mode, profile) in [(Mode::Cpu, &self.cpu), (Mode::Wall, &self.wall)] {
            let missing = Missing::Profile { mode: mode.to_string(), cause: cause.clone() };
            self.notes.extend(profile.is_none().then(|| missing.into()));
        }
        self.notes.extend((self.looks.len() < 2).then(|| Missing::SecondLook { cause }.into()));
    }

    /// The crates that the service takes for its own. `None` if it was not seen at all.
    #[cfg(feature = "cli")]
    pub(crate) fn own_crates(&self) -> Option<&OwnCode> {
        Some(&self.looks.first()?.seen.own_crates)
    }

    fn cores(&self) -> Option<f64> {
        self.cpu.as_ref().map(|cpu| cpu.on_average(cpu.total()))
    }

    fn findings(&self, own: &OwnCode) -> Vec<Finding> {
        let judge = |look: &Look| findings::all_in(&look.seen, own);
        let (last, earlier) = self.looks.split_last().unzip();
        let mut all = Vec::new();
        if let [first, .., last] = &self.looks[..] {
            all = findings::all_in_growth(&first.seen, &last.seen, own);
            all.extend(memory_growth::find(&memory_growth::Watched {
                looks: [&first.seen, &last.seen],
                span: last.at.saturating_sub(first.at),
                readings: &self.memory,
                allocated: &growth::allocated([first, last], own),
            }));
        }
        all.extend(last.into_iter().flat_map(judge));
        for (mode, profile) in [(Mode::Cpu, &self.cpu), (Mode::Wall, &self.wall)] {
            all.extend(profile.iter().flat_map(|profile| findings::all_in_samples(mode, profile, own)));
        }
        all.extend(
            self.wall.as_ref().zip(self.cores()).and_then(|(wall, cores)| cpu_starved::find(wall, cores)),
        );
        // A lock that changes hands is load, and shows where threads wait.
        all.retain(|finding| !matches!(finding.facts, Facts::LockContended(_)));
        // What only the first look shows may come and go, and so counts too. But its throttling is from
        // before the watch, and a lock or free memory that was held only then has been let go since.
        let earlier = earlier.into_iter().flatten().flat_map(judge);
        all.extend(earlier.filter(|finding| {
            !matches!(finding.facts, Facts::CpuThrottled(_) | Facts::HeldLock(_) | Facts::AllocatorRetains(_))
        }));
        for (mode, profile) in
            [(Mode::Cpu, self.cpu.as_ref()), (Mode::Heap, last.and_then(|look| look.heap.as_ref()))]
        {
            profile.inspect(|profile| findings::add_hottest(&mut all, mode, profile, own));
        }
        findings::ranked(all)
    }

    pub(crate) fn diagnose(mut self, own: &OwnCode) -> Diagnosis {
        [&mut self.cpu, &mut self.wall].into_iter().flatten().for_each(leave_out_our_threads);
        let (growth, findings) = (growth::of(&self, own), self.findings(own));
        let last_reading = self.memory.last().map(|(at, _)| *at);
        let span = self.looks.last().map(|look| look.at).max(last_reading).unwrap_or_default();
        let (latest, heap) = self.looks.pop().map(|look| (look.seen, look.heap)).unwrap_or_default();

        let cores = self.cores();
        let cpu = self
            .cpu
            .filter(|cpu| cores >= Some(if cpu.lead(own) == Lead::Own { LEAST_CORES } else { BUSY_CORES }));
        let ready_threads =
            self.wall.as_ref().zip(cores).map(|(wall, cores)| cpu_starved::ready_threads(wall, cores));
        let waits = self.wall.map(|wall| waits_within_work(wall, own)).filter(|waits| waits.total() > 0);
        let heap = heap.filter(|heap| heap.total() >= NOTABLE_BYTES as i64);
        let awaits = self.awaits.filter(|awaits| awaits.total() > 0);
        let of_profiles =
            [&cpu, &waits, &awaits, &heap].into_iter().flatten().flat_map(|profile| &profile.notes);
        let of_tasks = latest.tasks.iter().flat_map(|tasks| &tasks.notes);
        // Why keepers are missing matters only where memory does.
        let is_about_memory = findings.iter().any(|finding| finding.code().is_about_memory())
            || growth.iter().any(|it| matches!(it.of, Grown::Kept(_) | Grown::Heap { .. } | Grown::Memory));
        let of_keepers = latest.keepers.iter().filter(|_| is_about_memory).flat_map(|keepers| &keepers.notes);
        let is_partial = !self.notes.is_empty() || latest.is_partial();
        let mut notes = self.notes;
        for note in latest.notes.iter().chain(of_tasks).chain(of_keepers).chain(of_profiles) {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        let of_executable =
            |path: &String| latest.modules.iter().any(|module| module.path == *path && module.executable);
        let is_stripped = notes.iter().any(|note| {
            matches!(note, Note::Naming(NamingNote::File { path, problem: FileProblem::Stripped, .. }) if of_executable(path))
        });
        let notes = Vec::from_iter(notes.iter().filter(|note| !note.is_said_by(&notes)).cloned());
        Diagnosis {
            is_stripped,
            task_waits: latest
                .tasks
                .as_ref()
                .map(|tasks| task_waits::of(tasks, latest.of_core, own))
                .unwrap_or_default(),
            latest,
            span,
            findings,
            is_partial,
            growth,
            cores,
            ready_threads,
            cpu,
            waits,
            awaits,
            heap,
            notes,
        }
    }
}

impl Profile {
    /// Converts `nanoseconds` of this profile to an average number of cores or threads.
    pub(crate) fn on_average(&self, nanoseconds: i64) -> f64 {
        nanoseconds as f64 / self.duration.as_nanos().max(1) as f64
    }

    fn symbols_of(&self, sample: &Sample) -> Vec<Symbol> {
        let symbol = |function: usize| {
            let function = &self.functions[function];
            Symbol { file: Some(function.file.clone()), ..Symbol::bare(&function.name) }
        };
        self.functions_of(sample).map(symbol).collect()
    }
}

/// A share that a note gives was counted with these threads, and would differ from the one in the table.
fn leave_out_our_threads(profile: &mut Profile) {
    profile.samples.retain(|sample| !sample.labels.is_on_our_thread());
    profile.notes.retain(|note| !matches!(note, Note::Remark(Remark::SigdumpsWork { .. })));
    for note in profile.notes.iter_mut() {
        if matches!(note, Note::Remark(Remark::Unsampled { .. })) {
            *note = Remark::SomeUnsampled.into();
        }
    }
}

fn waits_within_work(mut wall: Profile, own: &OwnCode) -> Profile {
    let mut samples = std::mem::take(&mut wall.samples);
    samples.retain(|sample| {
        let stack = wall.symbols_of(sample);
        // Link-time optimisation can leave nothing of a pool's loop but its wait for work.
        let waits_for_work = || {
            let activity = Activity::of(stack.iter(), own);
            activity.is_idle && !activity.has_own_code && activity.in_task.is_none()
        };
        stack.last().is_some_and(|root| root.function == "[waiting]")
            && stack[0].function != READY
            && own.idle_in(&stack).is_none()
            && !waits_for_work()
    });
    Profile { samples, ..wall }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_note_keeps_a_share_that_was_counted_with_our_threads() {
        let notes =
            [Remark::Unsampled { percent: 18 }, Remark::SigdumpsWork { percent: 42 }, Remark::TooShort];
        let mut profile = Profile { notes: notes.map(Note::from).into(), ..Profile::default() };
        leave_out_our_threads(&mut profile);
        assert_eq!(profile.notes, [Remark::SomeUnsampled, Remark::TooShort].map(Note::from));
    }
}
