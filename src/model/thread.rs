//! Threads as they are captured.

use std::sync::Arc;
use std::time::Duration;

use super::words::words;
use super::{Frame, Labels};

/// A thread's id, as the kernel knows it.
pub(crate) type Tid = i32;

/// A thread's name as the kernel keeps it: 15 bytes, padded with zeroes. Empty where unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ThreadName(pub(crate) [u8; 16]);

impl ThreadName {
    pub(crate) fn new(name: &[u8]) -> Self {
        Self(std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)))
    }

    pub(crate) fn from_words(words: [u64; 2]) -> Self {
        Self((u128::from(words[1]) << 64 | u128::from(words[0])).to_le_bytes())
    }

    pub(crate) fn words(self) -> [u64; 2] {
        let bits = u128::from_le_bytes(self.0);
        [bits as u64, (bits >> 64) as u64]
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        self.0.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())
    }
}

words! {
    #[derive(Default)]
    ThreadState {
        /// The thread runs, or is ready to.
        Running = "running",
        Sleeping = "sleeping",
        Uninterruptible = "uninterruptible",
        Stopped = "stopped",
        Exited = "exited",
        Crashed = "crashed",
        #[default]
        Unknown = "unknown",
    }
}

impl ThreadState {
    /// Converts the letter in `/proc/PID/stat`.
    pub(crate) fn of_letter(letter: u8) -> Self {
        match letter {
            b'R' => Self::Running,
            b'S' | b'I' => Self::Sleeping,
            b'D' => Self::Uninterruptible,
            b'T' | b't' => Self::Stopped,
            b'Z' | b'X' => Self::Exited,
            _ => Self::Unknown,
        }
    }
}

/// One thread, before its frames have names.
#[derive(Default)]
pub(crate) struct RawThread {
    pub(crate) tid: Tid,
    pub(crate) name: Option<String>,
    pub(crate) state: ThreadState,
    /// What it works under, without its name.
    pub(crate) labels: Labels,
    pub(crate) cpu_time: Option<Duration>,
    /// We started it. Its stack is not read.
    pub(crate) ours: bool,
    /// The system call that it waits in.
    pub(crate) waits_in: Option<String>,
    /// The word that it sleeps on, and the lock that it would wait for if `parking_lot` parked it.
    pub(crate) futex: Option<(u64, Option<u64>)>,
    /// How long it has not run, at least.
    pub(crate) waited: Option<Duration>,
    pub(crate) evidence: super::RawEvidence,
    /// The thread's stack, or why it could not be read. `None` if it was not asked for.
    pub(crate) stack: Option<Result<Arc<[Frame]>, String>>,
}

impl RawThread {
    /// The frames of its stack; none where that was not read.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        self.stack.iter().flatten().flat_map(|frames| frames.iter().copied())
    }
}
