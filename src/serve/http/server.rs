//! The built-in server: one private thread that accepts connections and runs them all.

use std::future;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use super::exchange::DOWNLOAD_TIMEOUT;
use super::reply::Refusal;
use super::timer::{Sleep, for_at_most};
use super::{HttpRoutes, connection};
use crate::agent::triggers::Stop;
use crate::agent::{Core, logger};
use crate::model::error::{Context as _, Result};
use crate::serve::net::{EventLoop, NonBlocking, pending_if_blocked};
use crate::sys::poll::Interest;
use crate::sys::resident;
use crate::sys::sync::Latch;
use crate::sys::thread;

const MAX_CONNECTIONS: u64 = 64;
/// After a failed `accept`, which without descriptors would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// For the last answers, at shutdown.
const GRACE: Duration = Duration::from_millis(500);

/// Returns once it listens.
pub(super) fn start(core: &Arc<Core>, address: SocketAddr) -> Result<Stop> {
    // The settings allow no other address than loopback without a token.
    let routes = HttpRoutes::new(core).token_optional(&[]);
    let lifetime = core.settings.max_duration + DOWNLOAD_TIMEOUT;
    let listen = || {
        let listener = NonBlocking::open(|| TcpListener::bind(address))?;
        Ok((listener.call(Interest::Read, TcpListener::local_addr)?, listener, EventLoop::new()?))
    };
    let (bound, listener, events) = listen().context(format_args!("listen on {address} (SIGDUMP_HTTP)"))?;
    let (stopping, waker) = (Arc::new(Latch::default()), events.waker());
    let worker = thread::spawn("http", {
        let stopping = Arc::clone(&stopping);
        move || events.block_on(run(listener, &routes, lifetime, &stopping))
    });
    let worker = worker.context("start a thread")?;
    let how = match core.settings.http.token {
        Some(_) => "with the token".to_owned(),
        None => format!("as uid {} or root", crate::sys::uid()),
    };
    logger::info(format_args!("open http://{bound}/ {how} for the profiler's page, API and /debug/pprof"));
    Ok(Box::new(move |deadline| {
        stopping.set();
        // Handed over, so that a worker that is stuck cannot hold shutdown past its deadline.
        resident::spawn_on_worker_thread(|| waker.wake());
        worker.join(Some(deadline));
    }))
}

async fn run(listener: NonBlocking<TcpListener>, routes: &HttpRoutes, lifetime: Duration, stopping: &Latch) {
    let (mut connections, mut failing) = (Connections::default(), false);
    let accept = || {
        let stream = listener.call(Interest::Read, TcpListener::accept)?.0;
        NonBlocking::open(|| Ok(stream))
    };
    let next = |_: &mut Context<'_>| match stopping.is_set() {
        true => Poll::Ready(None),
        false => pending_if_blocked(accept()).map(Some),
    };
    while let Some(accepted) = connections.run_during(future::poll_fn(next)).await {
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        let limit = connection_limit();
        match accepted {
            Ok(socket) if connections.0.len() as u64 >= limit => turn_away(socket, limit),
            Ok(socket) => {
                connections
                    .0
                    .push(Box::pin(for_at_most(lifetime, connection::serve(socket, routes.clone()))));
            }
            Err(error) => {
                if !was_failing {
                    logger::warn(format_args!("cannot accept an HTTP connection: {error}; trying on"));
                }
                connections.run_during(Sleep(Instant::now() + ACCEPT_PAUSE)).await;
            }
        }
    }
    drop(listener);
    for_at_most(GRACE, future::poll_fn(|context| connections.poll(context))).await;
}

/// The process's limit holds for our table of descriptors too, and half of that stays free for dumps.
fn connection_limit() -> u64 {
    getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |limit| MAX_CONNECTIONS.min(limit / 2))
}

/// Never waits: the socket is closed whatever comes of this.
fn turn_away(mut socket: NonBlocking<TcpStream>, limit: u64) {
    let message = format!("{limit} connections are open, which is the limit; try again");
    drop(socket.write(Refusal::overloaded(message).on_the_wire().as_bytes()));
    drop(socket.read(&mut [0; 4096]));
}

#[derive(Default)]
struct Connections(Vec<Pin<Box<dyn Future<Output = ()>>>>);

impl Connections {
    /// Ready when none is left. A panic ends only its own connection.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.retain_mut(|connection| {
            catch_unwind(AssertUnwindSafe(|| connection.as_mut().poll(context).is_pending())).unwrap_or(false)
        });
        if self.0.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    async fn run_during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        future::poll_fn(|context| {
            _ = self.poll(context);
            wait.as_mut().poll(context)
        })
        .await
    }
}
