//! A process or a core file as a source, read by a dumper of the command's own.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{Fetched, Need, Offered, ProfileOrder, Progress, Running, Source, Work, fetch_file};
use crate::agent::{self, Core, Delivery, WithoutDisk, answer};
use crate::cli::CommandResult;
use crate::cli::client::about_process;
use crate::cli::processes::OtherProcess;
use crate::model::MemoryReport;
use crate::model::Verdict;
use crate::model::diagnosis::DiagnosisPart;
use crate::model::error::Result;
use crate::model::snapshot::Header;
use crate::sys::native::other::pause;
use crate::wire::control::{Entry, Hello};

const TRIGGER: &str = "outside";
/// How often a profile's progress is asked whether to stop.
const STEP: Duration = Duration::from_millis(100);

pub(super) struct Outside {
    core: Arc<Core>,
    hello: Hello,
    process: OtherProcess,
    /// Where dumps are stored, if they are only to be copied to `-o`.
    scratch: Option<TempDir>,
}

impl Outside {
    pub(super) fn open(process: OtherProcess, need: Need<'_>, offered: Offered) -> CommandResult<Self> {
        if process.pid == std::process::id() as i32 {
            return Err(about_process(&process, "that is this command itself").into());
        }
        // Inside the service's container the two share a memory limit. If the kernel must kill, it should kill us.
        drop(std::fs::write(crate::sys::process::own("oom_score_adj"), "1000"));
        let scratch = need.output.map(scratch_directory).transpose()?;
        let core = agent::outside::dumper(
            process.pid,
            &process.name,
            matches!(need.work, Work::Look | Work::Snapshot),
            offered,
            scratch.as_ref().map(TempDir::path),
        )
        .map_err(|error| about_process(&process, &error.to_string()))?;
        Ok(Self { hello: answer::hello(&core), core, process, scratch })
    }

    pub(super) fn of_core(path: &Path, need: Need<'_>) -> CommandResult<Self> {
        let scratch = need.output.map(scratch_directory).transpose()?;
        let core = super::core_file::dumper(path, &need.way.debug, scratch.as_ref().map(TempDir::path))?;
        let (pid, name) = (core.settings.subject.pid(), core.settings.service.clone());
        let process =
            OtherProcess { pid, inner_pid: pid, parent: 0, name, is_stopped: false, has_exited: true };
        Ok(Self { hello: answer::hello(&core), core, process, scratch })
    }

    /// Says which process a failure is about.
    fn about<T>(&self, outcome: Result<T>) -> CommandResult<T> {
        Ok(outcome.map_err(|error| about_process(&self.process, &error.to_string()))?)
    }

    fn fetched(&self, delivery: Result<Delivery>) -> CommandResult<Fetched> {
        let Delivery { dump, copies } = self.about(delivery)?;
        let files = copies.into_iter().map(|copy| fetch_file(|file| Ok(copy.write_to(file)?)));
        let mut dump = Entry::from(&dump);
        dump.files.retain(|_| self.scratch.is_none());
        Ok(Fetched { dump, files: files.collect::<CommandResult<_>>()? })
    }
}

fn scratch_directory(output: &Path) -> CommandResult<TempDir> {
    let beside =
        || tempfile::Builder::new().prefix(".sigdump").tempdir_in(output.parent().unwrap_or(Path::new("")));
    Ok(tempfile::tempdir()
        .or_else(|_| beside())
        .map_err(|error| format!("cannot make a temporary directory: {error}; set TMPDIR"))?)
}

impl Drop for Outside {
    fn drop(&mut self) {
        pause::finish();
    }
}

impl Source for Outside {
    fn threads(self: Box<Self>) -> CommandResult<Verdict> {
        self.about(self.core.observer().threads())
    }

    fn tasks(self: Box<Self>) -> CommandResult<Verdict> {
        self.about(self.core.observer().tasks())
    }
}

impl Running for Outside {
    fn hello(&self) -> &Hello {
        &self.hello
    }

    fn process(&self) -> &OtherProcess {
        &self.process
    }

    fn is_core(&self) -> bool {
        self.core.settings.subject.is_core()
    }

    fn header(&self, trigger: &str) -> Header {
        Header::new(&self.core.settings, trigger)
    }

    fn memory(self: Box<Self>) -> CommandResult<MemoryReport> {
        Ok(self.core.observer().memory_report())
    }

    fn snapshot(self: Box<Self>, fetch: Vec<String>) -> CommandResult<Fetched> {
        self.fetched(self.core.snapshots().deliver(TRIGGER, &fetch))
    }

    fn profile(self: Box<Self>, order: ProfileOrder, progress: &mut dyn Progress) -> CommandResult<Fetched> {
        let settings = &self.core.settings;
        let (mode, duration) =
            (order.mode.unwrap_or(settings.mode), order.duration.unwrap_or(settings.duration()));
        let run = self.about(self.core.profiler().start(
            mode,
            duration,
            TRIGGER,
            WithoutDisk::Copy(order.fetch.clone()),
        ))?;
        progress.started(&answer::profiling(&run));
        while !run.is_done_by(Some(Instant::now() + STEP)) {
            if progress.should_stop() {
                run.stop();
            }
        }
        self.fetched(run.deliver(&order.fetch))
    }

    fn diagnose(self: Box<Self>, add: &mut dyn FnMut(DiagnosisPart)) -> CommandResult {
        self.about(agent::diagnosis::watch(&self.core, &mut |part| {
            add(part);
            Ok(())
        }))
    }
}
