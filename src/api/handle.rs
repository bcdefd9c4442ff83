//! The handles that a host keeps.

use std::convert::Infallible;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Builder, lifecycle};
use crate::Heartbeat;
use crate::agent::snapshot::Provider;
use crate::agent::triggers::heartbeat::Heartbeats;
use crate::agent::{Core, Run, WithoutDisk};
use crate::model::Format;
use crate::model::{Dump, Error, Mode};

/// The trigger of dumps that are asked for here.
const TRIGGER: &str = "code";

/// A handle to the running dumper. Clones are cheap, and dropping them all stops nothing.
///
/// The methods that make a dump block the calling thread; in async code, call them from
/// `spawn_blocking`.
#[derive(Clone)]
pub struct Dumper {
    pub(crate) core: Arc<Core>,
    pub(super) heartbeats: Heartbeats,
}

impl Dumper {
    /// Settings other than the defaults, and state for snapshots.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Writes a snapshot, as `SIGUSR2` does. A provider that fails is named in the dump's message.
    pub fn snapshot(&self) -> Result<Dump, Error> {
        self.core.snapshots().take_on_worker_thread(TRIGGER, None)
    }

    /// Starts a profile, as `SIGUSR1` does, and returns once it is sampling.
    ///
    /// One runs at a time; a second gets [`Error::Busy`]. [`Mode::Heap`], [`Mode::Tasks`] and [`Mode::Retained`] are
    /// immediate, so each ignores `duration` and is never refused as busy.
    pub fn profile(&self, mode: Mode, duration: Duration) -> Result<RunningProfile, Error> {
        let run = self.core.profiler().start(mode, duration, TRIGGER, WithoutDisk::Fail)?;
        Ok(RunningProfile { core: Arc::clone(&self.core), run })
    }

    /// Samples for `duration`, and returns the profile in `format` rather than writing it.
    ///
    /// It leaves no file and no entry in the history, and may run beside other profiles. A
    /// [`shutdown`](Self::shutdown) ends it early. An immediate mode ignores `duration`.
    pub fn profile_bytes(&self, mode: Mode, duration: Duration, format: Format) -> Result<Vec<u8>, Error> {
        self.core.profiler().in_memory(mode, duration, format, TRIGGER)
    }

    /// Writes the past that [`Builder::recent`] keeps as a CPU profile.
    pub fn recent(&self) -> Result<Dump, Error> {
        self.core.recent_past().write_on_worker_thread(TRIGGER)
    }

    /// This service's dumps in the directory, newest first, those of other processes included.
    pub fn history(&self) -> Result<Vec<Dump>, Error> {
        self.core.history()
    }

    /// Adds a section to later snapshots, like [`Builder::state`].
    pub fn add_state<T: Serialize>(
        &self,
        name: impl Into<String>,
        mut provider: impl FnMut() -> T + Send + 'static,
    ) {
        self.add_try_state(name, move || Ok::<T, Infallible>(provider()));
    }

    /// Adds a section that can fail, like [`Builder::try_state`].
    pub fn add_try_state<T: Serialize, E: Display>(
        &self,
        name: impl Into<String>,
        provider: impl FnMut() -> Result<T, E> + Send + 'static,
    ) {
        if self.core.check_process().is_ok() {
            self.core.providers.add(Provider::new(name.into(), provider));
        }
    }

    /// Removes a section and drops its provider. Returns whether there was one.
    pub fn remove_state(&self, name: &str) -> bool {
        self.core.check_process().is_ok() && self.core.providers.remove(name)
    }

    /// A heartbeat that the host must [`tick`](Heartbeat::tick) at least once in every `deadline`,
    /// from now on. When it does not, one snapshot with thread stacks is written for that stall.
    ///
    /// The deadline is from 10 ms to a day. A heartbeat makes at most six snapshots an hour.
    pub fn heartbeat(&self, name: impl Into<String>, deadline: Duration) -> Result<Heartbeat, Error> {
        self.heartbeats.add(&self.core, name.into(), deadline)
    }

    /// Writes a running profile as far as it got, and ends our threads, within about ten seconds.
    ///
    /// Afterwards the signals are ignored, and a new dumper can be started. A normal exit of the
    /// process writes a running profile too, within two seconds.
    pub fn shutdown(&self) {
        lifecycle::shutdown(&self.core);
    }
}

impl fmt::Debug for Dumper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.core.settings;
        f.debug_struct("Dumper")
            .field("service", &settings.service)
            .field("root_dir", &settings.store.directory)
            .finish_non_exhaustive()
    }
}

/// A profile that is sampling. If this is dropped, the profile runs to its end all the same.
pub struct RunningProfile {
    core: Arc<Core>,
    run: Arc<Run>,
}

impl RunningProfile {
    /// Waits until its duration has passed and its files are written.
    pub fn wait(self) -> Result<Dump, Error> {
        self.core.check_process()?;
        self.run.wait()
    }

    /// Ends the sampling now, and waits until its files are written.
    pub fn stop(self) -> Result<Dump, Error> {
        self.core.check_process()?;
        self.run.stop();
        self.run.wait()
    }
}

impl fmt::Debug for RunningProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningProfile")
            .field("mode", &self.run.mode)
            .field("remaining", &self.run.remaining())
            .finish()
    }
}
