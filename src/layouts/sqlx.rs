//! The pool of sqlx 0.8, on tokio. Its waiters queue at a semaphore of tokio's.

use super::Names;
use super::tokio::SEMAPHORE;
use super::types::Step::{Member, Pointee, Variant};
use super::types::{Amount, Contents, Handle, Layout, Role, Route, Shared, Types, When};
use crate::model::Primitive;

pub(super) const ROLE: (Names, Role) = (Names(&["sqlx_core::sync::acquire"]), Role::of(Primitive::SqlxPool));

const POOL: Shared = Shared {
    identity: &[Member("semaphore"), SEMAPHORE],
    capacity: Amount::At(&[Member("options"), Member("max_connections")]),
    ..Shared::PLAIN
};
const TO_POOL: Route = &[Member("pool"), Pointee];

pub(super) const TYPES: Types = &[
    (
        Names(&["sqlx_core::PoolConnection"]),
        Layout::Handle(Handle {
            shared: &POOL,
            holds: When::Reaches(&[Member("live"), Variant("Some")]),
            contents: Contents::Own(&[Member("live")]),
            ..Handle::guard(ROLE.1, TO_POOL)
        }),
    ),
    // This keeps a connection's place in the pool while it is opened, tested or given back.
    (
        Names(&["sqlx_core::DecrementSizeGuard"]),
        Layout::Handle(Handle {
            shared: &POOL,
            holds: When::BitsAre(&[Member("cancelled")], 1, 0),
            ..Handle::guard(ROLE.1, TO_POOL)
        }),
    ),
];
