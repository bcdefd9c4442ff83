//! Which function a stack is charged to: the caller of the allocator or of the lock.

use std::collections::HashMap;

use super::waits::Wait;
use crate::layouts::{Path, path, rustc, sigdump, stdlib, waits};
use crate::model::note::{Note, Remark};
use crate::model::{Frame, Mode, Symbol};

/// How much of a stack is shown.
pub(super) enum Shown {
    /// All but this many of its innermost functions.
    From(usize),
    /// As `From`, with an added leaf for a closure that has no frame or name of its own.
    InClosure(usize),
    /// All of it, under a root that says that it may or may not be a wait for a lock.
    Doubtful(Doubt),
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    NoSymbols,
    UnknownFutex,
}

impl Doubt {
    #[cfg(feature = "cli")]
    pub(super) const ALL: [Self; 2] = [Self::NoSymbols, Self::UnknownFutex];

    pub(super) fn root(self) -> &'static str {
        match self {
            Self::NoSymbols => "[unknown wait: no symbols]",
            Self::UnknownFutex => "[unknown wait]",
        }
    }

    pub(super) fn note(self) -> Note {
        match self {
            Self::NoSymbols => Remark::WaitsWithoutSymbols.into(),
            Self::UnknownFutex => Remark::WaitsOnUnknownFutex.into(),
        }
    }
}

/// Leaves out the inside of the allocator or the lock, so that its caller is the leaf.
/// `by_frame` has the functions at each of `frames`.
pub(super) fn shown(mode: Mode, frames: &[Frame], by_frame: &HashMap<Frame, Vec<Symbol>>) -> Shown {
    match (mode, frames) {
        (Mode::Lock, [Frame::OVERFLOW | Frame::UNREADABLE]) => Shown::From(0),
        _ => shown_of(mode, frames.iter().flat_map(|frame| &by_frame[frame])),
    }
}

/// Which part of a stack is shown, given its functions from the innermost on.
pub(super) fn shown_of<'a>(mode: Mode, symbols: impl Iterator<Item = &'a Symbol> + Clone) -> Shown {
    let symbols = || symbols.clone();
    match mode {
        Mode::Cpu | Mode::Itimer | Mode::Wall | Mode::Await | Mode::Tasks | Mode::Retained => Shown::From(0),
        Mode::Alloc | Mode::Heap => {
            let is_entry = |symbol: &Symbol| {
                rustc::is_allocator_shim(&symbol.function)
                    || sigdump::is_allocator(symbol)
                    || sigdump::is_malloc(symbol)
            };
            let entry = symbols().enumerate().take(24).filter(|(_, symbol)| is_entry(symbol)).last();
            let from = entry.map_or(0, |(at, _)| at + 1);
            if is_our_allocation(symbols().skip(from)) {
                Shown::Nothing
            } else {
                caller(symbols(), from, stdlib::COLLECTIONS)
            }
        }
        Mode::Lock if symbols().any(asks_for_a_dump) => Shown::Nothing,
        Mode::Lock => match Wait::of(symbols()) {
            Wait::Lock { depth, .. } => caller(symbols(), depth, waits::LOCK_CRATES),
            Wait::Idle { .. } => Shown::Nothing,
            Wait::Unknown => Shown::Doubtful(Doubt::UnknownFutex),
            Wait::Unnamed => Shown::Doubtful(Doubt::NoSymbols),
        },
    }
}

/// Whether sigdump has allocated for itself, given the callers of the allocator. Its functions are also on the stack
/// where it has called the host: under labels, through `run_host_code`, and in a signal handler that it passes a signal to.
fn is_our_allocation<'a>(callers: impl Iterator<Item = &'a Symbol>) -> bool {
    let paths = callers.map(|symbol| Path::of(&symbol.function));
    let mut ours =
        paths.filter(|path| sigdump::ANY.has(path) && !sigdump::AROUND_HOST_CODE.has(path)).peekable();
    // A closure of ours may stand between that function and the host's.
    ours.peek().is_some() && !ours.take(2).any(|path| sigdump::RUN_HOST_CODE.has(&path))
}

/// A thread of the host's that calls for a profile waits for ours meanwhile. That is not the host's contention.
fn asks_for_a_dump(symbol: &Symbol) -> bool {
    sigdump::WAITS_FOR_DUMP.has(&Path::of(&symbol.function))
}

/// The first function from `from` on that is in none of `crates`.
pub(super) fn caller<'a>(symbols: impl Iterator<Item = &'a Symbol>, from: usize, crates: &[&str]) -> Shown {
    let mut outer = symbols.enumerate().skip(from);
    match outer
        .find(|(_, symbol)| rustc::runs_a_closure(&Path::of_symbol(symbol)) || !path::is_in(symbol, crates))
    {
        Some((at, symbol)) if path::is_in(symbol, crates) => Shown::InClosure(at),
        Some((at, _)) => Shown::From(at),
        None => Shown::From(0),
    }
}
