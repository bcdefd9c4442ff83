//! Reading the async tasks, for an observation or a profile.

use std::time::SystemTime;

use super::Namer;
use super::settings::Settings;
use crate::analyze;
use crate::collect::{self, Recording, Subject};
use crate::model::error::{Error, Result};
use crate::model::progress::SecondLook;
use crate::model::snapshot::Thread;
use crate::model::tasks::{NoTasks, Tasks};
use crate::model::{Mode, Observation, OwnCode, RawThread};

/// `threads` tell where running tasks are.
pub(super) fn read(
    settings: &Settings,
    threads: &[Thread],
    second_look: SecondLook,
) -> Result<Tasks, NoTasks> {
    if settings.tasks {
        read_of(&settings.subject, threads, &settings.own, second_look)
    } else {
        Err(NoTasks::TurnedOff)
    }
}

/// Each capture of it is the tasks of that moment.
pub(super) fn recording(settings: &Settings) -> Result<Recording> {
    collect::check(Mode::Tasks)?;
    if !settings.tasks {
        return Err(Error::Unsupported(NoTasks::TurnedOff.to_string()));
    }
    settings.subject.check_memory()?;
    let (subject, options, own) = (settings.subject.clone(), settings.sampling, settings.own.clone());
    Ok(Recording::of_moments(subject.clone(), move || {
        let (now, seen) = (SystemTime::now(), named_threads(&subject, options));
        analyze::tasks::to_capture(read_of(&subject, seen.threads(), &own, SecondLook::Now), now)
    }))
}

/// To be called on a private thread.
pub(super) fn recording_of_awaits(settings: &Settings, options: collect::Options) -> Result<Recording> {
    if !settings.tasks {
        return Err(Error::Unsupported(NoTasks::TurnedOff.to_string()));
    }
    collect::budget().admit_following()?;
    Recording::of_awaits(&settings.subject, &settings.own, options)
}

/// An observation of the threads alone. It has none if they cannot be listed.
pub(super) fn named_threads(subject: &Subject, options: collect::Options) -> Observation {
    let (raw, table) = collect::threads::capture(subject, true, options).unwrap_or_default();
    let names = Namer::of(subject).names(&table, raw.iter().flat_map(RawThread::frames));
    analyze::threads::name(raw, &names)
}

/// Tells by a crate's name and a source file of it whether it is the user's.
#[cfg(native)]
pub(super) fn crate_is_own(own: &OwnCode) -> impl Fn(&str, &str) -> bool + use<> {
    let own = own.clone();
    // Any function of the crate will do for asking whose the crate is.
    move |name, file| own.has(&[name, "function"].join("::"), file)
}

#[cfg(native)]
pub(super) fn read_of(
    subject: &Subject,
    threads: &[Thread],
    own: &OwnCode,
    second_look: SecondLook,
) -> Result<Tasks, NoTasks> {
    use collect::tasks::{TIME_LIMIT, ThreadAt};

    use crate::model::note::Reading;

    // In a process that is stopped everything stands still, which says nothing about it.
    let is_stopped = threads.iter().any(|thread| thread.state == crate::model::ThreadState::Stopped);
    let second_look = if is_stopped { SecondLook::Later } else { second_look };
    let (threads, budget) = (ThreadAt::all(threads), super::session::budget());
    let (target, is_own) = (subject.target(), crate_is_own(own));
    let read = move || collect::tasks::read(&target, &threads, budget, &second_look, &is_own);
    // The reader keeps to its limit by itself. The longer one here is for a disk that does not answer.
    let mut tasks =
        super::namer::read_files(Reading::Tasks, 2 * TIME_LIMIT, read).map_err(NoTasks::Unread)??;
    if let (notes, true) = subject.gaps() {
        tasks.complete = false;
        tasks.notes.extend(notes.into_iter().filter(crate::model::Note::is_of_a_cut_core));
    }
    if subject.is_this() {
        collect::tasks::add_ages(&mut tasks);
    }
    analyze::tasks::arrange(&mut tasks, own);
    Ok(tasks)
}

#[cfg(not(native))]
pub(super) fn read_of(_: &Subject, _: &[Thread], _: &OwnCode, _: SecondLook) -> Result<Tasks, NoTasks> {
    Err(NoTasks::Unsupported)
}
