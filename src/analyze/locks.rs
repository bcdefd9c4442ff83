//! Telling a wait for a lock from an idle wait, by the names on a stack that sleeps in `futex`.

use super::paths;
use crate::model::{Primitive, Symbol};

/// Why a thread sleeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    /// The lock's own functions are the innermost `depth` of the stack.
    Lock { kind: LockKind, depth: usize },
    /// For work or an event.
    Idle,
    /// In a function that is known as neither.
    Unknown,
    /// In a function without a name.
    Unnamed,
}

/// A kind of lock, and how its slow path is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LockKind {
    pub(super) name: Primitive,
    /// How the function's path begins.
    home: &'static str,
    /// How it can end.
    functions: &'static [&'static str],
    pub(super) address: LockAddress,
}

/// How a lock's address follows from the word that a thread sleeps on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LockAddress {
    /// The word is so many bytes into the lock.
    WordAt(u64),
    /// One of the two words from byte 8 on, in glibc's layout.
    InPthreadRwLock,
    /// The word is the thread's own, beside the key that `parking_lot_core` has parked it on.
    ParkedOn,
    /// As before, but some waiters park on the address plus one.
    ParkedOnOrAfter,
    Unknown,
}

const fn kind(
    name: Primitive,
    home: &'static str,
    functions: &'static [&'static str],
    address: LockAddress,
) -> LockKind {
    LockKind { name, home, functions, address }
}

const SLOW_RW_LOCK: &[&str] = &[
    "::lock_shared_slow",
    "::lock_exclusive_slow",
    "::lock_upgradable_slow",
    "::upgrade_slow",
    "::wait_for_readers",
];
const PTHREAD_MUTEX: &[&str] = &["_lock", "_lock_full", "_timedlock", "_clocklock", "lock64"];

const LOCKS: [LockKind; 8] = [
    kind(Primitive::StdMutex, "std::sys::", &["::lock_contended"], LockAddress::WordAt(0)),
    kind(Primitive::StdRwLock, "std::sys::", &["::read_contended"], LockAddress::WordAt(0)),
    kind(Primitive::StdRwLock, "std::sys::", &["::write_contended"], LockAddress::WordAt(4)),
    kind(Primitive::ParkingLotMutex, "parking_lot::raw_mutex::", &["::lock_slow"], LockAddress::ParkedOn),
    kind(
        Primitive::ParkingLotRwLock,
        "parking_lot::raw_rwlock::",
        SLOW_RW_LOCK,
        LockAddress::ParkedOnOrAfter,
    ),
    kind(Primitive::DashMap, "dashmap::lock::", SLOW_RW_LOCK, LockAddress::ParkedOnOrAfter),
    kind(Primitive::PthreadMutex, "pthread_mutex_", PTHREAD_MUTEX, LockAddress::WordAt(0)),
    kind(
        Primitive::PthreadRwLock,
        "pthread_rwlock_",
        &["rdlock", "wrlock", "lock64"],
        LockAddress::InPthreadRwLock,
    ),
];

/// These functions also run the initializer, so they count only where they sleep themselves.
/// `OnceLock` and `LazyLock` are made of a `Once`.
const ONCES: [LockKind; 3] = [
    kind(Primitive::StdOnce, "std::sys::sync::once::", &["::call", "::wait"], LockAddress::WordAt(0)),
    kind(Primitive::ParkingLotOnce, "parking_lot::once::", &["::call_once_slow"], LockAddress::Unknown),
    kind(Primitive::OnceCell, "once_cell::imp::", &["::initialize_or_wait", "::wait"], LockAddress::Unknown),
];

/// The crates whose functions lie between a lock's slow path and the code that asked for the lock.
pub(super) const CRATES: &[&str] = &["std", "core", "lock_api", "parking_lot", "dashmap", "once_cell"];

/// How the paths of functions begin that put a thread to sleep for whoever calls them.
const SLEEPS: [&str; 4] =
    ["std::sys::pal::unix::futex::", "std::sys::futex::", "parking_lot_core::", "rustix::"];
/// So do these, but whoever calls them is idle, unless known as a lock.
const PARKS: [&str; 4] = [
    "std::sys::sync::thread_parking::",
    "std::thread::park",
    "std::thread::functions::park",
    "std::thread::thread::Thread::park",
];
/// How the paths of idle waits begin. Link-time optimization may leave only the outer ones.
const IDLE: [&str; 24] = [
    "pthread_barrier_wait",
    "pthread_clockjoin",
    "pthread_cond_",
    "pthread_join",
    "pthread_timedjoin",
    "std::sys::sync::condvar::",
    "std::sys::thread::unix::Thread::join",
    "std::sync::barrier::",
    "std::sync::mpmc::",
    "std::sync::mpsc::",
    "std::sync::poison::condvar::",
    "std::thread::join_handle::",
    "std::thread::lifecycle::JoinInner",
    "std::thread::scoped::",
    "crossbeam_channel::",
    "parking::",
    "parking_lot::condvar::",
    "rayon_core::latch::",
    "rayon_core::sleep::",
    "tokio::loom::",
    "tokio::runtime::blocking::pool::",
    "tokio::runtime::park::",
    "tokio::runtime::scheduler::multi_thread::park::",
    "tokio::runtime::scheduler::multi_thread::worker::Context::park",
];

/// `stack` has the innermost function first.
pub(super) fn classify<'a>(stack: impl Iterator<Item = &'a Symbol>) -> Wait {
    let stack: Vec<(&Symbol, String)> =
        stack.map(|symbol| (symbol, paths::plain(&symbol.function))).collect();
    let lock_at = |kinds: &[LockKind], at: usize| {
        let path = &stack[at].1;
        let is_it = |kind: &&LockKind| {
            path.starts_with(kind.home) && kind.functions.iter().any(|ending| path.ends_with(ending))
        };
        kinds.iter().find(is_it).map(|kind| Wait::Lock { kind: *kind, depth: at + 1 })
    };
    if let Some(lock) = (0..stack.len()).rev().find_map(|at| lock_at(&LOCKS, at)) {
        return lock;
    }
    // What lies outside the function that chose to sleep says nothing: a worker runs any task.
    let is_inside = |(symbol, path): &(&Symbol, String)| match paths::unnamed_module(symbol) {
        Some(module) => ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|c| module.starts_with(c)),
        None => !path.contains("::") || begins_with(path, &SLEEPS) || begins_with(path, &PARKS),
    };
    let sleeper = stack.iter().position(|frame| !is_inside(frame));
    let inner = &stack[..sleeper.map_or(stack.len(), |at| at + 1)];
    if let Some(once) = sleeper.and_then(|at| lock_at(&ONCES, at)) {
        once
    } else if inner.iter().any(|(_, path)| begins_with(path, &IDLE) || begins_with(path, &PARKS)) {
        Wait::Idle
    } else if sleeper.is_some_and(|at| paths::unnamed_module(stack[at].0).is_some()) {
        Wait::Unnamed
    } else {
        Wait::Unknown
    }
}

fn begins_with(path: &str, beginnings: &[&str]) -> bool {
    beginnings.iter().any(|beginning| path.starts_with(beginning))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The functions have `;` between them, the innermost first.
    fn wait(stack: &str) -> Result<&'static str, Wait> {
        match classify(Vec::from_iter(stack.split(';').map(Symbol::bare)).iter()) {
            Wait::Lock { kind, .. } => Ok(kind.name.name()),
            other => Err(other),
        }
    }

    #[test]
    fn a_wait_is_judged_by_the_function_that_chose_to_sleep() {
        let once = "<std::sys::sync::once::futex::Once>::call";
        for (stack, expected) in [
            ("syscall;<std::sys::sync::mutex::futex::Mutex>::lock_contended", Ok("std::sync::Mutex")),
            ("libc.so.6+0x10;__GI___pthread_mutex_lock;app+0x10", Ok("pthread_mutex")),
            ("libc.so.6+0x10;pthread_cond_wait;app+0x10", Err(Wait::Idle)),
            ("syscall;libplugin.so+0x10;PyObject_Call", Err(Wait::Unnamed)),
            ("libc.so.6+0x10;sem_wait;main;libc.so.6+0x20;_start", Err(Wait::Unknown)),
            ("syscall;app::lock_slow;tokio::runtime::blocking::pool::Inner::run", Err(Wait::Unknown)),
            ("syscall;tokio::runtime::blocking::pool::Inner::run", Err(Wait::Idle)),
            (&format!("syscall;{once};app::config"), Ok("std::sync::Once")),
            (&format!("syscall;app::load;{once};app::config"), Err(Wait::Unknown)),
            (&format!("syscall;std::thread::functions::park;app::load;{once}"), Err(Wait::Idle)),
        ] {
            assert_eq!(wait(stack), expected, "{stack}");
        }
    }
}
