//! From registers and a stack to the addresses of the callers.

#[cfg(outside)]
mod copied;
mod deep;
#[cfg(outside)]
mod foreign_rules;
mod modules;
#[cfg(target_arch = "x86_64")]
mod no_table_x86_64;
#[cfg_attr(target_arch = "x86_64", path = "recover_x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "recover_aarch64.rs")]
mod recover;
mod storage;
mod waiting;
mod walk;

#[cfg(outside)]
pub(crate) use copied::CopyWalker;
pub(crate) use deep::DeepStack;
pub(crate) use modules::Modules;
pub(crate) use waiting::WaitingWalker;
pub(crate) use walk::{Cache, Cursor, End, MAX_FRAMES, MAX_WORDS, Stepper, walk};
