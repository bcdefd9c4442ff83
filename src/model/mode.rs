//! The kinds of profile.

use std::fmt;
use std::str::FromStr;

use crate::model::Error;

/// The question that a profile answers.
///
/// It prints as its lower-case name, and parses from that name in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Where does CPU time go?
    Cpu,
    /// Where does each thread spend its time, running or waiting?
    Wall,
    /// Who waits for a lock, and for how long?
    Lock,
    /// Who allocates during this window? Needs [`Allocator`](crate::Allocator).
    Alloc,
    /// Who allocated what is live now? Immediate. Needs [`Allocator`](crate::Allocator).
    Heap,
    /// As [`Cpu`](Self::Cpu), sampled by the `pprof` crate. Needs the feature `itimer`.
    Itimer,
    /// Where does each tokio task wait now? Immediate. Await stacks need `debug = true` in Cargo's profile.
    Tasks,
    /// Which field keeps the memory now? Immediate. Needs `debug = true` in Cargo's profile.
    Retained,
    /// Where do requests spend the time in which they wait? It follows tokio's tasks, and needs `debug = true` in
    /// Cargo's profile.
    Await,
}

impl Mode {
    pub(crate) const ALL: [Self; 9] = [
        Self::Cpu,
        Self::Wall,
        Self::Lock,
        Self::Alloc,
        Self::Heap,
        Self::Itimer,
        Self::Tasks,
        Self::Retained,
        Self::Await,
    ];

    /// Whether the mode shows one moment. Such a profile takes no time, and may run beside another.
    pub(crate) fn is_immediate(self) -> bool {
        matches!(self, Self::Heap | Self::Tasks | Self::Retained)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Lock => "lock",
            Self::Alloc => "alloc",
            Self::Heap => "heap",
            Self::Itimer => "itimer",
            Self::Tasks => "tasks",
            Self::Retained => "retained",
            Self::Await => "await",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::Unsupported(format!("{text:?} is not a mode; the modes are {names}"))
        })
    }
}
