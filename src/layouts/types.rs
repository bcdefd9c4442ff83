//! Where the members of a known type are, and what they mean.

use super::{Names, futures, tokio};
use crate::model::{Access, Primitive};

/// The way from a value to one of its parts.
pub(crate) type Route = &'static [Step];

/// Members and types are searched for at any depth, short of a pointer. So the wrappers round them, which
/// differ from one version of a library to the next, do not matter.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// The first member or variant of this name.
    Member(&'static str),
    /// The value itself, or its first part that has this type.
    OfType(Names),
    /// The contents of this very enum, if it has this variant.
    Variant(&'static str),
    /// What a reference, a box, an `Arc` or an optional one of them points to.
    Pointee,
    /// The first of these routes that leads somewhere.
    AnyOf(&'static [Route]),
}

impl Step {
    /// What it looks for, for a note.
    pub(crate) fn sought(self) -> &'static str {
        match self {
            Self::Member(name) | Self::Variant(name) | Self::OfType(Names(&[name, ..])) => name,
            Self::AnyOf(&[&[first, ..], ..]) => first.sought(),
            _ => "pointer",
        }
    }
}

/// A kind of wait, and what it is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Role {
    pub(crate) kind: Primitive,
    pub(crate) to: Option<Access>,
}

impl Role {
    pub(crate) const fn of(kind: Primitive) -> Self {
        Self { kind, to: None }
    }

    pub(crate) const fn to(kind: Primitive, to: Access) -> Self {
        Self { kind, to: Some(to) }
    }
}

/// What a known type is. Each `waker` leads to std's `RawWaker`, and each `semaphore` to tokio's own.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// It waits if it has a waker. The `address` is that of its channel.
    Waiter {
        role: Role,
        waker: Route,
        address: Option<Route>,
    },
    /// A wait for a `Notify`, which a channel may be built on.
    Notified {
        waker: Route,
        notify: Route,
    },
    /// A wait for permits: those that it `wanted`, and those that it is still `lacking`.
    Acquire {
        semaphore: Route,
        is_queued: Route,
        wanted: Route,
        lacking: Route,
    },
    Guard {
        role: Role,
        semaphore: Route,
    },
    /// It ends at this time on the monotonic clock.
    Timer {
        waker: Route,
        seconds: Route,
        nanoseconds: Route,
    },
    Socket {
        read_waker: Route,
        write_waker: Route,
    },
    /// It waits if the bits of `state` that are in `mask` equal `waiting`.
    Reply {
        channel: Route,
        state: Route,
        mask: u64,
        waiting: u64,
    },
    /// It always waits.
    Signal,
    JoinHandle {
        task: Route,
    },
    /// A linked list of futures, each polled with a waker of its own. The routes `next` and `future` begin
    /// at an entry. If the list has a `waker`, it is waited for only while that is set.
    List {
        waker: Option<Route>,
        first: Route,
        next: Route,
        future: Route,
    },
}

impl Layout {
    pub(crate) fn of(type_name: &str) -> Option<&'static Self> {
        let mut all = [tokio::TYPES, futures::TYPES].into_iter().flatten();
        all.find(|(names, _)| names.has_type(type_name)).map(|(_, layout)| layout)
    }

    /// Every route that a reader takes from a value of this type.
    pub(crate) fn routes(&self) -> Vec<Vec<Step>> {
        let then = |first: Route, rest: &[Route]| rest.iter().map(|rest| [first, rest].concat()).collect();
        let of_waker = |waker| then(waker, &super::stdlib::WAKER);
        let of_semaphore =
            |semaphore| then(semaphore, &[tokio::PERMITS, tokio::NEWEST_WAITER, tokio::OLDEST_WAITER]);
        let all = |routes: &[Route]| then(&[], routes);
        let groups: [Vec<Vec<Step>>; 2] = match *self {
            Self::Waiter { waker, address, .. } => [of_waker(waker), all(address.as_slice())],
            Self::Notified { waker, notify } => [of_waker(waker), all(&[notify])],
            Self::Acquire { semaphore, is_queued, wanted, lacking } => {
                [of_semaphore(semaphore), all(&[is_queued, wanted, lacking])]
            }
            Self::Guard { semaphore, .. } => [of_semaphore(semaphore), Vec::new()],
            Self::Timer { waker, seconds, nanoseconds } => [of_waker(waker), all(&[seconds, nanoseconds])],
            Self::Socket { read_waker, write_waker } => [of_waker(read_waker), of_waker(write_waker)],
            Self::Reply { channel, state, .. } => [then(channel, &[state]), Vec::new()],
            Self::Signal => Default::default(),
            Self::JoinHandle { task } => [all(&[task]), Vec::new()],
            Self::List { waker, first, next, future } => {
                [waker.map(of_waker).unwrap_or_default(), then(first, &[next, future])]
            }
        };
        groups.concat()
    }
}

/// One library's types.
pub(super) type Types = &'static [(Names, Layout)];
