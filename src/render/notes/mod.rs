//! The sentence of each note. Nothing here is escaped.

mod core_file;
mod keepers;
mod naming;
mod remark;
mod sampling;
mod stored;
mod tasks;
mod view;

use std::fmt::{self, Display, Formatter};

use crate::model::note::{Missing, Note};

pub(crate) fn sentences<'a>(notes: impl IntoIterator<Item = &'a Note>) -> Vec<String> {
    notes.into_iter().map(Note::to_string).collect()
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sampling(note) => note.fmt(f),
            Self::Naming(note) => note.fmt(f),
            Self::Tasks(note) => note.fmt(f),
            Self::Keepers(note) => note.fmt(f),
            Self::Core(note) => note.fmt(f),
            Self::Missing(note) => note.fmt(f),
            Self::Remark(note) => note.fmt(f),
            Self::View(note) => note.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

impl Display for Missing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let died = |what| format!("the process died before {what} could be added to this report");
        f.write_str(&match self {
            Self::Threads { cause } => cause.clone(),
            Self::NewerThreads { listed, threads } => format!(
                "memory is short, so only the oldest {} of {} threads were looked at; the sigdump command \
                 sees all from outside the service's cgroup",
                crate::model::text::count(*listed),
                crate::model::text::count(*threads)
            ),
            Self::ThreadsVariables => {
                "time ran out while the threads' variables were looked up, so a hang of \
                                       threads may go unnamed, and a holder may be a wrong guess"
                    .to_owned()
            }
            Self::OtherThreadsOfCrash => died("the other threads"),
            Self::TasksAndStateOfCrash => died("tasks and state"),
            Self::SomeThreadsOfCrash => died("the threads that took no signal"),
            Self::StoredFindings => {
                "the file has no findings, so only its threads and figures were judged".to_owned()
            }
            Self::Profile { mode, cause } => format!("there is no {mode} profile: {cause}"),
            Self::SecondLook { cause } => format!("this is only how it was at first: {cause}"),
        })
    }
}
