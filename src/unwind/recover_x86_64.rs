//! Finding a waiting thread's frame pointer on x86-64.
//!
//! std's frames are described relative to `rbp`. A function's prologue tells how far that lies
//! above the stack pointer. Where it does not, the stack is scanned for the function's frame
//! record. Either guess counts only if a call of this function stands before the return address
//! there, and the stack unwinds from it to the root.

use super::instructions_x86_64::{Callee, Prologue};
use super::waiting::{MAX_SCAN_BYTES, Walk};
use super::{Cursor, End};
use crate::sys::native::all_registers::UNKNOWN;

/// Goes on from `stuck`, the last of the `length` frames in `out`. Returns the new length and end.
pub(super) fn resume(
    walk: &mut Walk<'_>,
    stuck: &Cursor,
    out: &mut [u64],
    length: usize,
) -> Option<(usize, End)> {
    if stuck.fp != UNKNOWN {
        return None;
    }
    let (sp, function, kept) =
        (stuck.sp, walk.modules.function_start(stuck.address)?, length.checked_sub(1)?);
    let mut attempt = |walk: &mut Walk<'_>, fp: u64| {
        let (more, end) = walk.run(&mut stuck.with_frame_pointer(fp), &mut out[kept..]);
        (more > 1).then_some((kept + more, end))
    };
    let is_whole = |(_, end): &(usize, End)| matches!(end, End::Root | End::Full);
    let prologue = walk.stack.target.array::<64>(function).map(|code| Prologue::of(&code));
    let by_prologue = prologue.filter(|prologue| prologue.sets_fp).and_then(|prologue| {
        let fp = sp + prologue.size - 8;
        Some((fp, walk.stack.read(fp + 8).and_then(|address| callee(walk, address))?))
    });
    if let Some(found) = by_prologue.and_then(|(fp, _)| attempt(walk, fp)).filter(is_whole) {
        return Some(found);
    }
    for fp in (sp.next_multiple_of(16)..sp + MAX_SCAN_BYTES).step_by(16) {
        let Some(return_address) = walk.stack.read(fp + 8) else { break };
        // Stale records of earlier calls lie in the frame's unused parts.
        if callee(walk, return_address).is_some_and(|target| target.is_none_or(|target| target == function))
            && let Some(found) = attempt(walk, fp).filter(is_whole)
        {
            return Some(found);
        }
    }
    // No walk reaches the root on a coroutine's stack, or below generated code.
    by_prologue.filter(|(_, target)| *target == Some(function)).and_then(|(fp, _)| attempt(walk, fp))
}

/// `None` unless a call stands before `return_address`; then the function that it calls, if the code tells it.
pub(super) fn callee(walk: &mut Walk<'_>, return_address: u64) -> Option<Option<u64>> {
    Some(match Callee::before(walk.modules, &*walk.stack.target, return_address)? {
        Callee::Function(function) => Some(function),
        // An exported function is often a wrapper that jumps on.
        Callee::Stub(_) | Callee::Unknown => None,
    })
}
