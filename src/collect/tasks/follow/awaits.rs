//! The mode `await`: where tasks spend the time in which their work waits.
//!
//! Each sweep charges the time since the last one to the place at which it finds each task. Whether a place's waits
//! hold up work often shows only later, so that is decided when a capture is taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;

use super::table::Age;
use super::work_or_idle::Evidence;
use super::{Effort, Follower, SweepCosts, follow};
use crate::collect::{Options, Sampler};
use crate::model::error::{Context, Error, Result};
use crate::model::note::TaskNote;
use crate::model::tasks::TaskState;
use crate::model::{Budget, Capture, Event, EventKind, Frame, Mode, Note, OwnCode, Symbol, Weight};
use crate::probe::labels::LabelSet;
use crate::sys::fork::PerProcess;
use crate::sys::sync::Watched;
use crate::sys::time_limit::cpu_time;
use crate::sys::{random_number, thread};
use crate::target::Image;

const EFFORT: Effort = Effort { still: 0, overdue: Duration::MAX, by_chance: 96 };
/// A pause lasts this many times as long as a sweep's work, which keeps the cost under a hundredth of a core.
const REST: u32 = 140;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// Each has the program's types open.
const MOST_AT_ONCE: usize = 4;
/// How long the start and the taking of a capture wait for the sampler, which may be reading types.
const TIMEOUT: Duration = Duration::from_secs(20);
const NO_WORKER: &str = "[a free worker]";

static RUNNING: PerProcess<AtomicUsize> = PerProcess::new();

pub(in crate::collect) struct AwaitSampler {
    shared: Arc<Watched<Exchange>>,
    options: Options,
    since: Instant,
}

/// What the sampler's thread and its owner tell each other.
#[derive(Default)]
struct Exchange {
    /// `Err` with why nothing can be sampled.
    begun: Option<Result<(), Note>>,
    is_asked: bool,
    capture: Option<Capture>,
    max_bytes: usize,
    is_ended: bool,
}

/// Where a task is found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Spot {
    /// The task waits at the place that has this number.
    Waits(u32),
    /// The task has been woken. This is the address of its table of functions.
    Ready(u64),
}

impl AwaitSampler {
    /// Returns once the first sweep is done, unless the recording is to run for good.
    pub(in crate::collect) fn start(
        target: Arc<dyn Image>,
        own: OwnCode,
        options: Options,
        budget: Budget,
    ) -> Result<Self> {
        let shared = Arc::new(Watched::new(Exchange { max_bytes: budget.stacks(), ..Exchange::default() }));
        let has_room = RUNNING.get().fetch_add(1, SeqCst) < MOST_AT_ONCE;
        let mut sampler = Self { shared: Arc::clone(&shared), options, since: Instant::now() };
        if !has_room {
            return Err(Error::Failed(format!(
                "{MOST_AT_ONCE} await profiles are under way, which is the limit; try again"
            )));
        }
        let sample = move || {
            follow(&*target, budget, |follower| match follower {
                Ok(follower) => Recorder::new(follower, own, options).run(&shared),
                Err(why) => shared.update(|exchange| exchange.begun = Some(Err(why))),
            })
        };
        thread::spawn("await", sample).context("start a thread")?;
        if !options.continuous {
            let begun =
                sampler.shared.wait(Some(Instant::now() + TIMEOUT), |it| it.begun.is_some()).begun.clone();
            begun
                .unwrap_or(Err(TaskNote::TypesTimedOut.into()))
                .map_err(|why| Error::Unsupported(why.to_string()))?;
            sampler.since = Instant::now();
        }
        Ok(sampler)
    }
}

impl Sampler for AwaitSampler {
    fn take(&mut self) -> Capture {
        self.shared.update(|exchange| exchange.is_asked = true);
        let has_answered = |it: &Exchange| it.capture.is_some() || it.begun != Some(Ok(()));
        let mut exchange = self.shared.wait(Some(Instant::now() + TIMEOUT), has_answered);
        let duration = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        exchange.capture.take().unwrap_or_else(|| {
            let mut empty = Capture::new(Mode::Await, 1, SystemTime::now() - duration)
                .keeping_time(self.options.keeps_time);
            empty.notes.insert(
                exchange.begun.clone().and_then(Result::err).unwrap_or(TaskNote::TypesTimedOut.into()),
            );
            empty.duration = duration;
            empty
        })
    }

    fn limit(&mut self, bytes: usize) {
        self.shared.lock().max_bytes = bytes;
    }
}

impl Drop for AwaitSampler {
    fn drop(&mut self) {
        self.shared.update(|exchange| exchange.is_ended = true);
        RUNNING.get().fetch_sub(1, SeqCst);
    }
}

struct Recorder<'a, 't> {
    follower: Follower<'a, 't>,
    own: OwnCode,
    evidence: Evidence,
    /// The events so far. Instead of a stack, each has the single frame that `spots` gives for its spot.
    capture: Capture,
    spots: HashMap<Spot, Arc<[Frame]>>,
    /// The capture's start, the last sweep, and how many there were between.
    began: Instant,
    swept: Instant,
    sweeps: u32,
    /// A task with a higher id has begun during a profile, and so is no loop that lasts as long as the service.
    newest_task: u64,
    is_continuous: bool,
}

impl<'a, 't> Recorder<'a, 't> {
    fn new(mut follower: Follower<'a, 't>, own: OwnCode, options: Options) -> Self {
        follower.look_for_runtimes();
        let (sweep, mut evidence) = (follower.sweep(Effort::ALL), Evidence::default());
        evidence.add(&sweep, &mut follower, &own);
        let (now, newest_task) =
            (Instant::now(), follower.table.tasks.iter().map(|task| task.id).max().unwrap_or(0));
        let capture = Capture::new(Mode::Await, 1, SystemTime::now()).keeping_time(options.keeps_time);
        let (spots, is_continuous) = (HashMap::default(), options.continuous);
        Self {
            follower,
            own,
            evidence,
            capture,
            spots,
            began: now,
            swept: now,
            sweeps: 0,
            newest_task,
            is_continuous,
        }
    }

    fn run(mut self, shared: &Watched<Exchange>) {
        shared.update(|exchange| exchange.begun = Some(Ok(())));
        let (mut costs, mut pause) = (SweepCosts::default(), SHORTEST_PAUSE);
        loop {
            // Uneven pauses keep the sweeps out of step with the service's own timers.
            let due = self.swept + pause.mul_f64(0.5 + (random_number() % 1024) as f64 / 1024.0);
            let exchange = shared.wait(Some(due), |exchange| exchange.is_asked || exchange.is_ended);
            let (is_asked, is_ended) = (exchange.is_asked, exchange.is_ended);
            self.capture.max_bytes = exchange.max_bytes;
            drop(exchange);
            if is_ended {
                return;
            }
            self.follower.look_for_runtimes();
            let began = cpu_time();
            self.sweep();
            pause = (costs.add(cpu_time().saturating_sub(began)) * REST).max(SHORTEST_PAUSE);
            if is_asked {
                let capture = self.take();
                shared.update(|exchange| (exchange.capture, exchange.is_asked) = (Some(capture), false));
            }
        }
    }

    fn sweep(&mut self) {
        let (time, now) = (SystemTime::now(), Instant::now());
        let (sweep, lasted) = (self.follower.sweep(EFFORT), now - std::mem::replace(&mut self.swept, now));
        self.evidence.add(&sweep, &mut self.follower, &self.own);
        self.sweeps += 1;
        let mut found = HashMap::<(Spot, LabelSet), (u64, f64)>::default();
        for task in &self.follower.table.tasks {
            let (spot, weight) = match (task.state, task.age, task.reading) {
                (TaskState::Ready, ..) => (Spot::Ready(task.of_type), 1.0),
                (TaskState::Waiting, Age::Valid, Some(reading)) => (Spot::Waits(reading.place), 1.0),
                (TaskState::Waiting, Age::OfThisSweep, Some(reading)) => {
                    (Spot::Waits(reading.place), sweep.weight)
                }
                _ => continue,
            };
            let labels = task.reading.map(|reading| reading.labels).unwrap_or_default();
            if let (Spot::Waits(place), Age::OfThisSweep) = (spot, task.age)
                && (labels != LabelSet::default() || task.id > self.newest_task && !self.is_continuous)
            {
                self.evidence.add_work(place);
            }
            let (seen, tasks) = found.entry((spot, labels)).or_default();
            (*seen, *tasks) = (*seen + 1, *tasks + weight);
        }
        for ((spot, labels), (seen, tasks)) in found {
            let number = self.spots.len() as u64;
            let stack = Arc::clone(self.spots.entry(spot).or_insert_with(|| [Frame::new(1, number)].into()));
            let weight = Weight { seen, count: tasks, amount: (lasted.as_nanos() as f64 * tasks) as u64 };
            self.capture.add(&Event {
                lasted,
                labels: labels.labels(),
                ..Event::anonymous(time, EventKind::Waiting, stack, weight)
            });
        }
    }

    /// What has been sampled, with the waits that count under their await stacks.
    fn take(&mut self) -> Capture {
        let duration = self.swept - std::mem::replace(&mut self.began, self.swept);
        let mut capture = self.capture.restart(duration, SystemTime::now());
        capture.period = (duration / std::mem::take(&mut self.sweeps).max(1)).as_nanos().max(1) as u64;
        let mut stacks = HashMap::<_, Vec<Arc<[Frame]>>>::default();
        for (spot, stand_in) in std::mem::take(&mut self.spots) {
            let named =
                |stack: Vec<Symbol>| stack.into_iter().map(|it| capture.frame_table.add_named(it)).collect();
            stacks.insert(stand_in, self.stacks_of(spot).into_iter().map(named).collect());
        }
        capture.replace_stacks(|stack| stacks.get(stack).cloned().unwrap_or_else(|| vec![Arc::clone(stack)]));
        let Follower { lists, task_types, walker, .. } = &self.follower;
        capture.notes.extend(
            lists.gap.iter().chain(&task_types.gaps).chain(&walker.unrecognised).cloned().map(Note::from),
        );
        capture
    }

    /// One for each wait that counts, the innermost function first.
    fn stacks_of(&mut self, spot: Spot) -> Vec<Vec<Symbol>> {
        let of_type = match spot {
            Spot::Waits(place) => self.follower.places.values()[place as usize].of_type,
            Spot::Ready(of_type) => of_type,
        };
        let Follower { task_types, memory, types, .. } = &mut self.follower;
        let task = task_types.get(of_type, memory, Some(types)).map(|of_type| Symbol::bare(&*of_type.name));
        let Spot::Waits(place) = spot else {
            return vec![[Symbol::bare(NO_WORKER)].into_iter().chain(task).collect()];
        };
        let stack = |branch: &super::places::Branch| {
            let awaited = branch.subject.in_dump().0.map(|kind| Symbol::bare(format!("[{kind}]")));
            let functions = self.follower.walker.stack(branch.chain);
            let task = task.clone().filter(|_| functions.0.is_empty());
            awaited.into_iter().chain(functions.symbols().cloned()).chain(task).collect()
        };
        self.evidence.counted(place, &self.follower).into_iter().map(stack).collect()
    }
}
