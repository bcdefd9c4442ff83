//! tokio's futures and guards. See <https://github.com/tokio-rs/tokio/tree/master/tokio/src/sync>.

use crate::layouts::stdlib::{NANOSECONDS, RAW_WAKER, SECONDS};
use crate::layouts::types::Step::{self, AnyOf, Member, OfType, Pointee};
use crate::layouts::types::{Layout, Role, Route, Types};
use crate::layouts::{Names, Path};
use crate::model::{Access, Primitive};

const MUTEX: Role = Role::of(Primitive::TokioMutex);
const READ: Role = Role::to(Primitive::TokioRwLock, Access::Read);
pub(crate) const WRITE: Role = Role::to(Primitive::TokioRwLock, Access::Write);
const PERMIT: Role = Role::of(Primitive::Semaphore);

/// The semaphore that its locks and bounded channels are built on.
const SEMAPHORE: Step = OfType(Names(&["tokio::batch_semaphore::Semaphore"]));
const GUARDED: Route = &[AnyOf(&[&[Member("lock")], &[Member("s")], &[Member("sem")]]), Pointee, SEMAPHORE];

pub(in crate::layouts) const TYPES: Types = &[
    (Names(&["tokio::sync::*MutexGuard"]), Layout::Guard { role: MUTEX, semaphore: GUARDED }),
    (Names(&["tokio::sync::*ReadGuard"]), Layout::Guard { role: READ, semaphore: GUARDED }),
    (Names(&["tokio::sync::*WriteGuard"]), Layout::Guard { role: WRITE, semaphore: GUARDED }),
    (Names(&["tokio::sync::*SemaphorePermit"]), Layout::Guard { role: PERMIT, semaphore: GUARDED }),
    (
        Names(&["tokio::Acquire"]),
        Layout::Acquire {
            semaphore: &[Member("semaphore"), Pointee],
            is_queued: &[Member("queued")],
            wanted: &[Member("num_permits")],
            lacking: &[Member("node"), Member("state")],
        },
    ),
    (
        Names(&["tokio::sync::Notified", "tokio::sync::OwnedNotified"]),
        Layout::Notified { waker: &[RAW_WAKER], notify: &[Member("notify"), Pointee] },
    ),
    (
        Names(&["tokio::Sleep"]),
        Layout::Timer {
            // The timer of `Builder::enable_alt_timer` keeps its waker on the heap.
            waker: &[AnyOf(&[&[RAW_WAKER], &[Member("Alternative"), Pointee, RAW_WAKER]])],
            seconds: SECONDS,
            nanoseconds: NANOSECONDS,
        },
    ),
    (
        Names(&["tokio::io::Registration"]),
        Layout::Socket {
            read_waker: &[Member("shared"), Pointee, Member("waiters"), Member("reader"), RAW_WAKER],
            write_waker: &[Member("shared"), Pointee, Member("waiters"), Member("writer"), RAW_WAKER],
        },
    ),
    (
        Names(&["tokio::Readiness"]),
        Layout::Waiter { role: Role::of(Primitive::Socket), waker: &[RAW_WAKER], address: None },
    ),
    (
        Names(&["tokio::mpsc::chan::Rx"]),
        Layout::Waiter {
            role: Role::to(Primitive::Mpsc, Access::Receive),
            waker: &[Pointee, Member("rx_waker"), RAW_WAKER],
            // Senders know the channel by its semaphore. An unbounded channel has only a counter there.
            address: Some(&[Pointee, Member("semaphore"), AnyOf(&[&[SEMAPHORE], &[]])]),
        },
    ),
    (
        Names(&["tokio::broadcast::Recv"]),
        Layout::Waiter {
            role: Role::to(Primitive::Broadcast, Access::Receive),
            waker: &[RAW_WAKER],
            address: Some(&[Member("receiver"), Pointee, Member("shared"), Pointee]),
        },
    ),
    (
        Names(&["tokio::oneshot::Receiver"]),
        // The receiver has left a waker, no value was sent, and the channel is not closed.
        Layout::Reply {
            channel: &[Member("inner"), Pointee],
            state: &[Member("state")],
            mask: 0b111,
            waiting: 0b001,
        },
    ),
    (Names(&["tokio::signal::RxFuture"]), Layout::Signal),
    (Names(&["tokio::task::JoinHandle"]), Layout::JoinHandle { task: &[Member("raw"), Pointee] }),
    (
        // The inside of a `JoinSet`.
        Names(&["tokio::IdleNotifiedSet"]),
        Layout::List {
            waker: Some(&[Member("lists"), Pointee, Member("waker"), RAW_WAKER]),
            first: &[Member("lists"), Pointee, Member("idle"), Member("head"), Pointee],
            next: &[Member("next"), Pointee],
            future: &[Member("value")],
        },
    ),
];

/// Sockets and their halves. Several tasks may share one through a reference or an `Arc`.
pub(crate) const SOCKETS: Names = Names(&["tokio::net::*"]);

/// From a semaphore to its free permits, which [`free_permits`] decodes.
pub(crate) const PERMITS: Route = &[Member("permits")];
pub(crate) const NEWEST_WAITER: Route = &[Member("waiters"), Member("head"), Pointee];
/// This one ends at the pointer, not at the waiter.
pub(crate) const OLDEST_WAITER: Route = &[Member("waiters"), Member("tail")];

/// The lowest bit says that the semaphore is closed.
pub(crate) fn free_permits(word: u64) -> u64 {
    word >> 1
}

/// How many permits the `RwLock` round a semaphore has in all. Its 32-bit member `mr` follows the semaphore,
/// which is all that a read guard points to. `read` gives the number of so many bytes at an address.
pub(crate) fn max_readers(end_of_semaphore: u64, read: impl FnOnce(u64, u64) -> Option<u64>) -> Option<u64> {
    read(end_of_semaphore, 4).filter(|limit| (1..=u64::from(u32::MAX >> 3)).contains(limit))
}

/// Locks and channels are built on a semaphore or a `Notify`, and only the `async` function around the
/// wait tells which it is.
pub(crate) fn role_in(function: &Path<'_>) -> Option<Role> {
    const ROLES: [(Names, Role); 6] = [
        (Names(&["tokio::mutex::*"]), MUTEX),
        (Names(&["tokio::rwlock::*write*"]), WRITE),
        (Names(&["tokio::rwlock::*"]), READ),
        (Names(&["tokio::semaphore::*"]), PERMIT),
        (Names(&["tokio::mpsc::*"]), Role::to(Primitive::Mpsc, Access::Send)),
        (Names(&["tokio::watch::*"]), Role::of(Primitive::Watch)),
    ];
    ROLES.into_iter().find(|(names, _)| names.has(function)).map(|(_, role)| role)
}

/// The variable that points to the channel, in those functions of `watch` that have it.
pub(crate) const WATCHED: &str = "shared";
