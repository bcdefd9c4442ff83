//! Reading the async tasks, for a snapshot, a listing or a profile.

use std::time::SystemTime;

use super::settings::Settings;
use super::{Core, Namer};
use crate::analyze;
use crate::collect::{self, Recording, Subject};
use crate::model::error::{Error, Result};
use crate::model::snapshot::{Footer, Thread};
use crate::model::tasks::{NoTasks, Tasks};
use crate::model::{Mode, OwnCode, RawThread};
use crate::sys::descriptors::on_private_thread;

impl Core {
    /// Adds the tasks to a footer that has its threads.
    pub(crate) fn add_tasks(&self, footer: &mut Footer) {
        let threads = footer.threads.as_deref().unwrap_or_default();
        let read = if self.settings.tasks {
            read(&self.settings.subject, threads, &self.settings.own)
        } else {
            Err(NoTasks::TurnedOff)
        };
        footer.set_tasks(read);
    }

    /// A footer with the tasks and the findings.
    pub(crate) fn tasks(&self, trigger: &str) -> Result<Footer> {
        let (_, footer) = on_private_thread(|| self.look(trigger));
        footer.with_tasks_only().map_err(|why| Error::Unsupported(why.to_string()))
    }
}

/// Each capture of it is the tasks of that moment.
pub(super) fn recording(settings: &Settings) -> Result<Recording> {
    collect::check(Mode::Tasks)?;
    if !settings.tasks {
        return Err(Error::Unsupported(NoTasks::TurnedOff.to_string()));
    }
    #[cfg(outside)]
    if let Subject::Other(other) = &settings.subject {
        other.check_memory().map_err(Error::Failed)?;
    }
    let (subject, options, own) = (settings.subject.clone(), settings.sampling, settings.own.clone());
    Ok(Recording::of_moments(subject.clone(), move || {
        let (now, (raw, table)) =
            (SystemTime::now(), collect::threads::capture(&subject, true, options).unwrap_or_default());
        let names = Namer::of(&subject).names(&table, raw.iter().flat_map(RawThread::frames));
        analyze::tasks::to_capture(read(&subject, &analyze::threads::name(raw, &names).list, &own), now)
    }))
}

#[cfg(native)]
fn read(subject: &Subject, threads: &[Thread], own: &OwnCode) -> std::result::Result<Tasks, NoTasks> {
    use collect::tasks::{TIME_LIMIT, ThreadAt};

    let (threads, budget) = (ThreadAt::all(threads), super::session::budget());
    let target = subject.target();
    let read = move || collect::tasks::read(&target, &threads, budget, TIME_LIMIT);
    // The limit is its own to keep. This is for a disk that does not answer.
    let mut tasks = super::namer::read_files(crate::model::note::Reading::Tasks, 2 * TIME_LIMIT, read)
        .map_err(NoTasks::Unread)??;
    analyze::tasks::arrange(&mut tasks, own);
    Ok(tasks)
}

#[cfg(not(native))]
fn read(_: &Subject, _: &[Thread], _: &OwnCode) -> std::result::Result<Tasks, NoTasks> {
    Err(NoTasks::Unsupported)
}
