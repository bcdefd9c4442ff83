//! A service's library as a source, asked over its control socket.

use std::time::Duration;

use super::{Fetched, ProfileOrder, Progress, Running, Source, fetch_file};
use crate::cli::CommandResult;
use crate::cli::client::{GreetedService, WORK_TIMEOUT};
use crate::cli::processes::OtherProcess;
use crate::model::MemoryReport;
use crate::model::Verdict;
use crate::model::diagnosis::DiagnosisPart;
use crate::render::read::{self, Content};
use crate::wire::control::{Entry, Hello, Reply, Request};

impl GreetedService {
    pub(in crate::cli) fn history(mut self) -> CommandResult<Vec<Entry>> {
        match self.connection.ask(&Request::History {})? {
            Reply::History(entries) => Ok(entries),
            _ => self.connection.unexpected(),
        }
    }

    pub(in crate::cli) fn recent(mut self, fetch: Vec<String>) -> CommandResult<Fetched> {
        let (count, reply) = (fetch.len(), self.connection.ask(&Request::Recent { fetch })?);
        self.fetched(reply, count)
    }

    /// Reads the `count` files that follow a dump.
    fn fetched(mut self, reply: Reply, count: usize) -> CommandResult<Fetched> {
        let Reply::Dump(dump) = reply else { return self.connection.unexpected() };
        let files = (0..count).map(|_| fetch_file(|file| self.connection.file(file)));
        Ok(Fetched { dump: *dump, files: files.collect::<CommandResult<_>>()? })
    }
}

impl Source for GreetedService {
    fn threads(mut self: Box<Self>) -> CommandResult<Verdict> {
        match self.connection.ask(&Request::Threads {})? {
            Reply::Threads(verdict) => Ok(*verdict),
            _ => self.connection.unexpected(),
        }
    }

    fn tasks(mut self: Box<Self>) -> CommandResult<Verdict> {
        match self.connection.ask(&Request::Tasks {})? {
            Reply::Tasks(verdict) => Ok(*verdict),
            _ => self.connection.unexpected(),
        }
    }
}

impl Running for GreetedService {
    fn hello(&self) -> &Hello {
        &self.hello
    }

    fn process(&self) -> &OtherProcess {
        &self.connection.process
    }

    fn memory(mut self: Box<Self>) -> CommandResult<MemoryReport> {
        match self.connection.ask(&Request::Memory {})? {
            Reply::Memory(report) => Ok(*report),
            _ => self.connection.unexpected(),
        }
    }

    fn snapshot(mut self: Box<Self>, fetch: Vec<String>) -> CommandResult<Fetched> {
        let (count, reply) = (fetch.len(), self.connection.ask(&Request::Snapshot { fetch })?);
        self.fetched(reply, count)
    }

    fn profile(
        mut self: Box<Self>,
        order: ProfileOrder,
        progress: &mut dyn Progress,
    ) -> CommandResult<Fetched> {
        let (mode, seconds) =
            (order.mode.map(|mode| mode.to_string()), order.duration.map(|span| span.as_secs_f64()));
        let count = order.fetch.len();
        let Reply::Started(run) =
            self.connection.ask(&Request::Profile { mode, seconds, fetch: order.fetch })?
        else {
            return self.connection.unexpected();
        };
        progress.started(&run);
        let length = Duration::try_from_secs_f64(run.remaining_seconds).unwrap_or_default();
        let reply =
            self.connection.receive(length.saturating_add(WORK_TIMEOUT), || progress.should_stop())?;
        self.fetched(reply, count)
    }

    fn diagnose(mut self: Box<Self>, add: &mut dyn FnMut(DiagnosisPart)) -> CommandResult {
        let connection = &mut self.connection;
        let mut reply = connection.ask(&Request::Diagnose {})?;
        loop {
            add(match reply {
                Reply::Look { at, mut seen, notes } => {
                    seen.notes = notes.0;
                    DiagnosisPart::Look(at, seen)
                }
                Reply::Reading { at, figures } => DiagnosisPart::Memory(at, figures),
                Reply::Missing(note) => DiagnosisPart::Missing(note),
                Reply::Profile { mode, bytes } => {
                    let file = fetch_file(|file| connection.copy(bytes, file))?;
                    match read::read(file, read::MAX_BYTES)
                        .map_err(|why| format!("the {mode} profile {why}"))?
                    {
                        Content::Profile(profile) => DiagnosisPart::Profile(mode.parse()?, profile),
                        Content::Json(_) => return connection.unexpected(),
                    }
                }
                Reply::Done {} => return Ok(()),
                _ => return connection.unexpected(),
            });
            reply = connection.receive(WORK_TIMEOUT, || false)?;
        }
    }
}
