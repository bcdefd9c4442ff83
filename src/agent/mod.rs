//! Serving requests. The limits, and "one profile at a time", live here.

#[cfg(target_os = "linux")]
pub(crate) mod answer;
#[cfg(outside)]
pub(crate) mod core_file;
#[cfg(native)]
pub(crate) mod crash;
mod delivery;
#[cfg(target_os = "linux")]
pub(crate) mod diagnosis;
mod judged_profile;
pub(crate) mod logger;
mod memory;
mod namer;
mod observer;
pub(crate) mod on_dump;
#[cfg(outside)]
pub(crate) mod outside;
mod profile;

mod recent;
mod report;
mod requests;
mod session;
pub(crate) mod settings;
pub(crate) mod snapshot;
mod tasks;
mod trend;
pub(crate) mod triggers;
mod usage;
pub(crate) mod vitals;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use delivery::Delivery;
pub(crate) use namer::{Named, Namer};
pub(crate) use profile::{Run, WithoutDisk};
pub(crate) use report::about;
pub(crate) use requests::DumpRequest;
pub(crate) use session::{Pace, Session};

use crate::agent::settings::Settings;
use crate::agent::snapshot::Providers;
pub(crate) use crate::collect::heap_figures::CountedAsDump;
use crate::model::error::{Error, Result};
use crate::model::{Dump, Finding};
use crate::store::{Name, Store};
use crate::sys::descriptors::on_private_thread;
use crate::sys::fork;
use crate::sys::sync::{Latch, Lock, Watched};

/// One running dumper: its settings, and whether it still admits work. Every trigger comes here, and finds
/// a type for each job.
pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) store: Arc<Store>,
    pub(crate) providers: Providers,
    /// Set when shutdown begins. Threads that serve the dumper sleep on it.
    pub(crate) stopping: Latch,
    pub(crate) vitals: vitals::Vitals,
    /// When sigdump started. This tells our dumps from the dumps of an earlier process that had the same pid.
    #[cfg(feature = "http")]
    pub(crate) started: std::time::SystemTime,
    trend: trend::Trend,
    last_call: triggers::last_call::LastCall,
    generation: u32,
    /// The on-demand profile.
    running: Lock<Option<Arc<Run>>>,
    recent: Lock<Option<recent::Ring>>,
    queues: requests::Queues,
    /// How many dumps are being made.
    active: Watched<usize>,
}

/// Shutdown waits for these.
pub(crate) struct Active(Arc<Core>, CountedAsDump);

impl Drop for Active {
    fn drop(&mut self) {
        self.0.active.update(|count| *count -= 1);
    }
}

impl Core {
    pub(crate) fn new(settings: Settings, providers: Providers) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::new(
                Store::new(&settings.service, settings.store.clone()).for_pid(settings.subject.pid()),
            ),
            settings,
            providers,
            stopping: Latch::default(),
            vitals: vitals::Vitals::default(),
            #[cfg(feature = "http")]
            started: std::time::SystemTime::now(),
            trend: trend::Trend::default(),
            last_call: Default::default(),
            generation: fork::generation(),
            running: Lock::default(),
            recent: Lock::default(),
            queues: requests::Queues::default(),
            active: Watched::default(),
        })
    }

    pub(crate) fn observer(&self) -> observer::Observer<'_> {
        observer::Observer(&self.settings, &self.trend)
    }

    pub(crate) fn snapshots(self: &Arc<Self>) -> snapshot::Snapshots<'_> {
        snapshot::Snapshots(self)
    }

    pub(crate) fn profiler(self: &Arc<Self>) -> profile::Profiler<'_> {
        profile::Profiler(self)
    }

    pub(crate) fn recent_past(self: &Arc<Self>) -> recent::RecentPast<'_> {
        recent::RecentPast(self)
    }

    /// Has the request served on the worker thread, and returns at once.
    pub(crate) fn submit(self: &Arc<Self>, source: &str, request: DumpRequest) {
        requests::submit(self, source, request);
    }

    /// Serves the request on the calling thread, which must be a private one.
    fn act(self: &Arc<Self>, request: &DumpRequest) {
        logger::answering(request.by_operator, || requests::run_actions(self, request));
    }

    pub(crate) fn running_profile(&self) -> Option<Arc<Run>> {
        self.running.lock().clone()
    }

    /// Fails in the child of a `fork`, where none of the dumper's locks may be touched.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.generation == fork::generation() {
            return Ok(());
        }
        Err(Error::NotRunning("it was started before this process was forked; start it again here"))
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        self.check_process()?;
        match (self.settings.enabled, self.stopping.is_set()) {
            (true, false) => Ok(()),
            (false, _) => Err(Error::NotRunning("it is turned off (SIGDUMP_ENABLED)")),
            (_, true) => Err(Error::NotRunning("it was shut down")),
        }
    }

    /// Admits one piece of work, which shutdown then waits for.
    pub(crate) fn admit(self: &Arc<Self>) -> Result<Active> {
        self.check_process()?;
        *self.active.lock() += 1;
        let active = Active(Arc::clone(self), CountedAsDump::begin());
        self.check_running().map(|()| active)
    }

    /// Refuses a length of profile that is zero or over the maximum.
    pub(crate) fn check_duration(&self, requested: Duration) -> Result<()> {
        let max = self.settings.max_duration;
        if requested.is_zero() || requested > max { Err(Error::Duration { requested, max }) } else { Ok(()) }
    }

    /// Refuses new work and ends the running profile, which is still written.
    pub(crate) fn begin_shutdown(&self) {
        self.stopping.set();
        self.running_profile().inspect(|run| run.end(crate::model::note::EarlyEnd::Shutdown));
    }

    pub(crate) fn is_dumping(&self) -> bool {
        *self.active.lock() > 0
    }

    /// Waits for the dumps that are being made. Returns whether they were done by `deadline`.
    pub(crate) fn wait_for_dumps(&self, deadline: Instant) -> bool {
        *self.active.wait(Some(deadline), |count| *count == 0) == 0
    }

    /// Lets go of the recent past and of the host's closures.
    pub(crate) fn release(&self) {
        let recent = self.recent.lock().take();
        drop(recent);
        self.providers.clear();
        self.settings.on_dump.clear();
    }

    /// This service's dumps, newest first.
    pub(crate) fn history(&self) -> Result<Vec<Dump>> {
        on_private_thread(|| self.store.history())
    }

    /// For each dump whose files are whole.
    fn tell_of(&self, dump: &Dump, findings: &[Finding]) {
        self.vitals.add_dump(dump, findings);
        self.settings.on_dump.tell(dump);
    }

    /// Rolls the history after `newest` was written. Failing to is no failure of that dump.
    fn roll(&self, newest: &Name) {
        if let Err(error) = self.store.roll(Some(newest)) {
            logger::warn(error);
        }
    }
}

/// A record for each, to come before all else that a dump logs.
#[inline(never)]
fn log_findings(findings: &[Finding]) {
    findings.iter().for_each(|finding| logger::warning_block(&finding.lines()));
}

/// Logs a request that failed, whoever made it.
fn logged<T>(trigger: &str, what: &str, outcome: Result<T>) -> Result<T> {
    outcome.inspect_err(|error| match error {
        Error::NotRunning(_) => {}
        Error::Busy { .. } | Error::Duration { .. } => {
            logger::warn(format_args!("{trigger}: {what} refused: {error}"))
        }
        _ => logger::error(format_args!("{trigger}: {what} failed: {error}")),
    })
}
