//! deadpool 0.12 and 0.13. Its waiters queue at a semaphore of tokio's. An object forgets its permit, so the
//! pool's holders are the owners of its objects.

use super::Names;
use super::tokio::SEMAPHORE;
use super::types::Step::{Member, Pointee, Variant};
use super::types::{Amount, Contents, Handle, Layout, Role, Shared, Types, When};
use crate::model::Primitive;

pub(super) const ROLE: (Names, Role) = (Names(&["deadpool::managed::*"]), Role::of(Primitive::Deadpool));

const POOL: Shared = Shared {
    identity: &[Member("semaphore"), SEMAPHORE],
    capacity: Amount::At(&[Member("slots"), Member("max_size")]),
    ..Shared::PLAIN
};

pub(super) const TYPES: Types = &[(
    Names(&["deadpool::managed::Object"]),
    Layout::Handle(Handle {
        shared: &POOL,
        holds: When::Reaches(&[Member("inner"), Variant("Some")]),
        contents: Contents::Own(&[Member("inner")]),
        ..Handle::guard(ROLE.1, &[Member("pool"), Pointee])
    }),
)];
