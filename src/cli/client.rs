//! Finding a service, and talking to it. No signal is ever sent.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::processes::{OtherProcess, control_sockets};
use super::{CommandResult, socket};
use crate::model::text;
use crate::wire::control::{self, Hello, NAME_PREFIX, Reply, Request, VERSION};

/// How long a service may take to greet us, and to do what it was asked.
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const WORK_TIMEOUT: Duration = Duration::from_secs(300);
const STEP: Duration = Duration::from_millis(100);
const MAX_LINE_BYTES: usize = 256 << 20;

const NO_LIBRARY: &str =
    "it does not run sigdump, or has SIGDUMP_CONTROL off; `sigdump ps` lists the services";
const STOPPED: &str = "it is stopped; continue it with kill -CONT, or detach its debugger";

pub(super) struct GreetedService {
    pub(super) hello: Hello,
    pub(super) connection: ServiceConnection,
}

pub(super) struct ServiceConnection {
    pub(super) process: OtherProcess,
    stream: BufReader<UnixStream>,
}

type Found = (OtherProcess, Result<GreetedService, ConnectError>);

/// Why a process cannot be asked.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    /// As far as we can tell, the process has no sigdump socket.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Unreachable(String),
    /// The library has answered, but does not serve us.
    #[error("{0}")]
    Refused(String),
}

fn check_platform() -> CommandResult {
    match std::fs::metadata(crate::sys::process::own("net/unix")) {
        Ok(_) => Ok(()),
        Err(_) => Err("asking a service needs Linux with /proc mounted; use kill -USR1 or -USR2".into()),
    }
}

/// A hint for a sidecar, if there are services that share our network but not our pid namespace. With `pid`, only a
/// service that has this pid in its own namespace counts.
pub(super) fn hidden_services(pid: Option<i32>) -> Option<String> {
    let start = pid.map_or(String::new(), |pid| format!("{NAME_PREFIX}{pid}."));
    let names = control_sockets("self").into_iter().filter(|name| name.starts_with(&start));
    let hidden = names.filter(|name| matches!(socket::connect(name, None), Ok((_, 0)))).count() as u64;
    (hidden > 0).then(|| {
        format!(
            "another pid namespace has {}, which cannot be asked from here; run the command in the service's \
             container, or share its pids (shareProcessNamespace: true, kubectl debug --target, or \
             docker run --pid container:NAME)",
            text::counted(hidden, "service")
        )
    })
}

/// Every process that has a control socket, by pid.
pub(super) fn discover() -> CommandResult<Vec<Found>> {
    check_platform()?;
    let mut networks: HashMap<Option<u64>, BTreeSet<String>> = HashMap::new();
    let mut connections = Vec::new();
    for process in OtherProcess::all() {
        let names =
            process.claims(networks.entry(process.network()).or_insert_with(|| process.visible_sockets()));
        match ServiceConnection::open(&process, &names) {
            Err(ConnectError::Absent(_)) => {}
            connection => connections.push((process, connection)),
        }
    }
    // All are connected before any is waited for, so the silent ones share one wait.
    let deadline = Instant::now() + HELLO_TIMEOUT;
    Ok(connections
        .into_iter()
        .map(|(process, connection)| (process, connection.and_then(|connection| connection.greet(deadline))))
        .collect())
}

/// `service` is a pid or a name. With `may_be_any`, a name may be that of a process without the library.
/// With `is_forced`, the library is not wanted.
pub(super) fn find(service: &str, may_be_any: bool, is_forced: bool) -> CommandResult<Found> {
    check_platform()?;
    match service.trim().parse::<i32>() {
        Ok(pid) => by_pid(pid, is_forced),
        Err(_) => by_name(service, may_be_any),
    }
}

fn by_pid(pid: i32, is_forced: bool) -> CommandResult<Found> {
    let process = OtherProcess::read(pid).ok_or_else(|| {
        hidden_services(Some(pid))
            .unwrap_or_else(|| format!("there is no process {pid}; `sigdump ps` lists the services"))
    })?;
    if is_forced {
        return Ok((process, Err(ConnectError::Absent(NO_LIBRARY.to_owned()))));
    }
    let connection = ServiceConnection::open(&process, &process.claims(&process.visible_sockets()));
    if let Err(ConnectError::Absent(_)) = connection
        && let Some(hidden) = hidden_services(Some(pid))
    {
        return Err(hidden.into());
    }
    Ok((process, connection.and_then(|connection| connection.greet(Instant::now() + HELLO_TIMEOUT))))
}

/// With `may_be_any`, any process will do if no service has the name.
fn by_name(name: &str, may_be_any: bool) -> CommandResult<Found> {
    let mut others = discover()?;
    // A process that does not answer can only go by the 15 bytes that the kernel keeps of its name.
    let has_name = |process: &OtherProcess| process.name == name[..name.floor_char_boundary(15)];
    let is_named = |(process, client): &mut Found| match client {
        Ok(client) => client.hello.service == name,
        Err(_) => has_name(process),
    };
    let mut found: Vec<_> = others.extract_if(.., is_named).collect();
    let silent = others.iter().filter(|(_, client)| client.is_err()).count() as u64;
    if found.is_empty() && may_be_any {
        let is_it = |process: &OtherProcess| {
            has_name(process) && !process.has_exited && process.pid != std::process::id() as i32
        };
        found.extend(OtherProcess::all().into_iter().filter(is_it).map(|process| {
            let service = others.iter().position(|(other, _)| other.pid == process.pid);
            service.map_or((process, Err(ConnectError::Absent(NO_LIBRARY.to_owned()))), |at| {
                others.swap_remove(at)
            })
        }));
    }
    match <[_; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(found) if found.is_empty() => {
            let silent = if silent > 0 { format!(", and {silent} cannot be asked") } else { String::new() };
            let nor = if may_be_any { ", nor any process" } else { "" };
            let advice = hidden_services(None).unwrap_or_else(|| "`sigdump ps` lists them".to_owned());
            Err(format!("no service is called {name:?}{nor}{silent}; {advice}").into())
        }
        Err(found) => {
            let pids: Vec<String> = found.iter().map(|(process, _)| process.pid.to_string()).collect();
            Err(format!(
                "{} processes are called {name:?}; give one of the pids {}",
                pids.len(),
                pids.join(", ")
            )
            .into())
        }
    }
}

pub(super) fn about_process(process: &OtherProcess, why: &str) -> String {
    format!("pid {} ({}): {why}", process.pid, process.name)
}

fn silence(timeout: Duration) -> String {
    format!("no answer in {}; it may be frozen, or out of descriptors or memory", text::duration(timeout))
}

impl ServiceConnection {
    fn new(process: OtherProcess, stream: UnixStream) -> Self {
        Self { process, stream: BufReader::new(stream) }
    }

    fn open(process: &OtherProcess, names: &[String]) -> Result<Self, ConnectError> {
        let mut failure = ConnectError::Absent(match process.has_exited {
            true => "it has exited".to_owned(),
            false => NO_LIBRARY.to_owned(),
        });
        for name in names {
            let network = (!process.shares_our_network()).then_some(process.pid);
            let why = match socket::connect(name, network) {
                Ok((stream, pid)) if pid == process.pid => {
                    return Ok(Self::new(process.clone(), stream));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && process.is_stopped => {
                    STOPPED.to_owned()
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    "it takes no more clients; it may be frozen".to_owned()
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied && network.is_some() => {
                    "it is in another network namespace; run this as root, or inside its container".to_owned()
                }
                Err(error) if error.kind() != ErrorKind::ConnectionRefused => {
                    format!("cannot connect to it: {error}")
                }
                _ if matches!(failure, ConnectError::Unreachable(_)) => continue,
                _ => {
                    failure = ConnectError::Absent("the socket with its pid is stale or another process's, so it was neither asked nor signalled".to_owned());
                    continue;
                }
            };
            failure = ConnectError::Unreachable(why);
        }
        Err(failure)
    }

    fn greet(mut self, deadline: Instant) -> Result<GreetedService, ConnectError> {
        match self.next(deadline, &silence(HELLO_TIMEOUT), || ()).map_err(ConnectError::Unreachable)? {
            Reply::Error(why) => Err(ConnectError::Refused(why)),
            Reply::Hello(hello) if hello.version == VERSION => Ok(GreetedService { hello, connection: self }),
            _ => Err(ConnectError::Unreachable(
                "it runs another version of sigdump; use the command of that version".to_owned(),
            )),
        }
    }

    pub(super) fn ask(&mut self, request: &Request) -> CommandResult<Reply> {
        control::send(self.stream.get_ref(), request)
            .map_err(|error| about_process(&self.process, &format!("cannot ask it: {error}")))?;
        self.receive(WORK_TIMEOUT, || false)
    }

    /// `should_stop` is called ten times a second, and can end the profile that runs.
    pub(super) fn receive(
        &mut self,
        timeout: Duration,
        mut should_stop: impl FnMut() -> bool,
    ) -> CommandResult<Reply> {
        let writer = self.stream.get_ref().try_clone()?;
        // If this fails the service is gone, which the reading will find.
        let waiting = || _ = should_stop().then(|| (&writer).write_all(b"."));
        let reply = self.next(Instant::now() + timeout, &silence(timeout), waiting);
        match reply {
            Ok(Reply::Error(why)) | Err(why) => Err(about_process(&self.process, &why).into()),

            Ok(reply) => Ok(reply),
        }
    }

    fn next(&mut self, deadline: Instant, silence: &str, mut waiting: impl FnMut()) -> Result<Reply, String> {
        let mut line = Vec::new();
        self.stream.get_ref().set_read_timeout(Some(STEP)).map_err(|error| error.to_string())?;
        // A tracer such as strace stops a thread for moments at a time.
        let mut stopped_steps = 0;
        loop {
            let room = (MAX_LINE_BYTES - line.len()) as u64;
            match (&mut self.stream).take(room).read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => break,
                Ok(_) if line.len() == MAX_LINE_BYTES => return Err("its answer is too long".to_owned()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => waiting(),
                _ => return Err("it ended, or shut sigdump down, before it had answered".to_owned()),
            }
            let is_stopped = OtherProcess::read(self.process.pid).is_some_and(|process| process.is_stopped);
            stopped_steps = if is_stopped { stopped_steps + 1 } else { 0 };
            if stopped_steps == 5 || Instant::now() > deadline {
                return Err(if is_stopped { STOPPED } else { silence }.to_owned());
            }
        }
        serde_json::from_slice(&line)
            .map_err(|error| format!("its answer cannot be read ({error}); use the command of its version"))
    }

    /// Copies the next of the files that were asked for.
    pub(super) fn file(&mut self, out: &mut dyn Write) -> CommandResult {
        let Reply::File { bytes } = self.receive(WORK_TIMEOUT, || false)? else { return self.unexpected() };
        self.copy(bytes, out)
    }

    /// Copies the bytes that a [`Reply::File`] has announced.
    pub(super) fn copy(&mut self, bytes: u64, out: &mut dyn Write) -> CommandResult {
        self.stream.get_ref().set_read_timeout(Some(WORK_TIMEOUT))?;
        match io::copy(&mut (&mut self.stream).take(bytes), out) {
            Ok(copied) if copied == bytes => Ok(()),
            Ok(_) => Err(about_process(&self.process, "it ended before the file was sent").into()),
            Err(error) => Err(format!("cannot copy the file: {error}").into()),
        }
    }

    pub(super) fn unexpected<T>(&self) -> CommandResult<T> {
        Err(about_process(&self.process, "it answered something else; use the command of its version").into())
    }
}
