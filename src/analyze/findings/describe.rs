//! The parts of a finding that describe a stack or a thread.

use crate::analyze::activity;
use crate::analyze::own::short_name;
use crate::layouts::rustc;
use crate::model::finding::{Doing, Place, Who};
use crate::model::snapshot::{NamedStack, Thread};
use crate::model::{OwnCode, Symbol};

/// The functions of `stack` that a reader is pointed to, the innermost first: all own ones, or
/// else one of another crate.
pub(super) fn leading<'a>(stack: impl IntoIterator<Item = &'a Symbol>, own: &OwnCode) -> Vec<&'a Symbol> {
    let stack = Vec::from_iter(stack);
    let mut leading = activity::leading(&stack, own);
    leading.truncate(if own.innermost(leading.first().copied()).is_some() { usize::MAX } else { 1 });
    leading
}

pub(super) fn place(leading: &[&Symbol]) -> Place {
    let mut names = leading.iter().map(|symbol| short_name(&symbol.function));
    let innermost = names.next();
    let caller = names.find(|name| Some(name) != innermost.as_ref());
    Place { symbol: leading.first().copied().cloned(), caller: caller.filter(|name| !rustc::is_main(name)) }
}

/// Where a task is. Without a stack, that is the future that was spawned.
pub(super) fn place_of_task(future: &str, stack: Option<&NamedStack>, own: &OwnCode) -> Place {
    match leading(stack.into_iter().flat_map(NamedStack::symbols), own) {
        leading if leading.is_empty() => Place { symbol: Some(Symbol::bare(future)), caller: None },
        leading => place(&leading),
    }
}

/// What tells one place from another, as a finding's subject.
pub(super) fn subject(place: &Place) -> String {
    place.symbol.as_ref().map(Symbol::place).unwrap_or_default()
}

pub(super) fn who(thread: &Thread) -> Who {
    Who::Thread { tid: thread.tid, name: thread.name.clone() }
}

pub(super) fn doing(thread: &Thread) -> Doing {
    match (&thread.lock, thread.waits_in.as_deref()) {
        (Some(lock), _) => Doing::WaitsForLock(lock.kind.clone()),
        (_, Some("futex")) => Doing::WaitsForThread,
        (_, Some(call)) if is_sleep(call) => Doing::Sleeps,
        (_, Some(call)) => Doing::WaitsIn(call.to_owned()),
        _ if thread.is_running() => Doing::Runs,
        _ => Doing::WaitsInKernel,
    }
}

/// Whether a system call, or the C function for it, is a sleep.
pub(super) fn is_sleep(call: &str) -> bool {
    call.contains("nanosleep")
}
