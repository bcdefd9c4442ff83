//! The buffers between the signal handler and the thread that collects its samples.
//!
//! A lane is a walker and a buffer. A handler takes the first lane that is free and has room,
//! appends one record and lets go. Our own thread takes each lane in turn, the same way, to empty
//! it. When no lane serves, the record is counted as lost. So each record is either collected once
//! and whole, or counted once. `tests/loom` checks that of this very file, in every order of events.

use std::io;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

use super::pool::Pool;
use crate::sys::native::memory::Pages;

pub(super) struct Buffers<Walker> {
    lanes: Pool<Lane<Walker>>,
    lost: AtomicU64,
}

struct Lane<Walker> {
    walker: Walker,
    buffer: Pages,
    used: usize,
}

impl<Walker> Buffers<Walker> {
    #[cfg(not(loom))]
    pub(super) const fn new() -> Self {
        Self { lanes: Pool::new(), lost: AtomicU64::new(0) }
    }

    #[cfg(loom)]
    pub(super) fn new() -> Self {
        Self { lanes: Pool::new(), lost: AtomicU64::new(0) }
    }

    /// Makes a lane of the given size for each walker.
    pub(super) fn open(
        &self,
        walkers: impl Iterator<Item = io::Result<Walker>>,
        bytes: usize,
    ) -> io::Result<()> {
        let lanes = walkers.map(|walker| Ok(Lane { walker: walker?, buffer: Pages::new(bytes)?, used: 0 }));
        self.lanes.fill(lanes.collect::<io::Result<_>>()?);
        self.lost.store(0, Relaxed);
        Ok(())
    }

    pub(super) fn close(&self) {
        self.lanes.fill(Vec::new());
    }

    /// `write` gets a lane's free words, and returns how many it has used, or `None` if they are too
    /// few. Safe in a signal handler.
    pub(super) fn append(&self, mut write: impl FnMut(&mut Walker, &mut [u64]) -> Option<usize>) {
        let stored = self.lanes.try_with(|lane| {
            lane.used += write(&mut lane.walker, lane.buffer.words().get_mut(lane.used..)?)?;
            Some(())
        });
        if stored.is_none() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    /// Moves all records to `words`. No record comes between a lane's emptying and the `update` of its walker.
    pub(super) fn empty_into(&self, words: &mut Vec<u64>, mut update: impl FnMut(&mut Walker)) {
        self.lanes.for_each(|lane| {
            words.extend_from_slice(&lane.buffer.words()[..std::mem::take(&mut lane.used)]);
            update(&mut lane.walker);
        });
    }

    /// How many records were lost since the last call.
    pub(super) fn take_lost(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }
}
