//! A closer look at the locks that threads and tasks are known to wait for.

use std::collections::BTreeSet;

use super::Subject;
use crate::model::SoughtInCode;
use crate::model::snapshot::Thread;

/// Adds to each thread's evidence what the code of its functions says.
pub(crate) fn find_in_code(subject: &Subject, threads: &mut [Thread], sought: &SoughtInCode) {
    #[cfg(native)]
    super::native::find_locks_in_code(&*subject.target(), threads, sought);
    #[cfg(not(native))]
    let _ = (subject, threads, sought);
}

/// Those of the async `locks` that stand still. Takes a moment if any does.
pub(crate) fn find_stuck(
    subject: &Subject,
    locks: BTreeSet<u64>,
    oldest_waiter_offset: u64,
) -> BTreeSet<u64> {
    #[cfg(native)]
    return match crate::sys::halt::has_begun() {
        // After a crash every lock stands still, which says nothing about it.
        true => BTreeSet::new(),
        false => super::native::find_stuck_locks(&*subject.target(), &locks, oldest_waiter_offset),
    };
    #[cfg(not(native))]
    {
        _ = (subject, oldest_waiter_offset);
        locks
    }
}
