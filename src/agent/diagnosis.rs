//! Watching the process for a diagnosis: a look, some seconds of sampling, and another look.
//!
//! None of it is stored. So it works on a full disk and beside another profile, and does not push
//! earlier dumps out of the history.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Core, Namer, Pace, Session};
use crate::collect;
use crate::model::diagnosis::DiagnosisPart;
use crate::model::error::{Error, Result};
use crate::model::note::Missing;
use crate::model::progress::SecondLook;
use crate::model::{Capture, Mode};
use crate::sys::descriptors::on_private_thread;
use crate::sys::resident;

/// How long a diagnosis samples. With the looks before and after, and the reading of symbols, it takes about ten
/// seconds.
const SAMPLING: Duration = Duration::from_secs(7);
/// When memory is read, as shares of the sampling: after the samplers have started, and before they end.
const READINGS: [f64; 3] = [0.15, 0.55, 0.95];
/// How often the awaited locks, pools and channels are read meanwhile. It is in step with no round period.
const WATCH_EVERY: Duration = Duration::from_millis(73);

/// Gives each part to `deliver` as it is made, and stops at the first error that this returns.
pub(crate) fn watch(core: &Arc<Core>, deliver: &mut dyn FnMut(DiagnosisPart) -> Result<()>) -> Result<()> {
    let _active = core.admit()?;
    let (began, observer, namer) = (Instant::now(), core.observer(), Namer::of(&core.settings.subject));
    let start = |mode: Mode| Session::start(&core.settings, mode, Pace::OnDemand);
    let profile = |mode: Mode, capture: Result<Capture>| match capture {
        Ok(capture) => {
            let named = resident::on_worker_thread(Duration::ZERO, || namer.profile(capture));
            DiagnosisPart::Profile(mode, Box::new(named.profile))
        }
        Err(error) => DiagnosisPart::Missing(
            Missing::Profile { mode: mode.to_string(), cause: error.to_string() }.into(),
        ),
    };
    // Returns the signs by which the awaited locks, pools and channels can be seen to move.
    let look = |second_look: SecondLook, deliver: &mut dyn FnMut(DiagnosisPart) -> Result<()>| {
        let (at, mut seen) = (began.elapsed(), observer.look_on_worker_thread(second_look));
        let signs = seen.tasks.as_mut().map(|tasks| std::mem::take(&mut tasks.signs)).unwrap_or_default();
        let has_heap = seen.memory.heap.is_some();
        deliver(DiagnosisPart::Look(at, Box::new(seen)))?;
        if has_heap {
            deliver(profile(Mode::Heap, start(Mode::Heap).map(Session::finish)))?;
        }
        Ok(signs)
    };

    if core.settings.subject.is_core() {
        return look(SecondLook::Now, deliver).map(drop);
    }
    let mut signs = look(SecondLook::Later, deliver)?;
    // Where tasks cannot be followed, the looks' own notes say why. It reads types first, which the others must not sample.
    let awaits = start(Mode::Await).ok().map(|session| (Mode::Await, Ok(session)));
    let (beginning, length) = (observer.begin(), SAMPLING.min(core.settings.max_duration));
    let (sessions, sampling_began) =
        ([Mode::Cpu, Mode::Wall].map(|mode| (mode, start(mode))), Instant::now());
    let has_ended = || core.settings.subject.has_ended();
    let mut ends_before = |share: f64| {
        let until = sampling_began + length.mul_f64(share);
        while signs.is_any_awaited()
            && Instant::now() < until
            && !core.stopping.wait(until.min(Instant::now() + WATCH_EVERY))
        {
            on_private_thread(|| collect::locks::look_again(&core.settings.subject, &mut signs));
        }
        core.stopping.wait(until) || has_ended()
    };
    for share in READINGS {
        if !ends_before(share) {
            deliver(DiagnosisPart::Memory(began.elapsed(), Box::new(observer.memory())))?;
        }
    }
    ends_before(1.0);
    signs.watched = length;
    let throttling = beginning.throttling().zip(observer.begin().throttling());
    // All end before any is named, so that none samples the naming.
    let captures =
        sessions.into_iter().chain(awaits).map(|(mode, session)| (mode, session.map(Session::finish)));
    for (mode, capture) in Vec::from_iter(captures) {
        deliver(profile(mode, capture))?;
    }

    core.check_running()?;
    if has_ended() {
        return Err(Error::Failed("it has exited, or has begun another program".to_owned()));
    }
    // Throttling is judged over the sampling alone, in which none of the heavy work is ours.
    let last = look(SecondLook::Done(signs), &mut |mut part| {
        if let (DiagnosisPart::Look(_, seen), Some((before, after))) = (&mut part, throttling) {
            (seen.throttling_before, seen.process.throttling) = (Some(before), Some(after.reading));
        }
        deliver(part)
    });
    last.map(drop)
}
