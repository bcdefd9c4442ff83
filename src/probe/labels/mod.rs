//! The labels that each thread works under just now.
//!
//! A set of labels is a number, which [`sets`] gives out and explains. Each thread that has ever
//! had labels owns a slot, and entering a set is one store to it. Only the owner writes a slot. Any
//! thread or handler may read it, and finds it by the thread's id, as a thread-local can allocate
//! in a library that was loaded late. Slots are never freed: an ended thread's goes to a later one.

pub(crate) mod sets;
#[cfg(feature = "tracing")]
pub(crate) mod spans;

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

pub(crate) use sets::LabelSet;

use crate::model::Tid;
use crate::sys::{fork, thread};

/// Lists of slots, by thread id.
static SLOTS: [AtomicPtr<Slot>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];

thread_local! {
    /// This variable has no destructor, so it can be read at any time in a thread's life.
    static OWN: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static RELEASE: ReleaseAtExit = const { ReleaseAtExit };
}

/// What a thread is inside, in one word: the set (24 bits), whether it is a labelled future's
/// poll (1), the number of the poll span (32), and the depth of nesting (7, wrapping).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry(pub(super) u64);

impl Entry {
    const SET: u64 = (1 << 24) - 1;
    const IS_POLL: u64 = 1 << 24;
    const NUMBER_SHIFT: u32 = 25;
    const POLL_SPAN: u64 = (u32::MAX as u64) << Self::NUMBER_SHIFT | Self::IS_POLL;
    const ONE_DEEPER: u64 = 1 << 57;

    #[inline]
    pub(crate) fn set(self) -> LabelSet {
        LabelSet((self.0 & Self::SET) as u32)
    }

    /// Numbers the thread's current poll span. Two entries with the same number fell in the same poll span. That is
    /// the outermost poll of a labelled future, or else the outermost `tracing` span or labelled closure.
    #[inline]
    pub(crate) fn poll_span(self) -> Option<u64> {
        Some(self.0 & Self::POLL_SPAN).filter(|poll_span| *poll_span != 0)
    }

    #[inline]
    pub(crate) fn is_poll(self) -> bool {
        self.0 & Self::IS_POLL != 0
    }

    #[inline]
    fn with_set(self, set: LabelSet) -> Self {
        Self(self.0 & !Self::SET | u64::from(set.0))
    }
}

/// Aligned to two cache lines, which processors fetch in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    /// The fork generation and the thread's id; 0 while it is free.
    owner: AtomicU64,
    entry: AtomicU64,
    poll_spans: AtomicU32,
    /// A span has changed or ended below a closure or a poll, which must not return to its old entry.
    #[cfg(feature = "tracing")]
    has_outdated: std::sync::atomic::AtomicBool,
    next: AtomicPtr<Slot>,
}

impl Slot {
    /// The calling thread's, unless that is past its end.
    #[inline]
    fn own() -> Option<&'static Self> {
        let is_of_this_process =
            |slot: &&Self| slot.owner.load(Relaxed) >> 32 == u64::from(fork::generation());
        OWN.get().filter(is_of_this_process).or_else(Self::claim)
    }

    #[cold]
    fn claim() -> Option<&'static Self> {
        RELEASE.try_with(|_| ()).ok()?;
        fork::watch();
        let tid = thread::current_id().unwrap_or_default();
        let take = |slot: &&Self| slot.owner.compare_exchange(0, owner(tid), Acquire, Relaxed).is_ok();
        let slot = slots_in(list_of(tid)).find(take).unwrap_or_else(|| {
            let slot: &Self = Box::leak(Box::new(Self { owner: owner(tid).into(), ..Self::default() }));
            let _ = list_of(tid).fetch_update(Release, Acquire, |first| {
                slot.next.store(first, Relaxed);
                Some(ptr::from_ref(slot).cast_mut())
            });
            slot
        });
        OWN.set(Some(slot));
        Some(slot)
    }

    #[inline]
    fn entry(&self) -> Entry {
        Entry(self.entry.load(Acquire))
    }

    /// Returns the entries before and after.
    #[inline]
    fn enter(&self, set: LabelSet, is_poll: bool) -> (Entry, Entry) {
        let before = self.entry();
        let mut after = Entry(before.0.wrapping_add(Entry::ONE_DEEPER)).with_set(before.set().nest(set));
        if before.poll_span().is_none() || is_poll && !before.is_poll() {
            let number = self.poll_spans.load(Relaxed).wrapping_add(1).max(1);
            self.poll_spans.store(number, Relaxed);
            let kind = if is_poll { Entry::IS_POLL } else { 0 };
            after.0 = after.0 & !Entry::POLL_SPAN | u64::from(number) << Entry::NUMBER_SHIFT | kind;
        }
        self.entry.store(after.0, Release);
        (before, after)
    }
}

struct ReleaseAtExit;

impl Drop for ReleaseAtExit {
    fn drop(&mut self) {
        if let Some(slot) = OWN.take() {
            slot.entry.store(0, Relaxed);
            slot.owner.store(0, Release);
        }
    }
}

fn owner(tid: Tid) -> u64 {
    u64::from(fork::generation()) << 32 | u64::from(tid as u32)
}

fn list_of(tid: Tid) -> &'static AtomicPtr<Slot> {
    &SLOTS[tid as usize % SLOTS.len()]
}

fn slots_in(list: &AtomicPtr<Slot>) -> impl Iterator<Item = &'static Slot> + use<> {
    // SAFETY: each pointer is null, or to a leaked box that is only ever shared.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(list), move |slot| follow(&slot.next))
}

/// While this exists, the thread works under a set of labels, in addition to the labels that it had before.
pub(crate) struct Entered(Option<(&'static Slot, Entry)>);

impl Entered {
    #[inline]
    pub(crate) fn new(set: LabelSet, is_poll: bool) -> Self {
        Self(Slot::own().map(|slot| (slot, slot.enter(set, is_poll).0)))
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        let Some((slot, before)) = self.0 else { return };
        #[cfg(feature = "tracing")]
        let before = if slot.has_outdated.load(Relaxed) { spans::successor(slot, before) } else { before };
        slot.entry.store(before.0, Release);
    }
}

/// What a thread of this process is inside. Safe in a signal handler.
pub(crate) fn of_thread(tid: Tid) -> Entry {
    let own = slots_in(list_of(tid)).find(|slot| slot.owner.load(Relaxed) == owner(tid));
    own.map(Slot::entry).unwrap_or_default()
}

/// The calling thread's set. Safe in the allocator.
pub(crate) fn current() -> LabelSet {
    OWN.get().map(Slot::entry).unwrap_or_default().set()
}

/// The threads that have ever had labels.
pub(crate) fn threads() -> impl Iterator<Item = Tid> {
    let owners = SLOTS.iter().flat_map(slots_in).map(|slot| slot.owner.load(Relaxed));
    owners.filter(|found| *found == owner(*found as Tid)).map(|found| found as Tid)
}
