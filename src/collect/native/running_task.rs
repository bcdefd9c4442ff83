//! Which tokio task a busy thread runs, told without types or names.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::layouts::tokio::cell::{ALIGNMENT, Header};
use crate::model::tasks::TaskState;
use crate::target::Image;

/// This much of a stack is searched. The next limit is on how many of its words are followed.
const MAX_BYTES: u64 = 64 << 10;
const MAX_CANDIDATES: usize = 128;

/// The address of the one running task that `stack` points to. The scheduler's frames keep that
/// pointer for the length of a poll. With two, one is left over from earlier, and neither is given.
pub(super) fn running_task(target: &(dyn Image + 'static), stack: Range<u64>) -> Option<u64> {
    // The end of the first thread's stack is not known.
    let start =
        if stack.is_empty() { stack.start } else { stack.start.max(stack.end.saturating_sub(MAX_BYTES)) }
            & !7;
    let mut bytes = vec![0; if stack.is_empty() { MAX_BYTES } else { stack.end - start } as usize];
    let length = target.read(start, &mut bytes).ok()?;
    let words = bytes[..length].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let could_be_task = |word: &u64| {
        word.is_multiple_of(ALIGNMENT) && (1 << 20..1 << 48).contains(word) && !stack.contains(word)
    };
    let candidates: BTreeSet<u64> = words.rev().filter(could_be_task).take(MAX_CANDIDATES).collect();
    let mut running = candidates.into_iter().filter(|address| is_running_task(target, *address));
    running.next().filter(|_| running.next().is_none())
}

/// Work for `spawn_blocking`, which a worker's own loop is too, has no owner.
pub(super) fn is_running_task(target: &(dyn Image + 'static), address: u64) -> bool {
    let words = |bytes: [u8; 32]| std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]));
    let Some(header) = target.array(address).map(words).and_then(Header::of) else { return false };
    let is_code = |poll| target.code().find(u64::from_ne_bytes(poll)).is_some();
    header.is_owned && header.state() == TaskState::Running && target.array(header.table).is_some_and(is_code)
}
