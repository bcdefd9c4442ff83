//! Settings in code.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Dumper, lifecycle};
use crate::agent::Core;
use crate::agent::on_dump::DumpListener;
use crate::agent::settings::{self, Action, Rule, Settings};
use crate::agent::snapshot::{Provider, Providers};
use crate::agent::triggers::heartbeat::Heartbeats;
use crate::model::{Dump, Error, Format, Mode};
use crate::sys::signal;

/// Sets up a [`Dumper`].
///
/// Each setting is also a `SIGDUMP_` variable, and the variable wins, so that operators need no
/// rebuild. A value that cannot be used makes [`start`](Self::start) fail. Names, paths and
/// passwords keep any spaces and quotes around them, which a variable's value loses.
#[must_use = "nothing runs until `start` is called"]
pub struct Builder {
    settings: Settings,
    providers: Providers,
    /// The first value that was refused.
    refused: Option<Error>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self { settings: Settings::default(), providers: Providers::default(), refused: None }
    }

    /// Sets what `SIGDUMP_<name>` sets, with the same checks.
    pub(crate) fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let outcome = self.settings.set(name, value.as_ref());
        self.keep(outcome)
    }

    pub(crate) fn set_duration(self, name: &str, value: Duration) -> Self {
        self.set(name, humantime::format_duration(value).to_string())
    }

    fn keep(mut self, outcome: Result<(), Error>) -> Self {
        self.refused = self.refused.or(outcome.err());
        self
    }

    /// Installs the signal handlers, which are live when this returns, and starts our threads.
    pub fn start(self) -> Result<Dumper, Error> {
        let Self { mut settings, providers, refused } = self;
        let (warnings, applied) = settings.apply(std::env::vars_os());
        let checked = refused.map_or(applied, Err).and_then(|()| settings.finish());
        // Turning sigdump off must work whatever else is set.
        if settings.enabled {
            checked?;
        }
        let dumper = Dumper { core: Core::new(settings, providers), heartbeats: Heartbeats::default() };
        lifecycle::start(&dumper.core, &dumper.heartbeats, warnings)?;
        Ok(dumper)
    }

    /// Adds a section to every snapshot, in place of any of the same name.
    ///
    /// `provider` is called on one of our threads. Let it return a copy, so that no lock is held
    /// while the value is written. If it blocks or panics, the snapshot names it under `errors`
    /// and has the other sections all the same.
    pub fn state<T: Serialize>(
        self,
        name: impl Into<String>,
        mut provider: impl FnMut() -> T + Send + 'static,
    ) -> Self {
        self.try_state(name, move || Ok::<T, Infallible>(provider()))
    }

    /// Like [`state`](Self::state), for a provider that can fail. Its error goes under `errors`.
    pub fn try_state<T: Serialize, E: Display>(
        self,
        name: impl Into<String>,
        provider: impl FnMut() -> Result<T, E> + Send + 'static,
    ) -> Self {
        self.providers.add(Provider::new(name.into(), provider));
        self
    }

    /// When false, the signals are caught and ignored, and nothing else runs. `SIGDUMP_ENABLED`.
    pub fn enabled(self, enabled: bool) -> Self {
        self.set("ENABLED", enabled.to_string())
    }

    /// The name in file names, labels and logs; by default the executable's. `SIGDUMP_SERVICE`.
    pub fn service(self, name: impl Into<String>) -> Self {
        self.set("SERVICE", name.into())
    }

    /// Where dumps go; by default `sigdump-<uid>` in the temporary directory. `SIGDUMP_DIR`.
    pub fn root_dir(self, directory: impl AsRef<Path>) -> Self {
        self.set("DIR", directory.as_ref())
    }

    /// Adds a label to every dump. `SIGDUMP_LABELS` adds to these, and wins for the same key.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (key, value) = (key.into(), value.into());
        if key.is_empty() {
            return self.set("LABELS", format!("={value}"));
        }
        self.settings.labels.insert(key, value);
        self
    }

    /// The keys of the samples' labels that push and scrapes may send; by default none. Dumps have
    /// all labels. `SIGDUMP_EXPORT_LABELS`.
    pub fn export_labels(self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.as_ref().to_owned()));
        self.set("EXPORT_LABELS", keys.join(","))
    }

    /// What `SIGUSR1` does; by default `"profile"`. `SIGDUMP_USR1`.
    ///
    /// The actions, with commas between them, are `snapshot`, `log`, `memory`, `threads`, `tasks`,
    /// `profile[:mode][:duration]` and `recent`. `"none"` leaves the signal alone.
    pub fn usr1(self, actions: &str) -> Self {
        self.set("USR1", actions)
    }

    /// What `SIGUSR2` does; by default `"snapshot,memory"`. See [`usr1`](Self::usr1). `SIGDUMP_USR2`.
    pub fn usr2(self, actions: &str) -> Self {
        self.set("USR2", actions)
    }

    /// What another signal does, such as `libc::SIGQUIT` or `libc::SIGRTMIN() + 1`.
    /// See [`usr1`](Self::usr1) for the actions.
    pub fn on_signal(mut self, signal: i32, actions: &str) -> Self {
        let unusable = || {
            "it cannot be caught, reports a fault, or is used for sampling; take SIGQUIT or SIGRTMIN+n"
                .to_owned()
        };
        let parsed = if signal::can_bind(signal) {
            Action::parse_list(settings::parse::bare(actions))
        } else {
            Err(unusable())
        };
        let outcome = parsed.map(|actions| drop(self.settings.signals.insert(signal, actions)));
        self.keep(outcome.map_err(|accepted| Error::Setting {
            name: signal::name(signal),
            value: actions.to_owned(),
            accepted,
        }))
    }

    /// The signals as Volcano's dumper has them: `SIGUSR1` writes a snapshot, and `SIGUSR2` logs
    /// the state and the memory figures.
    pub fn volcano(self) -> Self {
        self.usr1("snapshot").usr2("log")
    }

    /// The mode of a bare `profile` action; by default CPU. `SIGDUMP_MODE`.
    pub fn mode(self, mode: Mode) -> Self {
        self.set("MODE", mode.name())
    }

    /// The length of a bare `profile` action; by default 30 seconds. `SIGDUMP_DURATION`.
    pub fn duration(self, duration: Duration) -> Self {
        self.set_duration("DURATION", duration)
    }

    /// Longer profiles are refused; by default 5 minutes. `SIGDUMP_MAX_DURATION`.
    pub fn max_duration(self, duration: Duration) -> Self {
        self.set_duration("MAX_DURATION", duration)
    }

    /// Samples a second, from 1 to 1000; by default 99. `SIGDUMP_FREQUENCY`.
    pub fn frequency(self, hertz: u32) -> Self {
        self.set("FREQUENCY", hertz.to_string())
    }

    /// The files that a profile is written as; by default pprof and HTML. `SIGDUMP_FORMATS`.
    pub fn formats(self, formats: impl IntoIterator<Item = Format>) -> Self {
        self.set("FORMATS", formats.into_iter().map(Format::name).collect::<Vec<_>>().join(","))
    }

    /// How many snapshots stay, and how many profiles; by default 10. `SIGDUMP_HISTORY_SIZE`.
    pub fn history_size(self, dumps: usize) -> Self {
        self.set("HISTORY_SIZE", dumps.to_string())
    }

    /// How much all dumps may take, though the newest of each kind always stays; by default
    /// 512 MiB. `SIGDUMP_HISTORY_BYTES`.
    pub fn history_bytes(self, bytes: u64) -> Self {
        self.set("HISTORY_BYTES", bytes.to_string())
    }

    /// The permissions of dumps; by default `0o600`. `SIGDUMP_FILE_MODE`.
    pub fn file_mode(self, mode: u32) -> Self {
        self.set("FILE_MODE", format!("{mode:o}"))
    }

    /// The permissions of a directory that we create; by default `0o700`. `SIGDUMP_DIR_MODE`.
    pub fn dir_mode(self, mode: u32) -> Self {
        self.set("DIR_MODE", format!("{mode:o}"))
    }

    /// How long a snapshot waits for providers; by default 2 seconds. `SIGDUMP_STATE_TIMEOUT`.
    pub fn state_timeout(self, timeout: Duration) -> Self {
        self.set_duration("STATE_TIMEOUT", timeout)
    }

    /// The most JSON that one section may give; by default 256 MiB. `SIGDUMP_STATE_BYTES`.
    pub fn state_bytes(self, bytes: u64) -> Self {
        self.set("STATE_BYTES", bytes.to_string())
    }

    /// Whether snapshots hold the threads' stacks; by default they do. `SIGDUMP_STACKS`.
    pub fn stacks(self, stacks: bool) -> Self {
        self.set("STACKS", stacks.to_string())
    }

    /// Whether tokio's tasks are read, for snapshots and on request; by default they are. `SIGDUMP_TASKS`.
    pub fn tasks(self, tasks: bool) -> Self {
        self.set("TASKS", tasks.to_string())
    }

    /// What is left out by default, with commas between: `environment` and `command_line`, which
    /// can hold secrets, and `smaps` and `mallinfo`, which can stall the host. `SIGDUMP_INCLUDE`.
    pub fn include(self, extras: &str) -> Self {
        self.set("INCLUDE", extras)
    }

    /// Logs the memory line this often; by default, or with zero, never. `SIGDUMP_MEMORY_LOG_INTERVAL`.
    pub fn memory_log_interval(self, interval: Duration) -> Self {
        self.set_duration("MEMORY_LOG_INTERVAL", interval)
    }

    /// The mean bytes between allocation samples; by default 512 KiB. `SIGDUMP_ALLOC_INTERVAL`.
    pub fn alloc_interval(self, bytes: u64) -> Self {
        self.set("ALLOC_INTERVAL", bytes.to_string())
    }

    /// Whether threads that live only for milliseconds are sampled, by a process-wide timer or
    /// by a quick search; by default they are. `SIGDUMP_PROCESS_TIMER`.
    pub fn process_timer(self, allowed: bool) -> Self {
        self.set("PROCESS_TIMER", allowed.to_string())
    }

    /// Whether waiting threads that cannot be read, as in a process that is not dumpable, are woken
    /// by a signal instead, which gives them `EINTR`; by default not. `SIGDUMP_SIGNAL_WAITING`.
    pub fn signal_waiting(self, allowed: bool) -> Self {
        self.set("SIGNAL_WAITING", allowed.to_string())
    }

    /// The crates that are your own, with commas between them, such as `"shop,billing"`. Text and
    /// reports lead with their functions. By default, it is all code but the standard library, the
    /// system's libraries and crates from a registry or git. `SIGDUMP_OWN`.
    pub fn own(self, crates: &str) -> Self {
        self.set("OWN", crates)
    }

    /// The one setting for production; by default off. It keeps the last minute of CPU profile, writes
    /// a snapshot on panic, and dumps at a stall and when memory, descriptors or CPU near their limits.
    /// Dumps then also have the ages of waits and the trend of memory. What is set
    /// by [`recent`](Self::recent), [`on_panic`](Self::on_panic) or [`dump_when`](Self::dump_when)
    /// wins over it. `SIGDUMP_WATCH`.
    pub fn watch(self, watch: bool) -> Self {
        self.set("WATCH", watch.to_string())
    }

    /// Keeps this much CPU profile in memory, from a second to an hour, for the `recent` action;
    /// by default, or with zero, none. `SIGDUMP_RECENT`.
    pub fn recent(self, window: Duration) -> Self {
        self.set_duration("RECENT", window)
    }

    /// Adds a rule, such as `"rss > 80%"`, `"cpu > 90% for 30s"`, `"stalled for 20s"` or
    /// `"threads > 500 for 10s cooldown 5m max 3/h do snapshot,threads"`.
    /// `SIGDUMP_DUMP_WHEN` takes the place of all rules that are added here.
    pub fn dump_when(mut self, rule: &str) -> Self {
        let outcome = Rule::parse_list(rule).map(|rules| self.settings.rules.extend(rules));
        self.keep(outcome.map_err(|accepted| settings::refuse("DUMP_WHEN", rule, accepted)))
    }

    /// Calls `callback` with each dump once its files are whole, so that the service can upload them with its own client.
    /// The report of a crash comes at the next start.
    ///
    /// The calls come one after another, on one of our threads, and may block. They hold up no dump, so the history can
    /// remove the files while a slow callback is behind. Shutdown, and a `SIGTERM` that would end the process, wait a few
    /// seconds for it. A later callback takes the place of an earlier one.
    ///
    /// ```no_run
    /// let dumper = sigdump::Dumper::builder()
    ///     .on_dump(|dump| println!("{:?} for {:?}: {:?}", dump.kind, dump.trigger, dump.files))
    ///     .start()?;
    /// # Ok::<(), sigdump::Error>(())
    /// ```
    pub fn on_dump(mut self, callback: impl FnMut(&Dump) + Send + 'static) -> Self {
        self.settings.on_dump = Arc::new(DumpListener::new(Box::new(callback)));
        self
    }

    /// Whether a panic writes a snapshot, at most one a minute and three an hour; by default not.
    /// The host's panic hook still runs if it was set before `start`. `SIGDUMP_ON_PANIC`.
    pub fn on_panic(self, snapshot: bool) -> Self {
        self.set("ON_PANIC", snapshot.to_string())
    }

    /// Whether a segmentation fault, a stack overflow or an abort leaves a report; by default it does.
    /// With `false`, no handler is installed for those signals. `SIGDUMP_ON_CRASH`.
    pub fn on_crash(self, report: bool) -> Self {
        self.set("ON_CRASH", report.to_string())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("service", &self.settings.service).finish_non_exhaustive()
    }
}
