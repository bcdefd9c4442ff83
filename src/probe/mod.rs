//! All code that runs in a signal handler or in the allocator.
//!
//! It can be entered between any two instructions of any thread, so it never allocates, waits for a
//! lock, logs or panics. Beyond this folder it calls only the walks of `unwind`, `CodeMap`, and those
//! functions of `sys` that say "safe in a signal handler".
//!
//! | Entered by | File | Writes | Who reads | When there is no room |
//! |---|---|---|---|---|
//! | `SIGURG` | `sample_signal`, `lanes`, `buffers`, `own_stack`, `known_stacks`, `last_stacks`, `failed_calls` | A record in a lane; the registers of a call that it has cut short | The sampling thread | Counted as lost |
//! | The allocator, `malloc` | `alloc`, `own_stack` | Counters, sites, live blocks | A heap session | `[overflow]` |
//! | A labelled future, closure or span | `labels` | The thread's slot; new sets | All of these | `[other]` |
//! | A dump's signal | `dump_signals` | A flag, and the doorbell | The signal thread | Signals coalesce |
//! | A fatal signal under `record` | `fatal_signals` | A flag | The recording thread | |
//! | A crash | `crash`, `own_stack` | The halted threads' registers, the raw report, and the doorbell | The signal thread | A note says that threads are missing |
//! | `exit` | `exit` | A flag, and the doorbell | The signal thread | |
//!
//! - **Nobody waits for a handler's sake.** Scratch space comes from a `pool`, in which a handler
//!   tries each place once. Only our own threads wait for a place, and no handler waits for them,
//!   except at the process's end, and then with a deadline.
//! - **Only our threads make and free.** They do so while they hold the place, so a handler never
//!   sees memory go. All else is static, and atomic.
//! - **Handlers stay installed.** With nobody to serve they do nothing, so a late signal is harmless.
//! - **Flags hold the fork generation**, so what a thread of the parent held means nothing in a child.

#![allow(unsafe_code)]

pub(crate) mod alloc;
#[cfg(native)]
mod buffers;
#[cfg(native)]
pub(crate) mod crash;
pub(crate) mod dump_signals;
pub(crate) mod exit;
#[cfg(native)]
pub(crate) mod failed_calls;
pub(crate) mod fatal_signals;
#[cfg(native)]
mod known_stacks;
pub(crate) mod labels;
#[cfg(native)]
pub(crate) mod lanes;
#[cfg(native)]
mod last_stacks;
#[cfg(native)]
pub(crate) mod own_stack;
#[cfg(native)]
pub(crate) mod pool;
#[cfg(native)]
pub(crate) mod sample_signal;
#[cfg(native)]
mod signal_details;
