//! Sockets for the [event loop](super::event_loop), and the way from std's traits to hyper's.
//!
//! A call that would block fails with `WouldBlock`, having asked the loop to poll again when it
//! would not. So any layer that passes that error on, as TLS does, can lie between socket and hyper.

use std::future;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::ReadBufCursor;

use super::event_loop;
use crate::sys::descriptors::Held;
use crate::sys::poll::Interest;

const READ_BYTES: usize = 16 << 10;

/// A socket that does not block. Once it has had to wait, it must stay on that thread.
pub(crate) struct NonBlocking<T: AsRawFd + Send> {
    socket: Held<T>,
    number: RawFd,
}

impl<T: AsFd + AsRawFd + Send + Sync> NonBlocking<T> {
    pub(crate) fn open(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        let socket = Held::open_on_private_thread(open)?;
        let number = socket.on_its_thread(|socket| {
            rustix::io::ioctl_fionbio(socket, true)?;
            Ok(socket.as_raw_fd())
        })?;
        Ok(Self { socket, number })
    }

    /// Makes a call, which needs `interest` if it would block. It may return a descriptor only to a
    /// private thread.
    pub(crate) fn call<R: Send>(
        &self,
        interest: Interest,
        call: impl FnOnce(&T) -> io::Result<R> + Send,
    ) -> io::Result<R> {
        let outcome = self.socket.on_its_thread(call);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            event_loop::wake_when_ready(self.number, interest);
        }
        outcome
    }
}

impl<T: AsRawFd + Send> Drop for NonBlocking<T> {
    fn drop(&mut self) {
        event_loop::forget(self.number);
    }
}

impl Read for NonBlocking<TcpStream> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(Interest::Read, |mut stream| stream.read(buffer))
    }
}

impl Write for NonBlocking<TcpStream> {
    /// Unlike a vectored write, this one raises no `SIGPIPE`.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(Interest::Write, |mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn pending_if_blocked<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

/// Repeats a call on a [`NonBlocking`] socket until it does not block.
pub(crate) async fn unblocked<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    future::poll_fn(|_| pending_if_blocked(call())).await
}

/// Lends hyper a stream that rests on a [`NonBlocking`] socket.
pub(crate) struct HyperIo<'a, T>(pub(crate) &'a mut T);

impl<T: Read> hyper::rt::Read for HyperIo<'_, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut to: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let buffer = &mut [0; READ_BYTES][..to.remaining().min(READ_BYTES)];
        pending_if_blocked(self.0.read(buffer)).map_ok(|count| to.put_slice(&buffer[..count]))
    }
}

impl<T: Write> hyper::rt::Write for HyperIo<'_, T> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.0.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        pending_if_blocked(self.0.flush())
    }

    /// Left to the stream's owner.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
