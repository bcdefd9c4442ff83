//! What a stack says that its thread is doing, and on whose behalf.

use super::own::Home;
use super::waits::Wait;
use crate::layouts::waits::{self, Meaning};
use crate::layouts::{Path, glibc, tokio};
use crate::model::{OwnCode, Symbol};

pub(super) struct Activity<'a> {
    /// The user's functions, the innermost first. If there are none, the functions of other crates.
    pub(super) leading: Vec<&'a Symbol>,
    pub(super) has_own_code: bool,
    /// The kind of lock that it is in the slow path of.
    pub(super) lock: Option<crate::model::Primitive>,
    /// The thread waits for work or an event.
    pub(super) is_idle: bool,
    /// The thread's innermost function has called a channel, for something other than sending.
    pub(super) is_in_channel: bool,
    pub(super) awaits_datagram: bool,
    pub(super) is_main: bool,
    /// If a runtime's thread is polling a task, the functions inside that poll.
    pub(super) in_task: Option<Vec<&'a Symbol>>,
}

impl<'a> Activity<'a> {
    /// `stack` has the innermost function first.
    pub(super) fn of(stack: impl Iterator<Item = &'a Symbol>, own: &OwnCode) -> Self {
        let stack = Vec::from_iter(stack);
        let leading = leading(&stack, own);
        let wait = Wait::of(stack.iter().copied());
        let mut called = stack.iter().take_while(|symbol| leading.first() != Some(symbol));
        Self {
            has_own_code: own.innermost(leading.first().copied()).is_some(),
            lock: if let Wait::Lock { kind, .. } = wait { Some(kind.name) } else { None },
            is_idle: matches!(wait, Wait::Idle { .. }),
            is_in_channel: called.clone().any(|symbol| is_channel(symbol))
                && !called.any(|symbol| waits::SENDS.has_symbol(symbol)),
            awaits_datagram: stack.iter().any(|symbol| waits::RECEIVES_DATAGRAM.has_symbol(symbol)),
            is_main: stack.iter().any(|symbol| glibc::ENTRY.has(&Path::of(&symbol.function))),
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
            let is_lock = waits::LOCK_CRATES.contains(name);
            !has_own_code && !is_lock && !is_channel(symbol)
        }
        other => *other == Home::Own,
    };
    stack.iter().zip(homes).filter(leads).map(|(symbol, _)| *symbol).collect()
}

/// Parking is often all that inlining leaves of a channel's functions.
fn is_channel(symbol: &Symbol) -> bool {
    matches!(waits::meaning_of(&Path::of_symbol(symbol)), Some(Meaning::Channel | Meaning::Park))
}

/// The functions inside the poll of an async task, unless it may block: `spawn_blocking` work has no
/// scheduler around its poll, and `block_in_place` has handed the worker's tasks to another thread.
pub(super) fn in_task<'a, 's>(stack: &'s [&'a Symbol]) -> Option<&'s [&'a Symbol]> {
    let poll = stack.iter().position(|symbol| tokio::HARNESS.has_symbol(symbol))?;
    let (inside, outside) = stack.split_at(poll);
    let is_scheduled = outside.iter().any(|symbol| tokio::SCHEDULER.has_symbol(symbol));
    (is_scheduled && !inside.iter().any(|symbol| tokio::BLOCK_IN_PLACE.has_symbol(symbol)))
        .then_some(stack.get(..=poll)?)
}

/// The functions inside the future that a runtime with one thread was given by `block_on`, unless the runtime is idle.
pub(super) fn in_main_future<'a, 's>(stack: &'s [&'a Symbol]) -> Option<&'s [&'a Symbol]> {
    let inside = &stack[..stack.iter().position(|symbol| tokio::CURRENT_THREAD.has_symbol(symbol))?];
    let is_idle = matches!(Wait::of(stack.iter().copied()), Wait::Idle { runtime: Some(_) });
    (!is_idle && !inside.iter().any(|symbol| tokio::HARNESS.has_symbol(symbol))).then_some(inside)
}
