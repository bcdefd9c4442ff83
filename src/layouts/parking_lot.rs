//! `parking_lot` 0.12 and 0.13, and the lock that `dashmap` builds on its core.

use super::Names;
use super::types::Step::{AnyOf, Member, Pointee};
use super::types::{Handle, Layout, Role, Route, Types};
use super::waits::LockAddress::{ParkedOn, ParkedOnOrAfter, Unknown};
use super::waits::{Meaning, Waits, lock, once};
use crate::model::{Access, Primitive};

pub(super) const WAITS: Waits = &[
    (Names(&["parking_lot::lock_slow"]), lock(Primitive::ParkingLotMutex, ParkedOn)),
    (
        Names(&["parking_lot::lock_*_slow", "parking_lot::upgrade_slow", "parking_lot::wait_for_readers"]),
        lock(Primitive::ParkingLotRwLock, ParkedOnOrAfter),
    ),
    (Names(&["dashmap::lock_*_slow"]), lock(Primitive::DashMap, ParkedOnOrAfter)),
    (
        Names(&["parking_lot::call_once_slow", "parking_lot::once::wait_slow"]),
        once(Primitive::ParkingLotOnce, Unknown),
    ),
    (Names(&["parking_lot::*condvar::*", "lock_api::*condvar::*"]), Meaning::Idle),
    (Names(&["parking_lot_core::*"]), Meaning::Sleep),
];

pub(super) const LOCKS: Names =
    Names(&["parking_lot::RawMutex", "parking_lot::RawRwLock", "dashmap::RawRwLock"]);

/// A guard that was mapped points to the raw lock, and any other to the struct round that.
const RAW: Route = &[AnyOf(&[
    &[Member("mutex"), Pointee, Member("raw")],
    &[Member("rwlock"), Pointee, Member("raw")],
    &[Member("raw"), Pointee],
])];

/// DashMap's guards are these too. Its waiters tell which kind of lock it is.
pub(super) const TYPES: Types = &[
    (
        Names(&["lock_api::mutex::*MutexGuard"]),
        Layout::Handle(Handle::guard(Role::of(Primitive::ParkingLotMutex), RAW)),
    ),
    (
        Names(&["lock_api::*ReadGuard"]),
        Layout::Handle(Handle::guard(Role::to(Primitive::ParkingLotRwLock, Access::Read), RAW)),
    ),
    (
        Names(&["lock_api::*WriteGuard"]),
        Layout::Handle(Handle::guard(Role::to(Primitive::ParkingLotRwLock, Access::Write), RAW)),
    ),
];

/// The lock that a thread waits for, if `parking_lot_core` has parked it on `word`.
///
/// That word is the thread's own, and the lock's address lies 32 bytes before it. No version promises this,
/// so the address counts only if it points to a "someone is parked" bit, as a lock's first byte would.
pub(crate) fn parked_on(word: u64, read: impl Fn(u64) -> Option<[u8; 8]>) -> Option<u64> {
    let key = u64::from_ne_bytes(read(word.checked_sub(32)?)?);
    let is_parked = |lock: u64| read(lock & !7).is_some_and(|bytes| bytes[lock as usize & 7] & 0b11 != 0);
    // A writer that waits for readers parks on its lock's address plus one.
    (is_parked(key) || is_parked(key & !1)).then_some(key)
}
