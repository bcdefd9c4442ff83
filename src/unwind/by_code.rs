//! Unwinding a frame that has no unwind entry, by reading the code. Safe in a signal handler.
//!
//! Linkers' stubs and much hand-written assembly have no entry. Following the frame pointer on trust would
//! skip frames unnoticed. So a return address counts only if the call before it leads to this code, and
//! the code's first instructions account for the place where that address lies. Otherwise the stack is cut.

use super::cursor::Cursor;
use crate::target::CodeMap;

/// Whether the frame has just made the system call of glibc's `clone`, for which glibc leaves a gap in its table.
/// The parent has no frame there, and the new thread has no caller.
pub(super) fn is_after_clone(code: &CodeMap, frame: &Cursor) -> bool {
    // `syscall; test rax, rax; jl; je; ret`, with the frame before one of the three in the middle.
    let is_the_gap = |before: u64| {
        let bytes = code.bytes_at(frame.address.wrapping_sub(before));
        matches!(bytes, Some([0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, _, 0xc3]))
    };
    cfg!(target_arch = "x86_64")
        && !frame.is_at_call
        && code.find(frame.address).is_some()
        && [2, 5, 7].into_iter().any(is_the_gap)
}

/// The caller's return address, stack pointer and frame pointer.
#[cfg(target_arch = "x86_64")]
pub(super) fn caller(
    code: &CodeMap,
    frame: &Cursor,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<[u64; 3]> {
    use super::instructions_x86_64::{Callee, Prologue, jump_through_pointer};
    /// A larger frame is found only by its frame pointer.
    const MOST_FRAME_BYTES: u64 = 256;
    /// A frame pointer that is further off is some other value.
    const MOST_FP_DISTANCE: u64 = 1 << 20;
    const RET: u8 = 0xc3;

    let Cursor { address, sp, fp, .. } = *frame;
    let is_leaving = |next: [u8; 11]| next[0] == RET || jump_through_pointer(&next).is_some();
    // A call through a null pointer has made no frame, and a function that is leaving has none any more.
    let has_no_frame =
        || address == 0 || code.find(address).and_then(|_| code.bytes_at(address)).is_some_and(is_leaving);
    if !frame.is_at_call && (has_no_frame() || is_after_clone(code, frame)) {
        let return_address = read(sp)?;
        return Callee::before(code, code, return_address).map(|_| [return_address, sp.wrapping_add(8), fp]);
    }
    let loaded = code.find(address)?;
    // Outer frames and earlier calls have left return addresses too. Of the functions that they called,
    // only the one that starts closest before `address` can hold it.
    let by_fp = (fp.wrapping_sub(sp) < MOST_FP_DISTANCE).then(|| fp.wrapping_add(8));
    let (mut start, mut found) = (0, None);
    for slot in (0..=MOST_FRAME_BYTES).step_by(8).map(|offset| sp.wrapping_add(offset)).chain(by_fp) {
        let Some(return_address) = read(slot) else { continue };
        let Some(Callee::Function(callee) | Callee::Stub(callee)) =
            Callee::before(code, code, return_address)
        else {
            continue;
        };
        if callee < start
            || callee == start && found.is_some()
            || !loaded.has_no_entry_within(callee, address)
        {
            continue;
        }
        let bytes = code.bytes_at::<48>(callee)?;
        let prologue = Prologue::of(bytes.get(..(address - callee) as usize).unwrap_or(&bytes));
        let fits =
            if prologue.sets_fp { Some(slot) == by_fp } else { slot == sp.wrapping_add(prologue.size) };
        (start, found) = (callee, fits.then_some((return_address, slot, prologue.saved_fp)));
    }
    let (return_address, slot, saved_fp) = found?;
    let fp = saved_fp.map_or(Some(fp), |below| read(slot.wrapping_sub(below)))?;
    Some([return_address, slot.wrapping_add(8), fp])
}

/// Finds the caller of a linker's stub, which leaves the stack and the link register as they are.
#[cfg(target_arch = "aarch64")]
pub(super) fn caller(
    code: &CodeMap,
    frame: &Cursor,
    _: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<[u64; 3]> {
    use crate::sys::native::all_registers::Cpu;
    const MOST_STUB_BYTES: u64 = 24;
    let link = frame.full.registers.get(Cpu::THIS.return_address()).filter(|_| !frame.is_at_call)?;
    let stub = super::recover::callee_of(link.checked_sub(4)?, code.bytes_at(link - 4)?)??;
    let page_load = |bytes: [u8; 4]| u32::from_le_bytes(bytes) & 0x9f00_001f == 0x9000_0010;
    // `adrp x16` comes first, or after a landing pad.
    let is_stub = [stub, stub.wrapping_add(4)].into_iter().any(|at| code.bytes_at(at).is_some_and(page_load));
    let is_inside = frame.address.wrapping_sub(stub) < MOST_STUB_BYTES
        && code.find(frame.address)?.has_no_entry_within(stub, frame.address);
    (is_stub && is_inside).then_some([link, frame.sp, frame.fp])
}
