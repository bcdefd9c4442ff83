//! One program that is being sampled: a process, from its start or `exec` to its exit or next `exec`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant, SystemTime};

use super::engine::Way;
use super::pauses::{Answer, Pauses};
use crate::collect::native::poll_watch::PollWatch;
use crate::collect::native::running_events::RunningEvents;
use crate::collect::native::wall::WallSampler;
use crate::model::{Capture, Frame, Mode, ThreadName, Tid};
use crate::probe::lanes::Hit;
use crate::sys::native::other::{self, CopiedStack, Mapping};
use crate::sys::native::timer::Source;
use crate::sys::process::Process;
use crate::target::{Catalog, Live, OtherProcess};
use crate::unwind::{CopyWalker, Modules};

/// A process cannot make us keep more.
const MOST_MAPPINGS: usize = 8192;

pub(super) struct Program {
    pub(super) pid: i32,
    pub(super) name: String,
    pub(super) capture: Capture,
    /// The process's CPU clock when it was last read.
    pub(super) cpu_time: Duration,
    /// The names that perf events have reported. Events report them even for a process that has ended.
    pub(super) thread_names: HashMap<Tid, ThreadName>,
    told: Option<Told>,
    /// `None` while it is known only by what perf events tell, and once it has ended.
    target: Option<Arc<OtherProcess>>,
    /// `None` while they are to be made anew.
    modules: Option<Arc<Modules>>,
    pub(super) pauses: Option<Pauses>,
    wall: Option<WallSampler>,
    poll_watch: Option<PollWatch>,
    is_left_to_library: bool,
    /// The kernel has reported its `exec`, and no sample has come since.
    pub(super) may_be_in_exec: bool,
}

#[derive(Clone, Default)]
struct Told {
    mappings: Vec<Mapping>,
    executable: Option<PathBuf>,
}

impl Program {
    pub(super) fn new(pid: i32, name: Vec<u8>, capture: Capture) -> Self {
        let (cpu_time, thread_names, told, target, modules, pauses, wall, poll_watch) = Default::default();
        let name = String::from_utf8_lossy(&name).into_owned();
        Self {
            pid,
            name,
            capture,
            cpu_time,
            thread_names,
            told,
            target,
            modules,
            pauses,
            wall,
            poll_watch,
            is_left_to_library: false,
            may_be_in_exec: false,
        }
    }

    /// The program as a `fork` has copied it.
    pub(super) fn forked(&self, pid: i32, capture: Capture) -> Self {
        Self {
            told: self.told.clone(),
            modules: self.modules.clone(),
            ..Self::new(pid, self.name.clone().into(), capture)
        }
    }

    /// Begins to read the living process.
    pub(super) fn attach(&mut self, target: Arc<OtherProcess>, way: &Way) {
        // The program's files are opened now, as they may be out of reach by the time of its first sample.
        self.modules = self.modules.take().or_else(|| Some(Modules::of(&*target)));
        self.pauses = matches!(way, Way::Pauses { .. }).then(|| Pauses::start(&target));
        self.wall = (self.capture.mode != Mode::Cpu)
            .then(|| WallSampler::start(target.clone(), Instant::now()).ok())
            .flatten();
        self.cpu_time = target.process().cpu_time().unwrap_or_default();
        self.target = Some(target);
    }

    pub(super) fn watch_poll_spans(&mut self) {
        let target =
            self.target.clone().filter(|target| self.capture.keeps_time() && target.check_memory().is_ok());
        self.poll_watch = target.map(|target| PollWatch::new(target));
    }

    /// Takes the mappings from the kernel's list. Later changes must come from perf events.
    pub(super) fn list_mappings(&mut self, target: &OtherProcess) {
        if let Some(mappings) = target.mappings() {
            (self.told, self.modules) =
                (Some(Told { mappings, executable: target.executable().cloned() }), None);
        }
    }

    pub(super) fn add_mapping(&mut self, new: Mapping) {
        // After an `exec`, the executable is mapped first.
        let told = self
            .told
            .get_or_insert_with(|| Told { mappings: Vec::new(), executable: Some(new.path.clone()) });
        let place = |mapping: &Mapping| (mapping.file, mapping.range.start.wrapping_sub(mapping.offset));
        let overlaps = |old: &Mapping| old.code().start < new.range.end && new.range.start < old.code().end;
        let is_replaced = |old: &Mapping| overlaps(old) && place(old) != place(&new);
        let before = told.mappings.len();
        if !new.has_module() && told.mappings.iter().any(is_replaced) {
            // A module's code may have been moved off its file. Otherwise the module is gone.
            let now = other::code_mappings(Process::other(self.pid, self.pid)).unwrap_or_default();
            let is_moved = |old: &Mapping| {
                Some(&old.path) == told.executable.as_ref()
                    || now.iter().any(|moved| moved.file == old.file && overlaps(moved))
            };
            told.mappings.retain(|old| !is_replaced(old) || is_moved(old));
        } else {
            told.mappings.retain(|old| !is_replaced(old));
        }
        if new.has_module() && !told.mappings.contains(&new) && told.mappings.len() < MOST_MAPPINGS {
            told.mappings.push(new);
            self.modules = None;
        } else if told.mappings.len() != before {
            self.modules = None;
        }
    }

    /// Unwinds a sample, and hands it on. Under pauses, its weight is settled later.
    pub(super) fn add_sample(
        &mut self,
        tid: Tid,
        time: SystemTime,
        copy: Option<&CopiedStack>,
        walker: &mut CopyWalker,
        catalog: &Catalog,
    ) {
        if let Some(told) = self.told.as_ref().filter(|_| self.modules.is_none()) {
            let process =
                self.target.as_ref().map_or(Process::other(self.pid, self.pid), |target| target.process());
            self.modules = Some(Modules::new(Arc::new(catalog.code_map(
                process,
                &told.mappings,
                told.executable.as_deref(),
            ))));
        } else if let (None, Some(target), Some(modules)) = (&self.told, &self.target, &self.modules) {
            self.modules = Some(modules.refreshed(&**target));
        }
        // Until `exec` returns, the thread has the registers of the old program. That time is `[unsampled]`.
        let is_known =
            |copy: &CopiedStack| self.modules.iter().any(|code| code.find(copy.registers.pc).is_some());
        if std::mem::take(&mut self.may_be_in_exec) && !copy.is_none_or(is_known) {
            return;
        }
        let walked = self.modules.as_ref().zip(copy).map(|(modules, copy)| walker.walk(modules, copy));
        let (stack, end) = walked
            .map_or_else(|| ([Frame::UNKNOWN].into(), None), |walked| (walked.frames, walked.stack_end));
        let ask = || Some(self.target.as_ref()?.name_and_state(tid).ok()?.0);
        let thread = self.thread_names.get(&tid).copied().or_else(ask).unwrap_or_default();
        let sp = copy.map_or(0, |copy| copy.registers.sp());
        let hit = Hit {
            source: Source::Thread,
            tid,
            periods: 1,
            time,
            thread,
            entry: Default::default(),
            stack,
            stack_in_use: sp..end.unwrap_or(sp),
        };
        let period = Duration::from_nanos(self.capture.period);
        self.wall.iter_mut().for_each(|wall| wall.saw_running(&hit, period, false));
        self.poll_watch.iter_mut().for_each(|poll_watch| poll_watch.saw_running(&hit, period));
        match &mut self.pauses {
            Some(pauses) => pauses.add(hit, end),
            None => self.add_weighed(vec![(hit, period)]),
        }
    }

    fn add_weighed(&mut self, samples: Vec<(Hit, Duration)>) {
        let (mut events, is_wanted) = (RunningEvents::default(), self.capture.mode == Mode::Cpu);
        for (hit, weight) in samples.into_iter().filter(|_| is_wanted) {
            let mut event = events.of(hit, weight);
            event.weight.count = event.weight.amount as f64 / self.capture.period as f64;
            self.capture.add(&event);
        }
    }

    /// Whether the thread is one of sigdump's own, and not just named after a program that begins so.
    pub(super) fn is_of_library(&self, tid: Tid) -> bool {
        let [its, first] = [tid, self.pid].map(|tid| self.thread_names.get(&tid));
        its != first && its.is_some_and(|name| name.0.starts_with(crate::sys::thread::NAME_PREFIX.as_bytes()))
    }

    /// Whether it was being read, and has now ended.
    pub(super) fn has_ended(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.has_ended())
    }

    pub(super) fn tick(&mut self, answers: Option<&Sender<Answer>>) {
        let Some(target) = self.target.clone() else { return };
        self.read_clock();
        self.wall.iter_mut().for_each(|wall| _ = wall.tick());
        match self.pauses.as_mut().zip(answers).map(|(pauses, answers)| pauses.tick(&target, answers)) {
            Some(Ok(weighed)) => self.add_weighed(weighed),
            Some(Err(error)) => {
                _ = self
                    .capture
                    .notes
                    .insert(crate::model::note::SamplingNote::NoThread { cause: error.to_string() }.into())
            }
            None => {}
        }
        self.add_spans();
    }

    fn read_clock(&mut self) {
        self.cpu_time =
            self.target.as_ref().and_then(|target| target.process().cpu_time()).unwrap_or(self.cpu_time);
    }

    fn add_spans(&mut self) {
        let time = SystemTime::now();
        self.wall
            .iter_mut()
            .flat_map(|wall| wall.spans.drain(..))
            .for_each(|span| span.add_to(time, [&mut self.capture].into_iter()));
    }

    pub(super) fn look_for_poll_spans(&mut self) {
        if let Some(poll_watch) = &mut self.poll_watch {
            poll_watch.look();
            poll_watch.ended.drain(..).for_each(|poll_span| poll_span.add_to(&mut self.capture.poll_spans));
        }
    }

    /// Puts all that was seen into the capture.
    pub(super) fn flush(&mut self) {
        let weighed = self.pauses.as_mut().map(Pauses::flush).unwrap_or_default();
        self.add_weighed(weighed);
        self.wall.iter_mut().for_each(WallSampler::flush);
        self.add_spans();
        self.poll_watch
            .iter()
            .flat_map(PollWatch::present)
            .for_each(|poll_span| poll_span.add_to(&mut self.capture.poll_spans));
        if !self.has_ended() {
            self.capture.notes.extend(self.wall.as_ref().and_then(|wall| wall.trouble.clone()));
        }
    }

    pub(super) fn detach(&mut self) {
        self.flush();
        (self.target, self.pauses, self.wall, self.poll_watch) = Default::default();
    }

    /// The library in it has taken over. What is not yet in the capture may be in the library's too.
    pub(super) fn leave_to_library(&mut self, service: String) {
        (self.name, self.pauses, self.wall) = (service, None, None);
        self.is_left_to_library = true;
    }

    /// The library has been shut down, and the process may run on.
    pub(super) fn take_back(&mut self, way: &Way) {
        if std::mem::take(&mut self.is_left_to_library)
            && let Some(target) = self.target.clone()
        {
            self.attach(target, way);
        }
    }
}
