//! Telling an async lock that is stuck from one that is only busy.
//!
//! Nothing records how long a task has waited. So the lock's queue is watched until its oldest
//! waiter leaves, which in a healthy service takes a moment.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::tasks::STUCK_AFTER;
use crate::target::Live;

const POLL: Duration = Duration::from_millis(2);

/// Those of `locks`, each the address of a semaphore, whose oldest waiter stays for [`STUCK_AFTER`].
pub(crate) fn find_stuck_locks(
    target: &dyn Live,
    locks: &BTreeSet<u64>,
    oldest_waiter_offset: u64,
) -> BTreeSet<u64> {
    let oldest = |lock: u64| {
        let waiter = u64::from_ne_bytes(target.array(lock.checked_add(oldest_waiter_offset)?)?);
        target.array::<8>(waiter).map(|_| waiter)
    };
    let mut watched = Vec::from_iter(locks.iter().filter_map(|lock| Some((*lock, oldest(*lock)?))));
    // Polls are counted, not timed: while the whole process is held up, no lock can move.
    for _ in 0..STUCK_AFTER.as_millis() / POLL.as_millis() {
        if watched.is_empty() {
            break;
        }
        std::thread::sleep(POLL);
        watched.retain(|(lock, waiter)| oldest(*lock) == Some(*waiter));
    }
    watched.into_iter().map(|(lock, _)| lock).collect()
}
