//! Waking the signal thread from anywhere, a signal handler included. Rings coalesce.

#[cfg(native)]
pub(crate) use futex::keep_ringing;
#[cfg(target_os = "linux")]
pub(crate) use futex::{prepare, ring, wait};
#[cfg(not(target_os = "linux"))]
pub(crate) use socket::{prepare, ring, wait};

/// A doorbell made of a futex. It takes no descriptor, so the host can neither close it nor leave us without one.
#[cfg(target_os = "linux")]
mod futex {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicU32};

    use rustix::thread::futex::{self, Flags, Timespec};

    static RUNG: AtomicU32 = AtomicU32::new(0);
    static KEEPS_RINGING: AtomicBool = AtomicBool::new(false);
    const BETWEEN_RINGS: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

    pub(crate) fn prepare() -> std::io::Result<()> {
        // The child of a `fork` may have inherited it.
        KEEPS_RINGING.store(false, SeqCst);
        Ok(())
    }

    /// For a crash: from now on the bell also rings by itself. Safe in a signal handler.
    #[cfg(native)]
    pub(crate) fn keep_ringing() {
        KEEPS_RINGING.store(true, SeqCst);
        ring();
    }

    /// Safe in a signal handler and an allocator hook.
    pub(crate) fn ring() {
        if RUNG.swap(1, SeqCst) == 0 {
            // Waking cannot fail for a valid address.
            let _ = futex::wake(&RUNG, Flags::PRIVATE, i32::MAX as u32);
        }
    }

    pub(crate) fn wait() {
        while RUNG.swap(0, SeqCst) == 0 {
            let timeout = KEEPS_RINGING.load(SeqCst).then_some(&BETWEEN_RINGS);
            // The wait also fails if the bell has rung since, or a signal arrived.
            if futex::wait(&RUNG, Flags::PRIVATE, 0, timeout) == Err(rustix::io::Errno::TIMEDOUT) {
                return;
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod socket {
    use std::io::{self, Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::OnceLock;

    use crate::sys::fork::{CloseOnFork, PerProcess};

    /// The reader and the writer. They stay open, as a handler may be using them at any time.
    static ENDS: PerProcess<OnceLock<[CloseOnFork<UnixStream>; 2]>> = PerProcess::new();

    pub(crate) fn prepare() -> io::Result<()> {
        let (reader, writer) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        ENDS.get().get_or_init(|| [reader, writer].map(CloseOnFork::new));
        Ok(())
    }

    /// Safe in a signal handler and an allocator hook.
    pub(crate) fn ring() {
        if let Some([_, writer]) = ENDS.peek().and_then(OnceLock::get) {
            // When the socket is full, the reader is awake anyway.
            drop((&**writer).write(b"!"));
        }
    }

    pub(crate) fn wait() {
        let read = ENDS.get().get().map(|[reader, _]| (&**reader).read(&mut [0; 64]));
        // If the host has closed the socket, looking now and then must do.
        if !matches!(read, Some(Ok(1..))) {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}
