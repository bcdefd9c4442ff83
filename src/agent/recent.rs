//! The recent past: a ring of CPU samples, in memory and without names until it is asked for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::report::{Outcome, Report, WithoutDisk};
use super::{Core, Delivery, Pace, Session, logged, logger};

use crate::model::Capture;
use crate::model::error::{Error, Result};
use crate::model::{Dump, Mode};
use crate::sys::resident;

/// Enough for a two-second spike on one core to leave some forty samples.
const FREQUENCY: u32 = 19;
/// Shared evenly among the slices, so that a busy second cannot push out the rest of the window.
const MAX_BYTES: usize = 4 << 20;
const MAX_SLICES: u32 = 120;

pub(super) struct Ring {
    session: Session,
    window: Duration,
    /// The oldest first.
    slices: VecDeque<Capture>,
}

fn slice_length(window: Duration) -> Duration {
    (window / MAX_SLICES).max(Duration::from_secs(1))
}

impl Ring {
    fn turn(&mut self) {
        let mut capture = self.session.take();
        let slice = slice_length(self.window);
        capture.thin(
            (MAX_BYTES as f64 * (capture.duration.min(slice)).div_duration_f64(self.window + slice)) as usize
                + 4096,
        );
        self.slices.push_back(capture);
        // A slice goes once most of it is out of the window.
        let mut held: Duration = self.slices.iter().map(|capture| capture.duration).sum();
        while let Some(oldest) = self.slices.front()
            && self.slices.len() > 1
            && (held - oldest.duration / 2 > self.window || self.slices.len() > 4 * MAX_SLICES as usize)
        {
            held -= oldest.duration;
            self.slices.pop_front();
        }
    }

    fn read(&mut self) -> Option<Capture> {
        self.turn();
        let mut all = self.slices.front()?.clone();
        self.slices.iter().skip(1).for_each(|capture| all.append(capture));
        Some(all)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RecentPast<'a>(pub(super) &'a Arc<Core>);

impl RecentPast<'_> {
    /// Begins to keep `window` of the past. Returns how often [`turn`](Self::turn) must be called.
    pub(crate) fn keep(self, window: Duration) -> Result<Duration> {
        let session = Session::start(&self.0.settings, Mode::Cpu, Pace::Recent(FREQUENCY))?;
        *self.0.recent.lock() = Some(Ring { session, window, slices: VecDeque::new() });
        Ok(slice_length(window))
    }

    pub(crate) fn turn(self) {
        self.0.recent.lock().iter_mut().for_each(Ring::turn);
    }

    /// Writes the recent past as a CPU profile. That is immediate, so it may run beside another profile.
    pub(crate) fn write_on_worker_thread(self, trigger: &str) -> Result<Dump> {
        self.write(trigger, WithoutDisk::Log).map(Outcome::into_dump)
    }

    /// Writes the recent past for the command, with copies of the files that have these `extensions`.
    pub(crate) fn deliver(self, trigger: &str, extensions: &[String]) -> Result<Delivery> {
        self.write(trigger, WithoutDisk::Copy(extensions.to_vec()))?.deliver(extensions)
    }

    /// Writes the recent past, if it is kept, as further files of a crash, so that it pushes out no profile.
    #[cfg(native)]
    pub(super) fn write_for_crash(self, name: &crate::store::Name) -> Option<()> {
        let capture = self.0.recent.lock().as_mut().and_then(Ring::read)?;
        let super::Named { profile, counts } = super::Namer::default().profile(capture);
        let about = super::about(&self.0.settings, Mode::Cpu, "crash", &profile, counts);
        super::report::write_formats(self.0, name, &profile, &about, &mut Vec::new()).ok()
    }

    fn write(self, trigger: &str, without_disk: WithoutDisk) -> Result<Outcome> {
        let (core, _active) = (self.0, self.0.admit()?);
        let write = || {
            let capture = core.recent.lock().as_mut().and_then(Ring::read).ok_or_else(|| {
                Error::Unsupported(match core.settings.recent {
                    None => {
                        "nothing is kept of the past; start the service with SIGDUMP_RECENT=60s".to_owned()
                    }
                    Some(_) => {
                        "nothing is kept of the past, for the reason that was logged at start".to_owned()
                    }
                })
            })?;
            Report::open(core, Mode::Cpu, capture.duration, trigger, without_disk)?
                .finish_on_worker_thread(capture)
        };
        let written = resident::on_worker_thread(Duration::ZERO, logger::handed_over(write));
        logged(trigger, "profile of the recent past", written)
    }
}
