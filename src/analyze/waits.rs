//! Why a thread sleeps, by the names on its stack. This is the one place that tells whether it is idle.

use crate::layouts::waits::{self, LOCK_CRATES, LockAddress, LockKind, Meaning};
use crate::layouts::{Path, musl, path, stdlib, tokio};
use crate::model::Symbol;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    /// The lock's own functions are the innermost `depth` of the stack.
    Lock { kind: LockKind, depth: usize },
    /// For work or an event. If it is a `runtime` that waits, it has nothing to run on this thread.
    Idle { runtime: Option<&'static str> },
    /// The thread waits in a function that is not known to be a lock or an idle wait.
    Unknown,
    /// The thread waits in a function that has no name.
    Unnamed,
}

impl Wait {
    /// `stack` has the innermost function first.
    pub(super) fn of<'a>(stack: impl Iterator<Item = &'a Symbol>) -> Self {
        let stack = Vec::from_iter(stack.map(Call::of));
        for (at, call) in stack.iter().enumerate().rev() {
            if let Some(Meaning::Lock(mut kind)) = call.meaning {
                let is_in_musl =
                    || stack[..at].iter().any(|inner| musl::is_its_sleep(inner.symbol, &inner.path));
                if kind.address == LockAddress::PthreadRwLock && is_in_musl() {
                    kind.address = musl::RW_LOCK;
                }
                return Wait::Lock { kind, depth: at + 1 };
            }
        }
        // What lies outside the function that chose to sleep says nothing: a worker runs any task.
        let mut is_parked = false;
        for (at, call) in stack.iter().enumerate() {
            match call.meaning {
                Some(Meaning::Once(kind)) => return Wait::Lock { kind, depth: at + 1 },
                Some(Meaning::Idle | Meaning::Channel) => return idle(&stack[at..]),
                Some(Meaning::Park) => is_parked = true,
                Some(_) => {}
                None if call.is_in_c() => {}
                None if is_parked => return idle(&stack[at..]),
                None if call.symbol.unnamed_module().is_some() => return Wait::Unnamed,
                None => return Wait::Unknown,
            }
        }
        if is_parked { idle(&[]) } else { Wait::Unknown }
    }
}

/// `outer` are the functions from the idle one outwards.
fn idle(outer: &[Call<'_>]) -> Wait {
    let only_serves = |call: &Call<'_>| {
        call.meaning.is_some()
            || call.is_in_c()
            || stdlib::ANY.has(&call.path)
            || path::is_in(call.symbol, LOCK_CRATES)
    };
    let waiter = outer.iter().find(|call| waits::runtime_of(&call.path).is_some() || !only_serves(call));
    let is_free = !outer.iter().any(|call| tokio::BLOCKING_CALL.has(&call.path));
    Wait::Idle { runtime: waiter.and_then(|call| waits::runtime_of(&call.path)).filter(|_| is_free) }
}

struct Call<'a> {
    symbol: &'a Symbol,
    path: Path<'a>,
    meaning: Option<Meaning>,
}

impl<'a> Call<'a> {
    fn of(symbol: &'a Symbol) -> Self {
        let path = Path::of_symbol(symbol);
        Self { symbol, meaning: waits::meaning_of(&path), path }
    }

    /// Whether it is a function of C, which as a rule only makes the system call for its caller.
    fn is_in_c(&self) -> bool {
        self.symbol.unnamed_module().map_or(self.path.segments.len() < 2, waits::is_c_library)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The functions have `;` between them, the innermost first.
    fn wait(stack: &str) -> Result<&'static str, Wait> {
        match Wait::of(Vec::from_iter(stack.split(';').map(Symbol::bare)).iter()) {
            Wait::Lock { kind, .. } => Ok(kind.name.name()),
            other => Err(other),
        }
    }

    #[test]
    fn a_wait_is_judged_by_the_function_that_chose_to_sleep() {
        let once = "<std::sys::sync::once::futex::Once>::call";
        let (idle, moved) = (Wait::Idle { runtime: None }, "std::sys::sync::futex::unix::futex_wait");
        for (stack, expected) in [
            (&*format!("syscall;{moved};{once};app::config"), Ok("std::sync::Once")),
            (
                &format!("syscall;{moved};<std::sys::sync::condvar::futex::Condvar>::wait;app::next"),
                Err(idle),
            ),
            ("syscall;<parking_lot::raw_condvar::RawCondvar>::wait_until_internal;app::next", Err(idle)),
            ("syscall;<parking_lot::once::Once>::wait_slow;app::config", Ok("parking_lot::Once")),
            ("syscall;app::spin::<std::sync::mpsc::Receiver<u8>>", Err(Wait::Unknown)),
            ("syscall;<std::sys::sync::mutex::futex::Mutex>::lock_contended", Ok("std::sync::Mutex")),
            ("libc.so.6+0x10;__GI___pthread_mutex_lock;app+0x10", Ok("pthread_mutex")),
            ("libc.so.6+0x10;pthread_cond_wait;app+0x10", Err(idle)),
            ("syscall;libplugin.so+0x10;PyObject_Call", Err(Wait::Unnamed)),
            ("libc.so.6+0x10;sem_wait;main;libc.so.6+0x20;_start", Err(Wait::Unknown)),
            ("syscall;app::lock_slow;tokio::runtime::blocking::pool::Inner::run", Err(Wait::Unknown)),
            (
                "syscall;tokio::runtime::blocking::pool::Inner::run",
                Err(Wait::Idle { runtime: Some("tokio") }),
            ),
            (&format!("syscall;{once};app::config"), Ok("std::sync::Once")),
            (&format!("syscall;app::load;{once};app::config"), Err(Wait::Unknown)),
            (&format!("syscall;std::thread::functions::park;app::load;{once}"), Err(idle)),
        ] {
            assert_eq!(wait(stack), expected, "{stack}");
        }
    }
}
