//! bb8 0.9. Its waiters queue at a `Notify` of tokio's.

use super::Names;
use super::types::Step::{AnyOf, Member, Pointee, Variant};
use super::types::{Amount, Contents, Handle, Layout, Role, Route, Shared, Types, When};
use crate::model::Primitive;

pub(super) const ROLE: (Names, Role) = (Names(&["bb8::*"]), Role::of(Primitive::Bb8));

const POOL: Shared = Shared {
    identity: &[Member("notify"), Pointee],
    capacity: Amount::At(&[Member("statics"), Member("max_size")]),
    ..Shared::PLAIN
};
/// A connection has a `Cow` of its pool.
const TO_POOL: Route =
    &[Member("pool"), AnyOf(&[&[Variant("Owned"), Pointee], &[Variant("Borrowed"), Pointee, Pointee]])];

pub(super) const TYPES: Types = &[(
    Names(&["bb8::PooledConnection"]),
    Layout::Handle(Handle {
        shared: &POOL,
        holds: When::Reaches(&[Member("conn"), Variant("Some")]),
        contents: Contents::Own(&[Member("conn")]),
        ..Handle::guard(ROLE.1, TO_POOL)
    }),
)];
