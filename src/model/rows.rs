//! The table of a capture: a weight for each stack, set of labels and kind, in bounded memory.

use std::sync::Arc;

use super::{Actor, Event, EventKind, Frame, Interner, Label, Labels, Weight};

/// What an entry takes in its table, beside a stack's frames.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Rows {
    stacks: Interner<Arc<[Frame]>>,
    labels: Interner<Labels>,
    keys: Interner<Key>,
    /// The weight of each row.
    pub(super) weights: Vec<Weight>,
    frame_count: usize,
    label_count: usize,
    /// Some labels were made `[other]` for lack of room.
    pub(super) has_lost_labels: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Key {
    stack: u32,
    labels: u32,
    kind: EventKind,
    is_ours: bool,
}

impl Rows {
    /// Returns the event's row. Past `max_bytes` a new stack is `[overflow]`. Labels may split the
    /// stacks until that takes half of them, and after that the values of a new row are `[other]`.
    pub(super) fn add(&mut self, event: &Event, max_bytes: usize) -> u32 {
        let key =
            |stack, labels| Key { stack, labels, kind: event.kind, is_ours: event.actor == Actor::Sigdump };
        let (stack, labels) = (self.stacks.find(&event.stack), self.labels.find(&event.labels));
        let known = stack.zip(labels).and_then(|(stack, labels)| self.keys.find(&key(stack, labels)));
        let row = known.unwrap_or_else(|| {
            let (is_full, is_crowded) = (self.bytes() >= max_bytes, self.split_bytes() >= max_bytes / 2);
            let is_overflow = stack.is_none() && is_full && *event.stack != [Frame::UNSAMPLED];
            let stack = match stack {
                Some(stack) => stack,
                None if is_overflow => self.add_stack(&[Frame::OVERFLOW].into()),
                None => self.add_stack(&event.stack),
            };
            let labels = match labels {
                // This adds at most one row for each set of labels, and keeps the sets' totals right.
                Some(labels) if is_overflow || !is_crowded => labels,
                _ if !is_crowded => self.add_labels(&event.labels),
                _ => self.add_as_other(&event.labels, labels.is_some()),
            };
            self.keys.add(&key(stack, labels))
        });
        self.weights.resize(self.keys.values().len(), Weight::default());
        self.weights[row as usize].add(event.weight);
        row
    }

    fn add_stack(&mut self, stack: &Arc<[Frame]>) -> u32 {
        let (next, number) = (self.stacks.values().len(), self.stacks.add(stack));
        self.frame_count += if number as usize == next { stack.len() } else { 0 };
        number
    }

    fn add_labels(&mut self, labels: &Labels) -> u32 {
        let (next, number) = (self.labels.values().len(), self.labels.add(labels));
        self.label_count += if number as usize == next { labels.iter().len() } else { 0 };
        number
    }

    fn add_as_other(&mut self, labels: &Labels, keeps_thread: bool) -> u32 {
        let other = |label: &Label| match keeps_thread && *label.key == *Labels::THREAD {
            true => label.clone(),
            false => Label::new(Arc::clone(&label.key), Labels::OTHER),
        };
        let others: Labels = labels.iter().map(other).collect();
        self.has_lost_labels |= others != *labels;
        self.add_labels(&others)
    }

    /// Each row as an event at `time`, of no thread in particular.
    pub(super) fn events(&self, time: std::time::SystemTime) -> impl Iterator<Item = Event> + '_ {
        self.keys.values().iter().zip(&self.weights).map(move |(key, weight)| Event {
            actor: if key.is_ours { Actor::Sigdump } else { Actor::Unknown },
            labels: self.labels.values()[key.labels as usize].clone(),
            ..Event::anonymous(time, key.kind, Arc::clone(&self.stacks.values()[key.stack as usize]), *weight)
        })
    }

    pub(super) fn stacks(&self) -> &[Arc<[Frame]>] {
        self.stacks.values()
    }

    pub(super) fn labels(&self) -> &[Labels] {
        self.labels.values()
    }

    /// Roughly the memory that this takes.
    pub(super) fn bytes(&self) -> usize {
        self.frame_count * size_of::<Frame>() + 2 * self.stacks().len() * ENTRY_BYTES + self.split_bytes()
    }

    /// What the labels take, with the rows beyond one for each stack.
    fn split_bytes(&self) -> usize {
        let rows = self.weights.len().saturating_sub(self.stacks().len());
        (rows + self.labels().len() + self.label_count) * ENTRY_BYTES
    }
}
