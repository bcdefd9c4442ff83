//! Which process a dumper looks at.

#[cfg(native)]
use std::sync::Arc;

use crate::model::Note;
use crate::model::error::{Error, Result};
use crate::sys::process::Process;
#[cfg(native)]
use crate::target::{self, Image};

/// Only the command's own dumper looks at another process or a core file.
#[derive(Clone, Default)]
pub(crate) enum Subject {
    #[default]
    This,
    #[cfg(outside)]
    Other(Arc<target::OtherProcess>),
    #[cfg(outside)]
    Core(Arc<target::CoreFile>),
}

impl Subject {
    #[cfg(native)]
    pub(crate) fn target(&self) -> Arc<dyn Image> {
        match self {
            Self::This => target::this_process(),
            #[cfg(outside)]
            Self::Other(other) => other.clone(),
            #[cfg(outside)]
            Self::Core(core) => core.clone(),
        }
    }

    /// `None` for a core file.
    pub(crate) fn process(&self) -> Option<Process> {
        match self {
            Self::This => Some(Process::THIS),
            #[cfg(outside)]
            Self::Other(other) => Some(target::Live::process(&**other)),
            #[cfg(outside)]
            Self::Core(_) => None,
        }
    }

    /// For work that takes time.
    pub(crate) fn running_process(&self) -> Result<Process> {
        let refusal =
            "a core file is one moment, so its modes are tasks and retained; give one of them to --mode";
        self.process().ok_or_else(|| Error::Unsupported(refusal.to_owned()))
    }

    pub(crate) fn is_this(&self) -> bool {
        matches!(self, Self::This)
    }

    pub(crate) fn is_core(&self) -> bool {
        self.process().is_none()
    }

    pub(crate) fn pid(&self) -> i32 {
        #[cfg(outside)]
        if let Self::Core(core) = self {
            return core.pid;
        }
        self.process().map_or(0, Process::id)
    }

    /// What a core file lacks, and whether some of that is memory.
    pub(crate) fn gaps(&self) -> (Vec<Note>, bool) {
        #[cfg(outside)]
        if let Self::Core(core) = self {
            return (core.notes.clone(), core.is_cut());
        }
        (Vec::new(), false)
    }

    /// Refuses, with the fix, if its memory may not be read.
    pub(crate) fn check_memory(&self) -> Result<()> {
        #[cfg(outside)]
        if let Self::Other(other) = self {
            return other.check_memory().map_err(Error::Failed);
        }
        Ok(())
    }

    /// Whether it has exited or called `exec` while it was looked at.
    pub(crate) fn has_ended(&self) -> bool {
        #[cfg(outside)]
        if let Self::Other(other) = self {
            return other.has_ended();
        }
        false
    }
}
