//! Locks that ignore poisoning, and waits with deadlines.
//!
//! These are std's locks, not `parking_lot`'s. That crate keeps waiting threads in one global
//! table, and our idle threads would leave dangling entries there in the child of every `fork`.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// A mutex that stays usable after a panic.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value that threads can wait on.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Lock<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Lock::new(value), changed: Condvar::new() }
    }

    /// Locks the value without waking anyone.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    /// Changes the value and wakes all who wait.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Locks the value once it is `ready` or `deadline` has passed.
    pub(crate) fn wait(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&T) -> bool,
    ) -> MutexGuard<'_, T> {
        let pending = |value: &mut T| !ready(value);
        match deadline {
            None => self.changed.wait_while(self.lock(), pending).unwrap_or_else(PoisonError::into_inner),
            Some(deadline) => {
                let timeout = deadline.saturating_duration_since(Instant::now());
                let waited = self.changed.wait_timeout_while(self.lock(), timeout, pending);
                waited.unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }
}

/// A flag that is set once, and that threads can sleep on.
#[derive(Default)]
pub(crate) struct Latch(Watched<bool>);

impl Latch {
    pub(crate) fn set(&self) {
        self.0.update(|set| *set = true);
    }

    pub(crate) fn is_set(&self) -> bool {
        *self.0.lock()
    }

    /// Sleeps until the latch is set or `deadline` has passed. Returns whether it is set.
    pub(crate) fn wait(&self, deadline: Instant) -> bool {
        *self.0.wait(Some(deadline), |set| *set)
    }
}

/// Lets one piece of work through at a time. Unlike a mutex it has a deadline, and its pass can
/// move to another thread.
#[derive(Default)]
pub(crate) struct Gate(Watched<bool>);

pub(crate) struct Pass<'a>(&'a Gate);

impl Gate {
    pub(crate) fn enter(&self, deadline: Instant) -> Option<Pass<'_>> {
        let mut taken = self.0.wait(Some(deadline), |taken| !*taken);
        (!std::mem::replace(&mut *taken, true)).then(|| Pass(self))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.0.update(|taken| *taken = false);
    }
}
