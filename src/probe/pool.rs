//! Scratch space for code that must not wait: signal handlers and the allocator hook.
//!
//! A pool is a fixed row of places, each with a flag. Whoever sets a place's flag has the value to
//! itself until it clears the flag. A handler tries each place once and gives up if none serves.
//! Only our own threads wait for a place, and only they make or free the values. A handler that
//! interrupts the holder of a place moves on to the next, so nothing can deadlock.
//!
//! The flag holds the fork generation. In a child, a place that a thread of the parent held is
//! never released and may be half written, so its value is abandoned rather than dropped.
//!
//! `tests/loom` compiles this file with `cfg(loom)`, and tries every order of events.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(loom))]
use std::{cell::UnsafeCell, sync::atomic::AtomicU32};

#[cfg(loom)]
use loom::{cell::UnsafeCell, sync::atomic::AtomicU32};

use crate::sys::fork;

pub(crate) const MAX_PLACES: usize = if cfg!(loom) { 2 } else { 128 };

pub(crate) struct Pool<T>([Slot<T>; MAX_PLACES]);

struct Slot<T> {
    holder: AtomicU32,
    value: UnsafeCell<Option<Box<T>>>,
}

// SAFETY: a value is reached only by the one thread that holds its place's flag.
unsafe impl<T: Send> Sync for Pool<T> {}

struct Claimed<'a, T>(&'a Slot<T>);

impl<T> Claimed<'_, T> {
    fn value(&mut self) -> &mut Option<Box<T>> {
        #[cfg(not(loom))]
        let value = self.0.value.get();
        #[cfg(loom)]
        let value = self.0.value.with_mut(|value| value);
        // SAFETY: a `Claimed` exists only while its thread holds the flag.
        unsafe { &mut *value }
    }
}

impl<T> Drop for Claimed<'_, T> {
    fn drop(&mut self) {
        self.0.holder.store(0, Release);
    }
}

impl<T> Slot<T> {
    fn claim(&self, from: u32) -> Result<Claimed<'_, T>, u32> {
        self.holder.compare_exchange(from, fork::generation(), Acquire, Relaxed).map(|_| Claimed(self))
    }

    fn wait(&self) -> Claimed<'_, T> {
        loop {
            match self.claim(0) {
                Ok(held) => return held,
                Err(holder) if holder == fork::generation() => pause(),
                Err(ancestor) => {
                    if let Ok(mut held) = self.claim(ancestor) {
                        std::mem::forget(held.value().take());
                        return held;
                    }
                }
            }
        }
    }
}

fn pause() {
    #[cfg(not(loom))]
    std::thread::sleep(std::time::Duration::from_micros(50));
    #[cfg(loom)]
    loom::thread::yield_now();
}

impl<T> Pool<T> {
    #[cfg(loom)]
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Slot { holder: AtomicU32::new(0), value: UnsafeCell::new(None) }))
    }

    #[cfg(not(loom))]
    pub(crate) const fn new() -> Self {
        Self([const { Slot { holder: AtomicU32::new(0), value: UnsafeCell::new(None) } }; MAX_PLACES])
    }

    /// Offers each free value to `work` until it returns something. Safe in a signal handler.
    pub(crate) fn try_with<R>(&self, mut work: impl FnMut(&mut T) -> Option<R>) -> Option<R> {
        for place in &self.0 {
            if let Ok(mut held) = place.claim(0) {
                // Values fill the row from the start, so an empty place is the end.
                if let Some(result) = work(held.value().as_deref_mut()?) {
                    return Some(result);
                }
            }
        }
        None
    }

    /// Visits every value, and waits for any that is in use.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&mut T)) {
        for place in &self.0 {
            match place.wait().value() {
                Some(value) => visit(value),
                None => break,
            }
        }
    }

    /// Puts `values` in the place of all that the pool holds.
    pub(crate) fn fill(&self, values: Vec<T>) {
        let mut values = values.into_iter().map(Box::new);
        for place in &self.0 {
            let new = values.next();
            let old = std::mem::replace(place.wait().value(), new);
            drop(old);
        }
    }
}
