//! Our own threads: named, deaf to the host's signals, and known to the samplers.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::fork::PerProcess;
use super::signal;
use super::sync::{Lock, Watched};

/// Only address space: deep state and deep stacks are walked by recursion.
const STACK_BYTES: usize = 8 << 20;

/// A thread's id, as the kernel knows it.
pub(crate) type Tid = i32;

static OURS: PerProcess<Lock<HashSet<Tid>>> = PerProcess::new();

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// One of our threads. Dropping the handle lets the thread run on.
pub(crate) struct Worker<T> {
    handle: JoinHandle<()>,
    result: Arc<Watched<Option<thread::Result<T>>>>,
}

/// Starts the thread `sigdump-<job>`. Linux shows 7 bytes of `job`.
pub(crate) fn spawn<T: Send + 'static>(
    job: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Worker<T>> {
    let result = Arc::new(Watched::new(None));
    let report = Arc::clone(&result);
    let builder = thread::Builder::new().name(format!("sigdump-{job}")).stack_size(STACK_BYTES);
    // The thread inherits the mask, so it never takes a signal that the host waits for with
    // `sigwait` or `signalfd`, and `SIGPIPE` and `SIGXFSZ` become plain errors on it.
    let handle = signal::with_all_blocked(&[libc::SIGURG, libc::SIGPROF], || {
        builder.spawn(move || {
            IS_OURS.set(true);
            let tid = current_id();
            OURS.get().lock().extend(tid);
            let outcome = catch_unwind(AssertUnwindSafe(work));
            report.update(|slot| *slot = Some(outcome));
            if let Some(tid) = tid {
                OURS.get().lock().remove(&tid);
            }
        })
    })?;
    Ok(Worker { handle, result })
}

impl<T> Worker<T> {
    /// The thread's result, unless it panicked or is still running at `deadline`.
    pub(crate) fn join(self, deadline: Option<Instant>) -> Option<T> {
        let outcome = self.result.wait(deadline, Option::is_some).take()?;
        self.handle.join().ok()?;
        outcome.ok()
    }
}

/// Whether we started the calling thread. Safe in an allocator hook.
pub(crate) fn current_is_ours() -> bool {
    IS_OURS.get()
}

pub(crate) fn is_ours(tid: Tid) -> bool {
    OURS.get().lock().contains(&tid)
}

/// The calling thread's id, where the platform has one. Safe in a signal handler.
pub(crate) fn current_id() -> Option<Tid> {
    #[cfg(native)]
    // SAFETY: takes no arguments and cannot fail.
    return Some(unsafe { libc::syscall(libc::SYS_gettid) } as Tid);
    #[cfg(not(native))]
    None
}
