//! On-demand profiles: one at a time, each on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::profile_findings::Beginning;
use super::report::Report;
use super::{Core, Named, Pace, Session, logged};
use crate::agent::logger;

use crate::model::Format;
use crate::model::error::{Context, Error, Result};
use crate::model::note::{EarlyEnd, SamplingNote};
use crate::model::{Dump, Mode, text};
use crate::sys::sync::Watched;
use crate::sys::{resident, thread};

/// One profile. Its deadline and its stop are its own, so they can never end another.
pub(crate) struct Run {
    pub(crate) mode: Mode,
    ends: Instant,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// The dump as it stands in the history, once sampling has begun.
    begun: Option<Dump>,
    /// Why it is to end early.
    stop: Option<EarlyEnd>,
    done: bool,
    outcome: Option<Result<Dump>>,
}

impl Run {
    /// How long it still samples, unless it is stopped.
    pub(crate) fn remaining(&self) -> Duration {
        self.ends.saturating_duration_since(Instant::now())
    }

    /// The dump as it stood in the history when the sampling began.
    #[cfg(feature = "http")]
    pub(crate) fn dump(&self) -> Option<Dump> {
        self.state.lock().begun.clone()
    }

    /// Ends the sampling now, as its caller wishes.
    pub(crate) fn stop(&self) {
        self.end(EarlyEnd::Stopped);
    }

    pub(super) fn end(&self, why: EarlyEnd) {
        self.state.update(|state| state.stop = state.stop.or(Some(why)));
    }

    /// Whether the files are written, waiting until `deadline` at most.
    pub(crate) fn is_done_by(&self, deadline: Option<Instant>) -> bool {
        self.state.wait(deadline, |state| state.done).done
    }

    /// Waits for the outcome, which only the first caller gets.
    pub(crate) fn wait(&self) -> Result<Dump> {
        self.is_done_by(None);
        self.state
            .lock()
            .outcome
            .take()
            .unwrap_or_else(|| Err(Error::Failed("the profile's outcome was taken already".to_owned())))
    }
}

impl Core {
    /// Returns once sampling has begun. A heap profile is immediate, so it may run beside another.
    pub(crate) fn profile(
        self: &Arc<Self>,
        mode: Mode,
        duration: Duration,
        trigger: &str,
    ) -> Result<Arc<Run>> {
        let run = logged(trigger, &format!("{mode} profile"), self.launch(mode, duration, trigger))?;
        let begun = run.state.wait(None, |state| state.begun.is_some() || state.done).begun.is_some();
        if begun { Ok(run) } else { run.wait().map(|_| run) }
    }

    /// A profile in memory. The calling thread waits, and ours do the work.
    pub(crate) fn profile_bytes(
        self: &Arc<Self>,
        mode: Mode,
        duration: Duration,
        format: Format,
        trigger: &str,
    ) -> Result<Vec<u8>> {
        let _active = self.admit()?;
        let (duration, beginning) = (self.length_of(mode, duration)?, Beginning::now(self, mode));
        let mut session = Session::start(&self.settings, mode, Pace::OnDemand)?;
        session.run_until(Instant::now() + duration, |until| self.stopping.wait(until));
        let capture = session.finish();
        resident::on_worker_thread(Duration::ZERO, || {
            let (Named { profile, counts, .. }, mut bytes) =
                (self.judged_profile(capture, beginning), Vec::new());
            let about = self.about(mode, trigger, &profile, counts);
            format.write(&profile, &about, &mut bytes).map(|()| bytes).context("render the profile")
        })
    }

    /// How long a profile that is asked for samples, unless it is refused.
    fn length_of(&self, mode: Mode, duration: Duration) -> Result<Duration> {
        crate::collect::check_for(&self.settings.subject, mode)?;
        if mode.is_immediate() {
            Ok(Duration::ZERO)
        } else {
            self.check_duration(duration).map(|()| duration)
        }
    }

    pub(crate) fn running_profile(&self) -> Option<Arc<Run>> {
        self.running.lock().clone()
    }

    fn launch(self: &Arc<Self>, mode: Mode, duration: Duration, trigger: &str) -> Result<Arc<Run>> {
        let active = self.admit()?;
        let duration = self.length_of(mode, duration)?;
        let run = Arc::new(Run { mode, ends: Instant::now() + duration, state: Watched::default() });
        let mut running = self.running.lock();
        if let Some(other) = running.as_ref().filter(|_| !mode.is_immediate()) {
            return Err(Error::Busy { mode: other.mode, remaining: other.remaining() });
        }
        // Under the lock, so that a shutdown either is seen here or sees this profile.
        self.check_running()?;
        // Sampling comes first: the disk may be slow.
        let session = Session::start(&self.settings, mode, Pace::OnDemand);
        let (own, trigger) = (Arc::clone(&run), trigger.to_owned());
        thread::spawn(
            "profile",
            logger::handed_over(move || {
                let core = &active.0;
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    core.sample_and_write(&own, session, duration, &trigger)
                }));
                let outcome = outcome.unwrap_or_else(|panic| {
                    Err(Error::Failed(format!("panicked: {}", text::panic_message(&*panic))))
                });
                let outcome = logged(&trigger, &format!("{mode} profile"), outcome);
                core.running.lock().take_if(|running| Arc::ptr_eq(running, &own));
                own.state.update(|state| (state.done, state.outcome) = (true, Some(outcome)));
            }),
        )
        .context("start a thread")?;
        if !mode.is_immediate() {
            *running = Some(Arc::clone(&run));
        }
        Ok(run)
    }

    fn sample_and_write(
        &self,
        run: &Run,
        session: Result<Session>,
        duration: Duration,
        trigger: &str,
    ) -> Result<Dump> {
        let ends = Instant::now() + duration;
        let mut report = Report::open(self, run.mode, duration, trigger)?;
        report.beginning = Beginning::now(self, run.mode);
        let mut session = match session {
            Ok(session) => session,
            Err(error) => return Err(report.fail(error)),
        };
        if !run.mode.is_immediate() {
            let (length, end) = (text::duration(duration), text::time(SystemTime::now() + run.remaining()));
            logger::info(format_args!(
                "{trigger}: {} profile started for {length}; it ends at {end}",
                run.mode
            ));
        }
        run.state.update(|state| state.begun = Some(report.dump(Vec::new())));
        session.run_until(ends, |until| {
            run.state.wait(Some(until), |state| state.stop.is_some()).stop.is_some()
        });
        let stop = run.state.lock().stop;
        let mut capture = session.finish();
        if let Some(why) = stop.filter(|_| capture.duration < duration) {
            capture
                .notes
                .insert(SamplingNote::EndedEarly { why, after: capture.duration, asked: duration }.into());
        }
        report.finish(capture)
    }
}
