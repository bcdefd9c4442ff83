//! Finding a waiting thread's callers on aarch64.
//!
//! Neither `x29` nor `x30` is known, but every function that calls another keeps a frame record.
//! So the stack is scanned for the first record from which the chain of records reaches the root.
//! A leaf's return address is only in `x30`, so its caller is taken from the `bl` that the first
//! record returns to; that frame's line is its function's first.

use super::cursor::FullFrame;
use super::waiting::{MAX_SCAN_BYTES, Walk};
use super::{Cursor, End, signal_frame};
use crate::sys::native::all_registers::{Cpu, UNKNOWN};

const ADDRESS: u64 = u64::MAX >> 16;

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
    let kept = out[..length].iter().take_while(|address| walk.modules.find(**address).is_some()).count();
    let innermost = walk.modules.function_start(*out[..kept].last()?);
    let sp = stuck.sp;
    for record in (sp..sp + MAX_SCAN_BYTES).step_by(8) {
        let return_address = walk.stack.read(record + 8)? & ADDRESS;
        // A handler's own record returns to the kernel's code, which has no call.
        let is_handlers = |walk: &mut Walk<'_>| {
            walk.modules.find(return_address)?;
            let next = walk.stack.read(record)?;
            interrupted_below(walk, return_address, next).map(|_| None)
        };
        let Some(target) = callee(walk, return_address).or_else(|| is_handlers(walk)) else { continue };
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
        if let Some(interrupted) = interrupted_below(walk, return_address, next) {
            // The records would skip the interrupted function. From there on, all registers are known.
            frames.push(return_address);
            let mut rest = vec![0; room - frames.len()];
            let (length, end) = walk.run(&mut Cursor::at(Cpu::THIS, interrupted), &mut rest);
            frames.extend(&rest[..length]);
            return Some(end);
        }
        frames.push(return_address - 1);
        if next <= record {
            return (next == 0 && frames.len() >= SHORTEST).then_some(End::Root);
        }
        record = next;
    }
    frames.truncate(room);
    Some(End::Full)
}

/// The frame that a signal interrupted, if `return_address` belongs to the signal's handler. The kernel puts the
/// handler's `next` record right above the signal's frame, whose size depends on the processor.
fn interrupted_below(walk: &mut Walk<'_>, return_address: u64, next: u64) -> Option<FullFrame> {
    /// `mov x8, #139`, which is `rt_sigreturn`, and `svc #0`.
    const TRAMPOLINE: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    /// The size of `struct rt_sigframe`, and a bound on what wide vector registers add to it.
    const FRAME_BYTES: std::ops::Range<u64> = 4688..4688 + (80 << 10);
    walk.stack.target.array(return_address).filter(|code| *code == TRAMPOLINE)?;
    let mut starts = FRAME_BYTES.step_by(16).filter_map(|size| next.checked_sub(size));
    starts.find_map(|start| {
        signal_frame::interrupted(Cpu::THIS, start, &mut |address| walk.stack.read(address))
    })
}

/// `None` unless a call stands before `return_address`; then its target, if the code tells it.
fn callee(walk: &mut Walk<'_>, return_address: u64) -> Option<Option<u64>> {
    walk.modules.find(return_address)?;
    let call = return_address.checked_sub(4)?;
    let target = callee_of(call, walk.stack.target.array(call)?)?;
    Some(target.filter(|target| walk.modules.function_start(*target) == Some(*target)))
}

/// `None` unless the instruction at `address` is `bl` or `blr`; then the target of a `bl`.
pub(super) fn callee_of(address: u64, instruction: [u8; 4]) -> Option<Option<u64>> {
    let instruction = u32::from_le_bytes(instruction);
    if instruction >> 26 == 0b10_0101 {
        return Some(Some(address.wrapping_add_signed(i64::from((instruction << 6) as i32 >> 4))));
    }
    (instruction & 0xffff_fc1f == 0xd63f_0000).then_some(None)
}
