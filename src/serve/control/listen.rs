//! The thread that admits clients and reads their requests. It never waits for any one of them.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::triggers::Stop;
use crate::agent::{Core, answer, logger};
use crate::serve::users::User;
use crate::sys;
use crate::sys::descriptors::Held;
use crate::sys::fork::CloseOnFork;
use crate::sys::process;
use crate::sys::resident;
use crate::sys::socket;
use crate::sys::thread::{self, Worker};
use crate::wire::control::{self, NAME_PREFIX, Reply, Request};

/// Clients that have not yet asked. One more pushes out the oldest.
const MAX_WAITING: usize = 32;
/// Requests that are being served, each on a thread.
const MAX_SERVED: usize = 16;
const MAX_REQUEST_BYTES: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure that may pass, such as a lack of descriptors.
const REST: Duration = Duration::from_millis(250);

type Stream = Arc<CloseOnFork<UnixStream>>;

struct Waiting {
    stream: Stream,
    line: Vec<u8>,
    deadline: Instant,
}

struct Server {
    core: Arc<Core>,
    listener: Arc<Held<UnixListener>>,
    /// The oldest first.
    waiting: VecDeque<Waiting>,
    /// Each thread holds a clone of its token until it is done.
    served: Vec<(Arc<()>, Worker<()>)>,
}

pub(super) fn start(core: &Arc<Core>) -> io::Result<Stop> {
    let name = format!("{NAME_PREFIX}{}.{}", std::process::id(), control::random_word());
    let listener = Arc::new(Held::open_on_private_thread(|| {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
    })?);
    listener.on_its_thread(|listener| listener.set_nonblocking(true))?;
    let server = Server {
        core: Arc::clone(core),
        listener: Arc::clone(&listener),
        waiting: VecDeque::new(),
        served: Vec::new(),
    };
    let worker = thread::spawn("control", move || server.run())?;
    Ok(Box::new(move |deadline| {
        // Handed over, so that a worker that is stuck cannot hold shutdown past its deadline.
        resident::spawn_on_worker_thread(move || {
            listener.on_its_thread(|listener| {
                socket::stop_listening(listener);
                Ok(())
            })
        });
        for (_, request) in worker.join(Some(deadline)).unwrap_or_default() {
            request.join(Some(deadline));
        }
    }))
}

impl Server {
    /// Returns the requests that may still be running.
    fn run(mut self) -> Vec<(Arc<()>, Worker<()>)> {
        while !self.core.stopping.is_set() {
            let fds = self.waiting.iter().map(|client| client.stream.as_fd());
            let timeout =
                self.waiting.front().map(|oldest| oldest.deadline.saturating_duration_since(Instant::now()));
            let fds = Vec::from_iter(fds);
            let woken = self.listener.on_its_thread(|listener| {
                socket::wait(fds.into_iter().chain([listener.as_fd()]), socket::PollFlags::IN, timeout)
            });
            for client in std::mem::take(&mut self.waiting) {
                self.hear(client);
            }
            // This thread has the listener's table of descriptors, and so has each that serves a client.
            match woken.and_then(|()| self.listener.on_its_thread(UnixListener::accept)) {
                // A client that cannot be greeted has left.
                Ok((stream, _)) => drop(self.greet(CloseOnFork::new(stream))),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBADF | libc::ENOTSOCK)) => {
                    logger::warn(
                        "the sigdump command cannot reach this process any more: other code closed its socket",
                    );
                    // Closing it again would close whatever has its number now.
                    std::mem::forget(self.listener);
                    break;
                }
                Err(_) => _ = self.core.stopping.wait(Instant::now() + REST),
            }
        }
        self.served
    }

    fn greet(&mut self, stream: CloseOnFork<UnixStream>) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        if let Some(refusal) = refusal(socket::peer(&stream)?) {
            return control::send(&*stream, &Reply::Error(refusal));
        }
        control::send(&*stream, &Reply::Hello(answer::hello(&self.core)))?;
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        self.waiting.push_back(Waiting { stream: Arc::new(stream), line: Vec::new(), deadline });
        Ok(())
    }

    /// Reads what has come, and serves the request once it is whole.
    fn hear(&mut self, mut client: Waiting) {
        let room = MAX_REQUEST_BYTES - client.line.len();
        let read = (&**client.stream).take(room as u64).read_to_end(&mut client.line);
        let may_send_more = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let outcome = match client.line.iter().position(|byte| *byte == b'\n') {
            Some(end) => serde_json::from_slice(&client.line[..end])
                .map_err(|error| {
                    format!("it does not know this request ({error}); use the command of its version")
                })
                .and_then(|request| self.serve(&client.stream, request)),
            None if client.line.len() == MAX_REQUEST_BYTES => {
                Err(format!("a request is at most {MAX_REQUEST_BYTES} bytes"))
            }
            None if may_send_more && Instant::now() < client.deadline => {
                return self.waiting.push_back(client);
            }
            None => Err("no request came in time".to_owned()),
        };
        if let Err(refusal) = outcome {
            drop(control::send(&**client.stream, &Reply::Error(refusal)));
        }
    }

    fn serve(&mut self, stream: &Stream, request: Request) -> Result<(), String> {
        self.served.retain(|(token, _)| Arc::strong_count(token) > 1);
        if self.served.len() == MAX_SERVED {
            return Err(format!("it is busy with {MAX_SERVED} other requests; ask again later"));
        }
        // A dump would be refused on its thread too, but even that thread may not fit.
        if !matches!(request, Request::Memory {} | Request::History {}) {
            let budget = crate::model::Budget::of(process::memory_headroom());
            budget.admit_look().map_err(|error| error.to_string())?;
        }
        let token = Arc::new(());
        let (core, stream, held) = (Arc::clone(&self.core), Arc::clone(stream), Arc::clone(&token));
        let worker = thread::spawn("command", move || {
            let _held = held;
            answer::serve(&core, &stream, request);
        });
        self.served.push((token, worker.map_err(|error| format!("it cannot start a thread: {error}"))?));
        Ok(())
    }
}

/// Why `peer` is not served, unless it is our own user or root.
fn refusal(peer: libc::ucred) -> Option<String> {
    let (uid, gid) = (sys::uid(), rustix::process::getegid().as_raw());
    let namespace = |path: String| fs::read_link(path).ok();
    let is_in_our_namespace = || {
        let ours = namespace(process::own("ns/user"));
        ours.is_some() && ours == namespace(format!("/proc/{}/ns/user", peer.pid))
    };
    match User::of(peer.uid) {
        User::Served => None,
        User::Unmapped if !is_in_our_namespace() => Some(format!(
            "it is in a user namespace, where it cannot tell you, even as root, from any other user outside; \
             run the command in its container, or as root under \
             `nsenter --user --net --setuid={uid} --setgid={gid} --target PID`"
        )),
        User::Unmapped if peer.uid == uid => None,
        _ => Some(format!("only its own user (uid {uid}) and root are served; try sudo")),
    }
}
