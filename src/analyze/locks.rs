//! Telling a wait for a lock from an idle wait, by the names on the stack.

use crate::model::Symbol;

/// A kind of lock, and how its slow path is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LockKind {
    pub(crate) name: &'static str,
    /// Part of the function's path.
    home: &'static str,
    /// How the function's name can end.
    functions: &'static [&'static str],
}

const KINDS: [LockKind; 6] = [
    LockKind { name: "std::sync::Mutex", home: "std::sys::", functions: &["::lock_contended"] },
    LockKind {
        name: "std::sync::RwLock",
        home: "std::sys::",
        functions: &["::read_contended", "::write_contended"],
    },
    LockKind { name: "parking_lot::Mutex", home: "parking_lot::raw_mutex::", functions: &["::lock_slow"] },
    LockKind {
        name: "parking_lot::RwLock",
        home: "parking_lot::raw_rwlock::",
        functions: &[
            "::lock_shared_slow",
            "::lock_exclusive_slow",
            "::lock_upgradable_slow",
            "::upgrade_slow",
            "::wait_for_readers",
        ],
    },
    LockKind {
        name: "pthread_mutex",
        home: "pthread_mutex_",
        functions: &["_lock", "_lock_full", "_timedlock", "_clocklock", "lock64"],
    },
    LockKind { name: "pthread_rwlock", home: "pthread_rwlock_", functions: &["rdlock", "wrlock", "lock64"] },
];

/// The kind of lock in whose slow path `symbol` lies, if any.
pub(crate) fn slow_path(symbol: &Symbol) -> Option<LockKind> {
    let name = &symbol.function;
    KINDS.into_iter().find(|kind| {
        name.trim_start_matches(['<', '_'])
            .trim_start_matches("GI_")
            .trim_start_matches('_')
            .starts_with(kind.home)
            && kind.functions.iter().any(|ending| name.ends_with(ending))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_paths_of_locks_count() {
        let kind = |name: &str| slow_path(&Symbol::bare(name)).map(|kind| kind.name);
        assert_eq!(kind("<std::sys::sync::mutex::futex::Mutex>::lock_contended"), Some("std::sync::Mutex"));
        assert_eq!(kind("parking_lot::raw_rwlock::RawRwLock::lock_shared_slow"), Some("parking_lot::RwLock"));
        assert_eq!(kind("__GI___pthread_mutex_lock"), Some("pthread_mutex"));
        assert_eq!(kind("pthread_rwlock_wrlock"), Some("pthread_rwlock"));
        for idle in [
            "pthread_cond_wait",
            "pthread_mutex_unlock",
            "parking_lot::condvar::Condvar::wait_until_internal",
            "app::lock_slow",
        ] {
            assert_eq!(kind(idle), None, "{idle}");
        }
    }
}
