//! The one way to record. Signals, rules, the command, HTTP, push and `record` all begin a [`Session`], take captures
//! from it, and have a [`Namer`](super::Namer) turn the captures into profiles.

use std::time::{Duration, Instant};

use super::settings::Settings;
use super::usage::UsageLog;
use crate::collect::{Options, Recording, Subject};
use crate::model::error::Result;
use crate::model::moments::{FINEST_SLOT, MAX_SLOTS};
use crate::model::{Budget, Capture, Mode};
use crate::sys::proc_cache::Lease;
use crate::sys::{descriptors::on_private_thread, process, resident};

const WORKER_TIMEOUT: Duration = Duration::from_millis(2);

/// Reading the usage ten times a second costs as much as the sampling does. So it is read this many times
/// in a short session, and at this step in a longer one.
const USAGE_POINTS: u32 = 60;
const USAGE_STEP: Duration = Duration::from_millis(500);

/// How long a session is meant to last.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// Someone waits for it.
    OnDemand,
    /// For push and scrapes: it runs for good, at this many samples a second at most, and must stay cheap.
    #[cfg(any(feature = "http", feature = "pyroscope"))]
    Continuous(u32),
    /// For the recent past: as `Continuous`, and it also keeps when each sample fell.
    Recent(u32),
}

/// Samples from its start until it is dropped. Any number may run at once.
pub(crate) struct Session {
    recording: Recording,
    /// `None` where time is not kept.
    usage: Option<UsageLog>,
    subject: Subject,
    /// Held until the first capture, so that a session that runs for good does not hold it for good.
    proc_cache: Option<Lease>,
}

impl Session {
    /// Whether this build, platform and program can record in `mode`.
    #[cfg(any(feature = "http", feature = "pyroscope"))]
    pub(crate) fn check(mode: Mode) -> Result<()> {
        crate::collect::check(mode)
    }

    pub(crate) fn start(settings: &Settings, mode: Mode, pace: Pace) -> Result<Self> {
        if matches!(mode, Mode::Tasks | Mode::Retained) {
            budget().admit_profile(0, 0)?;
            let recording =
                if mode == Mode::Tasks { super::tasks::recording } else { super::memory::recording };
            return Ok(Self {
                recording: recording(settings)?,
                usage: None,
                proc_cache: None,
                subject: settings.subject.clone(),
            });
        }
        let (usual, process) = (settings.sampling, settings.subject.running_process()?);
        let for_good = |most| Options { frequency: usual.frequency.min(most), continuous: true, ..usual };
        let options = match pace {
            Pace::OnDemand => usual,
            #[cfg(any(feature = "http", feature = "pyroscope"))]
            Pace::Continuous(most) => Options { keeps_time: false, ..for_good(most) },
            Pace::Recent(most) => for_good(most),
        };
        if mode == Mode::Await {
            let recording = on_private_thread(|| super::tasks::recording_of_awaits(settings, options))?;
            let usage = options.keeps_time.then(|| on_private_thread(|| UsageLog::start(process)));
            return Ok(Self { recording, usage, proc_cache: None, subject: settings.subject.clone() });
        }
        // The samplers' caches are large, so they are best made in the worker's arena.
        resident::on_worker_thread(WORKER_TIMEOUT, || {
            let budget = budget();
            let (threads, cores) = match mode {
                Mode::Cpu | Mode::Wall | Mode::Lock => {
                    (process.thread_count().unwrap_or(0), process::cores())
                }
                _ => (0, 0),
            };
            budget.admit_profile(threads, cores as u64)?;
            let proc_cache =
                (!matches!(pace, Pace::Recent(_))).then(|| Lease::for_names(process, 3 * threads));
            let mut recording = Recording::start(&settings.subject, mode, options)?;
            recording.limit(budget.stacks());
            Ok(Self {
                recording,
                proc_cache,
                usage: options.keeps_time.then(|| UsageLog::start(process)),
                subject: settings.subject.clone(),
            })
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
        on_private_thread(|| {
            let mut capture = self.recording.take();
            self.proc_cache = None;
            capture.usage = self.usage.as_mut().map(UsageLog::take).unwrap_or_default();
            capture
        })
    }

    /// Follows the process's use of CPU and memory until `end`. `is_stopped_by` waits until the time
    /// that it is given, or else returns true to end this early.
    pub(crate) fn run_until(&mut self, end: Instant, mut is_stopped_by: impl FnMut(Instant) -> bool) {
        let length = end.saturating_duration_since(Instant::now());
        let step = (length / USAGE_POINTS).clamp(FINEST_SLOT, USAGE_STEP).max(length / MAX_SLOTS);
        while !is_stopped_by(end.min(Instant::now() + step))
            && Instant::now() < end
            && !self.subject.has_ended()
        {
            self.usage.iter_mut().for_each(UsageLog::add_point);
        }
    }

    /// Ends the session. With this, a series of captures adds up to the CPU clock exactly.
    pub(crate) fn finish(mut self) -> Capture {
        on_private_thread(move || {
            self.recording.prepare_to_end();
            self.take()
        })
    }
}

/// What a dump may take just now.
pub(super) fn budget() -> Budget {
    on_private_thread(crate::collect::budget)
}
