//! The crate's one error type.

use std::time::Duration;
use std::{fmt, io};

use crate::model::{Mode, text};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
///
/// `Debug` prints the same sentence as `Display`, so an error returned from `main` is readable.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that cannot be used.
    #[error("{name}={value:?} cannot be used: {accepted}")]
    #[non_exhaustive]
    Setting {
        /// The variable, such as `SIGDUMP_FREQUENCY`.
        name: String,
        /// The value as given, or `***` for a secret.
        value: String,
        /// What is accepted instead.
        accepted: String,
    },
    /// `start` was called while a dumper runs in this process.
    #[error("sigdump is already running in this process; clone its Dumper, or call shutdown first")]
    AlreadyStarted,
    /// The dumper is disabled, was shut down, or belongs to the parent of a `fork`.
    #[error("sigdump is not running: {0}")]
    NotRunning(&'static str),
    /// Another on-demand profile is running.
    #[error("another profile ({mode}) is running and ends in {}; ask again then", text::duration(*.remaining))]
    #[non_exhaustive]
    Busy {
        /// The running profile's mode.
        mode: Mode,
        /// How long it still samples.
        remaining: Duration,
    },
    /// A profile's duration is zero or over the maximum.
    #[error(
        "cannot profile for {}: ask for more than 0s and at most {} (SIGDUMP_MAX_DURATION)",
        text::duration(*.requested), text::duration(*.max)
    )]
    #[non_exhaustive]
    Duration {
        /// What was asked for.
        requested: Duration,
        /// The longest allowed.
        max: Duration,
    },
    /// The request needs a feature, a setting, an allocator or a platform that is not there.
    #[error("{0}")]
    Unsupported(String),
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer, which is also the error's [`source`](std::error::Error::source).
        #[source]
        cause: io::Error,
    },
    /// A dump could not be made, for the reason given.
    #[error("{0}")]
    Failed(String),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Adds what was being done to an I/O error.
pub(crate) trait Context<T> {
    /// `action` completes the sentence "cannot …".
    fn context(self, action: impl fmt::Display) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause })
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn the_source_is_the_answer_of_the_system() {
        let error = std::fs::read("/").context("read the root").unwrap_err();
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::IsADirectory));
    }
}
