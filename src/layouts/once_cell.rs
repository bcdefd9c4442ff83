//! `once_cell`, version 1.

use super::Names;
use super::waits::{LockAddress, Waits, once};
use crate::model::Primitive;

pub(super) const WAITS: Waits = &[(
    Names(&["once_cell::initialize_or_wait", "once_cell::wait"]),
    once(Primitive::OnceCell, LockAddress::Unknown),
)];
