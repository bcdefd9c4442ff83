//! The ids of our own threads, for a signal handler, which cannot take the lock of the list in `sys::thread`.
//! All of it is safe in a signal handler.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sys::fork;
use crate::sys::thread::{self, Tid};

/// Each is a fork generation and a thread's id. One of another generation is free.
static LISTED: [AtomicU64; 128] = [const { AtomicU64::new(0) }; 128];

/// How many threads of ours have been asked for, and are not listed yet.
static BIRTHS: AtomicUsize = AtomicUsize::new(0);

/// Made before a thread of ours is started, and given to it.
pub(crate) struct Birth(());

impl Birth {
    pub(crate) fn begin() -> Self {
        BIRTHS.fetch_add(1, SeqCst);
        Self(())
    }

    /// Lists the calling thread, if there is room.
    pub(crate) fn complete(self) {
        let own = entry_of_caller();
        let take = |entry| (!is_current(entry)).then_some(own);
        LISTED.iter().find(|place| place.fetch_update(SeqCst, SeqCst, take).is_ok());
    }
}

impl Drop for Birth {
    fn drop(&mut self) {
        BIRTHS.fetch_sub(1, SeqCst);
    }
}

pub(crate) fn is_one_being_born() -> bool {
    BIRTHS.load(SeqCst) > 0
}

fn entry_of_caller() -> u64 {
    u64::from(fork::generation()) << 32 | thread::current_id().unwrap_or_default() as u64
}

fn is_current(entry: u64) -> bool {
    entry >> 32 == u64::from(fork::generation())
}

pub(crate) fn leave() {
    let own = entry_of_caller();
    // Only this thread writes a place that holds its id.
    if let Some(place) = LISTED.iter().find(|place| place.load(SeqCst) == own) {
        place.store(0, SeqCst);
    }
}

pub(crate) fn list() -> impl Iterator<Item = Tid> {
    LISTED.iter().map(|place| place.load(SeqCst)).filter(|entry| is_current(*entry)).map(|entry| entry as Tid)
}
