//! The labels of `tracing`'s spans: which set each has, and which spans a thread is in.
//!
//! Unlike closures and polls, spans can be left in any order, and can get a field while entered.
//! None of this runs in a handler, but it writes the slots that handlers read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Weak};

use super::{Entry, LabelSet, Slot};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;

/// Closures and polls are seldom nested deeper.
const MAX_OUTDATED: usize = 64;

/// The sets of the layer that was made last, for whoever finds a span's id in a waiting task.
static LATEST: PerProcess<Lock<Weak<SpanSets>>> = PerProcess::new();

thread_local! {
    static ENTERED: RefCell<Vec<EnteredSpan>> = const { RefCell::new(Vec::new()) };
    /// The entries that closures or polls would return to, each with what has taken its place.
    static OUTDATED: RefCell<Vec<(Entry, Entry)>> = const { RefCell::new(Vec::new()) };
}

/// The set of each open span, by its id, in many parts so that threads seldom meet. The child of a
/// `fork` starts with none, as it may find a part locked for good.
pub(crate) struct SpanSets(PerProcess<[[Part; 16]; 8]>);

#[derive(Default)]
#[repr(align(64))]
struct Part(Lock<HashMap<u64, LabelSet, BuildHasherDefault<IdHasher>>>);

/// Ids are the registry's own, so one multiplication will do.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64(u64::from(*byte)));
    }

    fn write_u64(&mut self, id: u64) {
        let product = u128::from(self.0 ^ id) * 0x9e37_79b9_7f4a_7c15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl SpanSets {
    pub(crate) fn new() -> Arc<Self> {
        let sets = Arc::new(Self(PerProcess::new()));
        *LATEST.get().lock() = Arc::downgrade(&sets);
        sets
    }

    fn part(&self, id: u64) -> &Part {
        &self.0.get().as_flattened()[(id.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 57) as usize]
    }

    pub(crate) fn get(&self, id: u64) -> LabelSet {
        self.part(id).0.lock().get(&id).copied().unwrap_or_default()
    }

    pub(crate) fn insert(&self, id: u64, set: LabelSet) {
        self.part(id).0.lock().insert(id, set);
    }

    pub(crate) fn remove(&self, id: u64) {
        let mut sets = self.part(id).0.lock();
        sets.remove(&id);
        let enough = 2 * sets.len() + 16;
        if sets.capacity() > 4 * enough {
            sets.shrink_to(enough);
        }
    }
}

/// The set of an open span.
pub(crate) fn of_span(id: u64) -> LabelSet {
    let latest = LATEST.get().lock().upgrade();
    latest.map(|sets| sets.get(id)).unwrap_or_default()
}

struct EnteredSpan {
    id: u64,
    set: LabelSet,
    before: Entry,
    after: Entry,
}

/// Does nothing in the last moments of a thread.
fn with_entered(work: impl FnOnce(&Slot, &mut Vec<EnteredSpan>)) {
    let _ = ENTERED.try_with(|spans| {
        if let (Some(slot), Ok(mut spans)) = (Slot::own(), spans.try_borrow_mut()) {
            work(slot, &mut spans);
        }
    });
}

pub(crate) fn enter(id: u64, set: LabelSet) {
    with_entered(|slot, spans| {
        // A guard that moves to another thread is never left on this one.
        if spans.len() >= 4096 {
            leave(slot, spans, 0);
        }
        let (before, after) = slot.enter(set, false);
        spans.push(EnteredSpan { id, set, before, after });
    });
}

pub(crate) fn exit(id: u64) {
    with_entered(|slot, spans| {
        if let Some(at) = spans.iter().rposition(|span| span.id == id) {
            leave(slot, spans, at);
        }
    });
}

fn leave(slot: &Slot, spans: &mut Vec<EnteredSpan>, at: usize) {
    let span = spans.remove(at);
    pass_inwards(slot, &mut spans[at..], span.after, span.before);
}

/// Gives a span a new set. If this thread is in the span, that holds at once.
pub(crate) fn change(id: u64, set: LabelSet) {
    with_entered(|slot, spans| {
        if let Some(at) = spans.iter().rposition(|span| span.id == id) {
            let span = &mut spans[at];
            let (old, new) = (span.after, span.after.with_set(span.before.set().nest(set)));
            (span.set, span.after) = (set, new);
            pass_inwards(slot, &mut spans[at + 1..], old, new);
        }
    });
}

/// What was entered inside `old` is inside `new` from now on.
fn pass_inwards(slot: &Slot, inner: &mut [EnteredSpan], mut old: Entry, mut new: Entry) {
    for span in inner {
        if span.before == old {
            let after = span.after.with_set(new.set().nest(span.set));
            span.before = new;
            (old, new) = (std::mem::replace(&mut span.after, after), after);
        }
    }
    if slot.entry() == old {
        return slot.entry.store(new.0, Release);
    }
    let _ = OUTDATED.try_with(|outdated| {
        let Ok(mut outdated) = outdated.try_borrow_mut() else { return };
        if let Some((_, successor)) = outdated.iter_mut().find(|(_, successor)| *successor == old) {
            return *successor = new;
        }
        // A guard that was kept across an await leaves an entry that nothing returns to.
        if outdated.len() >= MAX_OUTDATED {
            outdated.remove(0);
        }
        outdated.push((old, new));
        slot.has_outdated.store(true, Relaxed);
    });
}

/// What a closure or a poll returns to in the place of `entry`.
#[cold]
pub(super) fn successor(slot: &Slot, entry: Entry) -> Entry {
    let found = OUTDATED.try_with(|outdated| {
        let mut outdated = outdated.try_borrow_mut().ok()?;
        let found = outdated.iter().position(|(old, _)| *old == entry).map(|at| outdated.remove(at).1);
        if found.unwrap_or(entry) == Entry::default() {
            outdated.clear();
        }
        slot.has_outdated.store(!outdated.is_empty(), Relaxed);
        found
    });
    found.ok().flatten().unwrap_or(entry)
}
