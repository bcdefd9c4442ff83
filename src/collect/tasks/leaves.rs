//! tokio's own futures and guards: what each waits for, or holds.
//!
//! A task's memory also holds sockets, timers and channels that it is not waiting for just now.
//! Those that it waits for are the ones that have been given a waker.

use std::rc::Rc;

use super::cell::{Header, Table};
use super::values::{Value, Values};
use crate::model::{Access, Primitive};

/// The permits of a read-write lock, unless it was made with a limit on readers.
const MAX_READERS: u64 = (u32::MAX >> 3) as u64;
const SEMAPHORE: &str = "tokio::sync::batch_semaphore::Semaphore";

/// A kind of wait, and what it is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Role {
    pub(super) kind: Primitive,
    pub(super) to: Option<Access>,
}

impl Role {
    const fn of(kind: Primitive) -> Self {
        Self { kind, to: None }
    }

    const fn to(kind: Primitive, to: Access) -> Self {
        Self { kind, to: Some(to) }
    }

    /// Locks and channels are built on a semaphore or a `Notify`, and only the path of the function
    /// or guard around that tells which it is.
    pub(super) fn of_path(path: &str) -> Option<Self> {
        let (module, rest) = path.strip_prefix("tokio::sync::")?.split_once("::")?;
        Some(match module {
            "mutex" => Self::of(Primitive::TokioMutex),
            "rwlock" => Self::to(
                Primitive::TokioRwLock,
                if rest.contains("write") { Access::Write } else { Access::Read },
            ),
            "semaphore" => Self::of(Primitive::Semaphore),
            "mpsc" => Self::to(Primitive::Mpsc, Access::Send),
            "watch" => Self::of(Primitive::Watch),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Leaf {
    Acquire,
    Notified,
    Sleep,
    Socket,
    Readiness,
    Mpsc,
    Oneshot,
    Broadcast,
    Signal,
    JoinHandle,
    JoinSet,
    Guard(Role),
}

impl Leaf {
    pub(super) fn of(type_name: &str) -> Option<Self> {
        Some(match type_name.strip_prefix("tokio::")? {
            "sync::batch_semaphore::Acquire" => Self::Acquire,
            "sync::notify::Notified" | "sync::notify::OwnedNotified" => Self::Notified,
            "time::sleep::Sleep" => Self::Sleep,
            "runtime::io::registration::Registration" => Self::Socket,
            "runtime::io::scheduled_io::Readiness" => Self::Readiness,
            "sync::mpsc::chan::Rx" => Self::Mpsc,
            "sync::oneshot::Receiver" => Self::Oneshot,
            "sync::broadcast::Recv" => Self::Broadcast,
            "signal::RxFuture" => Self::Signal,
            "runtime::task::join::JoinHandle" => Self::JoinHandle,
            "util::idle_notified_set::IdleNotifiedSet" => Self::JoinSet,
            name if name.ends_with("Guard") || name.ends_with("SemaphorePermit") => {
                Self::Guard(Role::of_path(type_name)?)
            }
            _ => return None,
        })
    }
}

/// What a branch waits for, or what a guard is of.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Subject {
    Known(Role),
    /// A future of the type with this name.
    Other(Rc<str>),
    Unknown,
}

/// One wait or guard.
pub(super) struct WaitOrGuard {
    pub(super) subject: Subject,
    pub(super) is_held: bool,
    pub(super) address: Option<u64>,
    pub(super) task: Option<u64>,
    /// In milliseconds on the monotonic clock.
    pub(super) ends: Option<i64>,
    pub(super) lock: Option<Permits>,
}

/// What was seen of a lock's permits.
#[derive(Clone, Copy)]
pub(super) struct Permits {
    /// Those that this guard or waiter seems to have.
    pub(super) claimed: u64,
    /// Those that the lock has given out, where its size is known.
    pub(super) given_out: Option<u64>,
    pub(super) has_waiters: bool,
}

impl WaitOrGuard {
    pub(super) fn of(subject: Subject) -> Self {
        Self { subject, is_held: false, address: None, task: None, ends: None, lock: None }
    }

    fn at(role: Role, address: Option<u64>) -> Self {
        Self { address, ..Self::of(Subject::Known(role)) }
    }
}

/// What is known from the way to a leaf.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting {
    pub(super) role: Option<Role>,
    /// The address of the `watch` channel that it belongs to.
    pub(super) channel: Option<u64>,
    /// Only a waker for this task shows that the task waits.
    pub(super) required_waker: Option<u64>,
}

impl Values<'_, '_, '_> {
    /// `None` where nothing is waited for or held.
    pub(super) fn look_at(&mut self, leaf: Leaf, value: Value, setting: Setting) -> Option<WaitOrGuard> {
        match leaf {
            Leaf::Acquire => self.acquire(value, setting.role.unwrap_or(Role::of(Primitive::Semaphore))),
            Leaf::Guard(role) => {
                let lock = ["lock", "s", "sem"]
                    .into_iter()
                    .find_map(|name| self.types.get(value.of_type).member(name).map(|_| name))?;
                let semaphore = self.follow(value, lock).and_then(|lock| self.of_type(lock, SEMAPHORE))?;
                let claimed = if role.to == Some(Access::Write) { MAX_READERS } else { 1 };
                self.permits(semaphore, role, claimed).map(|sight| WaitOrGuard { is_held: true, ..sight })
            }
            Leaf::Notified => {
                self.waker(value)?;
                let notify = self.follow(value, "notify")?.address;
                Some(match setting.role {
                    Some(role) => WaitOrGuard::at(role, setting.channel),
                    None => WaitOrGuard::at(Role::of(Primitive::Notify), Some(notify)),
                })
            }
            Leaf::Sleep => {
                self.waker(value)?;
                let end = self.of_type(value, "std::time::Instant")?;
                let (seconds, nanoseconds) = (self.number(end, "tv_sec")?, self.number(end, "tv_nsec")?);
                let ends = seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
                Some(WaitOrGuard {
                    ends: ends.try_into().ok(),
                    ..WaitOrGuard::at(Role::of(Primitive::Timer), None)
                })
            }
            Leaf::Socket => {
                let waiters =
                    self.follow(value, "shared").and_then(|shared| self.member(shared, "waiters"))?;
                [("writer", Access::Write), ("reader", Access::Read)].into_iter().find_map(|(waker, to)| {
                    let woken = self.member(waiters, waker).and_then(|waker| self.waker(waker))?;
                    let is_ours = setting.required_waker.is_none_or(|task| task == woken);
                    is_ours.then(|| WaitOrGuard::at(Role::to(Primitive::Socket, to), None))
                })
            }
            Leaf::Readiness => self.waker(value).map(|_| WaitOrGuard::at(Role::of(Primitive::Socket), None)),
            Leaf::Mpsc => {
                let channel = self.pointee(value)?;
                self.member(channel, "rx_waker").and_then(|waker| self.waker(waker))?;
                // Senders know the channel by its semaphore.
                let semaphore = self.member(channel, "semaphore")?;
                let address = self.of_type(semaphore, SEMAPHORE).unwrap_or(semaphore).address;
                Some(WaitOrGuard::at(Role::to(Primitive::Mpsc, Access::Receive), Some(address)))
            }
            Leaf::Oneshot => {
                let channel = self.follow(value, "inner")?;
                // The receiver has left a waker, no value was sent, and the channel is not closed.
                let waits = self.number(channel, "state")? & 0b111 == 0b001;
                waits.then(|| {
                    WaitOrGuard::at(Role::to(Primitive::Oneshot, Access::Receive), Some(channel.address))
                })
            }
            Leaf::Broadcast => {
                self.waker(value)?;
                let channel =
                    self.follow(value, "receiver").and_then(|receiver| self.follow(receiver, "shared"))?;
                Some(WaitOrGuard::at(Role::to(Primitive::Broadcast, Access::Receive), Some(channel.address)))
            }
            Leaf::Signal => Some(WaitOrGuard::at(Role::of(Primitive::Signal), None)),
            Leaf::JoinHandle => {
                let cell = self.pointee(value)?.address;
                let header = Header::read(self.memory, cell).filter(|header| header.is_awaited())?;
                let task = Table::id_offset(self.memory, header.table)
                    .and_then(|offset| self.memory.word(cell.wrapping_add(offset)));
                Some(WaitOrGuard { task, ..WaitOrGuard::at(Role::of(Primitive::Task), None) })
            }
            // The walk looks at each of its handles.
            Leaf::JoinSet => None,
        }
    }

    /// The first entry of a `JoinSet` that is being waited for.
    pub(super) fn first_joined(&mut self, set: Value) -> Option<Value> {
        let lists = self.follow(set, "lists")?;
        self.member(lists, "waker").and_then(|waker| self.waker(waker))?;
        self.member(lists, "idle").and_then(|idle| self.follow(idle, "head"))
    }

    fn acquire(&mut self, value: Value, role: Role) -> Option<WaitOrGuard> {
        self.number(value, "queued").filter(|queued| *queued == 1)?;
        let semaphore = self.follow(value, "semaphore")?;
        let lacking = self.member(value, "node").and_then(|node| self.number(node, "state"))?;
        if role.kind == Primitive::Mpsc {
            return (lacking > 0).then(|| WaitOrGuard::at(role, Some(semaphore.address)));
        }
        let claimed = self.number(value, "num_permits")?.checked_sub(lacking)?;
        // One that lacks nothing has been given the lock, and keeps it even if it is never polled.
        self.permits(semaphore, role, claimed).map(|sight| WaitOrGuard { is_held: lacking == 0, ..sight })
    }

    /// `None` if the lock is free. A guard's bytes stay in its task after it has been dropped.
    fn permits(&mut self, semaphore: Value, role: Role, claimed: u64) -> Option<WaitOrGuard> {
        let available = self.number(semaphore, "permits")? >> 1;
        let given_out = match role.kind {
            Primitive::TokioMutex => Some(1_u64.checked_sub(available).filter(|taken| *taken > 0)?),
            Primitive::TokioRwLock => {
                Some(MAX_READERS.checked_sub(available).filter(|taken| *taken >= claimed.max(1))?)
            }
            _ => None,
        };
        let has_waiters =
            self.member(semaphore, "waiters").and_then(|waiters| self.follow(waiters, "head")).is_some();
        Some(WaitOrGuard {
            lock: Some(Permits { claimed, given_out, has_waiters }),
            ..WaitOrGuard::at(role, Some(semaphore.address))
        })
    }
}
