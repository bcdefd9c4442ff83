//! A closer look at the locks that threads and tasks are known to wait for.

use super::Subject;
use crate::model::SoughtInCode;
use crate::model::progress::Signs;
use crate::model::snapshot::Thread;

/// Adds to each thread's evidence what the code of its functions says.
pub(crate) fn find_in_code(subject: &Subject, threads: &mut [Thread], sought: &SoughtInCode) {
    #[cfg(native)]
    super::native::find_locks_in_code(&*subject.target(), threads, sought);
    #[cfg(not(native))]
    let _ = (subject, threads, sought);
}

/// Whether the calling thread holds the dynamic loader's lock. This starts a thread.
#[cfg(native)]
pub(crate) fn holds_loaders_lock() -> bool {
    crate::sys::native::loader::lock::is_held_by_caller(|mutex| crate::layouts::glibc::owners(mutex)[0])
}

/// Reads the signs of progress once more, and drops the resources that have moved.
pub(crate) fn look_again(subject: &Subject, signs: &mut Signs) {
    #[cfg(native)]
    super::tasks::look_again(signs, &*subject.target());
    #[cfg(not(native))]
    let _ = (subject, signs);
}
