//! What a stack says that its thread is doing, and on whose behalf.

use super::locks::{self, Wait};
use super::own::Home;
use super::paths;
use crate::model::{OwnCode, Symbol};

/// How the paths of functions begin that wait for a channel's next message.
const CHANNELS: [&str; 7] = [
    "std::sync::mpmc::",
    "std::sync::mpsc::",
    "crossbeam_channel::",
    "flume::",
    "tokio::sync::mpsc::",
    // Often all that inlining leaves of those.
    "std::thread::thread::Thread::park",
    "std::thread::functions::park",
];

pub(super) struct Activity<'a> {
    /// The own functions, the innermost first. Without any, those of other crates.
    pub(super) leading: Vec<&'a Symbol>,
    pub(super) has_own_code: bool,
    /// The kind of lock that it is in the slow path of.
    pub(super) lock: Option<crate::model::Primitive>,
    /// It waits for work or an event.
    pub(super) is_idle: bool,
    /// Its innermost function has called a channel.
    pub(super) is_in_channel: bool,
    pub(super) is_main: bool,
    /// If a runtime's thread is polling a task, the functions inside that poll.
    pub(super) in_task: Option<Vec<&'a Symbol>>,
}

impl<'a> Activity<'a> {
    /// `stack` has the innermost function first.
    pub(super) fn of(stack: impl Iterator<Item = &'a Symbol>, own: &OwnCode) -> Self {
        let stack = Vec::from_iter(stack);
        let leading = leading(&stack, own);
        let wait = locks::classify(stack.iter().copied());
        let mut called = stack.iter().take_while(|symbol| leading.first() != Some(symbol));
        Self {
            has_own_code: own.innermost(leading.first().copied()).is_some(),
            lock: if let Wait::Lock { kind, .. } = wait { Some(kind.name) } else { None },
            is_idle: wait == Wait::Idle,
            is_in_channel: called.any(|symbol| is_channel(symbol)),
            is_main: stack.iter().any(|symbol| ["main", "_start"].contains(&symbol.function.as_str())),
            in_task: in_task(&stack).map(<[_]>::to_vec),
            leading,
        }
    }

    /// The function that the stack is charged to.
    pub(super) fn site(&self) -> Option<&'a Symbol> {
        self.leading.first().copied()
    }
}

/// See [`Activity::leading`]. Locks and channels only serve their callers, so they do not lead.
pub(super) fn leading<'a>(stack: &[&'a Symbol], own: &OwnCode) -> Vec<&'a Symbol> {
    let homes = Vec::from_iter(stack.iter().map(|symbol| own.home_of(symbol)));
    let has_own_code = homes.contains(&Home::Own);
    let leads = |(symbol, home): &(&&Symbol, Home<'_>)| match home {
        Home::Crate(name) => {
            let is_lock = locks::CRATES.contains(name) || name.starts_with("parking_lot");
            !has_own_code && !is_lock && !is_channel(symbol)
        }
        other => *other == Home::Own,
    };
    stack.iter().zip(homes).filter(leads).map(|(symbol, _)| *symbol).collect()
}

fn is_channel(symbol: &Symbol) -> bool {
    let path = paths::plain(&symbol.function);
    CHANNELS.iter().any(|start| path.starts_with(start))
}

/// Whether `symbol` is in this module of tokio. Its file tells where it was inlined and has no path.
pub(super) fn is_in_tokio(symbol: &Symbol, module: &str) -> bool {
    let by_name = symbol.function.trim_start_matches('<').strip_prefix("tokio::");
    let by_file =
        || symbol.file.as_deref()?.rsplit_once("/tokio-")?.1.split_once("/src/").map(|(_, path)| path);
    let begins = |path: &str| {
        let mut parts = path.split(['/', '.', ':', '<', '>']).filter(|part| !part.is_empty());
        module.split("::").all(|wanted| parts.next() == Some(wanted))
    };
    by_name.or_else(by_file).is_some_and(begins)
}

/// The functions inside the poll of an async task, unless it may block: `spawn_blocking` work has no
/// scheduler around its poll, and `block_in_place` has handed the worker's tasks to another thread.
pub(super) fn in_task<'a, 's>(stack: &'s [&'a Symbol]) -> Option<&'s [&'a Symbol]> {
    let is_scheduler = |symbol: &&Symbol| {
        ["runtime::scheduler", "runtime::context::scoped", "task::local"]
            .iter()
            .any(|module| is_in_tokio(symbol, module))
    };
    let is_poll = |symbol: &&Symbol| {
        ["runtime::task::harness", "runtime::task::raw", "runtime::task::core"]
            .iter()
            .any(|module| is_in_tokio(symbol, module))
    };
    let poll = stack.iter().position(is_poll)?;
    let (inside, outside) = stack.split_at(poll);
    let is_allowed = |symbol: &&Symbol| {
        is_in_tokio(symbol, "runtime::context::runtime_mt")
            || is_in_tokio(symbol, "runtime::scheduler") && symbol.function.contains("block_in_place")
    };
    (outside.iter().any(is_scheduler) && !inside.iter().any(is_allowed)).then_some(stack.get(..=poll)?)
}
