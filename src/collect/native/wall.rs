//! Where each thread's time goes, running or waiting.
//!
//! At each tick the time since the last one goes to whatever each thread is doing. A waiting
//! thread is read once and then costs one clock read a tick until it runs again. A running thread
//! cannot be read, so its time is owed until its CPU timer brings a stack.
//!
//! That misreads a thread that runs only briefly at a time. Whether a tick finds it running depends
//! on whether our own wake-up competes with its, and much of that time is only the delay of waking.
//! So its stacks get just the CPU time that their samples stand for. What ticks have seen beyond
//! that is `[ready]`, and what they have missed is taken off its waits.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::waiting_thread::{self, Look};
use crate::collect::actor;
use crate::model::note::{Missing, Note, SamplingNote};
use crate::model::{Capture, Event, EventKind, Frame, Mode, ThreadName, Tid, Weight};
use crate::probe::labels::{self, LabelSet};
use crate::probe::lanes::Hit;
use crate::target::Live;
use crate::unwind::WaitingWalker;

/// Ticks and CPU samples may drift apart by this many samples through chance alone.
const DRIFT: u64 = 4;

/// Time that one thread spent on one stack.
pub(super) struct Span {
    pub(super) tid: Tid,
    pub(super) thread: ThreadName,
    pub(super) labels: LabelSet,
    pub(super) stack: Arc<[Frame]>,
    /// The count in this weight is 1 for the first span of a wait, and 0 for later spans.
    pub(super) weight: Weight,
    pub(super) doing: Doing,
    /// How much of a wait a `wall` profile has counted as running instead.
    pub(super) overlap: u64,
}

impl Span {
    /// Adds the span, as having ended at `time`, to each of `captures` whose mode counts it.
    pub(super) fn add_to<'a>(self, time: SystemTime, captures: impl Iterator<Item = &'a mut Capture>) {
        let Self { tid, thread, labels, stack, weight, doing, overlap } = self;
        let mut event = Event {
            time,
            lasted: Duration::from_nanos(weight.amount),
            actor: actor(Some(tid), thread),
            stack,
            labels: labels.labels().on_thread(thread),
            kind: if doing == Doing::Running { EventKind::Running } else { EventKind::Waiting },
            weight,
        };
        for capture in captures {
            if capture.mode == Mode::Wall || capture.mode == Mode::Lock && doing == Doing::MaybeLocking {
                event.weight.amount = weight.amount - if capture.mode == Mode::Wall { overlap } else { 0 };
                capture.add(&event);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doing {
    Running,
    /// The thread waits in `futex`, which every lock uses, or we cannot tell where it waits.
    MaybeLocking,
    OtherWait,
}

pub(super) struct WallSampler {
    target: Arc<dyn Live>,
    walker: WaitingWalker,
    threads: HashMap<Tid, Followed>,
    last_tick: Instant,
    pub(super) spans: Vec<Span>,
    pub(super) trouble: Option<Note>,
}

#[derive(Default)]
struct Followed {
    name: ThreadName,
    ours: bool,
    clock: Duration,
    /// The wait that it is in, with the time not yet passed on.
    wait: Option<(Arc<[Frame]>, Doing, Weight)>,
    /// The labels of that wait, and the labels of the thread's last CPU sample.
    wait_labels: LabelSet,
    running_labels: LabelSet,
    owed: Weight,
    last_running: Option<Arc<[Frame]>>,
    /// While it runs only briefly at a time: how far ticks and samples may drift apart.
    drift: Option<u64>,
    /// The CPU time that its samples have claimed, and no tick has seen.
    overdrawn: u64,
}

impl Followed {
    fn pass_wait_on(&mut self, tid: Tid, spans: &mut Vec<Span>) {
        if let Some((frames, doing, weight)) = self.wait.as_mut().filter(|(_, _, weight)| weight.amount > 0) {
            let overlap = self.overdrawn.saturating_sub(self.drift.unwrap_or(0)).min(weight.amount);
            self.overdrawn -= overlap;
            spans.push(Span {
                tid,
                overlap,
                thread: self.name,
                labels: self.wait_labels,
                stack: Arc::clone(frames),
                weight: std::mem::take(weight),
                doing: *doing,
            });
        }
    }

    /// For a thread that has waited since the last tick, so that all samples of its run have come. The time
    /// after the last of them is dated now, and time that it owes later does not go to that stack.
    fn end_run(&mut self, tid: Tid, spans: &mut Vec<Span>) {
        if self.drift.is_none() && self.last_running.is_some() {
            self.pass_owed_on(tid, spans);
            self.last_running = None;
        }
    }

    /// Gives `stack` just the CPU time that a sample stands for, and takes that off what ticks have seen.
    fn pass_cpu_time_on(&mut self, tid: Tid, stack: Arc<[Frame]>, weight: Weight, spans: &mut Vec<Span>) {
        let (thread, labels) = (self.name, self.running_labels);
        spans.push(Span { tid, thread, labels, stack, weight, doing: Doing::Running, overlap: 0 });
        self.overdrawn += weight.amount.saturating_sub(self.owed.amount);
        self.owed = Weight { amount: self.owed.amount.saturating_sub(weight.amount), ..Weight::default() };
    }

    fn pass_owed_on(&mut self, tid: Tid, spans: &mut Vec<Span>) {
        if self.owed.amount > 0 {
            let frames = match self.drift {
                Some(_) => [Frame::READY].into(),
                None => self.last_running.clone().unwrap_or_else(|| [Frame::UNSAMPLED].into()),
            };
            spans.push(Span {
                tid,
                overlap: 0,
                thread: self.name,
                labels: self.running_labels,
                stack: frames,
                weight: std::mem::take(&mut self.owed),
                doing: Doing::Running,
            });
        }
    }
}

impl WallSampler {
    /// The first tick stands for the time `since` then.
    pub(super) fn start(target: Arc<dyn Live>, since: Instant) -> io::Result<Self> {
        let threads = target.threads()?.into_iter().map(|tid| (tid, Followed::default())).collect();
        Ok(Self {
            walker: WaitingWalker::new(target.clone()),
            target,
            threads,
            last_tick: since,
            spans: Vec::new(),
            trouble: None,
        })
    }

    /// Returns the threads that have begun a wait that cannot be read.
    pub(super) fn tick(&mut self) -> Vec<Tid> {
        let now = Instant::now();
        let step = Weight {
            seen: 1,
            count: 0.0,
            amount: (now - std::mem::replace(&mut self.last_tick, now)).as_nanos() as u64,
        };
        // A thread that has gone may have made way for a new one, with the count unchanged.
        let mut clocks: HashMap<Tid, Duration> =
            self.threads.keys().filter_map(|tid| Some((*tid, self.target.cpu_time(*tid)?))).collect();
        if clocks.len() < self.threads.len() || self.target.thread_count() != Some(clocks.len() as u64) {
            match self.target.threads() {
                Ok(tids) => tids.into_iter().for_each(|tid| _ = self.threads.entry(tid).or_default()),
                Err(error) => {
                    self.trouble = Some(SamplingNote::NewThreadsUnlisted { cause: error.to_string() }.into())
                }
            }
        }
        let (mut unreadable, mut refreshed) = (Vec::new(), false);
        self.threads.retain(|&tid, thread| {
            let clock = clocks.remove(&tid).or_else(|| self.target.cpu_time(tid));
            if thread.ours {
                return clock.is_some();
            }
            if let Some((_, _, weight)) = thread.wait.as_mut().filter(|_| clock == Some(thread.clock)) {
                weight.add(step);
                thread.end_run(tid, &mut self.spans);
                return true;
            }
            thread.pass_wait_on(tid, &mut self.spans);
            thread.wait = None;
            if self.target.is_ours(tid) {
                *thread = Followed { ours: true, ..Followed::default() };
                return true;
            }
            if !std::mem::replace(&mut refreshed, true) {
                self.walker.refresh();
            }
            thread.clock = clock.unwrap_or_default();
            thread.wait_labels = labels::of_thread(tid).set();
            let first = Weight { count: 1.0, ..step };
            match clock
                .map_or(Look::Gone, |clock| waiting_thread::look(&*self.target, &mut self.walker, tid, clock))
            {
                Look::Running => {
                    let repaid = thread.overdrawn.min(step.amount);
                    thread.overdrawn -= repaid;
                    thread.owed.add(Weight { amount: step.amount - repaid, ..step });
                }
                Look::Waiting(at, frames) => {
                    thread.wait = Some((
                        frames,
                        if at.futex().is_some() { Doing::MaybeLocking } else { Doing::OtherWait },
                        first,
                    ));
                }
                Look::Unreadable(why) => {
                    thread.wait = Some(([Frame::UNREADABLE].into(), Doing::MaybeLocking, first));
                    self.trouble = Some(Missing::Threads { cause: why }.into());
                    unreadable.push(tid);
                }
                Look::Gone => {
                    thread.pass_owed_on(tid, &mut self.spans);
                    // A main thread that has exited stays listed.
                    thread.ours = true;
                    return clock.is_some();
                }
            }
            if thread.wait.is_some() || thread.name == ThreadName::default() {
                thread.name = self.target.name_and_state(tid).map_or(thread.name, |(name, _)| name);
            }
            true
        });
        unreadable
    }

    /// Takes a CPU sample that stands for `cpu_time`.
    pub(super) fn saw_running(&mut self, hit: &Hit, cpu_time: Duration, runs_briefly: bool) {
        let (tid, Some(thread)) = (hit.tid, self.threads.get_mut(&hit.tid).filter(|thread| !thread.ours))
        else {
            return;
        };
        let amount = cpu_time.as_nanos() as u64;
        (thread.name, thread.running_labels) = (hit.thread, hit.entry.set());
        thread.last_running = Some(Arc::clone(&hit.stack));
        thread.drift = runs_briefly.then_some(DRIFT * amount);
        if runs_briefly {
            let weight = Weight { seen: 1, count: 0.0, amount };
            thread.pass_cpu_time_on(tid, Arc::clone(&hit.stack), weight, &mut self.spans);
        }
        let kept = thread.owed.amount.min(thread.drift.unwrap_or(0));
        thread.owed.amount -= kept;
        thread.pass_owed_on(tid, &mut self.spans);
        thread.owed.amount += kept;
    }

    /// Takes CPU time that the thread has used in brief runs, and that no sample will stand for.
    pub(super) fn saw_unplaced(&mut self, tid: Tid, cpu_time: Duration) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.ours) else { return };
        let weight = Weight { seen: 0, count: 0.0, amount: cpu_time.as_nanos() as u64 };
        (thread.running_labels, thread.last_running) = Default::default();
        thread.drift = Some(weight.amount);
        thread.pass_cpu_time_on(tid, [Frame::UNSAMPLED].into(), weight, &mut self.spans);
    }

    /// Takes the stack of a wait that could only be seen by waking the thread.
    pub(super) fn saw_woken(&mut self, hit: &Hit) {
        let tid = hit.tid;
        if let Some(thread) = self.threads.get_mut(&tid)
            && let Some((frames, _, _)) = &mut thread.wait
        {
            (*frames, thread.wait_labels) = (Arc::clone(&hit.stack), hit.entry.set());
            // Our signal has moved its clock, which must not look like a new wait.
            thread.clock = self.target.cpu_time(tid).unwrap_or_default();
        }
    }

    /// Turns all time so far into spans.
    pub(super) fn flush(&mut self) {
        for (&tid, thread) in &mut self.threads {
            thread.pass_wait_on(tid, &mut self.spans);
            thread.pass_owed_on(tid, &mut self.spans);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Budget;
    use crate::symbols::Resolver;
    use crate::sys::native::Registers;
    use crate::sys::native::task::Blocked;
    use crate::target::in_memory::{InMemory, StoredThread};
    use crate::target::{Image, this_process};

    /// A target whose one thread waits in this very call.
    #[inline(never)]
    fn frozen_here() -> InMemory {
        let (here, live) = (Registers::here(), this_process());
        let mut target = InMemory::with_code_of(&*live);
        let mut stack = vec![0; 64 << 10];
        let length = live.read(here.sp, &mut stack).unwrap();
        target.memory.insert(here.sp, stack[..length].to_vec());
        let blocked = Some(Blocked { call: None, sp: here.sp, pc: here.pc });
        target
            .threads
            .lock()
            .insert(7, StoredThread { name: "frozen", cpu_time: Duration::from_secs(1), blocked });
        target
    }

    #[test]
    fn any_target_is_sampled_and_named_and_its_new_threads_are_found() {
        let target = Arc::new(frozen_here());
        let mut sampler = WallSampler::start(target.clone(), Instant::now()).unwrap();
        sampler.tick();
        let thread = target.threads.lock().remove(&7).unwrap();
        target.threads.lock().insert(8, StoredThread { name: "successor", blocked: None, ..thread });
        sampler.tick();
        sampler.flush();

        let [waited, ran] = &sampler.spans[..] else { panic!("{} spans", sampler.spans.len()) };
        assert_eq!((waited.tid, waited.thread, ran.tid), (7, ThreadName::new(b"frozen"), 8));
        assert!(waited.doing == Doing::OtherWait && ran.doing == Doing::Running);
        let frames = waited.stack.iter().copied().collect();
        let names = Resolver::default().resolve(&*target, &target.frame_table(), &frames, Budget::of(None));
        assert!(names.found(waited.stack[0]).last().unwrap().function.ends_with("frozen_here"));
    }
}
