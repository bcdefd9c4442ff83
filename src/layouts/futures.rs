//! The `futures` crates, version 0.3.

use super::Names;
use super::collections::Collection;
use super::keeping::{Keeping, Keepings};
use super::stdlib::RAW_WAKER;
use super::types::Step::{Member, Pointee};
use super::types::{Amount, Contents, Handle, Layout, Progress, Role, Route, Shared, Types, When};
use crate::model::{Access, Primitive};

pub(super) const STREAM: Names = Names(&["futures_core::Stream"]);

const LOCK: Role = Role::of(Primitive::FuturesMutex);
const TO_MUTEX: Route = &[Member("mutex"), Pointee];
/// The mutex of `futures`. Its waiters are in a slab, in no order.
const MUTEX: Shared = Shared {
    capacity: Amount::Is(1),
    progress: Progress::Hints(&[&[Member("waiters"), Member("next")], &[Member("state")]]),
    ..Shared::PLAIN
};

const TO_CHANNEL: Route = &[Member("inner"), Pointee];
const CHANNEL: Shared = Shared {
    identity: &[],
    // The highest bit says that it is open.
    length: Amount::InBits(&[Member("state")], u64::MAX >> 1),
    capacity: Amount::At(&[Member("buffer")]),
    progress: Progress::Position(&[Member("message_queue"), Member("tail")]),
    is_closed: When::BitsAre(&[Member("state")], 1 << 63, 0),
};
const MESSAGES: Collection = Collection::List {
    first: &[Member("message_queue"), Member("tail"), Pointee],
    next: &[Member("next"), Pointee],
    item: &[Member("value")],
    length: CHANNEL.length,
    others: None,
};
const SENDER: Handle =
    Handle { shared: &CHANNEL, ..Handle::guard(Role::to(Primitive::FuturesMpsc, Access::Send), TO_CHANNEL) };

const REPLY: Shared = Shared { progress: Progress::Hints(&[&[Member("complete")]]), ..Shared::PLAIN };

pub(super) const TYPES: Types = &[
    (
        Names(&["futures_util::FuturesUnordered"]),
        Layout::List {
            waker: None,
            first: &[Member("head_all"), Pointee],
            next: &[Member("next_all"), Pointee],
            future: &[Member("future")],
        },
    ),
    (
        Names(&["futures_util::shared::Shared"]),
        Layout::SharedFuture {
            is_awaited: When::BitsAreNot(&[Member("waker_key")], u64::MAX, u64::MAX),
            future: &[Member("inner"), Pointee, Member("future_or_output"), Member("Future")],
        },
    ),
    (
        Names(&["futures_util::lock::*MutexLockFuture"]),
        Layout::Handle(Handle::future(
            LOCK,
            TO_MUTEX,
            &MUTEX,
            When::BitsAreNot(&[Member("wait_key")], u64::MAX, u64::MAX),
        )),
    ),
    (
        Names(&["futures_util::lock::*MutexGuard"]),
        Layout::Handle(Handle {
            shared: &MUTEX,
            holds: When::BitsAre(&[Member("mutex"), Pointee, Member("state")], 1, 1),
            contents: Contents::Guarded(&[Member("value")]),
            ..Handle::guard(LOCK, TO_MUTEX)
        }),
    ),
    (
        Names(&["futures_channel::mpsc::*Receiver"]),
        Layout::Handle(Handle {
            role: Role::to(Primitive::FuturesMpsc, Access::Receive),
            waits: When::HasWaker(&[Member("inner"), Pointee, Member("recv_task"), RAW_WAKER]),
            contents: Contents::Messages(&[], MESSAGES),
            ..SENDER
        }),
    ),
    (
        Names(&["futures_channel::BoundedSenderInner"]),
        Layout::Handle(Handle {
            waits: When::HasWaker(&[Member("sender_task"), Pointee, Member("task"), RAW_WAKER]),
            ..SENDER
        }),
    ),
    (Names(&["futures_channel::UnboundedSenderInner"]), Layout::Handle(SENDER)),
    (
        Names(&["futures_channel::oneshot::Receiver"]),
        Layout::Handle(Handle::future(
            Role::to(Primitive::FuturesOneshot, Access::Receive),
            TO_CHANNEL,
            &REPLY,
            When::HasWaker(&[Member("inner"), Pointee, Member("rx_task"), RAW_WAKER]),
        )),
    ),
    (
        Names(&["futures_channel::oneshot::Sender"]),
        Layout::Handle(Handle::guard(Role::to(Primitive::FuturesOneshot, Access::Send), TO_CHANNEL)),
    ),
];

/// The futures and streams, of any crate, that are meant never to end.
pub(crate) const PENDING: Names = Names(&["*::Pending"]);

pub(super) const KEEPING: Keepings = &[
    (Names(&["futures_channel::BoundedInner", "futures_channel::UnboundedInner"]), Keeping::Items(MESSAGES)),
    (Names(&["futures_channel::*Receiver"]), Keeping::Receiver),
    (Names(&["futures_channel::*Sender"]), Keeping::Borrower),
    (
        Names(&["futures_util::FuturesUnordered"]),
        Keeping::Items(Collection::List {
            first: &[Member("head_all"), Pointee],
            next: &[Member("next_all"), Pointee],
            item: &[Member("future")],
            length: Amount::At(&[Member("head_all"), Pointee, Member("len_all")]),
            others: None,
        }),
    ),
];
