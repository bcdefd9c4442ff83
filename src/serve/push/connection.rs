//! A connection to the server or a proxy, and one HTTP request on it.
//!
//! hyper is used bare: `ureq` writes all that it sends, credentials too, to the host's logger at `trace`.

use std::future;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;

use crate::serve::net::{EventLoop, HyperIo, NonBlocking, wake_at};

/// How often a request that waits looks whether shutdown has brought its deadline forward.
pub(super) const DEADLINE_CHECK: Duration = Duration::from_millis(100);
/// Connecting cannot be cut short, so it has a bound of its own. A lost SYN is sent again after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 128;
/// Enough for any error message.
const MAX_BODY_BYTES: usize = 4 << 10;

pub(super) type Deadline<'a> = &'a dyn Fn() -> Instant;
/// The server's answer. The body is kept only for a failure, and then only its beginning.
pub(super) type Answer = Response<Vec<u8>>;

/// Fails every call once its deadline has passed, even if the peer never makes it wait.
pub(super) struct ServerStream<'a> {
    socket: NonBlocking<TcpStream>,
    deadline: Deadline<'a>,
}

fn time_left(deadline: Deadline<'_>) -> io::Result<Duration> {
    let left = deadline().checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "no answer in time"))
}

impl<'a> ServerStream<'a> {
    /// To the first of `addresses` that answers.
    pub(super) fn connect(
        events: &EventLoop,
        addresses: &[SocketAddr],
        deadline: Deadline<'a>,
    ) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        for (&address, untried) in addresses.iter().zip((1..=addresses.len() as u32).rev()) {
            // An address that is dead leaves time for the others.
            let share = (time_left(deadline)? / untried).clamp(DEADLINE_CHECK, CONNECT_TIMEOUT);
            let connect = move || {
                let stream = TcpStream::connect_timeout(&address, share)?;
                stream.set_nodelay(true).map(|()| stream)
            };
            match events.blocking(move || NonBlocking::open(connect)) {
                Ok(socket) => return Ok(Self { socket, deadline }),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn check_deadline(&self) -> io::Result<()> {
        time_left(self.deadline).map(|left| wake_at(Instant::now() + left.min(DEADLINE_CHECK)))
    }
}

impl Read for ServerStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check_deadline()?;
        self.socket.read(buffer)
    }
}

impl Write for ServerStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check_deadline()?;
        match self.socket.write(bytes) {
            // A server may refuse, and hang up, before it has read everything. The next read tells.
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Ok(bytes.len())
            }
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// After a `CONNECT` that succeeds, `stream` leads to the server.
pub(super) async fn send(stream: &mut (impl Read + Write), request: Request<Bytes>) -> io::Result<Answer> {
    let mut options = http1::Builder::new();
    options.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS).title_case_headers(true);
    let (mut sender, connection) = options.handshake(HyperIo(stream)).await.map_err(plain_error)?;
    let mut answer = pin!(async {
        let (head, mut body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let mut bytes = Vec::new();
        // The status stands, however the body ends.
        while !head.status.is_success()
            && bytes.len() < MAX_BODY_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            bytes.extend(frame.data_ref().into_iter().flatten().take(MAX_BODY_BYTES - bytes.len()));
        }
        Ok(Response::from_parts(head, bytes))
    });
    // The connection does the reading and writing, and passes any error on to the answer.
    let mut connection = Some(connection);
    let answered = future::poll_fn(|context| {
        connection.take_if(|connection| Pin::new(connection).poll(context).is_ready());
        answer.as_mut().poll(context)
    });
    answered.await.map_err(plain_error)
}

/// hyper's messages hold nothing that was sent or received.
fn plain_error(error: hyper::Error) -> io::Error {
    match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
        None if error.is_parse() => {
            io::Error::other(format!("the answer is not HTTP/1 ({error}); check the URL's scheme and port"))
        }
        None if error.is_incomplete_message() || error.is_canceled() => {
            io::Error::other("the connection was closed without an answer")
        }
        None => io::Error::other(error),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Posts `bytes` to a server that reads one of them, says `first`, and then repeats `again`.
    fn ask(bytes: usize, first: &str, again: &str, seconds: u64) -> io::Result<Answer> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut stream = listener.accept().unwrap().0;
                stream.set_nodelay(true).unwrap();
                stream.read_exact(&mut [0]).unwrap();
                stream.write_all(first.as_bytes()).unwrap();
                while !again.is_empty() && stream.write_all(again.repeat(100).as_bytes()).is_ok() {}
            });
            let end = Instant::now() + Duration::from_secs(seconds);
            let deadline = || end;
            let events = EventLoop::beside_host()?;
            let mut stream = ServerStream::connect(&events, &[listener.local_addr()?], &deadline)?;
            let request = Request::post("/").body(vec![0; bytes].into()).unwrap();
            events.block_on(send(&mut stream, request))
        })
    }

    #[test]
    fn a_refusal_is_read_though_the_server_hangs_up_on_the_request() {
        let chunked = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 413 Large\r\n\
            Transfer-Encoding: chunked\r\n\r\n3\r\ntoo\r\n4;x=y\r\n big\r\n0\r\n\r\n";
        let answer = ask(16 << 20, chunked, "", 90).unwrap();
        assert_eq!((answer.status().as_u16(), &**answer.body()), (413, &b"too big"[..]));
    }

    #[test]
    fn endless_answers_are_cut_off() {
        let error = |first, again, seconds| ask(1, first, again, seconds).unwrap_err().to_string();
        assert!(error("HTTP/1.1 200 OK\r\nX: ", "a", 90).contains("too large"));
        assert!(error("SSH-2.0\r\n", "a", 90).contains("not HTTP/1"));
        assert!(error("", "HTTP/1.1 103 Hints\r\n\r\n", 1).contains("no answer in time"));
        assert_eq!(ask(1, "HTTP/1.1 500 No\r\n\r\n", "a", 90).unwrap().body().len(), MAX_BODY_BYTES);
    }
}
