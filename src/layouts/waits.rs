//! What it means that a thread sleeps in a function.

use super::{Names, Path, channels, glibc, musl, once_cell, parking_lot, rayon, smol, stdlib, tokio};
use crate::model::Primitive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meaning {
    /// The slow path of a lock.
    Lock(LockKind),
    /// The slow path of a `Once`. It also runs the initializer, so it counts as a wait only where it sleeps itself.
    Once(LockKind),
    /// The function waits for a channel's next message, or for room in the channel.
    Channel,
    /// The function waits for work or an event.
    Idle,
    /// Whoever calls it is idle, unless known as a lock.
    Park,
    /// The function sleeps on behalf of any caller, so it does not show what the wait is for.
    Sleep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LockKind {
    pub(crate) name: Primitive,
    pub(crate) address: LockAddress,
}

/// How a lock's address follows from the word that a thread sleeps on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LockAddress {
    /// The word that threads sleep on is this many bytes into the lock.
    WordAt(u64),
    /// The word is in the first eight bytes of a pthread mutex, which may also record its owner.
    PthreadMutex,
    /// The word is in a read-write lock of glibc, which also records its writer.
    PthreadRwLock,
    /// The word is the thread's own, beside the key that `parking_lot_core` has parked it on.
    ParkedOn,
    /// Waiters park on the lock's address, or on that address plus one.
    ParkedOnOrAfter,
    Unknown,
}

impl LockAddress {
    pub(crate) fn of(self, word: u64, parked_on: Option<u64>) -> Option<u64> {
        match self {
            Self::WordAt(offset) => word.checked_sub(offset),
            Self::PthreadMutex => Some(word & !7),
            Self::PthreadRwLock => glibc::rw_lock_around(word),
            Self::ParkedOn => parked_on,
            Self::ParkedOnOrAfter => parked_on.map(|key| key & !1),
            Self::Unknown => None,
        }
    }
}

/// One library's functions. The first row that has a function counts.
pub(super) type Waits = &'static [(Names, Meaning)];

pub(super) const fn lock(name: Primitive, address: LockAddress) -> Meaning {
    Meaning::Lock(LockKind { name, address })
}

pub(super) const fn once(name: Primitive, address: LockAddress) -> Meaning {
    Meaning::Once(LockKind { name, address })
}

const LIBRARIES: [Waits; 8] = [
    stdlib::WAITS,
    glibc::WAITS,
    parking_lot::WAITS,
    once_cell::WAITS,
    channels::WAITS,
    tokio::WAITS,
    rayon::WAITS,
    smol::WAITS,
];

/// The functions in which runtimes let their threads sleep for lack of work.
const WORKERS: [(&str, Names); 4] = [
    ("tokio", tokio::WORKER),
    ("rayon_core", rayon::WORKER),
    ("async_io", smol::REACTOR),
    ("async_executor", smol::EXECUTOR),
];

/// The crates whose functions lie between a lock's slow path and the code that asked for the lock.
pub(crate) const LOCK_CRATES: &[&str] =
    &["std", "core", "lock_api", "parking_lot", "parking_lot_core", "dashmap", "once_cell"];

pub(crate) fn meaning_of(function: &Path<'_>) -> Option<Meaning> {
    LIBRARIES.into_iter().flatten().find(|(names, _)| names.has(function)).map(|(_, meaning)| *meaning)
}

/// The runtime whose worker has nothing to do if it is idle in this function.
pub(crate) fn runtime_of(function: &Path<'_>) -> Option<&'static str> {
    WORKERS.into_iter().find(|(_, names)| names.has(function)).map(|(runtime, _)| runtime)
}

/// Whether a file of this name is the C library.
pub(crate) fn is_c_library(module: &str) -> bool {
    glibc::FILES.iter().any(|start| module.starts_with(start)) || musl::is_its_file(module)
}

/// Whether a function, named as in debug information, may be the one by which a thread asks for a lock. Its last
/// generic argument is then what the lock protects.
pub(crate) fn takes_a_lock(function: &str) -> bool {
    function
        .split_once('<')
        .is_some_and(|(name, _)| ["lock", "read", "write", "upgradable_read"].contains(&name))
}

/// Whether the function sends to a channel. Its generic argument is then the type of the messages.
pub(crate) fn sends(function: &str) -> bool {
    function.starts_with("send<")
}

/// A thread that sleeps in one of these waits for room in a channel.
pub(crate) const SENDS: Names =
    Names(&["std::mpmc::send", "std::mpsc::send", "crossbeam_channel::send", "flume::send"]);
pub(crate) const SENDERS: Names =
    Names(&["std::mpsc::*Sender", "crossbeam_channel::channel::Sender", "flume::Sender"]);
pub(crate) const RECEIVERS: Names =
    Names(&["std::mpsc::Receiver", "crossbeam_channel::channel::Receiver", "flume::Receiver"]);
/// A thread that sleeps in one of these waits for another's end, on a word that has the other's id.
pub(crate) const JOINS: Names = Names(&["*pthread_*join*", "std::thread::join"]);
/// A thread that sleeps in one of these has let go of its guard meanwhile.
pub(crate) const CONDITION: Names = Names(&["std::condvar::*", "parking_lot::*condvar::*"]);
/// A thread that sleeps in one of these waits for the next request.
pub(crate) const RECEIVES_DATAGRAM: Names = Names(&["std::UdpSocket::recv*", "std::UnixDatagram::recv*"]);
/// What idle workers may share under a lock, to wait on it by turns.
pub(crate) const BRINGS_WORK: Names =
    Names(&["*::*Receiver", "*::*Listener", "*::*Socket", "std::OwnedFd", "*::Condvar"]);

/// Whether threads wait for this kind of lock only until its value has been made.
pub(crate) fn is_once(kind: Primitive) -> bool {
    LIBRARIES
        .into_iter()
        .flatten()
        .any(|(_, meaning)| matches!(meaning, Meaning::Once(once) if once.name == kind))
}
