//! flume 0.11 and 0.12, as tasks use it.

use super::keeping::{Keeping, Keepings};
use super::types::Step::{AnyOf, Member, Pointee, Variant};
use super::types::{Amount, Contents, Handle, Layout, Progress, Role, Route, Shared, Step, Types, When};
use super::{Names, stdlib};
use crate::model::{Access, Primitive};

const SEND: Role = Role::to(Primitive::Flume, Access::Send);
const RECEIVE: Role = Role::to(Primitive::Flume, Access::Receive);

const QUEUE: Route = &[Member("chan"), Member("queue")];
const CHANNEL: Shared = Shared {
    identity: &[],
    length: Amount::At(&[Member("chan"), Member("queue"), Member("len")]),
    capacity: Amount::At(&[Member("chan"), Member("sending"), Variant("Some"), Member("__0"), Member("__0")]),
    // The queue can be too short for its first item to move, and waiting senders have a queue of their own.
    progress: Progress::Hints(&[
        &[Member("chan"), Member("queue"), Member("head")],
        &[Member("chan"), Member("sending"), Member("head")],
    ]),
    is_closed: When::BitsAre(&[Member("disconnected")], 1, 1),
};
/// A future owns its end of the channel, or borrows it.
const THROUGH_END: Step = AnyOf(&[&[Variant("Owned"), Pointee], &[Variant("Ref"), Pointee, Pointee]]);

pub(super) const TYPES: Types = &[
    (
        Names(&["flume::SendFut"]),
        Layout::Handle(Handle::future(
            SEND,
            &[Member("sender"), THROUGH_END],
            &CHANNEL,
            When::Reaches(&[Member("hook"), Member("QueuedItem")]),
        )),
    ),
    (
        Names(&["flume::RecvFut"]),
        Layout::Handle(Handle::future(
            RECEIVE,
            &[Member("receiver"), THROUGH_END],
            &CHANNEL,
            When::Reaches(&[Member("hook"), Pointee]),
        )),
    ),
    (
        Names(&["flume::Receiver"]),
        Layout::Handle(Handle {
            shared: &CHANNEL,
            contents: Contents::Messages(QUEUE, stdlib::RING),
            ..Handle::guard(RECEIVE, &[Pointee])
        }),
    ),
];

pub(super) const KEEPING: Keepings = &[
    (Names(&["flume::Sender"]), Keeping::Borrower),
    (Names(&["flume::Shared"]), Keeping::Length(CHANNEL.length)),
];
