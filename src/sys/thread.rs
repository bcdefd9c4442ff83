//! Our own threads: named, deaf to the host's signals, and known to the samplers.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::fork::PerProcess;
use super::signal;
use super::sync::{Lock, Watched};

/// Only address space: deep state and deep stacks are walked by recursion.
const STACK_BYTES: usize = 8 << 20;

/// A thread's id, as the kernel knows it.
pub(crate) type Tid = i32;

/// A thread that has done its work is gone within this time, and its id is not yet reused.
const LINGERING: Duration = Duration::from_millis(500);

static OURS: PerProcess<Lock<Ours>> = PerProcess::new();

#[derive(Default)]
struct Ours {
    /// As the kernel keeps them.
    names: HashSet<Vec<u8>>,
    working: HashSet<Tid>,
    leaving: Vec<(Tid, Instant)>,
    /// The CPU time of those that have done their work.
    spent: Duration,
}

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
    let name = format!("sigdump-{job}");
    OURS.get().lock().names.insert(name.bytes().take(15).collect());
    let builder = thread::Builder::new().name(name).stack_size(STACK_BYTES);
    // Held until the thread is listed, so that no sampler takes it for the host's.
    #[cfg(native)]
    let mut ours = OURS.get().lock();
    // The thread inherits the mask, so it never takes a signal that the host waits for with
    // `sigwait` or `signalfd`, and `SIGPIPE` and `SIGXFSZ` become plain errors on it.
    let handle = signal::with_all_blocked(&[libc::SIGURG, libc::SIGPROF], || {
        builder.spawn(move || {
            IS_OURS.set(true);
            let outcome = catch_unwind(AssertUnwindSafe(work));
            give_memory_back();
            leave();
            report.update(|slot| *slot = Some(outcome));
        })
    })?;
    #[cfg(native)]
    ours.working.extend(super::native::task::id_of(&handle));
    Ok(Worker { handle, result })
}

/// Hands what the calling thread has freed back to the kernel. Each of our threads does so as it ends.
pub(crate) fn give_memory_back() {
    #[cfg(native)]
    super::native::arena::give_back();
}

fn leave() {
    let mut ours = OURS.get().lock();
    let now = Instant::now();
    ours.leaving.retain(|(_, since)| now - *since < LINGERING);
    if let Some(tid) = current_id().filter(|tid| ours.working.remove(tid)) {
        ours.leaving.push((tid, now));
        ours.spent += super::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    }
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
    let ours = OURS.get().lock();
    ours.working.contains(&tid)
        || ours.leaving.iter().any(|(left, since)| *left == tid && since.elapsed() < LINGERING)
}

/// Whether one of our threads has had this name.
pub(crate) fn is_our_name(name: &[u8]) -> bool {
    OURS.get().lock().names.contains(name)
}

/// The CPU time that all our threads have ever used.
#[cfg(native)]
pub(crate) fn own_cpu_time() -> Duration {
    let ours = OURS.get().lock();
    ours.spent + ours.working.iter().filter_map(|tid| super::native::task::cpu_time(*tid)).sum::<Duration>()
}

/// The calling thread's id, where the platform has one. Safe in a signal handler.
pub(crate) fn current_id() -> Option<Tid> {
    #[cfg(native)]
    // SAFETY: takes no arguments and cannot fail.
    return Some(unsafe { libc::syscall(libc::SYS_gettid) } as Tid);
    #[cfg(not(native))]
    None
}
