//! The phrases that findings share.

use std::time::Duration;

use crate::analyze::activity;
use crate::analyze::own::short_name;
use crate::model::snapshot::Thread;
use crate::model::{OwnCode, Symbol, text};

/// The functions of `stack` that a reader is pointed to, the innermost first: all own ones, or
/// else one of another crate.
pub(super) fn leading<'a>(stack: impl IntoIterator<Item = &'a Symbol>, own: &OwnCode) -> Vec<&'a Symbol> {
    let stack = Vec::from_iter(stack);
    let mut leading = activity::leading(&stack, own);
    leading.truncate(if own.innermost(leading.first().copied()).is_some() { usize::MAX } else { 1 });
    leading
}

/// `shop::charge at src/pay.rs:4`.
pub(super) fn place(leading: &[&Symbol]) -> String {
    leading.first().map_or_else(|| "a function without a name".to_owned(), |symbol| symbol.place())
}

/// The same with its caller, since the innermost function is often only a helper.
pub(super) fn place_and_caller(leading: &[&Symbol]) -> String {
    let name = |symbol: &Symbol| short_name(&symbol.function);
    let caller = leading.iter().skip(1).find(|symbol| name(symbol) != name(leading[0]));
    match caller.map(|caller| name(caller)).filter(|caller| !caller.ends_with("::main")) {
        Some(caller) => format!("{} (called by {caller})", place(leading)),
        None => place(leading),
    }
}

/// `worker (4121)`.
pub(super) fn thread(thread: &Thread) -> String {
    format!("{} ({})", thread.name.as_deref().unwrap_or("?"), thread.tid)
}

/// `a, b, c and 5 more`, of `total` in all.
pub(super) fn some_of(names: impl IntoIterator<Item = String>, total: u64) -> String {
    let names = Vec::from_iter(names.into_iter().take(3));
    match total.saturating_sub(names.len() as u64) {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), text::count(more)),
    }
}

/// `sleeps`, `waits in fsync`.
pub(super) fn doing(thread: &Thread) -> String {
    match (&thread.lock, thread.waits_in.as_deref()) {
        (Some(lock), _) => format!("waits for a {}", lock.kind),
        (_, Some("futex")) => "waits for another thread".to_owned(),
        (_, Some(call)) if is_sleep(call) => "sleeps".to_owned(),
        (_, Some(call)) => format!("waits in {call}"),
        _ if thread.state == "running" => "runs".to_owned(),
        _ => "waits in the kernel".to_owned(),
    }
}

/// Whether a system call, or the C function for it, is a sleep.
pub(super) fn is_sleep(call: &str) -> bool {
    call.contains("nanosleep")
}

/// ` for 2.5s`, or nothing for a time that is unknown or too short to matter.
pub(super) fn lasting(waited: Duration) -> String {
    match waited.as_millis() {
        0 => String::new(),
        milliseconds => format!(" for {}", text::duration(Duration::from_millis(milliseconds as u64))),
    }
}

/// `1 thread waits`, `3 threads wait`.
pub(super) fn counted_doing(count: u64, noun: &str, verb: &str) -> String {
    format!("{} {verb}{}", text::counted(count, noun), if count == 1 { "s" } else { "" })
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}
