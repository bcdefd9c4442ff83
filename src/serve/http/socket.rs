//! A connection that no forked child keeps open, and that gives up on a client who stops reading.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{self, Sleep};

use super::exchange::STALL_PATIENCE;
use crate::sys::fork::CloseOnFork;

const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 20;

pub(super) struct Socket {
    stream: CloseOnFork<TcpStream>,
    /// Runs while nothing can be written.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream: CloseOnFork::new(stream), stall: None }
    }

    /// Closing with input unread resets the connection, and the client could lose our refusal.
    pub(super) async fn close(mut self, last_words: &str) {
        let farewell = async {
            self.write_all(last_words.as_bytes()).await?;
            // tokio shuts down only a stream that it may change, and ours is shared with the fork handler.
            std::net::TcpStream::from(self.stream.as_fd().try_clone_to_owned()?).shutdown(Shutdown::Write)?;
            tokio::io::copy(&mut self.take(LINGER_BYTES), &mut tokio::io::sink()).await
        };
        // It is closed whatever comes of this.
        drop(time::timeout(LINGER, farewell).await);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            match self.stream.try_read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|count| buffer.advance(count))),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, stall } = self.get_mut();
        while stream.poll_write_ready(context)?.is_ready() {
            // Unlike a vectored write, this one raises no SIGPIPE.
            let written = stream.try_write(bytes);
            if !written.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                *stall = None;
                return Poll::Ready(written);
            }
        }
        ready!(stall.get_or_insert_with(|| Box::pin(time::sleep(STALL_PATIENCE))).as_mut().poll(context));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Left to [`close`](Self::close).
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
