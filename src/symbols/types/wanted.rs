//! Which functions and variables tell something. `sigdump pack` leaves out the rest, and the reader of DWARF passes
//! over them, so that both give the same answers.

use super::{Form, Type};
use crate::layouts::{Path, keeping, stdlib, tokio, waits};
use crate::model::text;

const TYPE_NAME_BYTES: usize = 80;

pub(in crate::symbols) fn short_name(full_name: &str) -> String {
    text::shorten(&keeping::short_type_name(full_name), TYPE_NAME_BYTES).into_owned()
}

/// Whether a call's generic arguments tell what a thread waits for. `name` is without the function's path.
pub(in crate::symbols) fn is_telling_call(name: &str) -> bool {
    waits::takes_a_lock(name) || waits::sends(name) || tokio::is_block_on(name)
}

/// What is wanted of a function's variables.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::symbols) enum Variables {
    /// The function's variables only repeat what its callers have.
    Nothing,
    /// A guard or a receiver may be among them.
    Types,
    /// As `Types`, and also the place of the future that `block_on` polls.
    PinnedFuture,
    /// The places of the variables too, since they may keep memory.
    Places,
}

impl Variables {
    pub(in crate::symbols) fn of(function: &str) -> Self {
        match Path::of(function) {
            path if stdlib::ANY.has(&path) => Self::Nothing,
            path if tokio::ANY.has(&path) => Self::PinnedFuture,
            _ if keeping::has_telling_variables(function) => Self::Places,
            _ => Self::Types,
        }
    }

    pub(in crate::symbols) fn is_pinned_future(self, name: &str, is_parameter: bool) -> bool {
        self == Self::PinnedFuture && !is_parameter && tokio::is_pinned_future(name)
    }
}

/// A number tells nothing.
pub(in crate::symbols) fn is_telling_type(of_variable: &Type) -> bool {
    !matches!(of_variable.form, Form::Plain)
}
