//! Sampling running threads without perf events.
//!
//! At each tick, the threads that have used the CPU of late are looked at, and each that is running is paused. A
//! thread's samples then share the CPU time that its clock shows, in equal parts. So a thread that is mostly waiting
//! for a core counts for no more than it has used.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant, SystemTime};

use crate::model::Tid;
use crate::probe::lanes::Hit;
use crate::sys::native::other::pause::{self, Paused, Request};
use crate::target::{Image, Live, OtherProcess};

/// A thread is looked at for this long after it last ran, and its samples wait this long for their weight.
const OF_LATE: Duration = Duration::from_secs(1);
/// The pause after a look at all threads is at least this many times its cost.
const LOOK_REST: u32 = 50;
/// The frames of a thread's start-up lie a little above the last word that unwinding reads.
const MARGIN_BYTES: u64 = 256;

pub(super) struct Answer {
    pub(super) pid: i32,
    pub(super) tid: Tid,
    pub(super) time: SystemTime,
    pub(super) outcome: io::Result<Paused>,
}

pub(super) fn ask(
    target: &OtherProcess,
    tid: Tid,
    stack_end: Option<u64>,
    is_filtered: bool,
    to: &Sender<Answer>,
) -> io::Result<()> {
    let (process, to) = (target.process(), to.clone());
    pause::start(Request { process, tid, stack_end, is_filtered }, move |outcome| {
        // The recording may be over.
        drop(to.send(Answer { pid: process.id(), tid, time: SystemTime::now(), outcome }))
    })
}

pub(super) struct Pauses {
    threads: HashMap<Tid, Thread>,
    next_look: Instant,
    is_filtered: bool,
}

#[derive(Default)]
struct Thread {
    /// The thread's CPU clock when it was last read, and how much of that time samples already stand for.
    clock: Duration,
    shared_out: Duration,
    moved: Option<Instant>,
    /// When its clock was last read, and a running mean of the share of the time that it has had a core.
    read: Option<Instant>,
    load: f64,
    stack_end: Option<u64>,
    /// The thread's CPU clock when it was last seen waiting.
    waited_at: Option<Duration>,
    samples: Vec<Hit>,
}

impl Thread {
    fn read_clock(&mut self, target: &OtherProcess, tid: Tid) -> bool {
        let Some(clock) = target.cpu_time(tid) else { return false };
        if let Some(before) = self.read.replace(Instant::now()) {
            let load = clock.saturating_sub(self.clock).div_duration_f64(before.elapsed());
            self.load += (load.min(2.0) - self.load) / 8.0;
        }
        if clock > self.clock {
            (self.clock, self.moved) = (clock, Some(Instant::now()));
        }
        true
    }

    fn share_out(&mut self, weighed: &mut Vec<(Hit, Duration)>) {
        if let Some(weight) =
            self.clock.saturating_sub(self.shared_out).checked_div(self.samples.len() as u32)
        {
            self.shared_out = self.clock;
            weighed.extend(self.samples.drain(..).map(|hit| (hit, weight)));
        }
    }
}

impl Pauses {
    /// What the threads have used so far is left out.
    pub(super) fn start(target: &OtherProcess) -> Self {
        let thread = |tid| {
            let clock = target.cpu_time(tid)?;
            Some((
                tid,
                Thread {
                    clock,
                    shared_out: clock,
                    moved: Some(Instant::now() - OF_LATE * 9 / 10),
                    ..Thread::default()
                },
            ))
        };
        let threads = target.threads().unwrap_or_default().into_iter().filter_map(thread).collect();
        Self { threads, next_look: Instant::now(), is_filtered: true }
    }

    /// For a process that is new, all of whose CPU time belongs to the recording.
    pub(super) fn count_from_birth(&mut self) {
        self.threads.values_mut().for_each(|thread| thread.shared_out = Duration::ZERO);
    }

    /// Asks for the pauses that are due. Returns the samples whose weight is now known.
    pub(super) fn tick(
        &mut self,
        target: &OtherProcess,
        answers: &Sender<Answer>,
    ) -> io::Result<Vec<(Hit, Duration)>> {
        let (now, mut weighed) = (Instant::now(), Vec::new());
        let looks_at_all = now >= self.next_look;
        if looks_at_all {
            target
                .threads()
                .unwrap_or_default()
                .into_iter()
                .for_each(|tid| _ = self.threads.entry(tid).or_default());
            self.is_filtered = target.is_filtered();
        }
        let is_active = |thread: &Thread| {
            thread.moved.is_some_and(|moved| now.saturating_duration_since(moved) < OF_LATE)
        };
        self.threads.retain(|tid, thread| {
            let is_alive = !(looks_at_all || is_active(thread)) || thread.read_clock(target, *tid);
            let has_waited = |first: &Hit| first.time.elapsed().is_ok_and(|age| age > OF_LATE);
            if !is_alive || thread.samples.first().is_some_and(has_waited) {
                thread.share_out(&mut weighed);
            }
            is_alive
        });
        if looks_at_all {
            self.next_look = now + now.elapsed() * LOOK_REST;
        }
        for (tid, thread) in self.threads.iter_mut().filter(|(_, thread)| is_active(thread)) {
            if !matches!(target.blocked(*tid), Ok(None)) {
                thread.waited_at = Some(thread.clock);
            } else if thread.waited_at != Some(thread.clock) {
                // Otherwise it is only being woken, and a pause could make it wait all over again.
                ask(target, *tid, thread.stack_end, self.is_filtered, answers)?;
            }
        }
        Ok(weighed)
    }

    /// Whether the pause met the thread at a random point of its work.
    ///
    /// A thread without a core stands where it lost or waited for one, and the scheduler favours the
    /// ends of system calls for that. Only a thread that otherwise always runs has lost it to our tick.
    pub(super) fn is_fair(&self, tid: Tid, paused: &Paused) -> bool {
        let always_runs = self.threads.get(&tid).is_some_and(|thread| thread.load > 0.75);
        !paused.was_waking && (always_runs || !paused.was_queued_in_call)
    }

    pub(super) fn add(&mut self, hit: Hit, stack_end: Option<u64>) {
        if let Some(thread) = self.threads.get_mut(&hit.tid) {
            thread.stack_end = stack_end.map(|end| end.saturating_add(MARGIN_BYTES));
            thread.samples.push(hit);
        }
    }

    /// All samples so far, with their weights.
    pub(super) fn flush(&mut self) -> Vec<(Hit, Duration)> {
        let mut weighed = Vec::new();
        self.threads.values_mut().for_each(|thread| thread.share_out(&mut weighed));
        weighed
    }
}
