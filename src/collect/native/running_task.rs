//! Which tokio task a busy thread runs, told without types or names.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::target::Target;

/// So much of a stack is searched, and so many of its words are followed.
const MAX_BYTES: u64 = 64 << 10;
const MAX_CANDIDATES: usize = 128;

/// The address of the one running task that `stack` points to. The scheduler's frames keep that
/// pointer for the length of a poll. With two, one is left over from earlier, and neither is given.
pub(super) fn running_task(target: &(dyn Target + 'static), stack: Range<u64>) -> Option<u64> {
    // The end of the first thread's stack is not known.
    let start =
        if stack.is_empty() { stack.start } else { stack.start.max(stack.end.saturating_sub(MAX_BYTES)) }
            & !7;
    let mut bytes = vec![0; if stack.is_empty() { MAX_BYTES } else { stack.end - start } as usize];
    let length = target.read(start, &mut bytes).ok()?;
    let words = bytes[..length].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let could_be_task =
        |word: &u64| word.is_multiple_of(128) && (1 << 20..1 << 48).contains(word) && !stack.contains(word);
    let candidates: BTreeSet<u64> = words.rev().filter(could_be_task).take(MAX_CANDIDATES).collect();
    let mut running = candidates.into_iter().filter(|address| is_running_task(target, *address));
    running.next().filter(|_| running.next().is_none())
}

/// A task's header is its state, a link, its vtable, and the id of the list that owns it. Work for
/// `spawn_blocking`, which a worker's own loop is too, has no owner.
fn is_running_task(target: &(dyn Target + 'static), address: u64) -> bool {
    let Some(header) = target.array::<32>(address) else { return false };
    let [state, _, vtable, owner] = std::array::from_fn(|at| u64::from_ne_bytes(header.as_chunks().0[at]));
    let (is_running, references) = (state & 0b11 == 0b01, state >> 6);
    is_running
        && (1..1 << 20).contains(&references)
        && (1..1 << 32).contains(&owner)
        && target.array(vtable).is_some_and(|poll| target.code().find(u64::from_ne_bytes(poll)).is_some())
}
