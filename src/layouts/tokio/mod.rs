//! tokio, from version 1.29 on: its functions here, its tasks in [`cell`], and its futures in [`types`].

pub(crate) mod cell;
pub(crate) mod lists;
mod types;

use super::Names;
use super::waits::{Meaning, Waits};
pub(crate) use types::*;

pub(crate) const ANY: Names = Names(&["tokio::*"]);

/// Whether a thread has the name that tokio gives its own, unless the program has chosen another.
pub(crate) fn is_its_thread(name: &[u8]) -> bool {
    name.starts_with(b"tokio-")
}

pub(super) const WAITS: Waits = &[
    (Names(&["tokio::mpsc::*"]), Meaning::Channel),
    (Names(&["tokio::park::*", "tokio::worker::park*", "tokio::blocking::pool::*"]), Meaning::Idle),
    (Names(&["tokio::loom::wait*"]), Meaning::Idle),
];
pub(super) const WORKER: Names = Names(&[
    "tokio::park::*",
    "tokio::park*",
    "tokio::driver::*",
    "tokio::loom::wait*",
    "tokio::worker::*",
    "tokio::*block_on*",
    "tokio::block_on::*",
    "tokio::blocking::pool::*",
]);
/// Functions that park as an idle worker does, but wait for something, such as `blocking_lock` and `blocking_recv`.
pub(crate) const BLOCKING_CALL: Names = Names(&["tokio::blocking_*"]);

/// The functions that poll a task.
pub(crate) const POLL: Names =
    Names(&["tokio::task::core::*poll*", "tokio::task::harness::*poll*", "tokio::task::raw::*poll*"]);
/// The functions that poll a task, and the others that run a task's code, as when it is dropped.
pub(crate) const HARNESS: Names =
    Names(&["tokio::task::core::*", "tokio::task::harness::*", "tokio::task::raw::*"]);
/// What lies between a poll and the scheduler or pool that has asked for it.
pub(crate) const AROUND_POLL: Names = Names(&["tokio::runtime::task::*", "tokio::loom::*"]);

pub(crate) const RUNTIME: Names = Names(&["tokio::runtime::*"]);
pub(crate) const SCHEDULER: Names =
    Names(&["tokio::scheduler::*", "tokio::context::scoped::*", "tokio::task::local::*"]);
pub(crate) const CURRENT_THREAD: Names = Names(&["tokio::current_thread::*"]);
pub(crate) const MULTI_THREAD: Names = Names(&["tokio::multi_thread::*"]);
/// The pool of `spawn_blocking`, whose jobs the workers of a runtime are too.
pub(crate) const BLOCKING_POOL: Names = Names(&["tokio::blocking::pool::*", "tokio::blocking::task::*"]);
pub(crate) const WORKER_LOOP: Names = Names(&["tokio::multi_thread::worker::*"]);
/// Inside these, the worker's other tasks have been handed to another thread.
pub(crate) const BLOCK_IN_PLACE: Names =
    Names(&["tokio::runtime_mt::*", "tokio::block_in_place", "tokio::block_in_place::*"]);

/// A timer below one of these paces a loop, and is no part of a request.
pub(crate) const TICKS: Names = Names(&["tokio::interval::*"]);
/// A task that awaits one of these is woken at once.
pub(crate) const YIELDS: Names = Names(&["tokio::yield_now", "tokio::consume_budget"]);

pub(crate) const BLOCK_ON: Names = Names(&["tokio::runtime::*block_on*"]);
pub(crate) const PARK: Names = Names(&["tokio::runtime::*park*"]);

/// Whether a function, named as in debug information, is a `block_on` whose first generic argument is its
/// future.
pub(crate) fn is_block_on(function: &str) -> bool {
    function.starts_with("block_on<")
}

/// Whether a variable of tokio's is named like the variables that `block_on` pins its future to.
pub(crate) fn is_pinned_future(variable: &str) -> bool {
    matches!(variable, "f" | "future")
}

/// A text that even a stripped build has: the place of a panic in the code of every task. It is put together
/// here, so that sigdump's own constants do not have it.
pub(crate) fn telltale_text() -> String {
    std::hint::black_box(["src", "runtime", "task", "core.rs"]).join("/")
}
