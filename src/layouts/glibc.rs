//! The GNU C library. Its locks are in <https://sourceware.org/git/?p=glibc.git;a=tree;f=nptl>.

use super::Names;
use super::waits::{LockAddress, Meaning, Waits, lock};
use crate::model::{Primitive, Tid};

/// How the names of its files begin.
pub(crate) const FILES: &[&str] = &["libc.so", "libc-", "libpthread"];

/// How the name of its dynamic loader's file begins, and of musl's.
pub(crate) const LOADER_FILE: &str = "ld-";

/// A function has several names, such as `__GI___pthread_mutex_lock`. musl's are among these.
pub(super) const WAITS: Waits = &[
    (
        Names(&[
            "*pthread_mutex*_lock",
            "*pthread_mutex*_lock_full",
            "*pthread_mutex_timedlock*",
            "*pthread_mutex_clocklock*",
        ]),
        lock(Primitive::PthreadMutex, LockAddress::PthreadMutex),
    ),
    (
        Names(&["*pthread_rwlock_*rdlock*", "*pthread_rwlock_*wrlock*"]),
        lock(Primitive::PthreadRwLock, LockAddress::PthreadRwLock),
    ),
    (Names(&["*pthread_cond_*", "*pthread_barrier_wait", "*pthread_*join*", "*epoll_*wait*"]), Meaning::Idle),
];

/// The variable that points to the message with which it aborts.
pub(crate) const ABORT_MESSAGE: &std::ffi::CStr = c"__abort_msg";
/// `malloc`'s arenas begin at a multiple of this, and may follow the unused end of another.
pub(crate) const ARENA_BYTES: u64 = 64 << 20;

/// Only the first thread has these on its stack.
pub(crate) const ENTRY: Names = Names(&["main", "_start"]);
/// The functions that wait for one of glibc's or musl's internal locks, such as the lock of `malloc`.
pub(crate) const INNER_LOCK: Names = Names(&["*lll_lock*", "__lock"]);
/// The functions that make a system call, inside the function that is named after the call. All but the first are
/// musl's.
pub(crate) const ENTERS_KERNEL: Names =
    Names(&["*syscall_cancel*", "__syscall_cp*", "sccp", "__timedwait*", "__futex4_cp"]);

/// `nanosleep` for `__GI___nanosleep`.
pub(super) fn public_name(function: &str) -> &str {
    function.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_')
}

/// A read-write lock's waiters sleep on one of the two words from its byte 8 on.
pub(super) fn rw_lock_around(word: u64) -> Option<u64> {
    (word & !7).checked_sub(8)
}

/// The thread ids in the bytes from `word & !7` on: `__owner` if a thread sleeps on `word` for a mutex, and
/// `__cur_writer` if it does for a read-write lock.
pub(crate) fn owners(bytes: [u8; 20]) -> [Option<Tid>; 2] {
    [8, 16].map(|at| Some(Tid::from_ne_bytes(*bytes[at..].first_chunk()?)).filter(|tid| *tid > 0))
}

/// The heads of its lists of threads are among the variables of the files whose names begin so.
pub(crate) const FILES_WITH_THREADS: [&str; 2] = [LOADER_FILE, "libpthread"];
/// The distance from a link of such a list to the id of its thread. See `struct pthread` in `nptl/descr.h`.
pub(crate) const THREAD_ID_AFTER_LINK: u64 = 16;

/// Where the executable's thread-locals begin for the thread of this link. A word at the thread pointer leads to the
/// thread's table of such blocks, whose second entry is the executable's.
pub(crate) fn thread_locals_of(link: u64, mut word_at: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    let mut block_by = |pointer: u64| word_at(pointer).and_then(|table| word_at(table.checked_add(16)?));
    if cfg!(target_arch = "x86_64") {
        // The thread pointer is the start of the struct, and the thread-locals lie below it.
        let start = link.checked_sub(704)?;
        block_by(start + 8).filter(|block| start.wrapping_sub(*block) < 1 << 30)
    } else {
        // This member is at the end of the struct, whose size varies, and the thread-locals follow it.
        let follows = |at: u64| block_by(at).filter(|block| (16..=256).contains(&block.wrapping_sub(at)));
        (link..link.checked_add(4096)?).step_by(16).find_map(follows)
    }
}
