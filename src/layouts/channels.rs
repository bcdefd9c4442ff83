//! The crates that are channels and nothing else.

use super::Names;
use super::collections::{Collection, Numbering};
use super::keeping::{Keeping, Keepings};
use super::types::Route;
use super::types::Step::{AnyOf, Member, Pointee};
use super::waits::{Meaning, Waits};

pub(super) const WAITS: Waits = &[(Names(&["crossbeam_channel::*", "flume::*"]), Meaning::Channel)];

const MESSAGE: Route = &[AnyOf(&[&[Member("msg")], &[Member("value")]])];

/// std's channels are a copy of crossbeam's. See <https://github.com/crossbeam-rs/crossbeam/tree/master/crossbeam-channel/src/flavors>.
pub(super) const KEEPING: Keepings = &[
    (Names(&["std::mpmc::Counter", "crossbeam_channel::Counter"]), Keeping::OwnedByPointer(None)),
    (Names(&["std::mpmc::counter::Sender", "crossbeam_channel::counter::Sender"]), Keeping::Borrower),
    (
        Names(&["std::mpmc::list::Channel", "crossbeam_channel::list::Channel", "crossbeam_queue::SegQueue"]),
        Keeping::Items(Collection::Blocks {
            first: &[Member("head"), Member("block"), Pointee],
            from: &[Member("head"), Member("index")],
            to: &[Member("tail"), Member("index")],
            next: &[Member("next"), Pointee],
            numbering: Numbering::InLaps,
            slots: &[Member("slots")],
            in_slot: MESSAGE,
        }),
    ),
    (Names(&["std::mpmc::array::Channel", "crossbeam_channel::array::Channel"]), bounded(true)),
    (Names(&["crossbeam_queue::ArrayQueue"]), bounded(false)),
];

const fn bounded(can_close: bool) -> Keeping {
    Keeping::Items(Collection::Stamped {
        can_close,
        head: &[Member("head"), Member("value")],
        tail: &[Member("tail"), Member("value")],
        slots: &[Member("buffer")],
        in_slot: MESSAGE,
    })
}
