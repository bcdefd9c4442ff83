//! The built-in server: hyper on one thread, with one request to a connection.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time;

use super::HttpRoutes;
use super::exchange::{self, DOWNLOAD_PATIENCE, REQUEST_PATIENCE};
use super::reply::Refusal;
use super::socket::Socket;
use crate::agent::triggers::Stop;
use crate::agent::{Core, logger};
use crate::model::error::{Context, Result};
use crate::sys::fork::CloseOnFork;
use crate::sys::thread;

/// Each takes one of the host's descriptors.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// After a failed `accept`, which without descriptors would fail again at once.
const ACCEPT_REST: Duration = Duration::from_millis(250);
/// For the last answers, at shutdown.
const GRACE: Duration = Duration::from_millis(500);

/// Returns once it listens.
pub(super) fn start(core: &Arc<Core>, address: SocketAddr) -> Result<Stop> {
    // The settings allow no other address than loopback without a token.
    let routes = HttpRoutes::new(core).token_optional(&[]);
    let lifetime = core.settings.max_duration + DOWNLOAD_PATIENCE;
    let ((report, reported), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
    // A runtime cannot be dropped on a thread of the host's own runtime, so it is made over there.
    let worker = thread::spawn("http", move || match listen(address) {
        Ok((runtime, listener)) => {
            drop(report.send(listener.local_addr()));
            runtime.block_on(accept(listener, &routes, lifetime, stopped));
        }
        Err(error) => drop(report.send(Err(error))),
    });
    let worker = worker.context("start a thread")?;
    let bound = reported.recv().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")));
    let bound = bound.context(format_args!("listen on {address} (SIGDUMP_HTTP)"))?;
    let token = if core.settings.http.token.is_some() { " with the token" } else { "" };
    logger::info(format_args!("open http://{bound}/{token} for the profiler's page, API and /debug/pprof"));
    Ok(Box::new(move |deadline| {
        drop(stop);
        worker.join(Some(deadline));
    }))
}

fn listen(address: SocketAddr) -> io::Result<(Runtime, CloseOnFork<TcpListener>)> {
    let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let listener = CloseOnFork::new(runtime.block_on(TcpListener::bind(address))?);
    Ok((runtime, listener))
}

async fn accept(
    listener: CloseOnFork<TcpListener>,
    routes: &HttpRoutes,
    lifetime: Duration,
    mut stopped: oneshot::Receiver<Infallible>,
) {
    let (mut connections, mut failing) = (JoinSet::new(), false);
    loop {
        let accepted = tokio::select! {
            biased;
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted.map(|(stream, _)| stream),
        };
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        match accepted {
            Ok(stream) if connections.len() >= MAX_CONNECTIONS => turn_away(stream),
            Ok(stream) => drop(connections.spawn(time::timeout(lifetime, serve(stream, routes.clone())))),
            Err(error) => {
                if !was_failing {
                    logger::warn(format_args!("cannot accept an HTTP connection: {error}; trying on"));
                }
                time::sleep(ACCEPT_REST).await;
            }
        }
    }
    drop(listener);
    drop(time::timeout(GRACE, async { while connections.join_next().await.is_some() {} }).await);
}

/// Never waits: the stream does not block, and is closed whatever comes of this.
fn turn_away(stream: TcpStream) {
    let Ok(mut stream) = stream.into_std() else { return };
    let message = format!("{MAX_CONNECTIONS} connections are open, which is the limit; try again");
    drop(stream.write(Refusal::overloaded(message).on_the_wire().as_bytes()));
    drop(stream.read(&mut [0; 4096]));
}

async fn serve(stream: TcpStream, routes: HttpRoutes) {
    let mut socket = Socket::new(stream);
    let service = service_fn(move |request| {
        let response = routes.handle(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(&mut socket), service)
        .await;
    // hyper answers a malformed head itself, but not a late one.
    let is_late = served.is_err_and(|error| error.is_timeout());
    socket.close(&if is_late { exchange::too_slow().on_the_wire() } else { String::new() }).await;
}
