//! What a thread's stack shows about the future that it polls.

use std::sync::Arc;
use std::time::Duration;

use crate::layouts::{Names, Path, tokio};
use crate::model::snapshot::{NamedStack, Thread, seconds};
use crate::model::{Symbol, Tid};
use crate::target::Image;

/// No finding is about a shorter wait for a lock.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Where a thread was, shortly before the tasks are read.
pub(crate) struct ThreadAt {
    pub(super) tid: Tid,
    pub(super) is_running: bool,
    pub(super) cpu_seconds: Option<f64>,
    pub(super) stack: NamedStack,
    /// The address of a lock that it has waited for long enough to look for the holder among the tasks.
    pub(super) stuck_on: Option<u64>,
}

impl ThreadAt {
    /// An entry for each thread that has a stack.
    pub(crate) fn all(threads: &[Thread]) -> Vec<Self> {
        let at = |thread: &Thread| {
            let Thread { tid, cpu_seconds, .. } = *thread;
            let lock = thread
                .lock
                .as_ref()
                .filter(|_| thread.may_have_waited(LONG_WAIT))
                .and_then(|lock| lock.address);
            Some(Self {
                tid,
                is_running: thread.is_running(),
                cpu_seconds,
                stack: thread.stack.clone()?,
                stuck_on: lock.map(|address| address.0),
            })
        };
        threads.iter().filter_map(at).collect()
    }
}

/// The frames inside the innermost one of these functions.
pub(super) fn inside(thread: &ThreadAt, edge: Names) -> Option<&[Arc<Symbol>]> {
    let stack = &thread.stack.0;
    Some(&stack[..stack.iter().position(|symbol| edge.has_symbol(symbol))?])
}

pub(super) fn is_in_any(frames: &[Arc<Symbol>], functions: [Names; 2]) -> bool {
    frames.iter().map(|symbol| Path::of_symbol(symbol)).any(|path| functions.iter().any(|it| it.has(&path)))
}

/// The frames of the async task that a thread was polling. Workers are blocking tasks themselves.
pub(super) fn task_frames(thread: &ThreadAt) -> Option<&[Arc<Symbol>]> {
    let frames = inside(thread, tokio::POLL)?;
    let mut outer = thread.stack.0[frames.len()..].iter().map(|symbol| Path::of_symbol(symbol));
    let caller = outer.find(|path| tokio::ANY.has(path) && !tokio::AROUND_POLL.has(path));
    let is_async = caller.is_none_or(|caller| !tokio::BLOCKING_POOL.has(&caller));
    (is_async && !is_in_any(frames, [tokio::BLOCKING_POOL, tokio::WORKER_LOOP])).then_some(frames)
}

/// Whether its stack is still as it was read.
pub(super) fn stood_still(thread: &ThreadAt, target: &dyn Image) -> bool {
    target.live().is_none_or(|live| live.cpu_time(thread.tid).map(seconds) == thread.cpu_seconds)
}
