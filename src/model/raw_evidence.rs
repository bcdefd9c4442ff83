//! What is known of a thread before it has names: where its frames are, and what hints at its locks.
//!
//! A snapshot stores it as the thread's `raw`, so that names can be added later.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Access, Frame, Primitive, Tid, parse_address};

/// An address up to this far before a lock may point to the `Arc` or struct that the lock is in.
pub(crate) const NEAR_BYTES: u64 = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct RawEvidence {
    /// For each entry of the named stack: its address in memory if it has no line, and else 0.
    pub(crate) addresses: Arc<[u64]>,
    /// As in [`RawThread`](super::RawThread), unless its names have told what it waits for.
    pub(crate) futex: Option<(u64, Option<u64>)>,
    /// Who has the lock that the thread waits for, if that is a pthread mutex.
    pub(crate) mutex_owner: Option<Tid>,
    /// The thread that has write-locked the lock which this thread waits for, if that is a pthread read-write lock.
    pub(crate) writer: Option<Tid>,
    /// The addresses on its stack that are at or near a word that some thread sleeps on.
    pub(crate) on_stack: BTreeSet<u64>,
    pub(crate) frames: Arc<[Frame]>,
    /// The addresses in the code of `frames` that are at or near a lock that is waited for.
    pub(crate) in_code: BTreeSet<u64>,
    /// The locks whose slow path one of its own functions can call, for that lock or another of its kind.
    pub(crate) takes_alike: BTreeSet<u64>,
    /// The locks in `takes_alike` whose slow path it can call from two places. This is not stored.
    pub(crate) takes_twice: BTreeSet<u64>,
    /// What the types at all of its frames tell. It is not stored.
    pub(crate) types: TypesAtFrame,
    /// Nor is this.
    pub(crate) call_for: Option<CallFor>,
}

/// What the arguments of a thread's system call say that it waits for.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(native), allow(dead_code))]
pub(crate) enum CallFor {
    Descriptor(u64, Access),
    /// A child process, by the pid that its parent sees.
    Child(i32),
    /// The end of this thread, if its stack shows a join.
    Thread(Tid),
}

/// The types that matter at one frame. Each number stands for the type that a lock protects, or the type of a channel's
/// messages.
#[derive(Clone, Debug, Default)]
pub(crate) struct TypesAtFrame {
    /// The lock that is asked for there, and whether what it protects is plain data, on which nobody can wait for work.
    pub(crate) locks: Option<(u32, bool)>,
    /// The channel that is sent to.
    pub(crate) sends: Option<u32>,
    /// The guards and the receivers that are in scope.
    pub(crate) guards: BTreeSet<u32>,
    pub(crate) receivers: BTreeSet<u32>,
    /// The guards, permits, objects and receivers in scope that tasks can wait for. A receiver has its type of message.
    pub(crate) of_async: BTreeSet<(Primitive, Option<u32>)>,
    /// Both ends of one kind of channel are in scope, as where a reply is asked for.
    pub(crate) has_made_a_channel: bool,
    /// A child's output is in scope, apart from the child's handle.
    pub(crate) has_childs_output: bool,
    /// The build's debug information describes variables.
    pub(crate) has_variables: bool,
}

/// What is looked for in the code of the threads' functions.
#[derive(Default)]
pub(crate) struct SoughtInCode {
    pub(crate) locks: BTreeSet<u64>,
    /// Frames inside locks' own functions, each with the lock that is waited for there.
    pub(crate) slow_paths: BTreeSet<(Frame, u64)>,
    pub(crate) own_frames: BTreeSet<Frame>,
}

impl RawEvidence {
    pub(crate) fn is_empty(&self) -> bool {
        self.addresses.iter().all(|address| *address == 0)
    }
}

/// Each string is addresses in hex with spaces between them, so that it takes one line of the file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    addresses: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    futex: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mutex_owner: Option<Tid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer: Option<Tid>,
    #[serde(skip_serializing_if = "String::is_empty")]
    on_stack: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    in_code: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    takes_alike: String,
}

impl From<RawEvidence> for Stored {
    fn from(
        RawEvidence { addresses, futex, mutex_owner, writer, on_stack, in_code, takes_alike, .. }: RawEvidence,
    ) -> Self {
        let words = |addresses: &mut dyn Iterator<Item = u64>| {
            let word = |address: u64| if address == 0 { "-".to_owned() } else { format!("{address:#x}") };
            Vec::from_iter(addresses.map(word)).join(" ")
        };
        let (word, parked_on) = futex.unzip();
        Self {
            addresses: words(&mut addresses.iter().copied()),
            futex: words(&mut word.into_iter().chain(parked_on.flatten())),
            mutex_owner: mutex_owner.filter(|_| word.is_some()),
            writer: writer.filter(|_| word.is_some()),
            on_stack: words(&mut on_stack.into_iter()),
            in_code: words(&mut in_code.into_iter()),
            takes_alike: words(&mut takes_alike.into_iter()),
        }
    }
}

impl From<Stored> for RawEvidence {
    fn from(
        Stored { addresses, futex, mutex_owner, writer, on_stack, in_code, takes_alike }: Stored,
    ) -> Self {
        let read = |words: String| {
            Vec::from_iter(words.split_whitespace().map(|word| parse_address(word).unwrap_or(0)))
        };
        let futex = read(futex);
        Self {
            addresses: read(addresses).into(),
            futex: futex.first().map(|word| (*word, futex.get(1).copied())),
            mutex_owner,
            writer,
            on_stack: read(on_stack).into_iter().collect(),
            frames: Arc::default(),
            types: TypesAtFrame::default(),
            call_for: None,
            takes_twice: BTreeSet::new(),
            takes_alike: read(takes_alike).into_iter().collect(),
            in_code: read(in_code).into_iter().collect(),
        }
    }
}
