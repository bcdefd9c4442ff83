//! The futures and guards that `layouts` knows: what each waits for, or holds.
//!
//! A task's memory also holds sockets, timers and channels that it is not waiting for just now.
//! The task waits only for the ones that have been given a waker.

use std::rc::Rc;

use crate::layouts::tokio;
use crate::layouts::tokio::cell::Table;
use crate::layouts::types::{Handle, Layout, Role, Shared};
use crate::model::{Access, Primitive, WaitKind};
use crate::values::{Value, Values};

/// What a branch waits for, or what a guard is of.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Subject {
    Known(Role),
    /// A future of the type with this name.
    Other(Rc<str>),
    Unknown,
}

impl Subject {
    pub(super) fn in_dump(&self) -> (Option<WaitKind>, Option<Access>) {
        match self {
            Self::Known(role) => (Some(role.kind.into()), role.to),
            Self::Other(name) => (Some(WaitKind::Other(name.to_string())), None),
            Self::Unknown => (None, None),
        }
    }
}

/// One wait or guard.
pub(super) struct WaitOrGuard {
    pub(super) subject: Subject,
    pub(super) is_held: bool,
    pub(super) address: Option<u64>,
    pub(super) task: Option<u64>,
    /// When a timer ends, in milliseconds on the monotonic clock.
    pub(super) ends: Option<i64>,
    pub(super) lock: Option<Permits>,
    /// How many messages are in the channel that it waits to send to, or has the receiver of.
    pub(super) queued: Option<u64>,
    /// The address that identifies what is waited for or held. It is the address of the lock or channel, of the
    /// runtime's record of a socket, of a timer, or of a task's cell.
    pub(super) key: Option<u64>,
    /// Where its figures and its signs of progress are.
    pub(super) shared: Option<(Value, &'static Shared)>,
    /// The address of a word that differs from one use of a timer to the next.
    pub(super) deadline_at: Option<u64>,
    /// The address of a word that counts the events of a socket.
    pub(super) events_at: Option<u64>,
    /// A server that we know awaits it as a part of a request.
    pub(super) is_in_request: bool,
    /// The index of the walk's frame that it lies in.
    pub(super) frame: usize,
    /// The function has moved or dropped a variable, and it may have been this one.
    pub(super) is_doubtful: bool,
}

/// What was seen of a lock's permits.
#[derive(Clone, Copy)]
pub(super) struct Permits {
    /// The permits that this guard or waiter seems to have.
    pub(super) claimed: u64,
    /// The permits that the lock has given out, where its size is known.
    pub(super) given_out: Option<u64>,
    pub(super) has_waiters: bool,
}

impl WaitOrGuard {
    pub(super) fn of(subject: Subject) -> Self {
        Self {
            subject,
            is_held: false,
            address: None,
            task: None,
            ends: None,
            lock: None,
            queued: None,
            key: None,
            shared: None,
            deadline_at: None,
            events_at: None,
            is_in_request: false,
            frame: 0,
            is_doubtful: false,
        }
    }

    fn at(role: Role, address: Option<u64>) -> Self {
        Self { address, ..Self::known_by(role, address) }
    }

    /// A wait or guard that is identified by `key`, an address which would mean nothing to a reader and is not shown.
    fn known_by(role: Role, key: Option<u64>) -> Self {
        Self { key, ..Self::of(Subject::Known(role)) }
    }

    pub(super) fn role(&self) -> Option<Role> {
        if let Subject::Known(role) = self.subject { Some(role) } else { None }
    }
}

/// What is known from the way to a leaf.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting {
    pub(super) role: Option<Role>,
    /// The channel that it belongs to.
    pub(super) channel: Option<Value>,
    /// If not, it is only a variable, and may be left over from a move. Then no pointer is followed.
    pub(super) is_awaited: bool,
    pub(super) is_in_request: bool,
    /// Only a waker for this task shows that the task waits.
    pub(super) required_waker: Option<u64>,
}

impl Values<'_, '_, '_> {
    /// `None` where nothing is waited for or held.
    pub(super) fn look_at(&mut self, layout: &Layout, value: Value, setting: Setting) -> Option<WaitOrGuard> {
        let mut wait_or_guard = self.look_at_layout(layout, value, setting)?;
        let has_messages =
            |role: Role| role.kind.is_queue() && wait_or_guard.is_held == (role.to == Some(Access::Receive));
        let channel = wait_or_guard.shared.filter(|_| wait_or_guard.role().is_some_and(has_messages));
        wait_or_guard.queued = channel.and_then(|(value, shared)| self.amount(value, shared.length));
        Some(WaitOrGuard { is_in_request: setting.is_in_request, ..wait_or_guard })
    }

    fn look_at_layout(&mut self, layout: &Layout, value: Value, setting: Setting) -> Option<WaitOrGuard> {
        match *layout {
            Layout::Acquire { semaphore, is_queued, wanted, lacking, waker } => {
                self.number(value, is_queued).filter(|is_queued| *is_queued == 1)?;
                let role = setting.role.unwrap_or(Role::of(Primitive::Semaphore));
                let (semaphore, lacking) = (self.reach(value, semaphore)?, self.number(value, lacking)?);
                if role.kind == Primitive::Mpsc {
                    let channel = setting.channel.map(|channel| (channel, &tokio::CHANNEL));
                    let shared = channel.or(Some((semaphore, &tokio::QUEUE_OF_WAITERS)));
                    return (lacking > 0)
                        .then(|| WaitOrGuard { shared, ..WaitOrGuard::at(role, Some(semaphore.address)) });
                }
                // Whoever gives it the last permit takes it out of the queue, and takes its waker.
                if lacking == 0 {
                    let is_linked =
                        tokio::NEIGHBOURS_IN_QUEUE.iter().any(|route| self.reach(value, route).is_some());
                    (!is_linked && self.waker(value, waker).is_none()).then_some(())?;
                }
                let claimed = self.number(value, wanted)?.checked_sub(lacking)?;
                // A waiter that lacks no permit has been given the lock, and keeps it even if it is never polled.
                Some(WaitOrGuard { is_held: lacking == 0, ..self.permits(semaphore, role, Some(claimed))? })
            }
            Layout::Handle(handle) => self.look_at_handle(&handle, value, setting.is_awaited),
            Layout::Guard { role, semaphore, .. } => {
                let semaphore = self.reach(value, semaphore)?;
                let claimed = (role != tokio::WRITE).then_some(1);
                Some(WaitOrGuard { is_held: true, ..self.permits(semaphore, role, claimed)? })
            }
            Layout::Waiter { role, waker, address } => {
                self.waker(value, waker)?;
                let channel = address.and_then(|route| self.reach(value, route));
                let make =
                    if role.kind == Primitive::Socket { WaitOrGuard::known_by } else { WaitOrGuard::at };
                Some(make(role, channel.map(|channel| channel.address)))
            }
            Layout::Notified { waker, notify } => {
                self.waker(value, waker)?;
                let role = setting.role.unwrap_or(Role::of(Primitive::Notify));
                if role.kind == Primitive::Watch || role.kind == Primitive::Mpsc {
                    let channel = setting.channel.filter(|_| role.kind == Primitive::Watch);
                    return Some(WaitOrGuard::at(role, channel.map(|channel| channel.address)));
                }
                let notify = self.reach(value, notify)?;
                let shared = Some((notify, &tokio::QUEUE_OF_WAITERS));
                Some(WaitOrGuard { shared, ..WaitOrGuard::at(role, Some(notify.address)) })
            }
            Layout::Timer { waker, seconds, nanoseconds } => {
                self.waker(value, waker)?;
                let deadline_at = self.reach(value, nanoseconds).map(|number| number.address);
                let (seconds, nanoseconds) = (self.number(value, seconds)?, self.number(value, nanoseconds)?);
                let ends = seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
                Some(WaitOrGuard {
                    ends: ends.try_into().ok(),
                    deadline_at,
                    ..WaitOrGuard::known_by(Role::of(Primitive::Timer), Some(value.address))
                })
            }
            Layout::Socket { shared, read_waker, write_waker } => {
                let mut wakers = [(write_waker, Access::Write), (read_waker, Access::Read)];
                // A write or a `connect` that found room just after it had left its waker does not take that back.
                if self.number(value, tokio::EVENTS_OF_SOCKET).is_some_and(|it| it & tokio::WRITABLE != 0) {
                    wakers.reverse();
                }
                wakers.into_iter().find_map(|(waker, to)| {
                    let woken = self.waker(value, waker)?;
                    let is_ours = setting.required_waker.is_none_or(|task| task == woken);
                    let key = self.reach(value, shared).map(|shared| shared.address);
                    let events_at = self.reach(value, tokio::EVENTS_OF_SOCKET).map(|word| word.address);
                    is_ours.then(|| WaitOrGuard {
                        events_at,
                        ..WaitOrGuard::known_by(Role::to(Primitive::Socket, to), key)
                    })
                })
            }
            Layout::Signal => Some(WaitOrGuard::at(Role::of(Primitive::Signal), None)),
            Layout::JoinHandle { task } => {
                let cell = self.reach(value, task)?.address;
                let header = self.memory.header(cell).filter(|header| header.is_awaited())?;
                let task = Table::id_offset(header.table, |address| self.memory.word(address))
                    .and_then(|offset| self.memory.word(cell.wrapping_add(offset)));
                Some(WaitOrGuard { task, ..WaitOrGuard::known_by(Role::of(Primitive::Task), Some(cell)) })
            }
            // The walk looks at each of its futures.
            Layout::List { .. } | Layout::SharedFuture { .. } => None,
        }
    }

    fn look_at_handle(&mut self, handle: &Handle, value: Value, is_awaited: bool) -> Option<WaitOrGuard> {
        let waits = is_awaited && self.is_so(value, handle.waits);
        (waits || self.is_so(value, handle.holds)).then_some(())?;
        let shared = self.reach(value, handle.to_shared)?;
        let address = self.reach(shared, handle.shared.identity)?.address;
        Some(WaitOrGuard {
            is_held: !waits,
            shared: Some((shared, handle.shared)),
            ..WaitOrGuard::at(handle.role, Some(address))
        })
    }

    /// `None` if the lock is free. A guard's bytes stay in its task after it has been dropped. `claimed` is
    /// `None` for a guard that has all of the permits.
    fn permits(&mut self, semaphore: Value, role: Role, claimed: Option<u64>) -> Option<WaitOrGuard> {
        let free = tokio::free_permits(self.number(semaphore, tokio::PERMITS)?);
        let in_all = match role.kind {
            Primitive::TokioMutex => Some(1),
            Primitive::TokioRwLock => {
                let end = semaphore.address.wrapping_add(self.types.get(semaphore.of_type).size);
                Some(tokio::max_readers(end, |address, size| self.memory.number(address, size))?)
            }
            _ => None,
        };
        let claimed = claimed.or(in_all)?;
        let given_out = match in_all {
            Some(in_all) => Some(in_all.checked_sub(free).filter(|taken| *taken >= claimed.max(1))?),
            None => None,
        };
        let has_waiters = self.reach(semaphore, tokio::NEWEST_WAITER).is_some();
        Some(WaitOrGuard {
            lock: Some(Permits { claimed, given_out, has_waiters }),
            shared: Some((semaphore, &tokio::QUEUE_OF_WAITERS)),
            ..WaitOrGuard::at(role, Some(semaphore.address))
        })
    }
}
