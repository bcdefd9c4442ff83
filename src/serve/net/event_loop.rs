//! Running one future on the calling thread, which sleeps in `poll(2)` while the future waits.
//!
//! Sockets and timers note what they wait for in a thread-local. Any event polls the whole future
//! again, which is cheap with at most a few dozen connections. Other threads wake it through a pipe.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::waiter::Waiter;
use crate::sys::descriptors::{Held, on_private_thread};
use crate::sys::poll::{self, Interest};

/// After `poll` has failed, for want of memory or with a limit of descriptors below our few.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

thread_local! {
    /// Each stays until it is ready or closed.
    static SOCKETS: RefCell<BTreeSet<(RawFd, Interest)>> = const { RefCell::new(BTreeSet::new()) };
    /// The earliest timer. The later ones are noted again when it has fired.
    static TIMER: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Has the calling thread's future polled again at `time`, if not before.
pub(crate) fn wake_at(time: Instant) {
    TIMER.set(Some(TIMER.get().map_or(time, |other| other.min(time))));
}

pub(super) fn wake_when_ready(socket: RawFd, interest: Interest) {
    SOCKETS.with_borrow_mut(|sockets| sockets.insert((socket, interest)));
}

pub(super) fn forget(socket: RawFd) {
    SOCKETS.with_borrow_mut(|sockets| sockets.retain(|(other, _)| *other != socket));
}

pub(crate) struct EventLoop {
    pipe: Arc<WakePipe>,
    /// The descriptor number of the pipe's reading end.
    pipe_number: RawFd,
    /// For a loop that runs beside the host.
    waiter: Option<Waiter>,
}

/// A waker sets `woken` and then reads `asleep`, and the loop does the reverse. So either the loop
/// does not sleep, or a byte is written. That is one byte to a sleep, so the pipe never fills.
struct WakePipe {
    woken: AtomicBool,
    asleep: AtomicBool,
    reader: Held<PipeReader>,
    writer: Held<PipeWriter>,
}

impl Wake for WakePipe {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        if self.asleep.swap(false, SeqCst) {
            // The pipe has room and a reader, so this fails only after shutdown.
            drop((&self.writer).write_all(&[0]));
        }
    }
}

impl EventLoop {
    /// For a private thread.
    pub(crate) fn new() -> io::Result<Self> {
        on_private_thread(|| {
            let (reader, writer) = io::pipe()?;
            let pipe_number = reader.as_raw_fd();
            let (reader, writer) =
                (Held::open_on_private_thread(|| Ok(reader))?, Held::open_on_private_thread(|| Ok(writer))?);
            let pipe = Arc::new(WakePipe { woken: false.into(), asleep: false.into(), reader, writer });
            Ok(Self { pipe, pipe_number, waiter: None })
        })
    }

    /// For a thread beside the host.
    pub(crate) fn beside_host() -> io::Result<Self> {
        Ok(Self { waiter: Some(Waiter::start()?), ..Self::new()? })
    }

    /// For any thread.
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.pipe).into()
    }

    /// Makes a call that may block, with the private table.
    pub(crate) fn blocking<R: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<R> + Send + 'static,
    ) -> io::Result<R> {
        match &self.waiter {
            Some(waiter) => waiter.run(call),
            None => call(),
        }
    }

    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, waker) = (pin!(future), self.waker());
        loop {
            self.pipe.woken.store(false, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.pipe.asleep.store(true, SeqCst);
            if !self.pipe.woken.load(SeqCst) && self.sleep().is_err() {
                std::thread::sleep(RETRY_PAUSE);
            }
            self.pipe.asleep.store(false, SeqCst);
        }
    }

    fn sleep(&self) -> io::Result<()> {
        let pipe = (self.pipe_number, Interest::Read);
        let wanted = SOCKETS.with_borrow(|sockets| Vec::from_iter(sockets.iter().copied().chain([pipe])));
        let timeout = TIMER.get().map(|time| time.saturating_duration_since(Instant::now()));
        let ready = self.blocking(move || poll::wait(&wanted, timeout))?;
        if ready.contains(&pipe) {
            _ = (&self.pipe.reader).read(&mut [0; 64])?;
        }
        SOCKETS.with_borrow_mut(|sockets| sockets.retain(|socket| !ready.contains(socket)));
        TIMER.set(TIMER.get().filter(|time| *time > Instant::now()));
        Ok(())
    }
}
