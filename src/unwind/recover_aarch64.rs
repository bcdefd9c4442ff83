//! Finding a waiting thread's callers on aarch64.
//!
//! Neither `x29` nor `x30` is known, but every function that calls another keeps a frame record.
//! So the stack is scanned for the first record from which the chain of records reaches the root.
//! A leaf's return address is only in `x30`, so its caller is taken from the `bl` that the first
//! record returns to; that frame's line is its function's first.

use super::waiting::{MAX_SCAN_BYTES, UNKNOWN, Walk};
use super::walk::{Cursor, End};

const ADDRESS: u64 = u64::MAX >> 16;

/// Goes on from `stuck`, the last of the `length` frames in `out`. Returns the new length and end.
pub(super) fn resume(
    walk: &mut Walk<'_>,
    stuck: &Cursor,
    out: &mut [u64],
    length: usize,
) -> Option<(usize, End)> {
    if stuck.registers.fp() != UNKNOWN {
        return None;
    }
    // Stepping out of a leaf has left the unknown link register as a frame.
    let kept = out[..length].iter().take_while(|address| walk.modules.find(**address).is_some()).count();
    let innermost = walk.modules.function_start(*out[..kept].last()?);
    let sp = stuck.registers.sp();
    for record in (sp..sp + MAX_SCAN_BYTES).step_by(8) {
        let return_address = walk.stack.read(record + 8)? & ADDRESS;
        let Some(target) = callee(walk, return_address) else { continue };
        let mut frames = Vec::from_iter(target.filter(|target| Some(*target) != innermost));
        if let Some(end) = follow(walk, record, &mut frames, out.len() - kept) {
            out[kept..kept + frames.len()].copy_from_slice(&frames);
            return Some((kept + frames.len(), end));
        }
    }
    None
}

fn follow(walk: &mut Walk<'_>, mut record: u64, frames: &mut Vec<u64>, room: usize) -> Option<End> {
    // The records of a thread's start-up code make every true chain at least this long.
    const SHORTEST: usize = 3;
    while frames.len() < room {
        let (next, return_address) = (walk.stack.read(record)?, walk.stack.read(record + 8)? & ADDRESS);
        walk.modules.find(return_address)?;
        frames.push(return_address - 1);
        if next <= record {
            return (next == 0 && frames.len() >= SHORTEST).then_some(End::Root);
        }
        record = next;
    }
    frames.truncate(room);
    Some(End::Full)
}

/// `None` unless a call stands before `return_address`; then its target, if the code tells it.
fn callee(walk: &mut Walk<'_>, return_address: u64) -> Option<Option<u64>> {
    walk.modules.find(return_address)?;
    let call = return_address.checked_sub(4)?;
    let instruction = u32::from_le_bytes(walk.stack.target.array(call)?);
    if instruction >> 26 == 0b10_0101 {
        let target = call.wrapping_add_signed(i64::from((instruction << 6) as i32 >> 4));
        return Some(Some(target).filter(|target| walk.modules.function_start(*target) == Some(*target)));
    }
    (instruction & 0xffff_fc1f == 0xd63f_0000).then_some(None)
}
