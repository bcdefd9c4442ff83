//! Sampling all that a command starts.
//!
//! Perf events are inherited, and report each `fork`, `exec` and exit. Without them, `/proc` is searched for new
//! descendants. A process that has the library samples itself, and is left to it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::engine::{Engine, Running, Way};
use super::program::Program;
use crate::collect::Options;
use crate::collect::native::engine::{UsualCost, costed};
use crate::model::error::Result;
use crate::model::note::{Note, SamplingNote};
use crate::model::{Capture, EventKind, Frame, Mode, ThreadName, Tid, Weight};
use crate::sys::native::other::events::{Events, Scope};
use crate::sys::native::other::{self, field, filter};
use crate::sys::process::{Process, read_text};
use crate::target::{Catalog, OtherProcess};

/// At most this many programs are kept apart. Later ones are added up by name, and past the limit on names, all
/// together.
const MOST_APART: usize = 32;
const MOST_NAMES: usize = 64;
const MOST_PROBLEMS: usize = 8;
/// The pause after a search of `/proc` is this many times its cost.
const SEARCH_REST: u32 = 100;

/// The service's name, if the library was sampling the process with this pid at that time.
type Linked = Box<dyn Fn(i32, SystemTime) -> Option<String> + Send>;

/// What was sampled of a program, or of several with one name.
pub(crate) struct Recorded {
    pub(crate) name: String,
    /// Empty for the CPU time that no sample shows.
    pub(crate) pids: Vec<i32>,
    pub(crate) capture: Capture,
}

pub(super) struct Family {
    pub(super) linked: Linked,
    /// Every process in `/proc` at the last search, with whether it descends from the command.
    known: HashMap<i32, bool>,
    next_search: Instant,
    search_cost: UsualCost,
    ended: Vec<Recorded>,
    /// The processes that could not be read, as in the middle of an `exec`, with whether they are new.
    unread: Vec<(i32, bool)>,
    problems: BTreeSet<Note>,
}

/// Ready to sample what the calling thread starts next.
pub(crate) struct Tree {
    engine: Engine,
    cpu_before: Duration,
}

pub(crate) struct RunningTree {
    running: Running,
    cpu_before: Duration,
    started: SystemTime,
}

impl Tree {
    /// The error says why nothing can be sampled, as a clause.
    pub(crate) fn prepare(mode: Mode, options: Options, linked: Linked) -> Result<Self, String> {
        let mut engine = Engine::new(mode, options, Arc::default());
        // Under a filter these start children, which must not be taken for the command's.
        let [may_trace, _] = [filter::Call::Ptrace, filter::Call::ReadMemory].map(filter::allows);
        engine.way = match (mode != Mode::Lock).then(|| Events::open(Scope::Commands, engine.period)) {
            None => Way::None,
            Some(Ok(events)) => Way::Events(events),
            Some(Err(why)) if may_trace => Way::pauses(why),
            Some(Err(why)) => {
                let refusal = other::rights::why_not_traceable(Process::THIS).unwrap_or_default();
                return Err(format!("{refusal}. Perf events cannot be used either: {why}"));
            }
        };
        let (known, (search_cost, ended, unread, problems)) =
            (all_pids().map(|pid| (pid, false)).collect(), Default::default());
        engine.family =
            Some(Family { linked, known, next_search: Instant::now(), search_cost, ended, unread, problems });
        Ok(Self { engine, cpu_before: other::children_cpu_time() })
    }

    /// Call it once the command has been started.
    pub(crate) fn start(self) -> Result<RunningTree> {
        Ok(RunningTree {
            running: self.engine.start()?,
            cpu_before: self.cpu_before,
            started: SystemTime::now(),
        })
    }
}

impl RunningTree {
    /// Call it once the processes have ended and been waited for.
    pub(crate) fn finish(self, has_linked: bool) -> (Vec<Recorded>, Arc<Catalog>) {
        let (mut engine, now) = (self.running.lock(), SystemTime::now());
        engine.catch_up();
        Vec::from_iter(engine.programs.keys().copied()).into_iter().for_each(|pid| engine.end(pid, now));
        let mut rest = engine.new_capture(self.started);
        rest.duration = now.duration_since(self.started).unwrap_or_default();
        let Some(Family { mut ended, problems, .. }) = engine.family.take() else {
            return Default::default();
        };
        let sampled: u64 = ended.iter().map(|recorded| recorded.capture.amount()).sum();
        let missed = (other::children_cpu_time().saturating_sub(self.cpu_before).as_nanos() as u64)
            .saturating_sub(sampled);
        // What the library samples is not known here. A few periods are only rounding.
        if engine.mode == Mode::Cpu && !has_linked && missed > (sampled / 50).max(2 * rest.period) {
            rest.add_marker(
                Frame::UNSAMPLED,
                EventKind::Running,
                Weight { seen: 0, count: missed as f64 / rest.period as f64, amount: missed },
            );
        }
        if missed > sampled / 10 && rest.amount() > 0 {
            let percent = (100.0 * missed as f64 / (missed + sampled) as f64).round() as u32;
            rest.notes
                .insert(SamplingNote::ShortProcessesUnsampled { percent, period: engine.period }.into());
        }
        if !ended.is_empty() || rest.amount() > 0 {
            engine.add_notes(&mut rest, sampled);
        }
        rest.notes.extend(problems);
        ended.push(Recorded { name: String::new(), pids: Vec::new(), capture: rest });
        let table = engine.catalog.frame_table();
        ended.iter_mut().for_each(|recorded| recorded.capture.frame_table.modules.clone_from(&table.modules));
        (ended, Arc::clone(&engine.catalog))
    }
}

fn all_pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

impl Family {
    /// The descendants that have come since the last search. Orphans become our own children.
    fn search(&mut self) -> Vec<i32> {
        let began = Instant::now();
        if began < self.next_search {
            return Vec::new();
        }
        let (listed, cost) = costed(|| HashSet::<i32>::from_iter(all_pids()));
        self.next_search = began + self.search_cost.after(cost) * SEARCH_REST;
        self.known.retain(|pid, _| listed.contains(pid));
        let with_parent = |pid: i32| {
            Some((pid, field(&read_text(format!("/proc/{pid}/status")).ok()?, "PPid")?.parse().ok()?))
        };
        let mut new: Vec<(i32, i32)> =
            listed.into_iter().filter(|pid| !self.known.contains_key(pid)).filter_map(with_parent).collect();
        let mut found = Vec::new();
        while let Some(at) = new.iter().position(|(_, parent)| {
            *parent == std::process::id() as i32 || self.known.get(parent) == Some(&true)
        }) {
            found.push(new.swap_remove(at).0);
            self.known.extend(found.last().map(|pid| (*pid, true)));
        }
        // The other processes are not ours, unless one of their ancestors has just ended. Such a process may have
        // become our child, so it is read again next time.
        while let Some(at) =
            new.iter().position(|(_, parent)| *parent == 0 || self.known.contains_key(parent))
        {
            self.known.insert(new.swap_remove(at).0, false);
        }
        found
    }

    fn keep(&mut self, Program { pid, name, capture, .. }: Program) {
        let names = self.ended.len().saturating_sub(MOST_APART);
        let has_name = self.ended.iter().skip(MOST_APART).any(|recorded| recorded.name == name);
        let name = if has_name || names < MOST_NAMES { name } else { "other programs".to_owned() };
        match self.ended.iter_mut().skip(MOST_APART).find(|recorded| recorded.name == name) {
            Some(alike) => {
                let until = |capture: &Capture| capture.started + capture.duration;
                let duration =
                    until(&alike.capture).max(until(&capture)).duration_since(alike.capture.started);
                alike.capture.append(&capture);
                alike.capture.duration = duration.unwrap_or_default();
                alike.pids.push(pid);
            }
            None => self.ended.push(Recorded { name, pids: vec![pid], capture }),
        }
    }
}

impl Engine {
    pub(super) fn begin_after_exec(&mut self, pid: i32, name: Vec<u8>, time: SystemTime) {
        let thread = ThreadName::new(&name);
        let mut program = Program::new(pid, name, self.new_capture(time));
        program.may_be_in_exec = true;
        self.begin(program, thread, time);
    }

    pub(super) fn begin_after_fork(
        &mut self,
        pid: i32,
        (parent_pid, parent_tid): (i32, Tid),
        time: SystemTime,
    ) {
        if let Some(parent) = self.programs.get(&parent_pid).filter(|_| self.family.is_some()) {
            let thread = parent.thread_names.get(&parent_tid).copied().unwrap_or_default();
            self.begin(parent.forked(pid, self.new_capture(time)), thread, time);
        }
    }

    fn begin(&mut self, mut program: Program, thread: ThreadName, time: SystemTime) {
        self.end(program.pid, time);
        program.thread_names.insert(program.pid, thread);
        if self.mode != Mode::Cpu {
            self.attach(&mut program);
        }
        self.programs.insert(program.pid, program);
    }

    /// Returns whether the process still lives.
    fn attach(&mut self, program: &mut Program) -> bool {
        let Ok(target) = OtherProcess::open(program.pid, &self.catalog) else { return false };
        match (target.check_memory(), &mut self.family) {
            (Ok(()), _) => program.attach(Arc::new(target), &self.way),
            (Err(_), _) if target.has_ended() => return false,
            (Err(why), Some(family)) if family.problems.len() < MOST_PROBLEMS => {
                _ = family.problems.insert(
                    SamplingNote::ProgramLeftOut { name: program.name.clone(), cause: why.to_string() }
                        .into(),
                )
            }
            (Err(_), _) => {}
        }
        true
    }

    /// Ends the program that has this pid, if it is one of a family.
    pub(super) fn end(&mut self, pid: i32, time: SystemTime) {
        let Some(family) = &mut self.family else { return };
        let Some(mut program) = self.programs.remove(&pid) else { return };
        program.detach();
        program.capture.duration = time.duration_since(program.capture.started).unwrap_or_default();
        // Less is a shell between its `fork` and its `exec`, say, and would only crowd the graph.
        if program.capture.amount() >= program.capture.period {
            family.keep(program);
        }
    }

    /// Perf events may have lost the news of a mapping.
    pub(super) fn recover(&mut self) {
        for program in self.programs.values_mut() {
            OtherProcess::open(program.pid, &self.catalog)
                .iter()
                .for_each(|target| program.list_mappings(target));
        }
    }

    /// Leaves linked processes to the library. Without perf events, also finds new programs and ends old ones.
    pub(super) fn follow_family(&mut self) {
        let (Some(family), now) = (&mut self.family, SystemTime::now()) else { return };
        for program in self.programs.values_mut() {
            match (family.linked)(program.pid, now) {
                Some(service) => program.leave_to_library(service),
                None => program.take_back(&self.way),
            }
        }
        if matches!(self.way, Way::Events(_)) {
            return;
        }
        let mut new = Vec::from_iter(family.search().into_iter().map(|pid| (pid, true)));
        new.extend(family.unread.drain(..).filter(|(pid, _)| family.known.contains_key(pid)));
        let is_over = |program: &&Program| program.has_ended() || !family.known.contains_key(&program.pid);
        let ended =
            Vec::from_iter(self.programs.values().filter(is_over).map(|program| (program.pid, false)));
        for (pid, is_new) in ended.into_iter().chain(new) {
            self.end(pid, now);
            let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end().to_vec();
            let mut program = Program::new(pid, name, self.new_capture(now));
            if self.attach(&mut program) {
                program.pauses.iter_mut().filter(|_| is_new).for_each(|pauses| pauses.count_from_birth());
                self.programs.insert(pid, program);
            } else if let Some(family) = &mut self.family {
                family.unread.push((pid, is_new));
            }
        }
    }
}
