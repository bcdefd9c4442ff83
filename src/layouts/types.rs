//! Where the members of a known type are, and what they mean.

use super::collections::Collection;
use super::{Names, Path, bb8, deadpool, flume, futures, h2, hyper, parking_lot, sqlx, stdlib, tokio};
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

/// A question about a value.
#[derive(Clone, Copy)]
pub(crate) enum When {
    Never,
    Always,
    /// The route leads to std's `RawWaker`.
    HasWaker(Route),
    Reaches(Route),
    /// The bits of the number that are in the mask equal the last value.
    BitsAre(Route, u64, u64),
    BitsAreNot(Route, u64, u64),
}

impl When {
    fn route(self) -> Option<Route> {
        match self {
            Self::Never | Self::Always => None,
            Self::HasWaker(route) | Self::Reaches(route) => Some(route),
            Self::BitsAre(route, ..) | Self::BitsAreNot(route, ..) => Some(route),
        }
    }
}

/// A figure of a lock, a pool or a channel.
#[derive(Clone, Copy)]
pub(crate) enum Amount {
    Unknown,
    Is(u64),
    At(Route),
    /// The bits of the number that are in this mask.
    InBits(Route, u64),
    /// The second number less the first.
    Between(Route, Route),
}

/// Which words change when a lock, pool or channel serves somebody.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// How far the receiver has read.
    Position(Route),
    /// The pointers to the two ends of a queue of waiters.
    Waiters { oldest: Route, newest: Route },
    /// Words that change with most steps, but may come back to the same value.
    Hints(&'static [Route]),
}

/// What the ends of a channel, or the guards of a lock, point to. The routes begin there.
pub(crate) struct Shared {
    /// To the part whose address the waiters know it by.
    pub(crate) identity: Route,
    /// How many messages are queued.
    pub(crate) length: Amount,
    pub(crate) capacity: Amount,
    pub(crate) progress: Progress,
    /// When a channel has no sender any more.
    pub(crate) is_closed: When,
}

impl Shared {
    pub(super) const PLAIN: Self = Self {
        identity: &[],
        length: Amount::Unknown,
        capacity: Amount::Unknown,
        progress: Progress::Hints(&[]),
        is_closed: When::Never,
    };
}

/// What else belongs to whoever has a [`Handle`].
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Nothing,
    /// This part of the handle itself.
    Own(Route),
    /// What the lock protects. The route begins at the [`Shared`] part.
    Guarded(Route),
    /// The queued messages. The route to their collection begins at the [`Shared`] part.
    Messages(Route, Collection),
}

/// A guard, an object of a pool, an end of a channel, or a future that waits for any of these.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    pub(crate) role: Role,
    /// The route to the part that `shared` describes.
    pub(crate) to_shared: Route,
    pub(crate) shared: &'static Shared,
    /// When its owner holds the lock, the object or that end of the channel.
    pub(crate) holds: When,
    /// When a task that awaits it is waiting.
    pub(crate) waits: When,
    pub(crate) contents: Contents,
}

impl Handle {
    /// A handle that always holds its resource.
    pub(super) const fn guard(role: Role, to_shared: Route) -> Self {
        let (holds, waits, contents) = (When::Always, When::Never, Contents::Nothing);
        Self { role, to_shared, shared: &Shared::PLAIN, holds, waits, contents }
    }

    /// A handle that waits for its resource, and holds nothing.
    pub(super) const fn future(role: Role, to_shared: Route, shared: &'static Shared, waits: When) -> Self {
        Self { role, to_shared, shared, holds: When::Never, waits, contents: Contents::Nothing }
    }
}

/// What a known type is. Each `waker` leads to std's `RawWaker`, and each `semaphore` to tokio's own.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    Handle(Handle),
    /// A future that waits if it has a waker. `address` leads to its channel.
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
    /// A wait for permits: how many it `wanted`, and how many it is still `lacking`.
    Acquire {
        semaphore: Route,
        is_queued: Route,
        wanted: Route,
        lacking: Route,
        waker: Route,
    },
    Guard {
        role: Role,
        semaphore: Route,
        /// To what the lock protects, where nobody else can use that.
        guarded: Option<Route>,
    },
    /// A timer, with the time at which it ends on the monotonic clock.
    Timer {
        waker: Route,
        seconds: Route,
        nanoseconds: Route,
    },
    Socket {
        /// To what the runtime keeps of the socket. Its address tells sockets apart.
        shared: Route,
        read_waker: Route,
        write_waker: Route,
    },
    /// A future that always waits.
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
    /// One of several handles of a `future`, which any task that awaits its handle polls.
    SharedFuture {
        is_awaited: When,
        future: Route,
    },
}

impl Layout {
    pub(crate) fn of(type_name: &str) -> Option<&'static Self> {
        let mut all = LIBRARIES.into_iter().flatten();
        all.find(|(names, _)| names.has_type(type_name)).map(|(_, layout)| layout)
    }

    /// Whether it tells what a task waits for, or whether that is moving. The others are looked for only once
    /// something is known to be stuck.
    pub(crate) fn is_read_in_every_task(&self) -> bool {
        let Self::Handle(Handle { role, .. }) = self else { return true };
        !self.is_never_awaited() || role.to == Some(Access::Receive) || role.kind.is_acquired_by_tasks()
    }

    pub(crate) fn is_never_awaited(&self) -> bool {
        matches!(self, Self::Guard { .. } | Self::Handle(Handle { waits: When::Never, .. }))
    }

    pub(crate) fn is_guard_for_threads(&self) -> bool {
        matches!(self, Self::Handle(Handle { role, .. }) if role.kind.is_lock() && !role.kind.is_acquired_by_tasks())
    }

    /// Whether its owner may hold something by it.
    pub(crate) fn can_hold(&self) -> bool {
        matches!(self, Self::Guard { .. } | Self::Acquire { .. } | Self::Handle(_))
    }

    /// Every route that a reader takes from a value of this type.
    pub(crate) fn routes(&self) -> Vec<Vec<Step>> {
        let then = |first: Route, rest: &[Route]| rest.iter().map(|rest| [first, rest].concat()).collect();
        let of_waker = |waker| then(waker, &stdlib::WAKER);
        let of_semaphore =
            |semaphore| then(semaphore, &[tokio::PERMITS, tokio::NEWEST_WAITER, tokio::OLDEST_WAITER]);
        let all = |routes: &[Route]| then(&[], routes);
        let groups: [Vec<Vec<Step>>; 2] = match *self {
            Self::Waiter { waker, address, .. } => [of_waker(waker), all(address.as_slice())],
            Self::Notified { waker, notify } => [of_waker(waker), all(&[notify])],
            Self::Acquire { semaphore, is_queued, wanted, lacking, waker } => {
                [of_semaphore(semaphore), all(&[is_queued, wanted, lacking, waker])]
            }
            Self::Guard { semaphore, .. } => [of_semaphore(semaphore), Vec::new()],
            Self::Timer { waker, seconds, nanoseconds } => [of_waker(waker), all(&[seconds, nanoseconds])],
            Self::Socket { read_waker, write_waker, .. } => [of_waker(read_waker), of_waker(write_waker)],
            Self::Handle(Handle { to_shared, shared, holds, waits, .. }) => {
                let signs = match &shared.progress {
                    Progress::Position(route) => &[*route][..],
                    Progress::Waiters { oldest, newest } => &[*oldest, *newest],
                    Progress::Hints(routes) => routes,
                };
                let asked = [holds, waits].into_iter().filter_map(When::route).map(<[_]>::to_vec);
                [then(to_shared, &[&[shared.identity], signs].concat()), asked.collect()]
            }
            Self::SharedFuture { is_awaited, future } => [all(&[future]), all(is_awaited.route().as_slice())],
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

const LIBRARIES: [Types; 10] = [
    tokio::TYPES,
    futures::TYPES,
    stdlib::TYPES,
    parking_lot::TYPES,
    deadpool::TYPES,
    bb8::TYPES,
    sqlx::TYPES,
    flume::TYPES,
    h2::TYPES,
    hyper::TYPES,
];

/// Locks, pools and channels are built on a semaphore or a `Notify`, and only the `async` function round the
/// wait tells which it is.
pub(crate) fn role_in(function: &Path<'_>) -> Option<Role> {
    let mut all = tokio::ROLES.into_iter().chain([deadpool::ROLE, bb8::ROLE, sqlx::ROLE]);
    all.find(|(names, _)| names.has(function)).map(|(_, role)| role)
}
