//! Settings: their values, their variables and their checks.

mod action;
pub(crate) mod control;
pub(crate) mod http;
pub(crate) mod parse;
pub(crate) mod push;
mod rule;
mod variables;
mod watch;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use action::Action;
pub(crate) use rule::{Metric, Rule, Threshold};

use crate::agent::on_dump::DumpListener;
use crate::agent::snapshot::Limits;
use crate::collect::figures::Extras;
use crate::model::error::{Error, Result};
use crate::model::{Format, Mode, OwnCode, text};
use crate::store::Policy;
use crate::{collect, sys};

const DEFAULT_DURATION: Duration = Duration::from_secs(30);

/// Every value has passed its variable's own check; [`finish`](Self::finish) checks them together.
pub(crate) struct Settings {
    /// No variable sets this.
    pub(crate) subject: collect::Subject,
    pub(crate) enabled: bool,
    pub(crate) service: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// The keys of the samples' labels that push and scrapes may send.
    pub(crate) export_labels: Vec<String>,
    pub(crate) own: OwnCode,
    pub(crate) store: Policy,
    /// A signal without actions is left alone.
    pub(crate) signals: BTreeMap<c_int, Vec<Action>>,
    pub(crate) mode: Mode,
    duration: Option<Duration>,
    pub(crate) max_duration: Duration,
    pub(crate) sampling: collect::Options,
    pub(crate) formats: Vec<Format>,
    pub(crate) state: Limits,
    pub(crate) stacks: bool,
    pub(crate) tasks: bool,
    pub(crate) extras: Extras,
    pub(crate) memory_log_interval: Option<Duration>,
    pub(crate) alloc_interval: u64,
    pub(crate) recent: Option<Duration>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) on_crash: bool,
    pub(crate) on_panic: bool,
    pub(crate) watch: bool,
    /// No variable sets this.
    pub(crate) on_dump: Arc<DumpListener>,
    /// The names of the settings that were set, in code or by a variable.
    given: Vec<&'static str>,
    pub(crate) control: control::Control,
    pub(crate) http: http::Http,
    pub(crate) push: push::Push,
}

impl Default for Settings {
    fn default() -> Self {
        let executable = crate::sys::process::own_executable();
        let service = executable.file_name().map(|name| name.to_string_lossy());
        Self {
            subject: collect::Subject::This,
            enabled: true,
            service: service
                .map_or_else(|| "service".to_owned(), |name| name.trim_end_matches(" (deleted)").to_owned()),
            labels: sys::hostname().map(|name| ("hostname".to_owned(), name)).into_iter().collect(),
            export_labels: Vec::new(),
            own: OwnCode::default(),
            store: Policy {
                directory: default_directory(),
                is_default: true,
                file_mode: 0o600,
                directory_mode: 0o700,
                history_size: 10,
                history_bytes: 512 << 20,
            },
            signals: BTreeMap::from([
                (libc::SIGUSR1, vec![Action::Profile { mode: None, duration: None }]),
                (libc::SIGUSR2, vec![Action::Snapshot, Action::Memory]),
            ]),
            mode: Mode::Cpu,
            duration: None,
            max_duration: Duration::from_secs(300),
            sampling: collect::Options {
                frequency: 99,
                continuous: false,
                keeps_time: true,
                process_timer: true,
                signal_waiting: false,
            },
            formats: vec![Format::Pprof, Format::Html],
            state: Limits { timeout: Duration::from_secs(2), bytes: 256 << 20 },
            stacks: true,
            tasks: true,
            extras: Extras::default(),
            memory_log_interval: None,
            alloc_interval: 512 << 10,
            recent: None,
            rules: Vec::new(),
            on_crash: true,
            on_panic: false,
            watch: false,
            on_dump: Arc::default(),
            given: Vec::new(),
            control: control::Control::default(),
            http: http::Http::default(),
            push: push::Push::default(),
        }
    }
}

pub(crate) fn default_directory() -> std::path::PathBuf {
    std::env::temp_dir().join(format!("sigdump-{}", sys::uid()))
}

/// The error for a setting, named without its prefix.
pub(crate) fn refuse(name: &str, value: &str, accepted: impl Into<String>) -> Error {
    Error::Setting { name: format!("SIGDUMP_{name}"), value: value.to_owned(), accepted: accepted.into() }
}

impl Settings {
    /// How long a bare `profile` samples.
    pub(crate) fn duration(&self) -> Duration {
        self.duration.unwrap_or(DEFAULT_DURATION.min(self.max_duration))
    }

    /// The rule `stalled`. If the code has added several, the last one counts.
    pub(crate) fn stall_rule(&self) -> Option<&Rule> {
        self.rules.iter().rfind(|rule| rule.metric == Metric::Stalled)
    }

    /// Checks the settings against each other, once they are all in.
    pub(crate) fn finish(&mut self) -> Result<()> {
        if self.watch && self.enabled {
            self.add_watch()?;
        }
        // A daemon changes its directory.
        self.store.directory =
            std::path::absolute(&self.store.directory).unwrap_or_else(|_| self.store.directory.clone());
        let too_long =
            format!("a profile lasts at most {} (SIGDUMP_MAX_DURATION)", text::duration(self.max_duration));
        if self.duration() > self.max_duration {
            return Err(refuse("DURATION", &text::duration(self.duration()), too_long));
        }
        let of_signals = self.signals.iter().map(|(signal, actions)| match *signal {
            libc::SIGUSR1 => ("SIGDUMP_USR1".to_owned(), actions),
            libc::SIGUSR2 => ("SIGDUMP_USR2".to_owned(), actions),
            other => (sys::signal::name(other), actions),
        });
        for (name, actions) in
            of_signals.chain(self.rules.iter().map(|rule| ("SIGDUMP_DUMP_WHEN".to_owned(), &rule.actions)))
        {
            for action in actions {
                let accepted = match action {
                    Action::Profile { duration: Some(duration), .. } if *duration > self.max_duration => {
                        too_long.clone()
                    }
                    Action::Recent if self.recent.is_none() => {
                        "nothing is kept of the past; set SIGDUMP_RECENT=60s too".to_owned()
                    }
                    _ => continue,
                };
                return Err(Error::Setting { name, value: action.to_string(), accepted });
            }
        }
        if let Some(rule) = self.stall_rule().filter(|_| !cfg!(native)) {
            return Err(refuse("DUMP_WHEN", &rule.condition, "this rule needs Linux on x86-64 or aarch64"));
        }
        self.http.check()?;
        #[cfg(feature = "pyroscope")]
        self.push.check()?;
        Ok(())
    }
}
