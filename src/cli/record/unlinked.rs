//! The processes under `record` that do not sample themselves.

use std::time::SystemTime;

use super::receiver::ReceivedSlices;
#[cfg(outside)]
use crate::agent::outside::{ProgramProfile, RunningTreeSession, TreeSession};
use crate::model::Mode;

pub(super) enum Unlinked {
    /// The mode or the platform needs the library.
    LeftOut,
    #[cfg(outside)]
    Prepared(Box<TreeSession>),
    #[cfg(outside)]
    Running(RunningTreeSession),
    /// The command runs all the same.
    #[cfg(outside)]
    Failed(crate::model::Error),
}

#[cfg(outside)]
impl Unlinked {
    /// To be called just before the command is started, on the same thread.
    pub(super) fn prepare(
        mode: Mode,
        linked: impl Fn(i32, SystemTime) -> Option<String> + Send + 'static,
    ) -> Self {
        match TreeSession::prepare(mode, linked) {
            Some(prepared) => prepared.map(Box::new).map_or_else(Self::Failed, Self::Prepared),
            None => Self::LeftOut,
        }
    }

    pub(super) fn start(self) -> Self {
        let Self::Prepared(session) = self else { return self };
        session.start().map_or_else(Self::Failed, Self::Running)
    }

    pub(super) fn add_to(self, received: &mut ReceivedSlices) {
        let programs = match self {
            Self::Running(session) => session.finish(!received.processes.is_empty()),
            Self::Failed(why) => {
                return received.add_problem(format!("processes without the library were left out: {why}"));
            }
            Self::LeftOut | Self::Prepared(_) => return,
        };
        for ProgramProfile { name, pids, mut named } in programs {
            // A remark about one program, such as that it was idle, is not true of the whole run.
            named.profile.notes.retain(|note| !note.is_remark());
            // In the mode `lock`, most programs have not waited for any lock.
            let pids =
                Vec::from_iter(pids.into_iter().filter(|_| named.counts.taken > 0).map(i32::unsigned_abs));
            let root = received.root(&name, &pids);
            received.add(named.profile, named.counts, &root);
        }
    }
}

#[cfg(not(outside))]
impl Unlinked {
    pub(super) fn prepare(_: Mode, _: impl Fn(i32, SystemTime) -> Option<String>) -> Self {
        Self::LeftOut
    }

    pub(super) fn start(self) -> Self {
        self
    }

    pub(super) fn add_to(self, _: &mut ReceivedSlices) {}
}
