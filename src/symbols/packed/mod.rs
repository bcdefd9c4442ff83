//! The section that `sigdump pack` leaves in a program in place of its DWARF.
//!
//! It has what [`types::wanted`](super::types::wanted) picks, with each type once and only the code that was linked.
//! Its tables are cut into small blocks, each compressed by itself, so a question unpacks only a few.
//!
//! Users keep packed programs, so this is a stored format: [`format`] and [`code`] define it. A field or a table may be
//! added within a version. Any other change needs a new version, and a reader for the old one.

mod blocks;
mod code;
#[cfg(all(outside, any(test, sigdump_fuzz)))]
pub(crate) mod damage;
mod format;
mod names;
mod types;
#[cfg(outside)]
pub(super) mod write;

pub(super) use names::Details;
pub(super) use types::PackedTypes;

pub(super) const SECTION: &str = ".sigdump";
