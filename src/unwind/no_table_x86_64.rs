//! Finding the callers of a thread that waits in code without an unwind table, on x86-64.
//!
//! This is for code whose instructions show no way out, such as a loop that never ends. The stack is
//! scanned for the return address, beginning where an epilogue nearby suggests. A guess counts only if it
//! follows a call that may lead to such code, and the stack unwinds from it to the root.

use super::recover::callee;
use super::waiting::Walk;
use super::{Cursor, End};
use crate::sys::native::Registers;
use crate::sys::native::all_registers::UNKNOWN;

/// Such functions have small frames, and each wrong guess costs a walk.
const MAX_SCAN_BYTES: u64 = 16 << 10;
/// A stale chain of calls joins the live one within this many frames.
const CHECKED_FRAMES: usize = 8;

/// Writes the stack to `out`. Returns its length and end.
pub(super) fn walk(walk: &mut Walk<'_>, at: Registers, out: &mut [u64]) -> (usize, End) {
    out[0] = at.pc;
    let by_epilogue = walk.stack.target.array::<48>(at.pc + 1).and_then(|code| frame_size(&code));
    // Words within the function's own frame are left over from earlier calls, and are no frames.
    let own_frame_end = at.sp + by_epilogue.unwrap_or(0);
    let mut guesses = by_epilogue.into_iter().chain((0..MAX_SCAN_BYTES).step_by(8));
    guesses.find_map(|size| attempt(walk, at, own_frame_end, at.sp + size, out)).unwrap_or((1, End::Stuck))
}

/// Takes the word at `slot` for the first return address into code that has a table.
fn attempt(
    walk: &mut Walk<'_>,
    at: Registers,
    own_frame_end: u64,
    slot: u64,
    out: &mut [u64],
) -> Option<(usize, End)> {
    let modules = walk.modules;
    let has_table = |address: u64| modules.function_start(address).is_some();
    let return_address = walk.stack.read(slot).filter(|address| has_table(address.wrapping_sub(1)))?;
    let target = callee(walk, return_address)?;
    if target.is_some_and(has_table) {
        return None;
    }
    // If several frames have no tables, only the outermost is known, from the call. The others are stored as 0, which
    // shows as `[unknown]`.
    let mut passed = (own_frame_end..slot).step_by(8);
    let has_more_frames = passed.any(|slot| {
        let word = walk.stack.read(slot).filter(|word| modules.find(*word).is_some() && !has_table(word - 1));
        word.and_then(|word| callee(walk, word)).is_some()
    });
    let kept = 1 + usize::from(has_more_frames);
    out[1] = target.unwrap_or(0);
    let caller = Registers { pc: return_address, sp: slot + 8, fp: UNKNOWN, ..at };
    let (length, end) = walk.run_and_recover(Cursor::at_call(caller), &mut out[kept..]);
    // Earlier calls have left stale return addresses in the frame's unused parts. A walk from a stale one passes the
    // true return address, whose call does not lead to the frame before it.
    let mut outer = out[kept..kept + length].iter().skip(1).take(CHECKED_FRAMES);
    let is_stale =
        outer.any(|call| callee(walk, call + 1).flatten().is_some_and(|target| !has_table(target)));
    (length > 1 && !is_stale && matches!(end, End::Root | End::Full)).then_some((kept + length, end))
}

/// How much the first epilogue in `code` takes off the stack: `add rsp, N` and pops, before a `ret` or `jmp`.
fn frame_size(code: &[u8]) -> Option<u64> {
    (0..code.len()).find_map(|start| {
        let (mut size, mut rest) = match &code[start..] {
            [0x48, 0x83, 0xc4, amount, rest @ ..] => (u64::from(*amount), rest),
            [0x48, 0x81, 0xc4, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]).into(), rest),
            rest => (0, rest),
        };
        while let [0x58..=0x5f, after @ ..] | [0x41, 0x58..=0x5f, after @ ..] = rest {
            (size, rest) = (size + 8, after);
        }
        // Alone, a byte like a jump's is more likely a part of another instruction.
        (matches!(rest, [0xc3, ..]) || size > 0 && matches!(rest, [0xe9 | 0xeb, ..])).then_some(size)
    })
}

#[cfg(test)]
mod tests {
    use super::frame_size;

    #[test]
    fn epilogues_give_the_frame_size() {
        assert_eq!(frame_size(&[0xc3, 0x48, 0x83, 0xc4, 0x58, 0xc3]), Some(0));
        assert_eq!(
            frame_size(&[0x48, 0x89, 0xc7, 0xe8, 0, 0, 0, 0, 0x48, 0x83, 0xc4, 0x58, 0xc3]),
            Some(0x58)
        );
        assert_eq!(frame_size(&[0x48, 0x81, 0xc4, 0, 1, 0, 0, 0x5b, 0x41, 0x5c, 0xe9]), Some(272));
        assert_eq!(frame_size(&[0x48, 0x89, 0xc7, 0xeb, 0xf0]), None);
    }
}
