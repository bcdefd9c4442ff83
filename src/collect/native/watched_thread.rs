//! What is known of where one thread has stayed, and for how long.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::model::{Frame, PollSpan, Proof, ThreadName, Tid};
use crate::probe::labels::Entry;

/// A stay is kept once the thread has used this much CPU time in it, or waited in the kernel. Time
/// without a core does not count, or else a crowded host would make every poll long.
pub(super) const LONG: Duration = Duration::from_millis(100);
/// Takes the place of `LONG` for a task that may have yielded between the looks.
const LONG_FOR_A_GUESS: Duration = Duration::from_millis(500);
/// Such a task must also have been running at this many looks. If a few tasks take turns, one of them is easily met
/// twice by chance.
const LEAST_SIGHTINGS: u32 = 12;

#[derive(Default)]
pub(super) struct Watched {
    pub(super) name: ThreadName,
    /// The last look's time, CPU clock and entry.
    pub(super) looked: Option<(SystemTime, Duration, Entry)>,
    /// The part of its stack that was in use at its last sample without labels, until the next scan.
    pub(super) sampled: Option<Range<u64>>,
    /// When its task was last looked for, and how long until the next time.
    pub(super) scanned: Option<(Instant, Duration)>,
    /// The entry of its last sample or look.
    pub(super) last_entry: Option<Entry>,
    pub(super) span: Option<OpenSpan>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marker {
    Entry(u64),
    /// The thread is in a wait. This is its CPU clock.
    Wait(Duration),
    /// The task's address, and how often the thread has slept.
    Task(u64, Option<u64>),
}

pub(super) struct OpenSpan {
    pub(super) place: Marker,
    entry: Entry,
    /// The thread was seen elsewhere before.
    has_beginning: bool,
    pub(super) seen: Range<SystemTime>,
    /// The span's CPU time, measured by the samples and by the clock between looks. Each method can miss some.
    pub(super) sampled: Duration,
    pub(super) clocked: Duration,
    pub(super) waited: Duration,
    /// How many looks found its task running, each after the thread had used more CPU time.
    pub(super) sightings: u32,
    pub(super) stacks: Option<Stacks>,
    /// What `stacks` was at the last scan that found its task. Later samples may be from after the poll.
    pub(super) confirmed: Option<Stacks>,
}

#[derive(Clone)]
pub(super) struct Stacks {
    /// The stack that was seen most often, found by a running majority vote, and its lead over the others.
    usual: (Arc<[Frame]>, Duration),
    /// The stack that had the fewest frames in common with that, and how many.
    outlier: (Arc<[Frame]>, usize),
}

impl OpenSpan {
    pub(super) fn add_stack(&mut self, stack: &Arc<[Frame]>, weight: Duration, entry: Entry) {
        let first = || Stacks {
            usual: (Arc::clone(stack), Duration::ZERO),
            outlier: (Arc::clone(stack), usize::MAX),
        };
        let Stacks { usual: (usual, lead), outlier } = self.stacks.get_or_insert_with(first);
        let common =
            usual.iter().rev().zip(stack.iter().rev()).take_while(|(one, other)| one == other).count();
        if common < outlier.1 && stack.last() != Some(&Frame::TRUNCATED) {
            *outlier = (Arc::clone(stack), common);
        }
        if usual.get(1..) == stack.get(1..) {
            *lead += weight;
        } else if *lead > weight {
            return *lead -= weight;
        } else {
            (*usual, *lead) = (Arc::clone(stack), weight - *lead);
        }
        self.entry = entry;
    }

    fn ran(&self) -> Duration {
        self.sampled.max(self.clocked)
    }

    fn duration(&self) -> Duration {
        self.seen.end.duration_since(self.seen.start).unwrap_or_default()
    }

    fn is_long(&self) -> bool {
        let length = self.duration().min(self.ran() + self.waited);
        match self.place {
            Marker::Task(..) => length >= LONG_FOR_A_GUESS && self.sightings >= LEAST_SIGHTINGS,
            _ => length >= LONG,
        }
    }

    /// Whether the span's task was met again, but so seldom that it may be chance.
    pub(super) fn needs_more_looks(&self) -> bool {
        (2..LEAST_SIGHTINGS).contains(&self.sightings)
    }
}

impl Watched {
    /// The thread's current span, if that is a long one.
    pub(super) fn long_span(&self, tid: Tid, is_over: bool) -> Option<PollSpan> {
        let span = self.span.as_ref().filter(|span| span.is_long())?;
        let Stacks { usual: (stack, _), outlier: (outlier, _) } =
            if matches!(span.place, Marker::Task(..)) { &span.confirmed } else { &span.stacks }.as_ref()?;
        Some(PollSpan {
            tid,
            labels: span.entry.set().labels().on_thread(self.name),
            proof: match span.place {
                Marker::Entry(_) if span.entry.is_poll() => Proof::Poll,
                Marker::Entry(_) if is_over || span.has_beginning => Proof::Span,
                Marker::Entry(_) => Proof::EndlessSpan,
                Marker::Wait(_) => Proof::Wait,
                Marker::Task(..) => Proof::Task,
            },
            start: span.seen.start,
            duration: span.duration(),
            is_waiting: span.waited > span.ran(),
            is_over,
            count: is_over.into(),
            stack: Arc::clone(stack),
            outlier: Arc::clone(outlier),
        })
    }

    pub(super) fn leave(&mut self, tid: Tid, ended: &mut Vec<PollSpan>) {
        ended.extend(self.long_span(tid, true));
        self.span = None;
    }

    /// The thread was at `place` at that time. Returns its poll span there.
    pub(super) fn reach(
        &mut self,
        tid: Tid,
        place: Marker,
        entry: Entry,
        time: SystemTime,
        ended: &mut Vec<PollSpan>,
    ) -> &mut OpenSpan {
        if self.span.as_ref().is_some_and(|span| span.place != place) {
            self.leave(tid, ended);
        }
        let has_beginning =
            self.last_entry.replace(entry).is_some_and(|last| last.poll_span() != entry.poll_span());
        let (sampled, clocked, waited) = Default::default();
        let span = self.span.get_or_insert(OpenSpan {
            place,
            entry,
            has_beginning,
            seen: time..time,
            sampled,
            clocked,
            waited,
            sightings: 0,
            stacks: None,
            confirmed: None,
        });
        span.seen.end = span.seen.end.max(time);
        span
    }

    /// The thread is under no labels.
    pub(super) fn leave_entry(&mut self, tid: Tid, ended: &mut Vec<PollSpan>) {
        self.last_entry = Some(Entry::default());
        if self.span.as_ref().is_some_and(|span| matches!(span.place, Marker::Entry(_))) {
            self.leave(tid, ended);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_few_looks_have_met_is_no_long_span_however_far_apart_they_were() {
        let (mut thread, stack) = (Watched::default(), Arc::from([Frame::new(1, 64)]));
        for look in 1..=LEAST_SIGHTINGS {
            assert!(thread.long_span(1, false).is_none(), "before look {look}");
            let (step, entry) = (Duration::from_secs(1), Entry::default());
            let time = SystemTime::UNIX_EPOCH + step * look;
            let span = thread.reach(1, Marker::Task(128, Some(0)), entry, time, &mut Vec::new());
            span.add_stack(&stack, step, entry);
            (span.clocked, span.sightings, span.confirmed) = (step * look, look, span.stacks.clone());
            assert_eq!(span.needs_more_looks(), look > 1 && look < LEAST_SIGHTINGS);
        }
        assert!(thread.long_span(1, false).is_some_and(|span| span.proof == Proof::Task));
    }
}
