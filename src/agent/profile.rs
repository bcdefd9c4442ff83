//! On-demand profiles: one at a time, each on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::judged_profile::judged_profile;
use super::observer::Beginning;
pub(crate) use super::report::WithoutDisk;
use super::report::{Outcome, Report, about};
use super::{Core, Delivery, Named, Pace, Session, logged};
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
    outcome: Option<Result<Outcome>>,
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
        self.outcome().map(Outcome::into_dump)
    }

    /// As [`wait`](Self::wait), with copies of the files that have these `extensions`.
    pub(crate) fn deliver(&self, extensions: &[String]) -> Result<Delivery> {
        self.outcome()?.deliver(extensions)
    }

    fn outcome(&self) -> Result<Outcome> {
        self.is_done_by(None);
        self.state
            .lock()
            .outcome
            .take()
            .unwrap_or_else(|| Err(Error::Failed("the profile's outcome was taken already".to_owned())))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Profiler<'a>(pub(super) &'a Arc<Core>);

impl Profiler<'_> {
    /// Returns once sampling has begun. A heap profile is immediate, so it may run beside another.
    pub(crate) fn start(
        self,
        mode: Mode,
        duration: Duration,
        trigger: &str,
        without_disk: WithoutDisk,
    ) -> Result<Arc<Run>> {
        let run =
            logged(trigger, &format!("{mode} profile"), self.launch(mode, duration, trigger, without_disk))?;
        let begun = run.state.wait(None, |state| state.begun.is_some() || state.done).begun.is_some();
        if begun { Ok(run) } else { run.wait().map(|_| run) }
    }

    /// A profile in memory. The calling thread waits, and ours do the work.
    pub(crate) fn in_memory(
        self,
        mode: Mode,
        duration: Duration,
        format: Format,
        trigger: &str,
    ) -> Result<Vec<u8>> {
        let (core, _active) = (self.0, self.0.admit()?);
        let (duration, beginning) = (self.length_of(mode, duration)?, self.beginning(mode));
        let mut session = Session::start(&core.settings, mode, Pace::OnDemand)?;
        session.run_until(Instant::now() + duration, |until| core.stopping.wait(until));
        let capture = session.finish();
        resident::on_worker_thread(Duration::ZERO, || {
            super::session::budget().admit_rendering()?;
            let (Named { profile, counts }, mut bytes) =
                (judged_profile(core, capture, beginning), Vec::new());
            let about = about(&core.settings, mode, trigger, &profile, counts);
            format.write(&profile, &about, &mut bytes).map(|()| bytes).context("render the profile")
        })
    }

    /// `None` for a profile of memory, to which a look at the process would add much time.
    fn beginning(self, mode: Mode) -> Option<Beginning> {
        (!matches!(mode, Mode::Heap | Mode::Retained)).then(|| self.0.observer().begin())
    }

    /// How long a profile that is asked for samples, unless it is refused.
    fn length_of(self, mode: Mode, duration: Duration) -> Result<Duration> {
        crate::collect::check_for(&self.0.settings.subject, mode)?;
        if mode.is_immediate() {
            Ok(Duration::ZERO)
        } else {
            self.0.check_duration(duration).map(|()| duration)
        }
    }

    fn launch(
        self,
        mode: Mode,
        duration: Duration,
        trigger: &str,
        without_disk: WithoutDisk,
    ) -> Result<Arc<Run>> {
        let active = self.0.admit()?;
        let duration = self.length_of(mode, duration)?;
        let run = Arc::new(Run { mode, ends: Instant::now() + duration, state: Watched::default() });
        let mut running = self.0.running.lock();
        if let Some(other) = running.as_ref().filter(|_| !mode.is_immediate()) {
            return Err(Error::Busy { mode: other.mode, remaining: other.remaining() });
        }
        // Under the lock, so that a shutdown either is seen here or sees this profile.
        self.0.check_running()?;
        // Sampling comes first: the disk may be slow.
        // The mode `await` reads types before it begins, for which nobody else is to wait.
        let session = (mode != Mode::Await).then(|| Session::start(&self.0.settings, mode, Pace::OnDemand));
        let (own, trigger) = (Arc::clone(&run), trigger.to_owned());
        thread::spawn(
            "profile",
            logger::handed_over(move || {
                let core = &active.0;
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    let session =
                        session.unwrap_or_else(|| Session::start(&core.settings, mode, Pace::OnDemand));
                    Profiler(core).sample_and_write(&own, session, duration, &trigger, without_disk)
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
        self,
        run: &Run,
        session: Result<Session>,
        duration: Duration,
        trigger: &str,
        without_disk: WithoutDisk,
    ) -> Result<Outcome> {
        let ends = Instant::now() + duration;
        let mut report = Report::open(self.0, run.mode, duration, trigger, without_disk)?;
        report.beginning = self.beginning(run.mode);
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
        report.finish_on_worker_thread(capture)
    }
}
