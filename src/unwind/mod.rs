//! From registers and a stack to the addresses of the callers.
//!
//! The [`stepper`] moves a [`cursor`] from a frame to its caller: by the [`rules`] in the unwind tables,
//! through a [`signal_frame`], or else [`by_code`]. A walk is whole only if it reaches a frame that is known
//! to have no caller. The walkers differ in where the stack comes from.

mod by_code;
mod cache;
#[cfg(outside)]
mod copied;
mod cursor;
#[cfg(target_arch = "x86_64")]
mod decode_x86_64;
mod deep;
#[cfg(target_arch = "x86_64")]
mod instructions_x86_64;
mod live_entry;
mod modules;
#[cfg(target_arch = "x86_64")]
mod no_table_x86_64;
#[cfg_attr(target_arch = "x86_64", path = "recover_x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "recover_aarch64.rs")]
mod recover;
mod rules;
mod signal_frame;
mod stepper;
#[cfg(test)]
mod tests;
mod vdso_aarch64;
mod waiting;
mod walk;
#[cfg(target_arch = "x86_64")]
mod way_out_x86_64;

pub(crate) use cache::Cache;
#[cfg(outside)]
pub(crate) use copied::CopyWalker;
pub(crate) use cursor::Cursor;
pub(crate) use deep::DeepStack;
pub(crate) use modules::Modules;
pub(crate) use stepper::Stepper;
pub(crate) use waiting::WaitingWalker;
pub(crate) use walk::{End, MAX_FRAMES, MAX_WORDS, walk};
