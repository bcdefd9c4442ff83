//! The threads that exist from `start` to `shutdown`, so that a dump needs nothing new.
//!
//! - The *worker* does the dumps. glibc keeps freed memory in the arena of the thread that took it,
//!   so with one thread for the large allocations, each dump reuses what the last one freed. While
//!   the worker is busy, other threads are started; if none can be, jobs wait for it.
//! - The *reader* does the readings of the program's files, which take the most memory, and for which the
//!   worker waits only so long. It starts with the first, and stays: a thread for each would, in a host
//!   with more threads than arenas, leave a reading's worth in every arena.
//! - A new thread has the [descriptors](super::descriptors) of the thread that starts it. So each
//!   of the two tables has a thread that starts threads for the other side, and never blocks. The
//!   private one is the *signal thread*, which also answers the [doorbell](super::doorbell).

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::descriptors::Table;
use super::fork::PerProcess;
#[cfg(native)]
use super::native::leftovers;
use super::sync::{Lock, Watched};
use super::thread::{self, Stack, Worker};
use super::{doorbell, signal};

static RESIDENTS: PerProcess<Lock<Option<Arc<Residents>>>> = PerProcess::new();

/// The starter that has the host's descriptors. It is the only thread of ours that takes the host's signals.
static SIGNAL_TAKER: AtomicI32 = AtomicI32::new(0);

/// How long work that takes much memory waits for the worker. One that is busy for longer may be stuck.
pub(crate) const LARGE_WORK_TIMEOUT: Duration = Duration::from_millis(500);

/// Each holds on to what it is to name, even after its caller has given up.
#[cfg(native)]
const MAX_QUEUED_READINGS: usize = 8;

/// A thread that has had no job for this long gives back the memory that it has freed.
#[cfg(native)]
const IDLE: Duration = Duration::from_millis(20);

/// A reader that has nothing to read ends within this time, even on a busy machine.
const IDLE_READER_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static IS_WORKER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;
type Listener = Box<dyn FnMut() + Send>;

#[derive(Default)]
struct Residents {
    worker: Mailbox,
    reader: Mailbox,
    reader_thread: Lock<Option<Worker<()>>>,
    itimer: Mailbox,
    #[cfg(feature = "itimer")]
    has_itimer: Lock<bool>,
    private_starter: Mailbox,
    host_starter: Mailbox,
    listener: Lock<Option<Listener>>,
    is_private: std::sync::OnceLock<bool>,
    threads: Lock<Vec<Worker<()>>>,
}

/// A job that was posted is always run, even if the mailbox is closed before its turn.
#[derive(Default)]
struct Mailbox(Watched<Jobs>);

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<Job<'static>>,
    busy: bool,
    closed: bool,
}

impl Jobs {
    fn is_idle(&self) -> bool {
        !self.busy && self.waiting.is_empty()
    }
}

impl Mailbox {
    /// Hands the job back if the mailbox is closed, or is not `ready` for it.
    fn post(&self, job: Job<'static>, ready: fn(&Jobs) -> bool) -> Result<(), Job<'static>> {
        self.post_at(job, |jobs| ready(jobs).then_some(jobs.waiting.len()))
    }

    /// As [`post`](Self::post). `place` gives the job's index in the queue, or `None` to refuse it.
    fn post_at(&self, job: Job<'static>, place: impl Fn(&Jobs) -> Option<usize>) -> Result<(), Job<'static>> {
        self.0.update(|jobs| {
            let Some(place) = place(jobs).filter(|_| !jobs.closed) else { return Err(job) };
            jobs.waiting.insert(place, job);
            Ok(())
        })
    }

    /// Runs the jobs that wait. Returns whether more can come.
    fn run_waiting(&self) -> bool {
        loop {
            let next = self.0.update(|jobs| {
                let job = jobs.waiting.pop_front();
                jobs.busy = job.is_some();
                job.ok_or(!jobs.closed)
            });
            match next {
                Ok(job) => job(),
                Err(is_open) => return is_open,
            }
        }
    }

    fn serve(&self) {
        while self.run_waiting() {
            let is_called = |jobs: &Jobs| !jobs.waiting.is_empty() || jobs.closed;
            #[cfg(native)]
            if leftovers::are_likely() && !is_called(&self.0.wait(Some(Instant::now() + IDLE), is_called)) {
                leftovers::give_back();
            }
            drop(self.0.wait(None, is_called));
        }
    }
}

fn residents() -> Option<Arc<Residents>> {
    RESIDENTS.get().lock().clone()
}

/// After a failure, [`stop`] ends what was started.
pub(crate) fn start() -> io::Result<()> {
    doorbell::prepare()?;
    let residents = Arc::new(Residents::default());
    let start = |residents: &Arc<Residents>, name, stack, serve: fn(&Arc<Residents>)| {
        let own = Arc::clone(residents);
        thread::start(name, stack, move || serve(&own)).map(|thread| residents.threads.lock().push(thread))
    };
    let started = start(&residents, "spawn", Stack::Small, |residents| {
        SIGNAL_TAKER.store(thread::current_id().unwrap_or(0), SeqCst);
        signal::unblock([libc::SIGURG]);
        residents.host_starter.serve();
    })
    .and_then(|()| start(&residents, "signal", Stack::Small, answer_doorbell))
    .and_then(|()| {
        let own = Arc::clone(&residents);
        let worker = residents.on_starter(true, move || {
            start(&own, "work", Stack::Usual, |residents| {
                IS_WORKER.set(true);
                residents.worker.serve();
            })
        });
        worker?
    });
    *RESIDENTS.get().lock() = Some(residents);
    started
}

fn answer_doorbell(residents: &Arc<Residents>) {
    // The `pprof` crate's handler uses descriptors. All private threads inherit this.
    signal::block([libc::SIGPROF]);
    residents.is_private.get_or_init(|| Table::make_private() != Table::HOSTS);
    while residents.private_starter.run_waiting() {
        doorbell::wait();
        residents
            .listener
            .lock()
            .iter_mut()
            .for_each(|listener| drop(catch_unwind(AssertUnwindSafe(listener))));
    }
    // The next dumper's thread may be listening already, and must not lose a ring to this one.
    doorbell::ring();
}

/// Ends the threads once they have done their jobs, waiting until `deadline` at most.
pub(crate) fn stop(deadline: Instant) {
    let Some(residents) = RESIDENTS.get().lock().take() else { return };
    for mailbox in [
        &residents.worker,
        &residents.reader,
        &residents.itimer,
        &residents.private_starter,
        &residents.host_starter,
    ] {
        mailbox.0.update(|jobs| jobs.closed = true);
    }
    doorbell::ring();
    let threads = std::mem::take(&mut *residents.threads.lock());
    threads.into_iter().for_each(|thread| _ = thread.join(Some(deadline)));
    // The dumps have ended, so nobody waits for a reading that still runs. The reader ends when that does.
    let reader = residents.reader_thread.lock().take();
    reader.and_then(|reader| reader.join(Some(deadline.min(Instant::now() + IDLE_READER_TIMEOUT))));
}

/// Has the signal thread call `listener` now, and after each ring of the doorbell. It must not block.
pub(crate) fn listen(listener: Option<Listener>) {
    residents().inspect(|residents| *residents.listener.lock() = listener);
    doorbell::ring();
}

/// Has one of our threads take `signals`, so that they arrive even if all of the host's block them.
pub(crate) fn take_signals(signals: Vec<libc::c_int>) {
    // The host's handlers for them run there too, and may write to its descriptors.
    residents().map(|residents| residents.on_starter(false, || signal::unblock(signals)));
}

/// If the calling thread is one of ours that may lack the host's descriptors, sends `signal` on to
/// the one that has them. Returns whether it did. Safe in a signal handler; changes `errno`.
#[cfg(native)]
pub(crate) fn hand_signal_over(signal: libc::c_int) -> bool {
    // Our threads are recognised by their name, because in a shared library the first use of a thread-local can
    // allocate.
    let taker = SIGNAL_TAKER.load(SeqCst);
    let is_first = thread::current_id() == Some(std::process::id() as i32);
    let is_other = super::native::task::own_name().starts_with(thread::NAME_PREFIX.as_bytes())
        && !is_first
        && thread::current_id() != Some(taker);
    if is_other {
        // SAFETY: touches no memory, and reaches only a thread of this process.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), taker, signal) };
    }
    is_other
}

/// Whether the calling thread is the one that answers the doorbell. Safe in a signal handler.
#[cfg(native)]
pub(crate) fn is_signal_thread() -> bool {
    super::native::task::own_name().starts_with(b"sigdump-signal\0")
}

pub(super) fn has_private_table() -> bool {
    residents().is_some_and(|residents| residents.is_private.get() == Some(&true))
}

/// Runs `start`, which starts a thread, with the private table or else with the host's.
pub(super) fn start_thread<T: Send + 'static>(
    private: bool,
    start: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let is_private = Table::current() != Table::HOSTS;
    if is_private == private || private && !has_private_table() {
        return start();
    }
    residents().ok_or_else(shut_down)?.on_starter(private, start)?
}

fn shut_down() -> io::Error {
    io::Error::other("sigdump was shut down")
}

impl Residents {
    /// Starts the reader, unless it runs. Returns whether it does.
    #[cfg(native)]
    fn start_reader(self: &Arc<Self>) -> bool {
        let mut reader = self.reader_thread.lock();
        if reader.is_none() {
            let own = Arc::clone(self);
            *reader = thread::spawn("read", move || own.reader.serve()).ok();
        }
        reader.is_some()
    }

    fn on_starter<T: Send + 'static>(
        &self,
        private: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        let starter = if private { &self.private_starter } else { &self.host_starter };
        starter.post(Box::new(move || drop(answer.send(work()))), |_| true).map_err(|_| shut_down())?;
        if private {
            doorbell::ring();
        }
        answered.recv().map_err(|_| shut_down())
    }
}

/// Has a new thread run the job. Hands it back if there is none to be had.
fn on_new_thread(job: Job<'static>, private: bool) -> Result<(), Job<'static>> {
    let job = Arc::new(Lock::new(Some(job)));
    let shared = Arc::clone(&job);
    let work = move || {
        let job = shared.lock().take();
        job.into_iter().for_each(|job| job());
    };
    let started = if private { thread::spawn("work", work) } else { thread::spawn_beside_host("work", work) };
    started.err().and_then(|_| job.lock().take()).map_or(Ok(()), Err)
}

/// Gives the job to the worker if it is free within `timeout`, else to a new thread, else, if it
/// `may_queue`, to the worker when that is free. Otherwise it is run here.
fn post(job: Job<'static>, timeout: Duration, may_queue: bool) {
    let residents = residents().filter(|_| !IS_WORKER.get());
    let (worker, deadline) =
        (residents.as_ref().map(|residents| &residents.worker), Instant::now() + timeout);
    let mut job = job;
    while let Some(worker) = worker {
        let Err(refused) = worker.post(job, Jobs::is_idle) else { return };
        job = refused;
        let jobs = worker.0.wait(Some(deadline), |jobs| jobs.is_idle() || jobs.closed);
        if !jobs.is_idle() || jobs.closed {
            break;
        }
    }
    on_new_thread(job, true)
        .or_else(|job| match worker.filter(|_| may_queue) {
            Some(worker) => worker.post(job, |_| true),
            None => Err(job),
        })
        .unwrap_or_else(|job| job());
}

/// Has `work` done on the worker, or beside it if it is busy.
pub(crate) fn spawn_on_worker_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Worker<T> {
    let (job, worker) = Worker::detached(work);
    post(Box::new(job), Duration::ZERO, true);
    worker
}

/// Has `work` done on the reader. If that cannot start, or has a long queue as it is stuck, as [`spawn_on_worker_thread`] does.
/// Urgent work goes before what waits.
#[cfg(native)]
pub(crate) fn spawn_on_reader_thread<T: Send + 'static>(
    is_urgent: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Worker<T> {
    let place = |jobs: &Jobs| {
        if is_urgent {
            Some(0)
        } else {
            Some(jobs.waiting.len()).filter(|queued| *queued < MAX_QUEUED_READINGS)
        }
    };
    let (job, worker) = Worker::detached(work);
    let job: Job<'static> = Box::new(job);
    match residents().filter(Residents::start_reader) {
        Some(residents) => residents.reader.post_at(job, place),
        None => Err(job),
    }
    .unwrap_or_else(|job| post(job, Duration::ZERO, true));
    worker
}

/// Like [`spawn_on_worker_thread`], but waits for the result, and up to `timeout` for the worker to be free.
pub(crate) fn on_worker_thread<R: Send>(timeout: Duration, work: impl FnOnce() -> R + Send) -> R {
    // The worker may be waiting for the caller, so only a thread that cannot do the job queues it.
    let may_queue = Table::current() == Table::HOSTS && has_private_table();
    if IS_WORKER.get() { work() } else { wait_for(work, |job| post(job, timeout, may_queue)) }
}

/// Runs `work` with the host's table, or here if no thread has that any more.
pub(super) fn on_host_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    wait_for(work, |job| {
        on_new_thread(job, false)
            .or_else(|job| match residents() {
                Some(residents) => residents.host_starter.post(job, |_| true),
                None => Err(job),
            })
            .unwrap_or_else(|job| job());
    })
}

/// Runs `work` with the host's table, on a thread that starts with the first call and stays. So the large
/// tables of the `pprof` crate are always made and freed in one arena, whose pages that thread gives back.
#[cfg(feature = "itimer")]
pub(super) fn on_itimer_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let is_started = |residents: &Arc<Residents>| {
        let (mut has_itimer, own) = (residents.has_itimer.lock(), Arc::clone(residents));
        *has_itimer = *has_itimer
            || thread::spawn_beside_host("itimer", move || own.itimer.serve())
                .map(|thread| residents.threads.lock().push(thread))
                .is_ok();
        *has_itimer
    };
    match residents().filter(is_started) {
        Some(residents) => {
            wait_for(work, |job| residents.itimer.post(job, |_| true).unwrap_or_else(|job| job()))
        }
        None => on_host_thread(work),
    }
}

/// `deliver` must see to it that the job is run.
fn wait_for<R: Send>(work: impl FnOnce() -> R + Send, deliver: impl FnOnce(Job<'static>)) -> R {
    /// Waits also if `deliver` panics, so that the job never outlives what it borrows.
    struct Finished(mpsc::Receiver<()>);
    impl Drop for Finished {
        fn drop(&mut self) {
            let _ = self.0.recv();
        }
    }
    let mut outcome = None;
    let (running, finished) = mpsc::channel();
    let finished = Finished(finished);
    // A tuple's fields are dropped in order, so `running` goes last even if the job is never run.
    let parts = (work, &mut outcome, running);
    let job: Job<'_> = Box::new(move || {
        let parts = parts;
        *parts.1 = Some(catch_unwind(AssertUnwindSafe(parts.0)));
    });
    // SAFETY: only the lifetime changes. The job lets go of `running` after its last use of what it
    // borrows, and `finished` holds this frame until then.
    deliver(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    drop(finished);
    outcome.unwrap_or_else(|| Err(Box::new("a job was lost"))).unwrap_or_else(|panic| resume_unwind(panic))
}
