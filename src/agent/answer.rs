//! Serving one request of the command, on a thread of its own.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::{Core, Delivery, Run, WithoutDisk, diagnosis};
use crate::model::diagnosis::DiagnosisPart;
use crate::model::error::{Context, Error, Result};
use crate::model::{Format, text};
use crate::render::About;
use crate::sys::descriptors::on_private_thread;
use crate::sys::{process, signal, socket};
use crate::wire::control::{self, Entry, Hello, Profiling, Reply, Request, VERSION};

const TRIGGER: &str = "command";
/// How long a client may take for a whole reply, and how long it may take none of it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// What is left of that once shutdown has begun.
const LAST_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a request that waits for its client looks for the end of a profile, or for shutdown.
const STEP: Duration = Duration::from_millis(50);

pub(crate) fn hello(core: &Core) -> Hello {
    let settings = &core.settings;
    let activities = [
        settings.control.record.as_ref().map(|record| format!("recording {}", record.mode)),
        settings.recent.map(|window| format!("keeping the last {}", text::duration(window))),
        (!settings.rules.is_empty())
            .then(|| format!("watching {}", text::counted(settings.rules.len() as u64, "rule"))),
    ];
    let replaced = settings
        .signals
        .iter()
        .filter(|(number, actions)| !actions.is_empty() && super::triggers::signals::is_lost(**number));
    let warning = |(number, _): (&i32, _)| {
        format!("other code has taken over {}, so that signal may make no dump", signal::name(*number))
    };
    Hello {
        version: VERSION,
        revision: crate::wire::control::REVISION,
        service: settings.service.clone(),
        labels: settings.labels.clone(),
        directory: settings.store.directory.to_string_lossy().into_owned(),
        formats: settings.formats.iter().map(|format| format.extension().to_owned()).collect(),
        profiling: core.running_profile().map(|run| profiling(&run)),
        activities: activities.into_iter().flatten().collect(),
        warnings: replaced.map(warning).collect(),
        is_short_of_memory: on_private_thread(|| {
            let threads = settings.subject.process().and_then(process::Process::thread_count).unwrap_or(0);
            !crate::collect::budget().has_room_for_all(threads, process::cores() as u64)
        }),
    }
}

pub(crate) fn profiling(run: &Run) -> Profiling {
    Profiling { mode: run.mode.to_string(), remaining_seconds: run.remaining().as_secs_f64() }
}

pub(crate) fn serve(core: &Arc<Core>, stream: &UnixStream, request: Request) {
    let mut client = Client { core, stream, deadline: None, is_broken: false };
    if let Err(error) = client.serve(request) {
        // A client that cannot be told has left.
        drop(client.send(&Reply::Error(error.to_string())));
    }
}

struct Client<'a> {
    core: &'a Arc<Core>,
    /// The connection, in non-blocking mode.
    stream: &'a UnixStream,
    /// Set by the first write that has to wait.
    deadline: Option<Instant>,
    /// Something was sent in part, so nothing may follow.
    is_broken: bool,
}

impl Client<'_> {
    fn serve(&mut self, request: Request) -> Result<()> {
        let core = self.core;
        core.check_running()?;
        match request {
            Request::Snapshot { fetch } => self.deliver(core.snapshots().deliver(TRIGGER, &fetch)?),
            Request::Recent { fetch } => self.deliver(core.recent_past().deliver(TRIGGER, &fetch)?),
            Request::Profile { mode, seconds, fetch } => {
                let mode = mode.map_or(Ok(core.settings.mode), |mode| mode.parse())?;
                let duration = seconds.map_or(core.settings.duration(), |seconds| {
                    Duration::try_from_secs_f64(seconds).unwrap_or_default()
                });
                let run = core.profiler().start(mode, duration, TRIGGER, WithoutDisk::Copy(fetch.clone()))?;
                self.send(&Reply::Started(profiling(&run)))?;
                self.follow(&run).context("hear the client")?;
                self.deliver(run.deliver(&fetch)?)
            }
            Request::Threads {} => self.send(&Reply::Threads(Box::new(core.observer().threads()?))),
            Request::Tasks {} => self.send(&Reply::Tasks(Box::new(core.observer().tasks()?))),
            Request::Memory {} => self.send(&Reply::Memory(Box::new(core.observer().memory_report()))),
            Request::Diagnose {} => {
                diagnosis::watch(core, &mut |part| self.send_part(part))?;
                self.send(&Reply::Done {})
            }
            Request::History {} => {
                let entries = core.history()?.into_iter().map(|dump| Entry::from(&dump.with_findings()));
                self.send(&Reply::History(on_private_thread(|| entries.collect())))
            }
        }
    }

    /// Waits until the sampling ends, or the client ends it.
    fn follow(&mut self, run: &Run) -> io::Result<()> {
        while !run.remaining().is_zero() && !run.is_done_by(Some(Instant::now())) {
            socket::wait([self.stream.as_fd()], socket::PollFlags::IN, Some(STEP))?;
            match self.stream.read(&mut [0]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => run.stop(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn deliver(&mut self, Delivery { dump, copies }: Delivery) -> Result<()> {
        self.send(&Reply::Dump(Box::new((&dump).into())))?;
        for copy in copies {
            self.send(&Reply::File { bytes: copy.length() })?;
            if copy.write_to(self).is_err() {
                self.is_broken = true;
                return Err(Error::Failed("the file was sent in part".to_owned()));
            }
        }
        Ok(())
    }

    fn send_part(&mut self, part: DiagnosisPart) -> Result<()> {
        match part {
            DiagnosisPart::Look(at, mut seen) => {
                let notes = crate::model::Notes(std::mem::take(&mut seen.notes));
                self.send(&Reply::Look { at, seen, notes })
            }
            DiagnosisPart::Memory(at, figures) => self.send(&Reply::Reading { at, figures }),
            DiagnosisPart::Missing(note) => self.send(&Reply::Missing(note)),
            DiagnosisPart::Profile(mode, profile) => {
                let mut file = Vec::new();
                Format::Pprof.write(&profile, &About::default(), &mut file).context("render the profile")?;
                self.send(&Reply::Profile { mode: mode.to_string(), bytes: file.len() as u64 })?;
                self.write_all(&file).context("answer")
            }
        }
    }

    fn send(&mut self, reply: &Reply) -> Result<()> {
        // A reply with every thread is large, so it is never in memory whole.
        control::stream(BufWriter::with_capacity(32 << 10, self), reply).context("answer")
    }
}

impl Write for Client<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let began = Instant::now();
        while !self.is_broken {
            match self.stream.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return written,
            }
            let now = Instant::now();
            let deadline = self.deadline.get_or_insert(now + REPLY_TIMEOUT);
            if self.core.stopping.is_set() {
                *deadline = (now + LAST_TIMEOUT).min(*deadline);
            }
            self.is_broken = now > (began + STALL_TIMEOUT).min(*deadline);
            socket::wait([self.stream.as_fd()], socket::PollFlags::OUT, Some(STEP))?;
        }
        Err(ErrorKind::TimedOut.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
