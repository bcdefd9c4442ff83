//! Stacks: the loaded modules, unwinding, and the names of frames.

mod frame;
#[cfg(native)]
pub(crate) mod native;
mod symbols;

pub(crate) use frame::{Frame, Module, Origin, Symbol};
pub(crate) use symbols::{Names, Resolver, resolve_once};
