//! What may tell which locks a thread holds. None of it is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Frame, Tid};

/// An address this far before a lock may be that of the `Arc` or struct that the lock is in.
pub(crate) const NEAR_BYTES: u64 = 256;

#[derive(Clone, Default)]
pub(crate) struct Clues {
    /// Who has the lock that the thread waits for, if that is a pthread mutex.
    pub(crate) mutex_owner: Option<Tid>,
    /// The same for a pthread read-write lock.
    pub(crate) writer: Option<Tid>,
    /// The addresses on its stack that are at or near a word that some thread sleeps on.
    pub(crate) on_stack: BTreeSet<u64>,
    pub(crate) frames: Arc<[Frame]>,
    /// The addresses in the code of `frames` that are at or near a lock that is waited for.
    pub(crate) in_code: BTreeSet<u64>,
    /// The locks whose slow path one of its own functions can call, for that lock or another of its kind.
    pub(crate) takes_alike: BTreeSet<u64>,
}

/// What is looked for in the code of the threads' functions.
#[derive(Default)]
pub(crate) struct SoughtInCode {
    pub(crate) locks: BTreeSet<u64>,
    /// Frames inside locks' own functions, each with the lock that is waited for there.
    pub(crate) slow_paths: BTreeSet<(Frame, u64)>,
    pub(crate) own_frames: BTreeSet<Frame>,
}

/// The reverse of `format!("{address:#x}")`.
pub(crate) fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
