//! What a thread's stack tells of the future that it polls.

use std::sync::Arc;

use crate::model::snapshot::{NamedStack, Thread, seconds};
use crate::model::{Symbol, Tid, plain_name};
use crate::target::Live;

/// Where a thread was, shortly before the tasks are read.
pub(crate) struct ThreadAt {
    pub(super) tid: Tid,
    pub(super) is_running: bool,
    pub(super) cpu_seconds: Option<f64>,
    pub(super) stack: NamedStack,
}

impl ThreadAt {
    /// Those that have a stack.
    pub(crate) fn all(threads: &[Thread]) -> Vec<Self> {
        let at = |thread: &Thread| {
            let Thread { tid, cpu_seconds, .. } = *thread;
            Some(Self {
                tid,
                is_running: thread.state == "running",
                cpu_seconds,
                stack: thread.stack.clone()?,
            })
        };
        threads.iter().filter_map(at).collect()
    }
}

pub(super) fn polls_task(symbol: &Symbol) -> bool {
    ["core::", "harness::", "raw::"].iter().any(|module| {
        let name = symbol.function.trim_start_matches('<').strip_prefix("tokio::runtime::task::");
        name.is_some_and(|name| name.starts_with(module) && name.contains("poll"))
    })
}

pub(super) fn in_runtime(symbol: &Symbol, word: &str) -> bool {
    let name = plain_name(&symbol.function);
    name.starts_with("tokio::runtime::")
        && name.rsplit("::").next().is_some_and(|function| function.contains(word))
}

/// The frames inside the innermost one that `is_edge` holds for.
pub(super) fn inside(thread: &ThreadAt, is_edge: impl Fn(&Symbol) -> bool) -> Option<&[Arc<Symbol>]> {
    let stack = &thread.stack.0;
    Some(&stack[..stack.iter().position(|symbol| is_edge(symbol))?])
}

/// The frames of the async task that a thread was polling. Workers are blocking tasks themselves.
pub(super) fn task_frames(thread: &ThreadAt) -> Option<&[Arc<Symbol>]> {
    let is_blocking = |symbol: &Arc<Symbol>| {
        ["tokio::runtime::blocking::", "tokio::runtime::scheduler::multi_thread::worker::"]
            .iter()
            .any(|path| symbol.function.contains(path))
    };
    let outer = &thread.stack.0[inside(thread, polls_task)?.len()..];
    let caller = outer.iter().find(|symbol| {
        symbol.function.starts_with("tokio::")
            && !symbol.function.starts_with("tokio::runtime::task::")
            && !symbol.function.starts_with("tokio::loom::")
    });
    let is_async = caller.is_none_or(|caller| !caller.function.contains("tokio::runtime::blocking::"));
    inside(thread, polls_task).filter(|frames| is_async && !frames.iter().any(is_blocking))
}

/// Whether its stack is still as it was read.
pub(super) fn stood_still(thread: &ThreadAt, target: &dyn Live) -> bool {
    target.cpu_time(thread.tid).map(seconds) == thread.cpu_seconds
}
