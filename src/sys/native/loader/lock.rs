//! Whether the calling thread holds the dynamic loader's lock, as it does in a constructor that `dlopen` runs.
//!
//! glibc takes that lock when a thread first uses a thread-local that has a destructor, which every thread of std's
//! does as it starts. So whoever holds the lock must not wait for a new thread: it would wait for ever.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sys::native::memory::copy_by_kernel;
use crate::sys::native::task;
use crate::sys::process::Process;
use crate::sys::signal;
use crate::sys::thread::{self, NAME_PREFIX, Tid};

/// Where we may not read what the trial thread waits for, it counts as blocked by the caller after this long.
const TIMEOUT: Duration = Duration::from_secs(10);

thread_local! {
    static WITH_DESTRUCTOR: Cell<Option<Box<u8>>> = const { Cell::new(None) };
}

/// Starts a trial thread, and waits until it has ended or sleeps on a mutex that the caller owns. In the second case
/// it ends by itself, once the lock is free. `owner` gives a mutex's owner from its first bytes.
pub(crate) fn is_held_by_caller(owner: fn([u8; 20]) -> Option<Tid>) -> bool {
    let trial = std::thread::Builder::new().name(format!("{NAME_PREFIX}trial"));
    // If no thread can be started, the caller meets the same error next, and reports it.
    let Ok(trial) = signal::with_all_blocked(&[], || trial.spawn(|| WITH_DESTRUCTOR.set(None))) else {
        return false;
    };
    let waits_for = || {
        let word = task::blocked(Process::THIS, task::id_of(&trial)?).ok()??.futex()?;
        let mut mutex = [0; 20];
        copy_by_kernel(word, &mut mutex).ok().and_then(|_| owner(mutex))
    };
    let deadline = Instant::now() + TIMEOUT;
    while !trial.is_finished() {
        if waits_for().is_some_and(|owner| Some(owner) == thread::current_id()) || Instant::now() > deadline {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(trial.join());
    false
}
