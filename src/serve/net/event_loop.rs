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

use crate::sys::fork::CloseOnFork;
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

pub(crate) struct EventLoop(Arc<WakePipe>);

/// A waker sets `woken` and then reads `asleep`, and the loop does the reverse. So either the loop
/// does not sleep, or a byte is written. That is one byte to a sleep, so the pipe never fills.
struct WakePipe {
    woken: AtomicBool,
    asleep: AtomicBool,
    reader: CloseOnFork<PipeReader>,
    writer: CloseOnFork<PipeWriter>,
}

impl Wake for WakePipe {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        if self.asleep.swap(false, SeqCst) {
            // It cannot fail, as the pipe has room and a reader.
            drop((&*self.writer).write_all(&[0]));
        }
    }
}

impl EventLoop {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (reader, writer) = (CloseOnFork::new(reader), CloseOnFork::new(writer));
        Ok(Self(Arc::new(WakePipe { woken: false.into(), asleep: false.into(), reader, writer })))
    }

    /// For any thread.
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    pub(crate) fn block_on<T>(self, future: impl Future<Output = T>) -> T {
        let (mut future, waker) = (pin!(future), self.waker());
        loop {
            self.0.woken.store(false, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.0.asleep.store(true, SeqCst);
            if !self.0.woken.load(SeqCst) && self.sleep().is_err() {
                std::thread::sleep(RETRY_PAUSE);
            }
            self.0.asleep.store(false, SeqCst);
        }
    }

    fn sleep(&self) -> io::Result<()> {
        let pipe = (self.0.reader.as_raw_fd(), Interest::Read);
        let wanted = SOCKETS.with_borrow(|sockets| Vec::from_iter(sockets.iter().copied().chain([pipe])));
        let timeout = TIMER.get().map(|time| time.saturating_duration_since(Instant::now()));
        let ready = poll::wait(&wanted, timeout)?;
        if ready.contains(&pipe) {
            _ = (&*self.0.reader).read(&mut [0; 64])?;
        }
        SOCKETS.with_borrow_mut(|sockets| sockets.retain(|socket| !ready.contains(socket)));
        TIMER.set(TIMER.get().filter(|time| *time > Instant::now()));
        Ok(())
    }
}
