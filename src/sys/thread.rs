//! Our own threads: named, deaf to the host's signals, and known to the samplers.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::descriptors::Table;
use super::fork::{self, PerProcess};
use super::sync::{Latch, Lock, Watched};
use super::{process, resident, signal};

/// The name of each of our threads begins so.
pub(crate) const NAME_PREFIX: &str = "sigdump-";

/// For the host's own code, which may recurse deeply. Only what is touched takes memory.
const DEEP_STACK_BYTES: usize = 8 << 20;
/// glibc reserves 64 MiB of address space for a new thread's arena. As much must be left to the host.
const SPARE_FOR_A_NEW_ARENA: u64 = 128 << 20;
/// The spare address space that a thread needs if it can take over the arena of a thread that has ended.
const SPARE_FOR_A_THREAD: u64 = 32 << 20;

/// Stacks are small because `mlockall` makes all of a stack resident, and glibc keeps it afterwards.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    Small,
    Usual,
}

impl Stack {
    fn bytes(self) -> usize {
        let optimised = match self {
            _ if !cfg!(native) => return DEEP_STACK_BYTES,
            Self::Small => 128 << 10,
            Self::Usual => 512 << 10,
        };
        if cfg!(debug_assertions) { 4 * optimised } else { optimised }
    }
}

/// A thread's id, as the kernel knows it.
pub(crate) type Tid = i32;

/// A thread that has done its work is gone within this time, and its id is not yet reused.
const LINGERING: Duration = Duration::from_millis(500);

/// Runs first on each of our threads.
pub(crate) static AT_START: OnceLock<fn()> = OnceLock::new();

static OURS: PerProcess<Lock<Ours>> = PerProcess::new();

#[derive(Default)]
struct Ours {
    /// Our threads' names, as the kernel keeps them.
    names: HashSet<Vec<u8>>,
    working: HashSet<Tid>,
    leaving: Vec<(Tid, Instant)>,
    /// The CPU time of our threads that have done their work.
    spent: Duration,
    /// The most that have worked at once, since threads were first rationed.
    most: Option<usize>,
}

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
    static RUNS_HOST_CODE: Cell<bool> = const { Cell::new(false) };
    /// Dropped only after std has taken the thread down, which it does under a lock.
    static ENDING: Cell<Option<fork::Pause>> = const { Cell::new(None) };
}

/// Boxed, so that the code which starts a thread is compiled once and not for each closure.
type BoxedWork = Box<dyn FnOnce() + Send>;

/// Work on one of our threads. Dropping the handle lets it run on.
pub(crate) struct Worker<T> {
    handle: Option<JoinHandle<()>>,
    result: Arc<Watched<Option<thread::Result<T>>>>,
}

/// Starts the thread `sigdump-<job>`, on which no code of the host's may run: it has the private
/// [descriptors](super::descriptors). Linux shows 7 bytes of `job`.
pub(crate) fn spawn<T: Send + 'static>(
    job: &'static str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Worker<T>> {
    Worker::started(work, |work| launch_with_table(true, job, work))
}

/// Like [`spawn`], with the host's descriptors.
pub(crate) fn spawn_beside_host<T: Send + 'static>(
    job: &'static str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Worker<T>> {
    Worker::started(work, |work| launch_with_table(false, job, work))
}

fn launch_with_table(
    private: bool,
    job: &'static str,
    work: BoxedWork,
) -> io::Result<Option<JoinHandle<()>>> {
    let spare = process::spare_address_space();
    resident::start_thread(private, move || launch(job, Stack::Usual, spare, work))
}

/// While `on`, no thread is started that could take the last of the host's address space.
pub(crate) fn ration(on: bool) {
    let mut ours = OURS.get().lock();
    ours.most = on.then_some(ours.working.len());
}

/// The new thread has the caller's descriptors, and is never refused for lack of address space.
pub(super) fn start(job: &str, stack: Stack, work: impl FnOnce() + Send + 'static) -> io::Result<Worker<()>> {
    Worker::started(work, |work| launch(job, stack, None, work))
}

/// The new thread has the caller's descriptors. `spare` is the address space, where it is limited.
fn launch(
    job: &str,
    stack: Stack,
    spare: Option<u64>,
    work: BoxedWork,
) -> io::Result<Option<JoinHandle<()>>> {
    let (name, table) = (format!("{NAME_PREFIX}{job}"), Table::current());
    let (starting, begun) = (fork::Pause::new(), Arc::new(Latch::default()));
    // Held until the thread is listed, so that no sampler takes it for the host's.
    let mut ours = OURS.get().lock();
    let needed = ours
        .most
        .map_or(0, |most| if ours.working.len() < most { SPARE_FOR_A_THREAD } else { SPARE_FOR_A_NEW_ARENA });
    if spare.is_some_and(|spare| spare < needed) {
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, "address space is short; raise ulimit -v"));
    }
    ours.names.insert(name.bytes().take(15).collect());
    let begins = Arc::clone(&begun);
    #[cfg(native)]
    let birth = super::halt::own_threads::Birth::begin();
    let run = move || {
        IS_OURS.set(true);
        #[cfg(native)]
        birth.complete();
        AT_START.get().inspect(|prepare| prepare());
        table.inherit();
        drop(starting);
        begins.set();
        work();
    };
    // The thread inherits the mask, so it never takes a signal that the host waits for with
    // `sigwait` or `signalfd`, and `SIGPIPE` and `SIGXFSZ` become plain errors on it.
    let handle = signal::with_all_blocked(&[libc::SIGURG, libc::SIGPROF], || {
        #[cfg(native)]
        if super::native::bare_thread::is_needed() {
            ours.working.extend(super::native::bare_thread::start(&name, stack.bytes(), Box::new(run))?);
            return Ok(None);
        }
        thread::Builder::new().name(name).stack_size(stack.bytes()).spawn(run).map(Some)
    })?;
    #[cfg(native)]
    ours.working.extend(handle.as_ref().and_then(super::native::task::id_of));
    ours.most = ours.most.map(|most| most.max(ours.working.len()));
    drop(ours);
    if spare.is_some() {
        // Only then has it taken its arena, which the next thread must know.
        begun.wait(Instant::now() + Duration::from_secs(1));
    }
    Ok(handle)
}

/// Runs `work` on a stack as large as a main thread's, which goes back to the kernel afterwards.
pub(crate) fn on_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(native)]
    if let Ok(mut stack) = super::native::memory::Pages::new(DEEP_STACK_BYTES) {
        let outcome = stack.run_on(|| catch_unwind(AssertUnwindSafe(work)));
        return outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
    work()
}

fn leave() {
    #[cfg(native)]
    super::halt::own_threads::leave();
    let mut ours = OURS.get().lock();
    let now = Instant::now();
    ours.leaving.retain(|(_, since)| now - *since < LINGERING);
    if let Some(tid) = current_id().filter(|tid| ours.working.remove(tid)) {
        ours.leaving.push((tid, now));
        ours.spent += super::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default();
    }
}

impl<T: Send + 'static> Worker<T> {
    /// `launch` starts a thread for the work. It returns no handle for a thread that std does not know.
    fn started(
        work: impl FnOnce() -> T + Send + 'static,
        launch: impl FnOnce(BoxedWork) -> io::Result<Option<JoinHandle<()>>>,
    ) -> io::Result<Self> {
        let (work, worker) = Self::detached(|| {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            #[cfg(native)]
            super::native::leftovers::give_back();
            leave();
            ENDING.set(Some(fork::Pause::new()));
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Ok(Self { handle: launch(Box::new(work))?, ..worker })
    }
}

impl<T> Worker<T> {
    /// A job for any thread to run, and the handle to its result.
    pub(super) fn detached(work: impl FnOnce() -> T) -> (impl FnOnce(), Self) {
        let result = Arc::new(Watched::new(None));
        let report = Arc::clone(&result);
        let job = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            report.update(|slot| *slot = Some(outcome));
        };
        (job, Self { handle: None, result })
    }

    pub(crate) fn is_done_by(&self, deadline: Instant) -> bool {
        self.result.wait(Some(deadline), Option::is_some).is_some()
    }

    /// The result, unless the work panicked or is still running at `deadline`.
    pub(crate) fn join(self, deadline: Option<Instant>) -> Option<T> {
        let outcome = self.result.wait(deadline, Option::is_some).take()?;
        self.handle.map(JoinHandle::join).transpose().ok()?;
        outcome.ok()
    }
}

/// Whether we started the calling thread.
pub(crate) fn current_is_ours() -> bool {
    IS_OURS.get()
}

/// Calls code of the host's, such as its panic hook or a provider. What that allocates is the host's, and heap
/// profiles know it by this function on the stack.
#[inline(never)]
pub(crate) fn run_host_code<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            RUNS_HOST_CODE.set(self.0);
        }
    }
    let _restore = Restore(RUNS_HOST_CODE.replace(true));
    call()
}

/// Whether the calling thread is ours, and is not running code of the host's. Safe in an allocator hook.
pub(crate) fn does_our_work() -> bool {
    IS_OURS.get() && !RUNS_HOST_CODE.get()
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
