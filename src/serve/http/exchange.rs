//! One request, between the server's task and the thread that serves it.
//!
//! The task puts the request's body in, and takes out the head and then one chunk at a time. It
//! never waits for more than the lock, which nobody holds while working. The thread does all the
//! waiting and keeps all the deadlines, so any async runtime will do.

use std::fs::File;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, future};

use bytes::{BufMut, Bytes};
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};

use super::reply::{HttpReply, HttpResult, Refusal, ReplyBody};
use crate::model::text;
use crate::sys::descriptors::Held;
use crate::sys::sync::Watched;

/// Room for the 17,000 addresses that pprof might ask `symbol` about.
const MAX_BODY_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: u64 = 128 << 10;
/// For a request's head, and again for its body.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For a client that takes nothing of its answer.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Exchange(Watched<ExchangeState>);

#[derive(Default)]
struct ExchangeState {
    request_body: Option<HttpResult<Vec<u8>>>,
    /// The head of the response. In place of a body, it has the body's length.
    head: Option<Response<u64>>,
    chunk: Option<io::Result<Bytes>>,
    waker: Option<Waker>,
    /// The client has left, or the dumper is shutting down.
    interrupted: bool,
}

/// The thread's side.
impl Exchange {
    pub(super) fn interrupt(&self) {
        self.0.update(|state| state.interrupted = true);
    }

    /// Lets `span` pass, unless interrupted.
    pub(super) fn sleep(&self, span: Duration) -> HttpResult<()> {
        let interrupted = self.0.wait(Some(Instant::now() + span), |state| state.interrupted).interrupted;
        // A client that has left does not read this.
        if interrupted { Err(Refusal::shut_down()) } else { Ok(()) }
    }

    pub(super) fn request_body(&self) -> HttpResult<Vec<u8>> {
        let ready = |state: &ExchangeState| state.request_body.is_some() || state.interrupted;
        let mut state = self.0.wait(Some(Instant::now() + REQUEST_TIMEOUT), ready);
        let missing = if state.interrupted { Refusal::shut_down } else { too_slow };
        state.request_body.take().unwrap_or_else(|| Err(missing()))
    }

    /// Returns at once for a whole reply, and for a file when the client has all but its last chunk.
    pub(super) fn respond(&self, reply: HttpReply) {
        let (head, content) = reply.0.into_parts();
        match content {
            ReplyBody::Whole(bytes) => self.hand_over(|state| {
                state.head = Some(Response::from_parts(head, bytes.len() as u64));
                state.chunk = Some(Ok(bytes));
            }),
            ReplyBody::File(file, length) => {
                self.hand_over(|state| state.head = Some(Response::from_parts(head, length)));
                if let Err(error) = self.stream(&file, length) {
                    self.hand_over(|state| state.chunk = Some(Err(error)));
                }
            }
        }
    }

    fn stream(&self, mut file: &Held<File>, mut left: u64) -> io::Result<()> {
        let end = Instant::now() + DOWNLOAD_TIMEOUT;
        while left > 0 {
            let mut chunk = vec![0; left.min(CHUNK_BYTES) as usize];
            file.read_exact(&mut chunk)?;
            left -= chunk.len() as u64;
            let deadline = end.min(Instant::now() + STALL_TIMEOUT);
            let state = self.0.wait(Some(deadline), |state| state.chunk.is_none() || state.interrupted);
            if state.chunk.is_some() || state.interrupted {
                return Err(io::Error::other("the download was too slow, or sigdump was shut down"));
            }
            drop(state);
            self.hand_over(|state| state.chunk = Some(Ok(chunk.into())));
        }
        Ok(())
    }

    fn hand_over(&self, change: impl FnOnce(&mut ExchangeState)) {
        let waker = self.0.update(|state| {
            change(state);
            state.waker.take()
        });
        waker.into_iter().for_each(Waker::wake);
    }
}

pub(super) fn too_slow() -> Refusal {
    let message = format!("the request did not arrive within {}", text::duration(REQUEST_TIMEOUT));
    Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
}

/// The task's side. Dropping it tells the thread that the client has left.
#[derive(Default)]
pub(super) struct TaskEnd(pub(super) Arc<Exchange>);

impl TaskEnd {
    /// Passes `body` on, if it is wanted, while waiting for the response.
    pub(super) async fn response(self, body: Option<impl Body>) -> Response<HttpBody> {
        let (mut body, mut bytes) = (pin!(body), Vec::new());
        let head = future::poll_fn(|context| {
            if let Some(Poll::Ready(read)) =
                body.as_mut().as_pin_mut().map(|body| read(body, &mut bytes, context))
            {
                body.set(None);
                self.0.0.update(|state| state.request_body = Some(read));
            }
            self.poll(context, |state| state.head.take())
        });
        head.await.map(|left| HttpBody { end: self, left })
    }

    fn poll<T>(&self, context: &Context<'_>, take: impl FnOnce(&mut ExchangeState) -> Option<T>) -> Poll<T> {
        let waker = context.waker().clone();
        let (taken, _previous) = self.0.0.update(|state| (take(state), state.waker.replace(waker)));
        taken.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for TaskEnd {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

fn read(
    mut body: Pin<&mut impl Body>,
    bytes: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<HttpResult<Vec<u8>>> {
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= MAX_BODY_BYTES {
        match std::task::ready!(body.as_mut().poll_frame(context)) {
            None => return Poll::Ready(Ok(std::mem::take(bytes))),
            Some(Ok(frame)) => frame.into_data().into_iter().for_each(|data| bytes.put(data)),
            Some(Err(_)) => {
                return Poll::Ready(Err(Refusal::bad("the request's body is cut short or malformed")));
            }
        }
    }
    let message = format!("a request's body may have at most {}", text::bytes(MAX_BODY_BYTES));
    Poll::Ready(Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)))
}

/// The body of a response from [`HttpRoutes`](crate::HttpRoutes). Files are streamed.
pub struct HttpBody {
    end: TaskEnd,
    left: u64,
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        self.end.poll(context, |state| state.chunk.take()).map(|chunk| {
            self.left = chunk.as_ref().map_or(0, |chunk| self.left.saturating_sub(chunk.len() as u64));
            Some(chunk.map(Frame::data))
        })
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpBody").field("left", &self.left).finish_non_exhaustive()
    }
}
