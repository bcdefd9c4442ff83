//! Where each thread's time goes, running or waiting.
//!
//! At each tick the time since the last one goes to whatever each thread is doing. A waiting
//! thread is read once and then costs one clock read a tick until it runs again. A running thread
//! cannot be read, so its time is owed until its CPU timer brings a stack.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::waiting_thread::{self, Look};
use crate::model::{Frame, ThreadName, Tid, Weight};
use crate::probe::lanes::Hit;
use crate::target::Target;
use crate::unwind::WaitingWalker;

/// Time that one thread spent on one stack.
pub(super) struct Span {
    pub(super) tid: Tid,
    pub(super) thread: ThreadName,
    pub(super) stack: Arc<[Frame]>,
    /// Its count is 1 for the first span of a wait, and else 0.
    pub(super) weight: Weight,
    pub(super) doing: Doing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doing {
    Running,
    /// It waits in `futex`, as for every lock, or we cannot tell.
    MaybeLocking,
    OtherWait,
}

pub(super) struct WallSampler {
    target: Arc<dyn Target>,
    walker: WaitingWalker,
    threads: HashMap<Tid, Followed>,
    last_tick: Instant,
    pub(super) spans: Vec<Span>,
    pub(super) trouble: Option<String>,
}

#[derive(Default)]
struct Followed {
    name: ThreadName,
    ours: bool,
    clock: Duration,
    /// The wait that it is in, with the time not yet passed on.
    wait: Option<(Arc<[Frame]>, Doing, Weight)>,
    owed: Weight,
    last_running: Option<Arc<[Frame]>>,
}

impl Followed {
    fn pass_wait_on(&mut self, tid: Tid, spans: &mut Vec<Span>) {
        if let Some((frames, doing, weight)) = self.wait.as_mut().filter(|(_, _, weight)| weight.amount > 0) {
            spans.push(Span {
                tid,
                thread: self.name,
                stack: Arc::clone(frames),
                weight: std::mem::take(weight),
                doing: *doing,
            });
        }
    }

    fn pass_owed_on(&mut self, tid: Tid, spans: &mut Vec<Span>) {
        if self.owed.amount > 0 {
            let frames = self.last_running.clone().unwrap_or_else(|| [Frame::UNSAMPLED].into());
            spans.push(Span {
                tid,
                thread: self.name,
                stack: frames,
                weight: std::mem::take(&mut self.owed),
                doing: Doing::Running,
            });
        }
    }
}

impl WallSampler {
    pub(super) fn start(target: Arc<dyn Target>) -> io::Result<Self> {
        let threads = target.threads()?.into_iter().map(|tid| (tid, Followed::default())).collect();
        Ok(Self {
            walker: WaitingWalker::new(&target),
            target,
            threads,
            last_tick: Instant::now(),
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
                Err(error) => self.trouble = Some(format!("new threads cannot be listed: {error}")),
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
            let first = Weight { count: 1.0, ..step };
            match clock
                .map_or(Look::Gone, |clock| waiting_thread::look(&*self.target, &mut self.walker, tid, clock))
            {
                Look::Running => thread.owed.add(step),
                Look::Waiting(at, frames) => {
                    thread.wait = Some((
                        frames,
                        if at.futex().is_some() { Doing::MaybeLocking } else { Doing::OtherWait },
                        first,
                    ));
                }
                Look::Unreadable(why) => {
                    thread.wait = Some(([Frame::UNREADABLE].into(), Doing::MaybeLocking, first));
                    self.trouble = Some(why);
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

    /// Takes a stack that a thread's CPU timer brought.
    pub(super) fn saw_running(&mut self, hit: &Hit) {
        let tid = hit.tid;
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.name = hit.thread;
            thread.last_running = Some(Arc::clone(&hit.stack));
            thread.pass_owed_on(tid, &mut self.spans);
        }
    }

    /// Takes the stack of a wait that could only be seen by waking the thread.
    pub(super) fn saw_woken(&mut self, hit: &Hit) {
        let tid = hit.tid;
        if let Some(thread) = self.threads.get_mut(&tid)
            && let Some((frames, _, _)) = &mut thread.wait
        {
            *frames = Arc::clone(&hit.stack);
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
