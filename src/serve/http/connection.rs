//! One connection to the built-in server, which carries one request.

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;

use super::HttpRoutes;
use super::exchange::{self, REQUEST_TIMEOUT, STALL_TIMEOUT};
use super::timer::{HyperTimer, for_at_most};
use crate::serve::net::{HyperIo, NonBlocking, unblocked, wake_at};
use crate::sys::poll::Interest;

const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long, and how much, unwanted input is read before closing.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 20;

pub(super) async fn serve(socket: NonBlocking<TcpStream>, routes: HttpRoutes) {
    let Ok(routes) = socket.call(Interest::Read, |stream| Ok(routes.for_client(stream))) else { return };
    let mut stream = ClientStream { socket, stalled_since: None };
    let service = service_fn(move |request| {
        let response = routes.handle(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let served = http1::Builder::new()
        .timer(HyperTimer)
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(HyperIo(&mut stream), service)
        .await;
    // hyper answers a malformed head itself, but not a late one.
    let is_late = served.is_err_and(|error| error.is_timeout());
    let answer = if is_late { exchange::too_slow().on_the_wire() } else { String::new() };
    for_at_most(LINGER, close(stream.socket, answer.as_bytes())).await;
}

/// Closing with input unread resets the connection, and the client could lose our refusal.
async fn close(mut socket: NonBlocking<TcpStream>, mut answer: &[u8]) -> io::Result<u64> {
    while !answer.is_empty() {
        answer = &answer[unblocked(|| socket.write(answer)).await?..];
    }
    socket.call(Interest::Write, |stream| stream.shutdown(Shutdown::Write))?;
    let mut input = socket.take(LINGER_BYTES);
    unblocked(|| io::copy(&mut input, &mut io::sink())).await
}

/// Gives up on a client that stops reading.
struct ClientStream {
    socket: NonBlocking<TcpStream>,
    stalled_since: Option<Instant>,
}

impl Read for ClientStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

impl Write for ClientStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.socket.write(bytes);
        if !written.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.stalled_since = None;
            return written;
        }
        let deadline = *self.stalled_since.get_or_insert_with(Instant::now) + STALL_TIMEOUT;
        wake_at(deadline);
        if Instant::now() < deadline { written } else { Err(ErrorKind::TimedOut.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
