//! Adding up the slices that the recorded processes send.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use crate::analyze::Merger;
use crate::model::Counts;
use crate::model::Mode;
use crate::model::note::{Remark, SamplingNote};
use crate::model::profile::Profile;
use crate::render::read::{MAX_BYTES, decode_pprof};
use crate::sys::sync::Watched;
use crate::sys::thread;
use crate::wire::control::random_word;
use crate::wire::record::{Message, VERSION, socket_address};

/// At most this many processes get a root frame each. Later ones share one for each service.
const MAX_ROOTS: usize = 32;
const MAX_PROBLEMS: usize = 8;
const MAX_LINE_BYTES: u64 = 16 << 10;
/// How long a client may take to show the secret, and the last slices to be read.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ReceivedSlices {
    merger: Merger,
    pub(super) counts: Counts,
    /// The service and pid of each process that sent samples.
    pub(super) processes: HashSet<(String, u32)>,
    /// The `processes` that have a root frame of their own.
    roots: HashSet<(String, u32)>,
    pub(super) problems: BTreeSet<String>,
    /// The end of the latest slice.
    ended: Option<SystemTime>,
    readers: usize,
    /// The processes that have the library, by their pid in our namespace.
    linked: HashMap<i32, Linked>,
}

/// A process that samples itself.
struct Linked {
    service: String,
    from: SystemTime,
    until: Option<SystemTime>,
}

pub(super) struct SliceReceiver {
    address: String,
    secret: String,
    received: Arc<Watched<ReceivedSlices>>,
    /// Holds the socket where there is no abstract namespace.
    _directory: Option<TempDir>,
}

impl SliceReceiver {
    pub(super) fn start() -> io::Result<Self> {
        let directory = (!cfg!(target_os = "linux")).then(tempfile::tempdir).transpose()?;
        let address = match &directory {
            Some(directory) => directory.path().join("socket").to_string_lossy().into_owned(),
            None => format!("@sigdump-record.{}", random_word()),
        };
        let listener = UnixListener::bind_addr(&socket_address(&address)?)?;
        let (secret, received) =
            (random_word() + &random_word(), Arc::new(Watched::<ReceivedSlices>::default()));
        let (expected, shared) = (secret.clone(), Arc::clone(&received));
        thread::spawn("collect", move || {
            listener.incoming().for_each(|stream| match stream {
                Ok(stream) => admit(stream, &expected, &shared),
                // Out of descriptors: the client stays in the queue until a reader is done.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            })
        })?;
        Ok(Self { address, secret, received, _directory: directory })
    }

    /// The value of `SIGDUMP_RECORD`.
    pub(super) fn variable(&self, mode: Mode) -> String {
        format!("{mode}:{}:{}", self.secret, self.address)
    }

    /// Gives the service's name if a process was sampling itself at some time.
    pub(super) fn linked(&self) -> impl Fn(i32, SystemTime) -> Option<String> + Send + use<> {
        let received = Arc::clone(&self.received);
        move |pid, time| {
            let covers =
                |linked: &&Linked| linked.from <= time && linked.until.is_none_or(|until| time <= until);
            received.lock().linked.get(&pid).filter(covers).map(|linked| linked.service.clone())
        }
    }

    /// Call it once the processes have ended.
    pub(super) fn finish(self) -> ReceivedSlices {
        // Clients are admitted in order, so once this one is closed, all before it have a reader.
        let last = socket_address(&self.address).and_then(|address| UnixStream::connect_addr(&address));
        drop(last.and_then(|mut last| {
            last.set_read_timeout(Some(TIMEOUT))?;
            last.shutdown(std::net::Shutdown::Write)?;
            last.read(&mut [0])
        }));
        let mut received =
            self.received.wait(Some(Instant::now() + TIMEOUT), |received| received.readers == 0);
        let readers = received.readers;
        if readers > 0 {
            received.add_problem("a process was still being recorded when the graph was written".to_owned());
        }
        let linked = std::mem::take(&mut received.linked);
        std::mem::replace(&mut *received, ReceivedSlices { readers, linked, ..ReceivedSlices::default() })
    }
}

fn admit(stream: UnixStream, secret: &str, received: &Arc<Watched<ReceivedSlices>>) {
    received.lock().readers += 1;
    let (secret, shared) = (secret.to_owned(), Arc::clone(received));
    let (peer, connected) = (peer_of(&stream), SystemTime::now());
    let reader = thread::spawn("slices", move || {
        let problem = read(BufReader::new(stream), &secret, (peer, connected), &shared);
        shared.update(|received| {
            let linked =
                peer.and_then(|pid| received.linked.get_mut(&pid)).filter(|linked| linked.from == connected);
            linked.into_iter().for_each(|linked| linked.until = Some(SystemTime::now()));
            received.reader_ended(problem)
        });
    });
    if let Err(error) = reader {
        received.update(|received| {
            received.reader_ended(Some(format!("a process was left out: cannot start a thread: {error}")))
        });
    }
}

/// The peer's pid in our namespace, which can differ from the pid that the peer sees.
fn peer_of(stream: &UnixStream) -> Option<i32> {
    #[cfg(target_os = "linux")]
    return crate::sys::socket::peer(stream).ok().map(|peer| peer.pid);
    #[cfg(not(target_os = "linux"))]
    {
        _ = stream;
        None
    }
}

fn message(stream: &mut BufReader<UnixStream>) -> io::Result<Message> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).map_err(|_| ErrorKind::InvalidData.into())
}

/// Reads one process's slices. Returns what went wrong, unless it did not show the secret.
fn read(
    mut stream: BufReader<UnixStream>,
    expected: &str,
    (peer, connected): (Option<i32>, SystemTime),
    received: &Watched<ReceivedSlices>,
) -> Option<String> {
    stream.get_ref().set_read_timeout(Some(TIMEOUT)).ok()?;
    let Message::Hello { version, secret, service, pid } = message(&mut stream).ok()? else { return None };
    if secret != expected {
        return None;
    } else if version != VERSION {
        return Some(format!("{service} runs another version of sigdump, and was left out"));
    }
    stream.get_ref().set_read_timeout(None).ok()?;
    let linked = Linked { service: service.clone(), from: connected, until: None };
    received.lock().linked.extend(peer.map(|pid| (pid, linked)));
    let pid = peer.map_or(pid, |pid| pid as u32);
    let cut_short = format!("{service} ended without warning, so up to a second of it is missing");
    let mut root = None;
    loop {
        let (bytes, counts, last) = match message(&mut stream) {
            Ok(Message::Slice { bytes, taken, lost, truncated, last }) => {
                (bytes, Counts { taken, lost, truncated }, last)
            }
            Ok(Message::Failed(why)) => return Some(format!("{service} was not recorded: {why}")),
            _ => return Some(cut_short),
        };
        let mut body = Vec::new();
        let read = (&mut stream).take(bytes.min(MAX_BYTES)).read_to_end(&mut body);
        let Some(slice) =
            read.ok().filter(|read| *read as u64 == bytes).and_then(|_| decode_pprof(&body).ok())
        else {
            return Some(cut_short);
        };
        let mut received = received.lock();
        let root = root.get_or_insert_with(|| received.root(&service, &[pid]));
        if !received.add(slice, counts, root) {
            return Some(format!("{service} sent another kind of profile, and was left out"));
        } else if last {
            return None;
        }
    }
}

impl ReceivedSlices {
    /// Counts the processes, and returns their root frame.
    pub(super) fn root(&mut self, name: &str, pids: &[u32]) -> String {
        self.processes.extend(pids.iter().map(|pid| (name.to_owned(), *pid)));
        match pids {
            [] => "[any process]".to_owned(),
            [pid] if self.roots.len() < MAX_ROOTS || self.roots.contains(&(name.to_owned(), *pid)) => {
                self.roots.insert((name.to_owned(), *pid));
                format!("{name} (pid {pid})")
            }
            _ => format!("{name} (other processes)"),
        }
    }

    pub(super) fn add_problem(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.insert(problem);
        }
    }

    fn reader_ended(&mut self, problem: Option<String>) {
        problem.into_iter().for_each(|problem| self.add_problem(problem));
        self.readers -= 1;
    }

    pub(super) fn add(&mut self, mut slice: Profile, counts: Counts, root: &str) -> bool {
        // Each process has its code at other addresses, which would keep equal stacks apart.
        slice.mappings.clear();
        slice.locations.iter_mut().for_each(|location| (location.mapping, location.address) = (None, 0));
        self.ended = self.ended.max(slice.started.and_then(|started| started.checked_add(slice.duration)));
        self.counts.taken += counts.taken;
        self.counts.lost += counts.lost;
        self.counts.truncated += counts.truncated;
        self.merger.add(&slice, Some(root)).is_ok()
    }

    /// The whole run, unless no slice came.
    pub(super) fn into_profile(self) -> Option<Profile> {
        let mut profile = self.merger.finish()?;
        if self.processes.len() <= 1 {
            profile.samples.iter_mut().for_each(|sample| _ = sample.stack.pop());
        }
        let span =
            self.ended.zip(profile.started).and_then(|(ended, started)| ended.duration_since(started).ok());
        profile.duration = span.unwrap_or_default();
        profile
            .notes
            .extend(self.problems.into_iter().map(|cause| SamplingNote::RecordingFailed { cause }.into()));
        if self.counts.taken == 0 {
            profile.notes.push(Remark::NothingRecorded { duration: profile.duration }.into());
        }
        Some(profile)
    }
}
