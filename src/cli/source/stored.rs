//! A snapshot or a crash report as a source.

use std::path::{Path, PathBuf};

use super::Source;
use crate::cli::{CommandResult, show};
use crate::model::Verdict;

pub(super) struct Stored {
    path: PathBuf,
    verdict: Verdict,
}

impl Stored {
    pub(super) fn read(path: &Path) -> CommandResult<Self> {
        let snapshot = show::read_snapshot(path)?;
        Ok(Self {
            path: path.to_owned(),
            verdict: Verdict { findings: snapshot.findings, seen: snapshot.seen },
        })
    }

    /// The notes tell why a part is missing.
    fn if_it_has(self, has_part: bool, lack: &str) -> CommandResult<Verdict> {
        let notes = String::from_iter(self.verdict.seen.notes.iter().map(|note| format!("; {note}")));
        if has_part { Ok(self.verdict) } else { Err(format!("{} {lack}{notes}", self.path.display()).into()) }
    }
}

impl Source for Stored {
    fn threads(self: Box<Self>) -> CommandResult<Verdict> {
        let has_threads = self.verdict.seen.threads.is_some();
        self.if_it_has(has_threads, "has no threads")
    }

    fn tasks(self: Box<Self>) -> CommandResult<Verdict> {
        let has_tasks = self.verdict.seen.tasks.is_some();
        self.if_it_has(has_tasks, "has no tasks, which only a service that uses tokio has")
    }
}
