//! The events of one recording, in bounded memory.
//!
//! Events that differ only in their weight, and fall into one slot of time, are kept as one. As
//! they grow many, the slots get longer; in the end their threads are no longer told apart.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{
    Actor, Budget, Event, EventKind, Frame, FrameTable, Interner, Labels, Mode, Origin, Weight, text,
};

const FINEST_SLOT: Duration = Duration::from_millis(100);
/// So many events are kept before any time is given up.
const FEW_EVENTS: usize = 4096;
/// What an entry takes in its table, beside a stack's frames.
const ENTRY_BYTES: usize = 64;

/// It holds addresses and its own tables, so it can be named later or elsewhere.
#[derive(Clone, Debug)]
pub(crate) struct Capture {
    pub(crate) mode: Mode,
    pub(crate) started: SystemTime,
    pub(crate) duration: Duration,
    /// Nanoseconds or bytes between two samples.
    pub(crate) period: u64,
    /// Samples that were due but could not be kept.
    pub(crate) lost: u64,
    pub(crate) notes: BTreeSet<String>,
    pub(crate) frame_table: FrameTable,
    /// Past this, new stacks are counted under `[overflow]`.
    pub(crate) max_bytes: usize,
    events: Events,
}

#[derive(Clone, Debug, Default)]
struct Events {
    stacks: Interner<Arc<[Frame]>>,
    labels: Interner<Labels>,
    weights: HashMap<Key, Weight>,
    frames: usize,
    /// How often the slots have been doubled.
    doublings: u32,
    /// How many events there were after that was last done.
    merged_to: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    slot: u32,
    actor: Actor,
    stack: u32,
    labels: u32,
    kind: EventKind,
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
            events: Events::default(),
        }
    }

    /// Closes the capture after `duration`, returns it, and begins the next one `now`.
    pub(crate) fn restart(&mut self, duration: Duration, now: SystemTime) -> Self {
        let next = Self { max_bytes: self.max_bytes, ..Self::new(self.mode, self.period, now) };
        Self { duration, ..std::mem::replace(self, next) }
    }

    pub(crate) fn add(&mut self, event: &Event) {
        if self.events.weights.len() > FEW_EVENTS.max(2 * self.events.merged_to) {
            self.merge_events(self.events.weights.len() / 2);
        }
        let since_start = event.time.duration_since(self.started).unwrap_or_default();
        let slot = (since_start.as_millis() / FINEST_SLOT.as_millis()) >> self.events.doublings;
        let is_full = self.bytes() >= self.max_bytes;
        let Events { stacks, labels, weights, frames, .. } = &mut self.events;
        let known = stacks.find(&event.stack).zip(labels.find(&event.labels));
        let (stack, labels) = known.unwrap_or_else(|| {
            let is_unsampled = *event.stack == [Frame::UNSAMPLED];
            if is_full {
                let marker = if is_unsampled { Frame::UNSAMPLED } else { Frame::OVERFLOW };
                return (stacks.add(&[marker].into()), labels.add(&Labels::default()));
            }
            *frames += if stacks.find(&event.stack).is_none() { event.stack.len() } else { 0 };
            (stacks.add(&event.stack), labels.add(&event.labels))
        });
        let slot = slot.try_into().unwrap_or(u32::MAX);
        weights
            .entry(Key { slot, actor: event.actor, stack, labels, kind: event.kind })
            .or_default()
            .add(event.weight);
    }

    /// Adds an amount that belongs to no thread and has only `marker` for a stack.
    pub(crate) fn add_marker(&mut self, marker: Frame, kind: EventKind, weight: Weight) {
        self.add(&Event::anonymous(self.started, kind, [marker].into(), weight));
    }

    /// Gives up time, and then threads, until there are `at_most` events or nothing more to give up.
    fn merge_events(&mut self, at_most: usize) {
        let events = &mut self.events;
        let mut has_time = true;
        while events.weights.len() > at_most && has_time {
            has_time = events.weights.keys().any(|key| key.slot > 0);
            events.doublings += u32::from(has_time);
            for (mut key, weight) in std::mem::take(&mut events.weights) {
                key.slot /= 2;
                if !has_time && key.actor != Actor::Sigdump {
                    key.actor = Actor::Unknown;
                }
                events.weights.entry(key).or_default().add(weight);
            }
        }
        events.merged_to = events.weights.len();
    }

    /// In no order. An event's time is the start of its slot.
    pub(crate) fn events(&self) -> impl Iterator<Item = Event> + '_ {
        let Events { stacks, labels, weights, doublings, .. } = &self.events;
        let slot_length = FINEST_SLOT.saturating_mul(2_u32.saturating_pow(*doublings));
        weights.iter().map(move |(key, weight)| Event {
            time: self.started.checked_add(slot_length.saturating_mul(key.slot)).unwrap_or(self.started),
            actor: key.actor,
            stack: Arc::clone(&stacks.values()[key.stack as usize]),
            labels: labels.values()[key.labels as usize].clone(),
            kind: key.kind,
            weight: *weight,
        })
    }

    /// Takes all events out, so that some can be put back.
    fn take_events(&mut self) -> Vec<Event> {
        let events = self.events().collect();
        self.events = Events { doublings: self.events.doublings, ..Events::default() };
        events
    }

    /// Adds a later capture of the same mode and target.
    pub(crate) fn append(&mut self, later: &Self) {
        self.duration += later.duration;
        self.lost += later.lost;
        self.notes.extend(later.notes.iter().cloned());
        self.frame_table.modules.clone_from(&later.frame_table.modules);
        for mut event in later.events() {
            if event.stack.iter().any(|frame| frame.is_named()) {
                let adopt = |frame: &Frame| match later.frame_table.origin(*frame) {
                    Origin::Named(symbol) if frame.is_named() => self.frame_table.add_named(symbol),
                    _ => *frame,
                };
                event.stack = event.stack.iter().map(adopt).collect();
            }
            self.add(&event);
        }
    }

    /// Leaves out what our own threads did.
    pub(crate) fn without_our_threads(mut self) -> Self {
        self.take_events()
            .iter()
            .filter(|event| event.actor != Actor::Sigdump)
            .for_each(|event| self.add(event));
        self
    }

    /// Gives each thread's events the name that `rename` makes of its own.
    #[cfg(any(feature = "http", feature = "pyroscope"))]
    pub(crate) fn rename_threads(&mut self, mut rename: impl FnMut(&Arc<str>) -> Arc<str>) {
        for event in self.take_events() {
            let label = |label: &super::Label| match *label.key == *Labels::THREAD {
                true => super::Label::new(Labels::THREAD, rename(&label.value)),
                false => label.clone(),
            };
            self.add(&Event { labels: event.labels.iter().map(label).collect(), ..event });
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
            self.events
                .weights
                .values_mut()
                .for_each(|weight| weight.amount = (weight.amount as f64 * scale) as u64);
        }
    }

    pub(crate) fn amount(&self) -> u64 {
        self.events.weights.values().fold(0, |sum, weight| sum.saturating_add(weight.amount))
    }

    /// Roughly the memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        let Events { stacks, labels, weights, frames, .. } = &self.events;
        frames * size_of::<Frame>()
            + (stacks.values().len() + labels.values().len() + weights.len()) * ENTRY_BYTES
    }

    /// Gives up time and threads, and then drops stacks, until about `bytes` are left. Each stack
    /// is kept with a chance in proportion to its amount and stands in for those dropped, so that
    /// shares stay right on average.
    pub(crate) fn thin(&mut self, bytes: usize) {
        if self.bytes() > bytes {
            self.merge_events(0);
        }
        while self.bytes() > bytes && self.events.weights.len() > 2 {
            let before = self.events.weights.len();
            let step = (self.amount() / (before * bytes / self.bytes()).clamp(1, before - 1) as u64).max(1);
            let (mut owed, mut last) = (Weight::default(), None);
            for event in self.take_events() {
                if event.weight.amount >= step {
                    self.add(&event);
                    continue;
                }
                owed.add(event.weight);
                if owed.amount >= step {
                    self.add(&Event { weight: Weight { amount: step, ..owed }, ..event.clone() });
                    owed = Weight { amount: owed.amount - step, ..Weight::default() };
                }
                last = Some(event);
            }
            last.into_iter().for_each(|event| self.add(&Event { weight: owed, ..event }));
            self.notes
                .insert("rare stacks were thinned out to bound memory; small shares are rough".to_owned());
            if self.events.weights.len() >= before {
                break;
            }
        }
    }

    /// Every frame, with repeats.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        self.events.stacks.values().iter().flat_map(|stack| stack.iter().copied())
    }
}

/// How many samples a profile rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) taken: u64,
    pub(crate) lost: u64,
    /// Of those taken, how many do not reach their thread's root.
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
    use crate::model::{Symbol, ThreadName};

    fn event(millis: u64, tid: i32, stack: Vec<Frame>, amount: u64) -> Event {
        Event {
            time: UNIX_EPOCH + Duration::from_millis(millis),
            actor: Actor::Thread(tid),
            stack: stack.into(),
            labels: Labels::of_thread(ThreadName::new(b"t")),
            kind: EventKind::Running,
            weight: Weight { seen: 1, count: 1.0, amount },
        }
    }

    fn filled(stacks: u64, depth: usize) -> Capture {
        let mut capture = Capture::new(Mode::Cpu, 10, UNIX_EPOCH);
        for stack in 0..stacks {
            capture.add(&event(0, 1, vec![Frame::new(1, stack); depth], if stack == 0 { 5000 } else { 10 }));
        }
        capture
    }

    #[test]
    fn an_event_keeps_its_time_thread_and_labels() {
        let mut capture = filled(0, 0);
        capture.add(&event(1234, 7, vec![Frame::new(1, 2)], 10));
        assert_eq!(Vec::from_iter(capture.events()), [event(1200, 7, vec![Frame::new(1, 2)], 10)]);
    }

    #[test]
    fn a_long_run_with_ever_new_threads_stays_small_and_keeps_its_total() {
        for threads in [4, i32::MAX] {
            let mut capture = filled(0, 0);
            for tick in 0..100_000 {
                let half = Frame::new(1, u64::from(tick >= 50_000));
                capture.add(&event(tick as u64 * 10, tick % threads, vec![half], 10));
            }
            assert!(capture.bytes() < 600_000 && capture.amount() == 1_000_000);
            let late = |event: &Event| event.time >= UNIX_EPOCH + Duration::from_secs(495);
            assert!(
                threads != 4 || capture.events().all(|event| event.stack[0].address() == 0 || late(&event))
            );
        }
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
