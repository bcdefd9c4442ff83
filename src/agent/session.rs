//! The one way to record. Signals, rules, the command, HTTP, push and `record` all begin a
//! [`Session`], take captures from it, and have a [`Namer`](super::Namer) make profiles of those.

use std::time::Duration;

use super::settings::Settings;
use crate::collect::{self, Options, Recording};
use crate::model::error::Result;
use crate::model::{Budget, Capture, Mode};
use crate::sys::{descriptors, process, resident};

const WORKER_PATIENCE: Duration = Duration::from_millis(2);

/// How long a session is meant to last.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// Someone waits for it.
    OnDemand,
    /// It runs for good, at this many samples a second at most, and must stay cheap.
    Continuous(u32),
}

/// Samples from its start until it is dropped. Any number may run at once.
pub(crate) struct Session {
    recording: Recording,
}

impl Session {
    /// Whether this build, platform and program can record in `mode`.
    pub(crate) fn check(mode: Mode) -> Result<()> {
        collect::check(mode)
    }

    pub(crate) fn start(settings: &Settings, mode: Mode, pace: Pace) -> Result<Self> {
        let usual = settings.sampling;
        let options = match pace {
            Pace::OnDemand => usual,
            Pace::Continuous(most) => {
                Options { frequency: usual.frequency.min(most), continuous: true, ..usual }
            }
        };
        // The samplers' caches are large, so they are best made in the worker's arena.
        resident::run(WORKER_PATIENCE, || {
            let mut recording = Recording::start(mode, options)?;
            recording.limit(budget().stacks());
            Ok(Self { recording })
        })
    }

    /// Keeps the stacks within `bytes` from now on, and within a dump's budget.
    #[cfg(feature = "http")]
    pub(crate) fn limit(&mut self, bytes: usize) {
        self.recording.limit(bytes.min(budget().stacks()));
    }

    /// What was sampled since the start or the last call, with no gap between two calls.
    /// For `heap`, what is live now.
    pub(crate) fn take(&mut self) -> Capture {
        descriptors::run(|| self.recording.take())
    }

    /// Ends the session. With this, a series of captures adds up to the CPU clock exactly.
    pub(crate) fn finish(mut self) -> Capture {
        descriptors::run(move || {
            self.recording.prepare_to_end();
            self.take()
        })
    }
}

/// What a dump may take just now.
pub(super) fn budget() -> Budget {
    Budget::of(descriptors::run(process::memory_headroom))
}
