//! Reading who keeps the memory, for an observation or a profile.

use std::time::SystemTime;

use super::settings::Settings;
use super::tasks;
use crate::analyze;
use crate::collect::figures::Extras;
use crate::collect::{self, Recording, Subject};
use crate::model::error::{Error, Result};
use crate::model::note::KeeperNote;
use crate::model::progress::SecondLook;
use crate::model::resident::MemoryReading;
use crate::model::snapshot::{MemoryFigures, Thread};
use crate::model::tasks::{NoTasks, Tasks};
use crate::model::{MemoryReport, Mode, Observation, OwnCode};

/// Adds the keepers and the resident memory to an observation that has its threads and tasks.
pub(super) fn add_to(seen: &mut Observation, settings: &Settings, no_tasks: Option<&NoTasks>) {
    if settings.tasks {
        let tasks = seen.tasks.as_ref().ok_or(no_tasks.unwrap_or(&NoTasks::NoTokio));
        let report =
            analyze::keepers::report(&read_of(&settings.subject, seen.threads(), tasks, &settings.own));
        (seen.keepers, seen.resident) = (report.keepers, report.resident);
    }
}

/// For `sigdump memory`. To be called on a private thread.
pub(super) fn report(settings: &Settings) -> MemoryReport {
    let figures = figures(&settings.subject, settings.extras);
    let reading = match settings.tasks {
        true => read(&settings.subject, settings.sampling, &settings.own),
        false => MemoryReading::without_keepers(figures.clone(), KeeperNote::TurnedOff),
    };
    MemoryReport { figures, ..analyze::keepers::report(&reading) }
}

/// Each capture of it is the keepers of that moment.
pub(super) fn recording(settings: &Settings) -> Result<Recording> {
    collect::check(Mode::Retained)?;
    if !settings.tasks {
        return Err(Error::Unsupported(KeeperNote::TurnedOff.to_string()));
    }
    settings.subject.check_memory()?;
    let (subject, options, own) = (settings.subject.clone(), settings.sampling, settings.own.clone());
    Ok(Recording::of_moments(subject.clone(), move || {
        let now = SystemTime::now();
        analyze::keepers::to_capture(&read(&subject, options, &own), now)
    }))
}

fn read(subject: &Subject, options: collect::Options, own: &OwnCode) -> MemoryReading {
    let seen = tasks::named_threads(subject, options);
    let tasks = tasks::read_of(subject, seen.threads(), own, SecondLook::Later);
    read_of(subject, seen.threads(), tasks.as_ref(), own)
}

#[cfg(native)]
fn read_of(
    subject: &Subject,
    threads: &[Thread],
    tasks: Result<&Tasks, &NoTasks>,
    own: &OwnCode,
) -> MemoryReading {
    use collect::memory::{Request, TIME_LIMIT};

    use crate::model::note::{Note, Reading};

    let threads = analyze::keepers::threads_with_variables(threads);
    let places = tasks.map(|tasks| tasks.places.clone()).unwrap_or_default();
    let (target, budget, is_own) = (subject.target(), super::session::budget(), tasks::crate_is_own(own));
    let read = move || {
        collect::memory::read(&target, &Request { threads: &threads, tasks: &places, budget, own: &is_own })
    };
    // The reader keeps to its limits by itself. The longer one here is for a disk that does not answer.
    match super::namer::read_files(Reading::Keepers, 3 * TIME_LIMIT, read) {
        Ok(mut reading) => {
            let lacks_tasks =
                tasks.map_or_else(|why| matches!(why, NoTasks::Unread(_)), |tasks| !tasks.complete);
            reading
                .notes
                .extend((lacks_tasks && reading.tree.bytes() > 0.0).then(|| KeeperNote::TasksMissing.into()));
            reading.notes.extend(subject.gaps().0.into_iter().filter(Note::is_of_a_cut_core));
            reading
        }
        Err(why) => unread(subject, KeeperNote::Unread(why)),
    }
}

#[cfg(not(native))]
fn read_of(subject: &Subject, _: &[Thread], _: Result<&Tasks, &NoTasks>, _: &OwnCode) -> MemoryReading {
    unread(subject, KeeperNote::Unsupported)
}

fn unread(subject: &Subject, why: KeeperNote) -> MemoryReading {
    MemoryReading::without_keepers(figures(subject, Extras::default()), why)
}

/// A core file has none.
pub(super) fn figures(subject: &Subject, extras: Extras) -> MemoryFigures {
    subject.process().map(|process| MemoryFigures::read(process, extras)).unwrap_or_default()
}
