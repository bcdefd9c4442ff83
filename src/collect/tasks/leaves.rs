//! The futures and guards that `layouts` knows: what each waits for, or holds.
//!
//! A task's memory also holds sockets, timers and channels that it is not waiting for just now.
//! Those that it waits for are the ones that have been given a waker.

use std::rc::Rc;

use super::values::{Value, Values};
use crate::layouts::tokio;
use crate::layouts::tokio::cell::Table;
use crate::layouts::types::{Layout, Role};
use crate::model::{Access, Primitive};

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
    pub(super) fn look_at(&mut self, layout: &Layout, value: Value, setting: Setting) -> Option<WaitOrGuard> {
        match *layout {
            Layout::Acquire { semaphore, is_queued, wanted, lacking } => {
                self.number(value, is_queued).filter(|is_queued| *is_queued == 1)?;
                let role = setting.role.unwrap_or(Role::of(Primitive::Semaphore));
                let (semaphore, lacking) = (self.reach(value, semaphore)?, self.number(value, lacking)?);
                if role.kind == Primitive::Mpsc {
                    return (lacking > 0).then(|| WaitOrGuard::at(role, Some(semaphore.address)));
                }
                let claimed = self.number(value, wanted)?.checked_sub(lacking)?;
                // One that lacks nothing has been given the lock, and keeps it even if it is never polled.
                Some(WaitOrGuard { is_held: lacking == 0, ..self.permits(semaphore, role, Some(claimed))? })
            }
            Layout::Guard { role, semaphore } => {
                let semaphore = self.reach(value, semaphore)?;
                let claimed = (role != tokio::WRITE).then_some(1);
                Some(WaitOrGuard { is_held: true, ..self.permits(semaphore, role, claimed)? })
            }
            Layout::Waiter { role, waker, address } => {
                self.waker(value, waker)?;
                let channel = address.and_then(|route| self.reach(value, route));
                Some(WaitOrGuard::at(role, channel.map(|channel| channel.address)))
            }
            Layout::Notified { waker, notify } => {
                self.waker(value, waker)?;
                Some(match setting.role {
                    Some(role) => WaitOrGuard::at(role, setting.channel),
                    None => {
                        WaitOrGuard::at(Role::of(Primitive::Notify), Some(self.reach(value, notify)?.address))
                    }
                })
            }
            Layout::Timer { waker, seconds, nanoseconds } => {
                self.waker(value, waker)?;
                let (seconds, nanoseconds) = (self.number(value, seconds)?, self.number(value, nanoseconds)?);
                let ends = seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000);
                Some(WaitOrGuard {
                    ends: ends.try_into().ok(),
                    ..WaitOrGuard::at(Role::of(Primitive::Timer), None)
                })
            }
            Layout::Socket { read_waker, write_waker } => {
                [(write_waker, Access::Write), (read_waker, Access::Read)].into_iter().find_map(
                    |(waker, to)| {
                        let woken = self.waker(value, waker)?;
                        let is_ours = setting.required_waker.is_none_or(|task| task == woken);
                        is_ours.then(|| WaitOrGuard::at(Role::to(Primitive::Socket, to), None))
                    },
                )
            }
            Layout::Reply { channel, state, mask, waiting } => {
                let channel = self.reach(value, channel)?;
                let waits = self.number(channel, state)? & mask == waiting;
                waits.then(|| {
                    WaitOrGuard::at(Role::to(Primitive::Oneshot, Access::Receive), Some(channel.address))
                })
            }
            Layout::Signal => Some(WaitOrGuard::at(Role::of(Primitive::Signal), None)),
            Layout::JoinHandle { task } => {
                let cell = self.reach(value, task)?.address;
                let header = self.memory.header(cell).filter(|header| header.is_awaited())?;
                let task = Table::id_offset(header.table, |address| self.memory.word(address))
                    .and_then(|offset| self.memory.word(cell.wrapping_add(offset)));
                Some(WaitOrGuard { task, ..WaitOrGuard::at(Role::of(Primitive::Task), None) })
            }
            // The walk looks at each of its futures.
            Layout::List { .. } => None,
        }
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
            ..WaitOrGuard::at(role, Some(semaphore.address))
        })
    }
}
