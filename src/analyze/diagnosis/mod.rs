//! From some seconds of watching a process to what is wrong with it, wherever the data came from.

mod growth;

use std::time::Duration;

use serde::Serialize;

use super::findings;
use super::own::hot::Lead;
use crate::model::note::{Note, Remark};
use crate::model::profile::{Profile, Sample};
use crate::model::snapshot::{Footer, Header, MemoryFigures};
use crate::model::{Finding, Mode, OwnCode, Symbol};

/// From this much of a core on, the hottest code is always shown.
const BUSY_CORES: f64 = 0.05;
/// Own code is shown from this much on: a hot loop on a crowded machine may get little more.
const LEAST_CORES: f64 = 0.005;
/// A smaller heap is nobody's trouble.
const LARGE_HEAP: i64 = 4 << 20;

/// What a wall profile has in place of a stack for a thread that waits for a core.
const READY: &str = "[ready]";

/// The figures, tasks, descriptors and findings at one time, and the live heap then.
pub(crate) struct Moment {
    pub(crate) header: Header,
    pub(crate) footer: Footer,
    pub(crate) heap: Option<Profile>,
}

/// All that was taken. What could not be is missing, and a note says why.
pub(crate) struct Observation {
    pub(crate) first: Moment,
    pub(crate) last: Option<Moment>,
    /// Between the two moments.
    pub(crate) span: Duration,
    pub(crate) cpu: Option<Profile>,
    pub(crate) wall: Option<Profile>,
    /// Read while nothing else of ours takes memory, each with its time since the first moment.
    pub(crate) memory: Vec<(Duration, MemoryFigures)>,
    pub(crate) notes: Vec<Note>,
}

/// Something that there is more of than some seconds before.
#[derive(Serialize)]
pub(crate) struct Growth {
    pub(crate) kind: &'static str,
    /// Bytes, or a count.
    pub(crate) amount: u64,
    pub(crate) summary: String,
}

/// The profiles have only the host's threads, and are left out where they have nothing to show.
pub(crate) struct Diagnosis {
    pub(crate) latest: Moment,
    pub(crate) span: Duration,
    pub(crate) findings: Vec<Finding>,
    /// Something could not be taken or read, and a note says what.
    pub(crate) is_partial: bool,
    pub(crate) growth: Vec<Growth>,
    pub(crate) cores: Option<f64>,
    /// How many threads, on average, were ready to run but had no core.
    pub(crate) ready_threads: Option<f64>,
    pub(crate) cpu: Option<Profile>,
    /// The waits that are not an idle worker's.
    pub(crate) waits: Option<Profile>,
    pub(crate) heap: Option<Profile>,
    pub(crate) notes: Vec<Note>,
}

impl Observation {
    pub(crate) fn diagnose(mut self, own: &OwnCode) -> Diagnosis {
        let growth = growth::of(&self, own);
        let mut sampled = Vec::new();
        for (mode, profile) in [(Mode::Cpu, &mut self.cpu), (Mode::Wall, &mut self.wall)] {
            let Some(profile) = profile else { continue };
            profile.samples.retain(|sample| !sample.labels.is_on_our_thread());
            profile.notes.retain(|note| !matches!(note, Note::Remark(Remark::SigdumpsWork { .. })));
            sampled.extend(findings::of_profile(mode, profile, own));
        }
        let (mut latest, earlier) = match self.last {
            Some(last) => (last, self.first.footer.findings),
            None => (self.first, Vec::new()),
        };
        // What only the first moment shows may come and go, and so counts too.
        let mut all = Vec::from_iter(latest.footer.findings.drain(..).chain(sampled).chain(earlier));
        // A moment may fall just as a lock changes hands, while the other or the profile saw its holder.
        all.sort_by_key(findings::lacks_holder);
        let mut findings = findings::ranked(all);
        for (mode, profile) in [(Mode::Cpu, &self.cpu), (Mode::Heap, &latest.heap)] {
            profile.iter().for_each(|profile| findings::add_hottest(&mut findings, mode, profile, own));
        }
        let cores = self.cpu.as_ref().map(|cpu| cpu.on_average(cpu.total()));
        let cpu = self
            .cpu
            .filter(|cpu| cores >= Some(if cpu.lead(own) == Lead::Own { LEAST_CORES } else { BUSY_CORES }));
        let ready_threads = self.wall.as_ref().map(ready_threads);
        let waits = self.wall.map(|wall| waits_within_work(wall, own)).filter(|waits| waits.total() > 0);
        let heap = latest.heap.take().filter(|heap| heap.total() >= LARGE_HEAP);
        let of_profiles = [&cpu, &waits, &heap].into_iter().flatten().flat_map(|profile| &profile.notes);
        let of_tasks = latest.footer.tasks.iter().flat_map(|tasks| &tasks.notes);
        let is_partial = !self.notes.is_empty() || latest.footer.is_partial();
        let mut notes = self.notes;
        for note in latest.footer.notes.iter().chain(of_tasks).chain(of_profiles) {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        Diagnosis {
            latest,
            span: self.span,
            findings,
            is_partial,
            growth,
            cores,
            ready_threads,
            cpu,
            waits,
            heap,
            notes,
        }
    }
}

impl Profile {
    /// How many cores or threads so many nanoseconds of this profile come to.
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

fn ready_threads(wall: &Profile) -> f64 {
    let is_ready =
        |sample: &&Sample| wall.functions_of(sample).any(|function| wall.functions[function].name == READY);
    wall.samples.iter().filter(is_ready).map(|sample| wall.on_average(sample.values[wall.shown])).sum()
}

fn waits_within_work(mut wall: Profile, own: &OwnCode) -> Profile {
    let mut samples = std::mem::take(&mut wall.samples);
    samples.retain(|sample| {
        let stack = wall.symbols_of(sample);
        stack.last().is_some_and(|root| root.function == "[waiting]")
            && stack[0].function != READY
            && own.idle_in(&stack).is_none()
    });
    Profile { samples, ..wall }
}
