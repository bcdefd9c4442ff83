//! tokio's futures and guards. See <https://github.com/tokio-rs/tokio/tree/master/tokio/src/sync>.

use crate::layouts::Names;
use crate::layouts::collections::{Collection, Collections, Numbering};
use crate::layouts::keeping::{Keeping, Keepings};
use crate::layouts::stdlib::{NANOSECONDS, RAW_WAKER, SECONDS};
use crate::layouts::types::Step::{self, AnyOf, Member, OfType, Pointee};
use crate::layouts::types::{Amount, Contents, Handle, Layout, Progress, Role, Route, Shared, Types, When};
use crate::model::{Access, Primitive};

const MUTEX: Role = Role::of(Primitive::TokioMutex);
const READ: Role = Role::to(Primitive::TokioRwLock, Access::Read);
pub(crate) const WRITE: Role = Role::to(Primitive::TokioRwLock, Access::Write);
const PERMIT: Role = Role::of(Primitive::Semaphore);

/// The semaphore that its locks and bounded channels are built on.
pub(in crate::layouts) const SEMAPHORE: Step = OfType(Names(&["tokio::batch_semaphore::Semaphore"]));
const GUARDED: Route = &[AnyOf(&[&[Member("lock")], &[Member("s")], &[Member("sem")]]), Pointee, SEMAPHORE];
const DATA: Route = &[AnyOf(&[&[Member("data"), Pointee], &[Member("lock"), Pointee, Member("c")]])];

pub(in crate::layouts) const LOCKS: Names = Names(&["tokio::batch_semaphore::Semaphore", "tokio::Notify"]);

/// A semaphore or a `Notify`.
pub(crate) const QUEUE_OF_WAITERS: Shared = Shared {
    progress: Progress::Waiters { oldest: OLDEST_WAITER, newest: &[Member("waiters"), Member("head")] },
    ..Shared::PLAIN
};

const RECEIVED: Route = &[Member("rx_fields"), Member("index")];
const SENT: Route = &[Member("tx"), Member("tail_position")];
pub(crate) const CHANNEL: Shared = Shared {
    // Senders wait at its semaphore. An unbounded channel has only a counter there.
    identity: &[Member("semaphore"), AnyOf(&[&[SEMAPHORE], &[]])],
    length: Amount::Between(RECEIVED, SENT),
    capacity: Amount::At(&[Member("semaphore"), Member("bound")]),
    progress: Progress::Position(RECEIVED),
    is_closed: When::BitsAre(&[Member("tx_count")], u64::MAX, 0),
};
const MESSAGES: Collection = Collection::Blocks {
    first: &[Member("rx_fields"), Member("head"), Pointee],
    from: RECEIVED,
    to: SENT,
    next: &[Member("next"), Pointee],
    numbering: Numbering::FromStart(&[Member("start_index")]),
    slots: &[Member("values"), Member("__0")],
    in_slot: &[],
};

const REPLY: Shared = Shared { progress: Progress::Hints(&[&[Member("state")]]), ..Shared::PLAIN };
/// The receiver has left a waker, no value was sent, and the channel is not closed.
const IS_UNANSWERED: When = When::BitsAre(&[Member("inner"), Pointee, Member("state")], 0b111, 0b001);

pub(in crate::layouts) const TYPES: Types = &[
    (
        Names(&["tokio::sync::*MutexGuard"]),
        Layout::Guard { role: MUTEX, semaphore: GUARDED, guarded: Some(DATA) },
    ),
    (Names(&["tokio::sync::*ReadGuard"]), Layout::Guard { role: READ, semaphore: GUARDED, guarded: None }),
    (
        Names(&["tokio::sync::*WriteGuard"]),
        Layout::Guard { role: WRITE, semaphore: GUARDED, guarded: Some(DATA) },
    ),
    (
        Names(&["tokio::sync::*SemaphorePermit"]),
        Layout::Guard { role: PERMIT, semaphore: GUARDED, guarded: None },
    ),
    (
        Names(&["tokio::Acquire"]),
        Layout::Acquire {
            semaphore: &[Member("semaphore"), Pointee],
            is_queued: &[Member("queued")],
            wanted: &[Member("num_permits")],
            lacking: &[Member("node"), Member("state")],
            waker: &[Member("node"), RAW_WAKER],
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
            shared: &[Member("shared"), Pointee],
            read_waker: &[Member("shared"), Pointee, Member("waiters"), Member("reader"), RAW_WAKER],
            write_waker: &[Member("shared"), Pointee, Member("waiters"), Member("writer"), RAW_WAKER],
        },
    ),
    (
        Names(&["tokio::Readiness"]),
        Layout::Waiter { role: Role::of(Primitive::Socket), waker: &[RAW_WAKER], address: Some(&[Pointee]) },
    ),
    (
        Names(&["tokio::mpsc::chan::Rx"]),
        Layout::Handle(Handle {
            role: Role::to(Primitive::Mpsc, Access::Receive),
            to_shared: &[Pointee],
            shared: &CHANNEL,
            holds: When::Always,
            waits: When::HasWaker(&[Pointee, Member("rx_waker"), RAW_WAKER]),
            contents: Contents::Messages(&[], MESSAGES),
        }),
    ),
    (
        SENDER,
        Layout::Handle(Handle {
            shared: &CHANNEL,
            ..Handle::guard(Role::to(Primitive::Mpsc, Access::Send), &[Pointee])
        }),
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
        Layout::Handle(Handle::future(
            Role::to(Primitive::Oneshot, Access::Receive),
            &[Member("inner"), Pointee],
            &REPLY,
            IS_UNANSWERED,
        )),
    ),
    (
        Names(&["tokio::oneshot::Sender"]),
        Layout::Handle(Handle::guard(
            Role::to(Primitive::Oneshot, Access::Send),
            &[Member("inner"), Pointee],
        )),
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

pub(in crate::layouts) const COLLECTIONS: Collections = &[(
    Names(&["tokio::OnceCell"]),
    Collection::Cell { is_set: When::BitsAre(&[Member("value_set")], 1, 1), slot: &[Member("value")] },
)];

/// Sockets and their halves. Several tasks may share one through a reference or an `Arc`.
pub(crate) const SOCKETS: Names = Names(&["tokio::net::*"]);

/// The route from a semaphore to its free permits, which [`free_permits`] decodes.
pub(crate) const PERMITS: Route = &[Member("permits")];
pub(crate) const NEWEST_WAITER: Route = &[Member("waiters"), Member("head"), Pointee];
/// This one ends at the pointer, not at the waiter.
pub(crate) const OLDEST_WAITER: Route = &[Member("waiters"), Member("tail")];
/// The routes from a future that acquires permits to the waiters before and after it in the queue.
pub(crate) const NEIGHBOURS_IN_QUEUE: [Route; 2] = [
    &[Member("node"), Member("pointers"), Member("prev"), Pointee],
    &[Member("node"), Member("pointers"), Member("next"), Pointee],
];

/// The lowest bit says that the semaphore is closed.
pub(crate) fn free_permits(word: u64) -> u64 {
    word >> 1
}

/// How many permits the `RwLock` round a semaphore has in all. The lock's 32-bit member `mr` follows the semaphore, and
/// a read guard points only to the semaphore. `read` takes an address and a size, and returns the number stored there.
pub(crate) fn max_readers(end_of_semaphore: u64, read: impl FnOnce(u64, u64) -> Option<u64>) -> Option<u64> {
    read(end_of_semaphore, 4).filter(|limit| (1..=u64::from(u32::MAX >> 3)).contains(limit))
}

/// See [`role_in`](crate::layouts::types::role_in).
pub(in crate::layouts) const ROLES: [(Names, Role); 6] = [
    (Names(&["tokio::mutex::*"]), MUTEX),
    (Names(&["tokio::rwlock::*write*"]), WRITE),
    (Names(&["tokio::rwlock::*"]), READ),
    (Names(&["tokio::semaphore::*"]), PERMIT),
    (Names(&["tokio::mpsc::*"]), Role::to(Primitive::Mpsc, Access::Send)),
    (Names(&["tokio::watch::*"]), Role::of(Primitive::Watch)),
];

/// For the `async` functions of a kind of channel: the variable that leads to the channel, where a function has
/// it, and the route from there.
pub(crate) fn channel_in(kind: Primitive) -> Option<(&'static str, Route)> {
    match kind {
        Primitive::Watch => Some(("shared", &[Pointee])),
        Primitive::Mpsc => Some(("self", &[Pointee, OfType(SENDER), Pointee])),
        _ => None,
    }
}

const SENDER: Names = Names(&["tokio::mpsc::chan::Tx"]);

/// A socket or a pipe, the route to its descriptor, and the route to its `Registration`.
pub(in crate::layouts) const DESCRIPTOR: (Names, Route, Route) = (
    Names(&["tokio::PollEvented"]),
    &[Member("io"), OfType(Names(&["std::OwnedFd"]))],
    &[Member("registration")],
);
/// The route from a `Registration` to a word that counts the events of its socket.
pub(crate) const EVENTS_OF_SOCKET: Route = &[Member("shared"), Pointee, Member("readiness")];
/// The bit of that word which is set while the socket has room to write.
pub(crate) const WRITABLE: u64 = 1 << 1;

pub(in crate::layouts) const KEEPING: Keepings = &[
    // A runtime's tasks are roots of their own.
    (
        Names(&["tokio::runtime::Handle", "tokio::Runtime", "tokio::task::local::Context"]),
        Keeping::Parts(&[]),
    ),
    (Names(&["tokio::task::JoinHandle"]), Keeping::JoinHandle(&[Member("raw"), Pointee])),
    (Names(&["tokio::mpsc::chan::Chan"]), Keeping::Items(MESSAGES)),
    (Names(&["tokio::mpsc::chan::Rx", "tokio::oneshot::Receiver"]), Keeping::Receiver),
    (Names(&["tokio::mpsc::chan::Tx", "tokio::mpsc::Weak*", "tokio::oneshot::Sender"]), Keeping::Borrower),
    (
        // The inside of a `JoinSet`. A task moves to the list `notified` when it finishes.
        Names(&["tokio::IdleNotifiedSet"]),
        Keeping::Items(Collection::List {
            first: &[Member("lists"), Pointee, Member("notified"), Member("head"), Pointee],
            next: &[Member("next"), Pointee],
            item: &[Member("value")],
            length: Amount::At(&[Member("length")]),
            others: Some(&[Member("lists"), Pointee, Member("idle"), Member("head"), Pointee]),
        }),
    ),
];
