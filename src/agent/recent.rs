//! The recent past: a ring of CPU samples, in memory and without names until it is asked for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::report::Report;
use super::{Core, Pace, Session, logged, logger};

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

impl Core {
    /// Begins to keep `window` of the past. Returns how often `turn_recent` must be called.
    pub(crate) fn keep_recent(&self, window: Duration) -> Result<Duration> {
        let session = Session::start(&self.settings, Mode::Cpu, Pace::Recent(FREQUENCY))?;
        *self.recent.lock() = Some(Ring { session, window, slices: VecDeque::new() });
        Ok(slice_length(window))
    }

    pub(crate) fn turn_recent(&self) {
        self.recent.lock().iter_mut().for_each(Ring::turn);
    }

    /// Writes the recent past as a CPU profile. That is immediate, so it may run beside another profile.
    pub(crate) fn recent(self: &Arc<Self>, trigger: &str) -> Result<Dump> {
        let _active = self.admit()?;
        let written =
            resident::on_worker_thread(Duration::ZERO, logger::handed_over(|| self.write_recent(trigger)));
        logged(trigger, "profile of the recent past", written)
    }

    /// Writes the recent past, if it is kept, as further files of a crash, so that it pushes out no profile.
    #[cfg(native)]
    pub(super) fn write_recent_of_crash(&self, name: &crate::store::Name) -> Option<()> {
        let capture = self.recent.lock().as_mut().and_then(Ring::read)?;
        let super::Named { profile, counts, .. } = super::Namer::default().profile(capture);
        let about = self.about(Mode::Cpu, "crash", &profile, counts);
        self.write_formats(name, &profile, &about, &mut Vec::new()).ok()
    }

    fn write_recent(&self, trigger: &str) -> Result<Dump> {
        let capture = self.recent.lock().as_mut().and_then(Ring::read).ok_or_else(|| {
            Error::Unsupported(match self.settings.recent {
                None => "nothing is kept of the past; start the service with SIGDUMP_RECENT=60s".to_owned(),
                Some(_) => "nothing is kept of the past, for the reason that was logged at start".to_owned(),
            })
        })?;
        Report::open(self, Mode::Cpu, capture.duration, trigger)?.finish(capture)
    }
}
