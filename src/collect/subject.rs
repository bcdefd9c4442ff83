//! Which process a dumper looks at.

#[cfg(native)]
use std::sync::Arc;

use crate::sys::process::Process;
#[cfg(native)]
use crate::target::{self, Live};

/// Only the command's own dumper looks at another.
#[derive(Clone, Default)]
pub(crate) enum Subject {
    #[default]
    This,
    #[cfg(outside)]
    Other(Arc<target::OtherProcess>),
}

impl Subject {
    #[cfg(native)]
    pub(crate) fn target(&self) -> Arc<dyn Live> {
        match self {
            Self::This => target::this_process(),
            #[cfg(outside)]
            Self::Other(other) => other.clone(),
        }
    }

    pub(crate) fn process(&self) -> Process {
        match self {
            Self::This => Process::THIS,
            #[cfg(outside)]
            Self::Other(other) => other.process(),
        }
    }

    /// Refuses, with the fix, if its memory may not be read.
    pub(crate) fn check_memory(&self) -> crate::model::error::Result<()> {
        match self {
            Self::This => Ok(()),
            #[cfg(outside)]
            Self::Other(other) => other.check_memory().map_err(crate::model::Error::Failed),
        }
    }

    /// Whether it has exited or called `exec`.
    pub(crate) fn has_ended(&self) -> bool {
        match self {
            Self::This => false,
            #[cfg(outside)]
            Self::Other(other) => other.has_ended(),
        }
    }
}
