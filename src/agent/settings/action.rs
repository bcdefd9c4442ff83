//! What a signal or a rule can ask for.

use std::fmt;
use std::time::Duration;

use super::parse;
use crate::model::{Mode, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Snapshot,
    /// A snapshot with stacks, whatever the setting says. Only a missed heartbeat asks for it.
    Stall,
    /// A snapshot if the watch for stalls finds something stuck now. Only `SIGTERM` asks for it.
    SnapshotIfStuck,
    /// Each state section and the memory line, to the log.
    Log,
    Memory,
    Threads,
    Tasks,
    /// What is left out comes from the settings.
    Profile {
        mode: Option<Mode>,
        duration: Option<Duration>,
    },
    Recent,
}

const ACCEPTED: &str = "expected actions with commas between them: snapshot, log, memory, threads, tasks, \
                        profile[:mode][:duration] or recent; or none";

impl Action {
    /// A list with commas, or `none`.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        if parse::flag(text) == Ok(false) {
            return Ok(Vec::new());
        }
        let actions: Vec<Self> = parse::list(text).map(Self::parse).collect::<Result<_, _>>()?;
        if actions.is_empty() { Err(ACCEPTED.to_owned()) } else { Ok(actions) }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let profile = |mode: &str, duration: &str| {
            let given = |part: &str| !part.is_empty();
            let mode = given(mode).then(|| parse::mode(mode)).transpose()?;
            Ok(Self::Profile {
                mode,
                duration: given(duration).then(|| parse::duration(duration)).transpose()?,
            })
        };
        match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["snapshot"] => Ok(Self::Snapshot),
            ["log"] => Ok(Self::Log),
            ["memory"] => Ok(Self::Memory),
            ["threads"] => Ok(Self::Threads),
            ["tasks"] => Ok(Self::Tasks),
            ["recent"] => Ok(Self::Recent),
            ["profile"] => profile("", ""),
            ["profile", duration] if duration.starts_with(|c: char| c.is_ascii_digit()) => {
                profile("", duration)
            }
            ["profile", mode] => profile(mode, ""),
            ["profile", mode, duration] => profile(mode, duration),
            _ => Err(ACCEPTED.to_owned()),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snapshot | Self::Stall | Self::SnapshotIfStuck => "snapshot",
            Self::Log => "log",
            Self::Memory => "memory",
            Self::Threads => "threads",
            Self::Tasks => "tasks",
            Self::Profile { .. } => "profile",
            Self::Recent => "recent",
        })?;
        if let Self::Profile { mode, duration } = self {
            mode.iter().try_for_each(|mode| write!(f, ":{mode}"))?;
            duration.iter().try_for_each(|duration| write!(f, ":{}", text::duration(*duration)))?;
        }
        Ok(())
    }
}
