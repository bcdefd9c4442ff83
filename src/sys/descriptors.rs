//! A table of descriptors that only our threads have.
//!
//! The host may use up its descriptors, close all of them, or fork with them. None of that reaches
//! a thread that has a table of its own, so most of our threads share a *private* one. Two rules
//! follow, because one number means different files in the two tables:
//!
//! - No code of the host's runs on a private thread: no provider, logger, waker, destructor or
//!   signal handler; only its allocator.
//!   Threads for that come from [`spawn_beside_host`](super::thread::spawn_beside_host).
//! - A descriptor that may pass between the two kinds of thread is kept in a [`Held`].
//!
//! Before Linux 5.9, elsewhere, and while no dumper runs, every thread has the host's table.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::fork::CloseOnFork;
use super::resident;

/// Work with files is mostly brief, so it is worth a short wait to save starting a thread.
const TIMEOUT: Duration = Duration::from_millis(2);

/// One table of descriptors.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Table(u32);

thread_local! {
    static OF_THIS_THREAD: Cell<Table> = const { Cell::new(Table::HOSTS) };
}

impl Table {
    pub(super) const HOSTS: Self = Self(0);

    pub(super) fn current() -> Self {
        OF_THIS_THREAD.get()
    }

    /// For a new thread, which has the table of the thread that started it.
    pub(super) fn inherit(self) {
        OF_THIS_THREAD.set(self);
    }

    /// Gives the calling thread an empty table, where the kernel can. It must be a new thread of
    /// ours, which owns no descriptor.
    pub(super) fn make_private() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        // `rustix` lacks the call.
        #[cfg(native)]
        // SAFETY: the thread leaves the host's table before anything is closed, and owns nothing there.
        if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0 {
            // Takes the three streams' numbers, so that a stray message can land in no file of ours.
            // These copies refuse all reads and writes.
            let placeholder = || rustix::fs::open("/", rustix::fs::OFlags::PATH, rustix::fs::Mode::empty());
            std::mem::forget([placeholder(), placeholder(), placeholder()]);
            Self(MADE.fetch_add(1, Ordering::Relaxed) + 1).inherit();
        }
        Self::current()
    }

    /// Runs `work` on a thread that has this table, unless there is none any more.
    fn enter<R: Send>(self, work: impl FnOnce() -> R + Send) -> io::Result<R> {
        let checked = || (Self::current() == self).then(work);
        let done = match self {
            _ if Self::current() == self => checked(),
            Self::HOSTS => resident::on_host_thread(checked),
            _ => resident::on_worker_thread(TIMEOUT, checked),
        };
        done.ok_or_else(|| io::Error::other("sigdump was shut down"))
    }
}

/// Whether the calling thread has a private table.
pub(crate) fn is_private() -> bool {
    Table::current() != Table::HOSTS
}

/// Runs `work`, which opens files, on a thread that has the private table, and waits for it. That is the
/// calling thread if it has that table already, or if there is no such table.
pub(crate) fn on_private_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if is_private() || !resident::has_private_table() {
        work()
    } else {
        resident::on_worker_thread(TIMEOUT, work)
    }
}

/// Runs a call of the `pprof` crate, which needs the host's table and a deep stack.
#[cfg(feature = "itimer")]
pub(crate) fn on_itimer_thread<R: Send>(work: impl FnOnce() -> R + Send) -> io::Result<R> {
    let checked = || (!is_private()).then(|| super::thread::on_deep_stack(work));
    resident::on_itimer_thread(checked).ok_or_else(|| io::Error::other("sigdump was shut down"))
}

/// A descriptor that any thread can use and drop: each use is made on a thread that has its table.
pub(crate) struct Held<T: AsRawFd + Send> {
    owner: ManuallyDrop<CloseOnFork<T>>,
    table: Table,
}

impl<T: AsRawFd + Send> Held<T> {
    /// `open` must return the only descriptor that it leaves open.
    pub(crate) fn open_on_private_thread(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        on_private_thread(|| {
            Ok(Self { owner: ManuallyDrop::new(CloseOnFork::new(open()?)), table: Table::current() })
        })
    }

    /// `work` must not return a descriptor, unless the caller is sure to have the same table.
    pub(crate) fn on_its_thread<R: Send>(
        &self,
        work: impl FnOnce(&T) -> io::Result<R> + Send,
    ) -> io::Result<R>
    where
        T: Sync,
    {
        self.table.enter(|| work(&self.owner))?
    }
}

impl<T: AsRawFd + Send> Drop for Held<T> {
    fn drop(&mut self) {
        let owner = &mut self.owner;
        // SAFETY: `owner` is dropped here only, and not used afterwards. If its table is out of
        // reach it is not dropped, and the kernel closes it with that table's last thread.
        drop(self.table.enter(|| unsafe { ManuallyDrop::drop(owner) }));
    }
}

impl<T: AsRawFd + Send + Sync> Read for &Held<T>
where
    for<'a> &'a T: Read,
{
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.on_its_thread(|mut owner| owner.read(buffer))
    }
}

impl<T: AsRawFd + Send + Sync> Write for &Held<T>
where
    for<'a> &'a T: Write,
{
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.on_its_thread(|mut owner| owner.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
