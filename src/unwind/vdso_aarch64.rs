//! Leaving the vDSO on aarch64, where the kernel gives it no unwind table. Safe in a signal handler.
//!
//! The kernel compiles the vDSO with frame pointers. So a function in it either has pushed a frame record, or still has
//! its return address in `x30` and its caller's record in `x29`. Neither tells the caller's stack pointer. That follows
//! from the caller's own table, which says where in its frame its record lies.

use super::cursor::{Cursor, without_signature};
use super::rules::{Offsets, Rule};
use crate::sys::native::all_registers::{Cpu, UNKNOWN};
use crate::target::CodeMap;

/// The vDSO's functions call each other at most this deep.
const MOST_RECORDS: usize = 4;
/// Its frames are small. A caller that seems further away does not use `x29` as a frame pointer.
const MOST_FRAME_BYTES: u64 = 4096;

/// The return address into the vDSO's caller, and that caller's frame pointer. `None` unless `frame` was interrupted
/// in the vDSO.
pub(super) fn way_out(
    code: &CodeMap,
    frame: &Cursor,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<[u64; 2]> {
    if frame.is_at_call || frame.fp == UNKNOWN || !code.find(frame.address)?.is_vdso {
        return None;
    }
    let is_outside = |address: u64| code.find(address).is_some_and(|loaded| !loaded.is_vdso);
    let mut record_at =
        |fp: u64| Some([without_signature(Cpu::Aarch64, read(fp.checked_add(8)?)?), read(fp)?]);
    let link = without_signature(Cpu::Aarch64, frame.full.registers.get(Cpu::Aarch64.return_address())?);
    let innermost = record_at(frame.fp)?;
    if is_outside(link) && innermost[0] != link {
        return Some([link, frame.fp]);
    }
    std::iter::successors(Some(innermost), |[_, fp]| record_at(*fp))
        .take(MOST_RECORDS)
        .find(|[return_address, _]| is_outside(*return_address))
}

/// The stack pointer of the caller whose frame pointer is `fp`, by its `rule`.
pub(super) fn callers_sp(frame: &Cursor, fp: u64, rule: Rule) -> Option<u64> {
    let Rule::Plain(offsets) = rule else { return None };
    let saved_at = Some(offsets.fp).filter(|offset| *offset != Offsets::IN_REGISTER)?;
    // A rule that starts from the frame pointer does not need the true stack pointer.
    let below_record =
        if offsets.is_from_fp { 0 } else { i64::from(saved_at) + i64::from(offsets.caller_sp) };
    fp.checked_add_signed(-below_record).filter(|sp| sp.wrapping_sub(frame.sp) < MOST_FRAME_BYTES)
}
