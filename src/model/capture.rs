//! The events of one recording, in bounded memory.
//!
//! Events that differ only in their weight, time and thread are one row. When and on which threads
//! a row was seen is kept beside it, in memory of its own, so that time never crowds out a stack.

use std::collections::BTreeSet;
#[cfg(native)]
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::moments::Moments;
use super::note::SamplingNote;
use super::profile::{Moment, Point, Timeline};
use super::rows::Rows;
use super::{
    Actor, Budget, Event, EventKind, Frame, FrameTable, Labels, Mode, Origin, PollSpan, Weight, text,
};

/// Samples without names. A capture holds addresses and its own tables, so it can be named later or elsewhere.
#[derive(Clone, Debug)]
pub(crate) struct Capture {
    pub(crate) mode: Mode,
    pub(crate) started: SystemTime,
    pub(crate) duration: Duration,
    /// Nanoseconds or bytes between two samples.
    pub(crate) period: u64,
    /// Samples that were due but could not be kept.
    pub(crate) lost: u64,
    pub(crate) notes: BTreeSet<super::Note>,
    pub(crate) frame_table: FrameTable,
    /// Past this, new stacks are counted under `[overflow]`.
    pub(crate) max_bytes: usize,
    /// The process's use of CPU and memory, from `started` on.
    pub(crate) usage: Vec<Point>,
    pub(crate) poll_spans: Vec<PollSpan>,
    /// In the `tasks` mode, the tasks that the events were made from.
    pub(crate) tasks: Option<super::tasks::Tasks>,
    /// In the `retained` mode, the keepers that the events were made from.
    pub(crate) memory: Option<Box<super::MemoryReport>>,
    rows: Rows,
    /// `None` where time is not kept.
    moments: Option<Moments>,
}

impl Capture {
    pub(crate) fn new(mode: Mode, period: u64, started: SystemTime) -> Self {
        Self {
            mode,
            started,
            duration: Duration::ZERO,
            period,
            lost: 0,
            notes: BTreeSet::new(),
            frame_table: FrameTable::default(),
            max_bytes: Budget::of(None).stacks(),
            usage: Vec::new(),
            poll_spans: Vec::new(),
            tasks: None,
            memory: None,
            rows: Rows::default(),
            moments: None,
        }
    }

    /// Has it keep when its events fall, or not.
    pub(crate) fn keeping_time(self, keeps_time: bool) -> Self {
        Self { moments: keeps_time.then(|| Moments::new(self.started, 0)), ..self }
    }

    pub(crate) fn keeps_time(&self) -> bool {
        self.moments.is_some()
    }

    /// Closes the capture after `duration`, returns it, and begins the next one `now`.
    pub(crate) fn restart(&mut self, duration: Duration, now: SystemTime) -> Self {
        let next = Self { max_bytes: self.max_bytes, ..Self::new(self.mode, self.period, now) }
            .keeping_time(self.keeps_time());
        Self { duration, ..std::mem::replace(self, next) }
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let row = self.add_without_time(event);
        if let Some(moments) = &mut self.moments {
            let tid = if let Actor::Thread(tid) = event.actor { tid } else { 0 };
            moments.add(row, tid, event.time, event.lasted, event.weight.amount);
        }
    }

    fn add_without_time(&mut self, event: &Event) -> u32 {
        let row = self.rows.add(event, self.max_bytes);
        if std::mem::take(&mut self.rows.has_lost_labels) {
            self.notes.insert(SamplingNote::LabelsTooFine.into());
        }
        self.moments.iter_mut().for_each(|moments| moments.max_bytes = self.max_bytes / 2);
        row
    }

    /// Adds an amount that belongs to no thread or time, and has only `marker` for a stack.
    pub(crate) fn add_marker(&mut self, marker: Frame, kind: EventKind, weight: Weight) {
        self.add_without_time(&Event::anonymous(self.started, kind, [marker].into(), weight));
    }

    /// One for each row, in the rows' order, with no time or thread of its own.
    pub(crate) fn events(&self) -> impl Iterator<Item = Event> + '_ {
        self.rows.events(self.started)
    }

    /// The timeline, and for each row the moments that add up to its amount.
    pub(crate) fn time(&self) -> Option<(Timeline, Vec<Vec<Moment>>)> {
        let amount = |weight: &Weight| i64::try_from(weight.amount).unwrap_or(i64::MAX);
        let totals = Vec::from_iter(self.rows.weights.iter().map(amount));
        let end = self.started.checked_add(self.duration).unwrap_or(self.started);
        Some(self.moments.clone()?.finish(end, &totals, self.usage.clone()))
    }

    /// Adds events that are rows of a capture with that `time`, each with its number there.
    fn add_rows(
        &mut self,
        rows: impl IntoIterator<Item = (usize, Event)>,
        mut time: Option<(Timeline, Vec<Vec<Moment>>)>,
    ) {
        for (number, event) in rows {
            let row = self.add_without_time(&event);
            if let (Some(moments), Some((timeline, by_row))) = (&mut self.moments, &mut time) {
                Moment::scale(&mut by_row[number], i64::try_from(event.weight.amount).unwrap_or(i64::MAX));
                moments.add_all(row, timeline, &by_row[number]);
            }
        }
    }

    /// Puts `rows` in the place of its own. Each takes the time of the row with its number.
    fn replace_rows(&mut self, rows: Vec<(usize, Event)>) {
        let time = self.time();
        (self.rows, self.moments) = (Rows::default(), self.moments.as_ref().map(Moments::emptied));
        self.add_rows(rows, time);
    }

    /// Adds a later capture of the same mode and target.
    pub(crate) fn append(&mut self, later: &Self) {
        Point::append(&mut self.usage, &later.usage, self.duration.as_secs_f64());
        self.duration += later.duration;
        self.lost += later.lost;
        self.notes.extend(later.notes.iter().cloned());
        self.frame_table.modules.clone_from(&later.frame_table.modules);
        later.poll_spans.iter().for_each(|span| span.clone().add_to(&mut self.poll_spans));
        let mut events = Vec::from_iter(later.events());
        for event in events.iter_mut().filter(|event| event.stack.iter().any(|frame| frame.is_named())) {
            let adopt = |frame: &Frame| match later.frame_table.origin(*frame) {
                Origin::Named(symbol) if frame.is_named() => self.frame_table.add_named(symbol),
                _ => *frame,
            };
            event.stack = event.stack.iter().map(adopt).collect();
        }
        self.add_rows(events.into_iter().enumerate(), later.time());
    }

    /// Leaves out what our own threads did.
    pub(crate) fn without_our_threads(mut self) -> Self {
        self.replace_rows(
            self.events().enumerate().filter(|(_, event)| event.actor != Actor::Sigdump).collect(),
        );
        self
    }

    /// Shares each event out evenly among the stacks that `replace` gives for its own. Without any, it is left out.
    #[cfg(native)]
    pub(crate) fn replace_stacks(&mut self, replace: impl Fn(&Arc<[Frame]>) -> Vec<Arc<[Frame]>>) {
        let mut rows = Vec::new();
        for (number, event) in self.events().enumerate() {
            let (stacks, Weight { seen, count, amount }) = (replace(&event.stack), event.weight);
            let parts = stacks.len().max(1) as u64;
            let weight =
                Weight { seen: seen.div_ceil(parts), count: count / parts as f64, amount: amount / parts };
            rows.extend(stacks.into_iter().map(|stack| (number, Event { stack, weight, ..event.clone() })));
        }
        self.replace_rows(rows);
    }

    /// Every set of labels.
    pub(crate) fn labels(&self) -> &[Labels] {
        self.rows.labels()
    }

    /// Gives each event the labels that `relabel` makes of its own.
    #[cfg(any(feature = "http", feature = "pyroscope"))]
    pub(crate) fn relabel(&mut self, relabel: impl Fn(&Labels) -> Labels) {
        self.poll_spans.clear();
        if self.labels().iter().any(|labels| relabel(labels) != *labels) {
            let relabelled = |event: Event| Event { labels: relabel(&event.labels), ..event };
            self.replace_rows(self.events().map(relabelled).enumerate().collect());
        }
    }

    /// Makes the amounts add up to `used`, the CPU time that the process's clock shows.
    pub(crate) fn match_cpu_clock(&mut self, used: Duration) {
        let (used, sampled) = (used.as_nanos() as u64, self.amount());
        if sampled < used {
            let amount = used - sampled;
            let count = amount as f64 / self.period as f64;
            self.add_marker(Frame::UNSAMPLED, EventKind::Running, Weight { seen: 0, count, amount });
        } else if sampled > used {
            let scale = used as f64 / sampled as f64;
            self.rows
                .weights
                .iter_mut()
                .for_each(|weight| weight.amount = (weight.amount as f64 * scale) as u64);
        }
    }

    pub(crate) fn amount(&self) -> u64 {
        self.rows.weights.iter().fold(0, |sum, weight| sum.saturating_add(weight.amount))
    }

    /// Roughly the memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        self.rows.bytes() + self.moments.as_ref().map_or(0, |moments| moments.bytes(self.rows.weights.len()))
    }

    /// Shrinks the timeline to a quarter of `bytes`, and then drops stacks until about `bytes` are left. Each stack is
    /// kept with a chance in proportion to its amount and stands in for the dropped ones, so that shares stay right on
    /// average.
    pub(crate) fn thin(&mut self, bytes: usize) {
        if self.bytes() > bytes {
            self.moments.iter_mut().for_each(|moments| moments.shrink_to(bytes / 4));
        }
        while self.bytes() > bytes && self.rows.weights.len() > 2 {
            let before = self.rows.weights.len();
            let step = (self.amount() / (before * bytes / self.bytes()).clamp(1, before - 1) as u64).max(1);
            let (mut kept, mut owed, mut last) = (Vec::new(), Weight::default(), None);
            for (row, event) in self.events().enumerate() {
                if event.weight.amount >= step {
                    kept.push((row, event));
                    continue;
                }
                owed.add(event.weight);
                if owed.amount >= step {
                    kept.push((row, Event { weight: Weight { amount: step, ..owed }, ..event.clone() }));
                    owed = Weight { amount: owed.amount - step, ..Weight::default() };
                }
                last = Some((row, event));
            }
            kept.extend(last.map(|(row, event)| (row, Event { weight: owed, ..event })));
            self.replace_rows(kept);
            self.notes.insert(SamplingNote::Thinned.into());
            if self.rows.weights.len() >= before {
                break;
            }
        }
    }

    /// Every frame, with repeats.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        let poll_spans = self.poll_spans.iter().flat_map(|span| [&span.stack, &span.outlier]);
        self.rows.stacks().iter().chain(poll_spans).flat_map(|stack| stack.iter().copied())
    }
}

/// How many samples a profile rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) taken: u64,
    pub(crate) lost: u64,
    /// How many of the samples taken have a stack that does not reach the thread's root.
    pub(crate) truncated: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, event: &Event) {
        self.taken += event.weight.seen;
        self.truncated += if event.stack.last() == Some(&Frame::TRUNCATED) { event.weight.seen } else { 0 };
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {} lost", text::counted(self.taken, "sample"), text::count(self.lost))?;
        if self.truncated > 0 {
            write!(f, ", {} truncated", text::count(self.truncated))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::model::{Label, Symbol, ThreadName};

    fn event(millis: u64, tid: i32, stack: Vec<Frame>, amount: u64) -> Event {
        Event {
            time: UNIX_EPOCH + Duration::from_millis(millis),
            lasted: Duration::ZERO,
            actor: Actor::Thread(tid),
            stack: stack.into(),
            labels: Labels::of_thread(ThreadName::new(b"t")),
            kind: EventKind::Running,
            weight: Weight { seen: 1, count: 1.0, amount },
        }
    }

    fn filled(stacks: u64, depth: usize) -> Capture {
        let mut capture = Capture::new(Mode::Cpu, 10, UNIX_EPOCH).keeping_time(true);
        for stack in 0..stacks {
            capture.add(&event(0, 1, vec![Frame::new(1, stack); depth], if stack == 0 { 5000 } else { 10 }));
        }
        capture
    }

    #[test]
    fn an_event_keeps_its_time_thread_and_labels() {
        let mut capture = filled(0, 0);
        capture.add(&event(1234, 7, vec![Frame::new(1, 2)], 10));
        let row = Event { actor: Actor::Unknown, ..event(0, 7, vec![Frame::new(1, 2)], 10) };
        assert_eq!(Vec::from_iter(capture.events()), [row]);
        assert_eq!(capture.time().unwrap().1, [[Moment { slot: 12, slots: 1, tid: 7, amount: 10 }]]);
    }

    #[test]
    fn a_long_run_with_ever_new_threads_stays_small_and_keeps_its_total() {
        for threads in [4, i32::MAX] {
            let mut capture = Capture { max_bytes: 700_000, ..filled(0, 0) };
            for tick in 0..100_000 {
                let half = Frame::new(1, u64::from(tick >= 50_000));
                capture.add(&event(tick as u64 * 10, tick % threads, vec![half], 10));
            }
            assert!(capture.bytes() < 600_000 && capture.amount() == 1_000_000);
            let (timeline, rows) = capture.time().unwrap();
            assert!(rows[1].iter().all(|moment| timeline.slot * moment.slot >= Duration::from_secs(495)));
        }
    }

    #[test]
    fn ever_new_labels_become_other_and_leave_room_for_stacks() {
        let mut capture = Capture { max_bytes: 100_000, ..filled(0, 0) };
        for id in 0..10_000 {
            let labels = [Label::new("id", id.to_string())].into_iter().collect();
            capture.add(&Event { labels, ..event(0, 1, vec![Frame::new(1, id / 100)], 10) });
        }
        assert!(capture.bytes() < 100_000 && capture.amount() == 100_000);
        assert!(capture.events().all(|event| *event.stack != [Frame::OVERFLOW]));
        assert!(capture.notes.contains(&SamplingNote::LabelsTooFine.into()));
    }

    #[test]
    fn a_full_table_shows_its_overflow_and_keeps_the_total() {
        let capture = filled(2000, 1000);
        assert!(capture.bytes() < capture.max_bytes + 16_000);
        assert!(capture.events().any(|event| *event.stack == [Frame::OVERFLOW] && event.weight.seen > 900));
        assert_eq!(capture.amount(), 5000 + 1999 * 10);
    }

    #[test]
    fn thinning_keeps_the_total_and_large_stacks() {
        let mut capture = filled(1000, 40);
        capture.thin(20_000);
        assert!(capture.bytes() <= 20_000);
        let seen: u64 = capture.events().map(|event| event.weight.seen).sum();
        assert_eq!((capture.amount(), seen), (5000 + 999 * 10, 1000));
        assert!(capture.events().any(|event| event.stack[0].address() == 0 && event.weight.amount == 5000));
    }

    #[test]
    fn the_total_matches_the_clock_from_either_side() {
        for used in [2500, 10_000] {
            let mut capture = filled(1, 1);
            capture.match_cpu_clock(Duration::from_nanos(used));
            assert_eq!(capture.amount(), used);
        }
    }

    #[test]
    fn appended_frames_keep_their_ready_made_names() {
        let [mut first, second] = [("a", 1), ("b", 2)].map(|(name, amount)| {
            let mut capture = filled(0, 0);
            let frame = capture.frame_table.add_named(Symbol::bare(name));
            capture.add(&event(0, 1, vec![frame], amount));
            capture
        });
        first.append(&second);
        let frame = first.events().find(|event| event.weight.amount == 2).unwrap().stack[0];
        assert!(matches!(first.frame_table.origin(frame), Origin::Named(symbol) if symbol.function == "b"));
    }
}
