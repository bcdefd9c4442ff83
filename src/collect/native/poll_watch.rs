//! Noticing a thread that stays long in one poll, whether it computes or waits.
//!
//! With labels, the thread's entry tells whether it has left. Without labels, a wait counts as the same wait for as
//! long as the thread's CPU clock stands still, and a busy thread is followed by the task that it runs. Which of these
//! spans were inside a task is decided later, from the names of their frames.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::{HashMap, HashSet};

use super::running_task::{is_running_task, running_task};
use super::waiting_thread::{self, Look};
use super::watched_thread::{LONG, Marker, OpenSpan, Watched};
use crate::layouts::tokio;
use crate::model::{PollSpan, ThreadName, Tid};
use crate::probe::labels::{self, Entry};
use crate::probe::lanes::Hit;
use crate::sys::native::task;
use crate::target::Live;
use crate::unwind::WaitingWalker;

/// How often a busy thread's task is looked for: at most, and at least where none is found.
const SCAN_SOON: Duration = Duration::from_millis(200);
const SCAN_SELDOM: Duration = Duration::from_secs(5);
/// How often new threads are looked for, at most.
const LIST_SOON: Duration = Duration::from_secs(1);
/// One look reads no more stacks, and no more names.
const MAX_READS: usize = 16;
const MAX_NAMES: usize = 64;

pub(super) struct PollWatch {
    target: Arc<dyn Live>,
    /// Made on first use, which in most programs never comes.
    walker: Option<WaitingWalker>,
    threads: HashMap<Tid, Watched>,
    /// The names of threads that were seen to run a task.
    workers: HashSet<ThreadName>,
    /// When the threads were last listed in full, and how many there were.
    listed: Option<(Instant, Option<u64>)>,
    /// The stays that have ended, until they are taken.
    pub(super) ended: Vec<PollSpan>,
}

impl PollWatch {
    pub(super) fn new(target: Arc<dyn Live>) -> Self {
        let (threads, workers) = Default::default();
        Self { target, walker: None, threads, workers, listed: None, ended: Vec::new() }
    }

    /// Takes a CPU sample that stands for `cpu_time`.
    pub(super) fn saw_running(&mut self, hit: &Hit, cpu_time: Duration) {
        let thread = self.threads.entry(hit.tid).or_default();
        // Samples from several lanes come out of order, and an older one must not end a poll span.
        if thread.span.as_ref().is_some_and(|span| hit.time < span.seen.start) {
            return;
        }
        thread.name = hit.thread;
        if let Some(number) = hit.entry.poll_span() {
            let span = thread.reach(hit.tid, Marker::Entry(number), hit.entry, hit.time, &mut self.ended);
            let since_start = hit.time.duration_since(span.seen.start).unwrap_or_default();
            // The first sample stands for time before the poll span was seen.
            if !since_start.is_zero() {
                span.sampled = (span.sampled + cpu_time).min(since_start);
            }
            return span.add_stack(&hit.stack, cpu_time, hit.entry);
        }
        thread.leave_entry(hit.tid, &mut self.ended);
        thread.sampled = Some(hit.stack_in_use.clone());
        if let Some(span) = thread.span.as_mut().filter(|span| matches!(span.place, Marker::Task(..))) {
            span.add_stack(&hit.stack, cpu_time, hit.entry);
        }
    }

    /// Returns whether any thread has labels or is a runtime's worker, and so is worth frequent looks.
    pub(super) fn look(&mut self) -> bool {
        self.list_threads();
        let labelled: HashSet<Tid> = labels::threads().collect();
        let (mut threads, mut reads, mut is_worthwhile) = (std::mem::take(&mut self.threads), 0, false);
        threads.retain(|&tid, thread| {
            let is_worker = tokio::is_its_thread(&thread.name.0) || self.workers.contains(&thread.name);
            if !is_worker && !labelled.contains(&tid) && thread.sampled.is_none() && thread.span.is_none() {
                return true;
            }
            let Some(clock) = self.target.cpu_time(tid) else {
                thread.leave(tid, &mut self.ended);
                return false;
            };
            is_worthwhile |= is_worker || labelled.contains(&tid);
            self.look_at(tid, thread, clock, is_worker, &mut reads);
            true
        });
        self.threads = threads;
        is_worthwhile
    }

    /// Whether a few looks in quick succession would settle if a task keeps its worker.
    pub(super) fn needs_more_looks(&self) -> bool {
        self.threads.values().filter_map(|thread| thread.span.as_ref()).any(OpenSpan::needs_more_looks)
    }

    fn look_at(
        &mut self,
        tid: Tid,
        thread: &mut Watched,
        clock: Duration,
        is_worker: bool,
        reads: &mut usize,
    ) {
        let (now, entry) = (SystemTime::now(), labels::of_thread(tid));
        let (then, clock_then, entry_then) =
            thread.looked.replace((now, clock, entry)).unwrap_or((now, clock, entry));
        let (step, ran) = (now.duration_since(then).unwrap_or_default(), clock.saturating_sub(clock_then));
        let span = if let Some(number) = entry.poll_span() {
            thread.sampled = None;
            thread.reach(tid, Marker::Entry(number), entry, now, &mut self.ended)
        } else {
            thread.leave_entry(tid, &mut self.ended);
            if thread.span.as_ref().is_some_and(|span| matches!(span.place, Marker::Wait(at) if at != clock))
            {
                thread.leave(tid, &mut self.ended);
            }
            // A task's thread may only be without a core.
            let has_task = thread.span.as_ref().is_some_and(|span| matches!(span.place, Marker::Task(..)));
            let is_still = is_worker && ran.is_zero() && !step.is_zero();
            if !is_still || has_task && matches!(self.target.blocked(tid), Ok(None)) {
                return self.follow_task(tid, thread, ran, now);
            }
            thread.reach(tid, Marker::Wait(clock), entry, then, &mut self.ended);
            thread.reach(tid, Marker::Wait(clock), entry, now, &mut self.ended)
        };
        if step.is_zero() || entry.poll_span() != entry_then.poll_span() {
            return;
        }
        span.clocked += ran;
        if ran > step / 2 {
            return;
        }
        if span.waited >= LONG {
            return span.waited += step - ran;
        }
        if *reads < MAX_READS {
            *reads += 1;
            let walker = self.walker.get_or_insert_with(|| WaitingWalker::new(self.target.clone()));
            walker.refresh();
            if let Look::Waiting(_, stack) = waiting_thread::look(&*self.target, walker, tid, clock) {
                span.waited += step - ran;
                span.add_stack(&stack, step - ran, entry);
            }
        }
    }

    /// For a thread without labels, which has used `ran` of CPU time since the last look.
    fn follow_task(&mut self, tid: Tid, thread: &mut Watched, ran: Duration, now: SystemTime) {
        if let Some(span) = &mut thread.span {
            span.clocked += ran;
            // One read tells whether the task has yielded, so that is asked at every look.
            match span.place {
                Marker::Task(..) if ran.is_zero() => {}
                Marker::Task(address, _) if is_running_task(&*self.target, address) => span.sightings += 1,
                Marker::Task(..) => thread.leave(tid, &mut self.ended),
                _ => {}
            }
        }
        let pause = thread.scanned.map_or(Duration::ZERO, |(_, pause)| pause);
        let is_due = thread.scanned.is_none_or(|(at, _)| at.elapsed() >= pause);
        let Some(stack) = thread.sampled.take().filter(|_| is_due) else { return };
        let found = running_task(&*self.target, stack);
        let is_worker =
            found.is_some() || tokio::is_its_thread(&thread.name.0) || self.workers.contains(&thread.name);
        let pause = if is_worker { SCAN_SOON } else { (2 * pause).clamp(SCAN_SOON, SCAN_SELDOM) };
        thread.scanned = Some((Instant::now(), pause));
        let Some(address) = found else { return thread.leave(tid, &mut self.ended) };
        if self.workers.len() < MAX_NAMES {
            self.workers.insert(thread.name);
        }
        // A worker that has slept had nothing to poll.
        let span = thread.reach(
            tid,
            Marker::Task(address, task::sleeps(self.target.process(), tid)),
            Entry::default(),
            now,
            &mut self.ended,
        );
        span.sightings = span.sightings.max(1);
        span.confirmed.clone_from(&span.stacks);
    }

    /// Learns the names of new threads, and forgets the threads that have ended.
    fn list_threads(&mut self) {
        if self.listed.is_some_and(|(at, _)| at.elapsed() < LIST_SOON) {
            return;
        }
        let count = self.target.thread_count();
        let is_unchanged =
            self.listed.replace((Instant::now(), count)).is_some_and(|(_, before)| before == count);
        if is_unchanged && count == Some(self.threads.len() as u64) {
            return;
        }
        let Ok(tids) = self.target.threads() else { return };
        let (mut known, mut names) = (std::mem::take(&mut self.threads), 0..MAX_NAMES);
        for tid in tids {
            let named = || {
                let (name, _) = names.next().and_then(|_| self.target.name_and_state(tid).ok())?;
                Some(Watched { name, ..Watched::default() })
            };
            let thread = known.remove(&tid).or_else(named);
            self.threads.extend(thread.map(|thread| (tid, thread)));
        }
        known.iter_mut().for_each(|(tid, thread)| thread.leave(*tid, &mut self.ended));
    }

    /// The long poll spans that have not ended.
    pub(super) fn present(&self) -> impl Iterator<Item = PollSpan> {
        self.threads.iter().filter_map(|(tid, thread)| thread.long_span(*tid, false))
    }
}
