//! Finding a waiting thread's frame pointer on x86-64.
//!
//! std's frames are described relative to `rbp`. A function's prologue tells how far that lies
//! above the stack pointer. Where it does not, the stack is scanned for the function's frame
//! record. Either guess counts only if a call of this function stands before the return address
//! there, and the stack unwinds from it to the root.

use super::waiting::{MAX_SCAN_BYTES, UNKNOWN, Walk};
use super::walk::{Cursor, End};

/// Goes on from `stuck`, the last of the `length` frames in `out`. Returns the new length and end.
pub(super) fn resume(
    walk: &mut Walk<'_>,
    stuck: &Cursor,
    out: &mut [u64],
    length: usize,
) -> Option<(usize, End)> {
    if stuck.registers.bp() != UNKNOWN {
        return None;
    }
    let sp = stuck.registers.sp();
    let function = walk.modules.function_start(stuck.address.address_for_lookup())?;
    let kept = length.checked_sub(1)?;
    let mut attempt = |walk: &mut Walk<'_>, fp: u64| {
        let mut cursor = *stuck;
        cursor.registers.set_bp(fp);
        let (more, end) = walk.run(&mut cursor, &mut out[kept..]);
        (more > 1 && matches!(end, End::Root | End::Full)).then_some((kept + more, end))
    };
    let by_prologue = walk.stack.target.array::<64>(function).and_then(|code| frame_size(&code));
    if let Some(fp) = by_prologue.map(|size| sp + size)
        && walk.stack.read(fp + 8).and_then(|address| callee(walk, address)).is_some()
        && let Some(found) = attempt(walk, fp)
    {
        return Some(found);
    }
    for fp in (sp.next_multiple_of(16)..sp + MAX_SCAN_BYTES).step_by(16) {
        let return_address = walk.stack.read(fp + 8)?;
        // Stale records of earlier calls lie in the frame's unused parts.
        if callee(walk, return_address).is_some_and(|target| target.is_none_or(|target| target == function))
            && let Some(found) = attempt(walk, fp)
        {
            return Some(found);
        }
    }
    None
}

/// `None` unless a call stands before `return_address`; then its target, if the code tells it.
pub(super) fn callee(walk: &mut Walk<'_>, return_address: u64) -> Option<Option<u64>> {
    let module = walk.modules.find(return_address)?.code.clone();
    let code: [u8; 7] = walk.stack.target.array(return_address.checked_sub(7)?)?;
    let [.., a, b, c, d] = code;
    let relative = return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    match code {
        [_, _, 0xe8, ..] if module.contains(&relative) => {
            // A call into another module goes through a stub that only jumps.
            let is_stub = matches!(
                walk.stack.target.array::<5>(relative)?,
                [0xff, 0x25, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0xff | 0xf2]
            );
            Some((!is_stub).then_some(relative))
        }
        [_, 0xff, 0x15, ..] => Some(walk.stack.target.array(relative).map(u64::from_ne_bytes)),
        _ => code.windows(2).any(|pair| pair[0] == 0xff && pair[1] & 0x38 == 0x10).then_some(None),
    }
}

/// The distance from `rsp` up to `rbp` after a prologue of `push rbp; mov rbp, rsp`, pushes and
/// `sub rsp, N`.
fn frame_size(code: &[u8]) -> Option<u64> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let mut code = code.strip_prefix(&ENDBR64).unwrap_or(code).strip_prefix(&[0x55, 0x48, 0x89, 0xe5])?;
    let mut size = 0;
    loop {
        let (grows, rest) = match code {
            [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => (8, rest),
            [0x48, 0x83, 0xec, amount, rest @ ..] => (u64::from(*amount), rest),
            [0x48, 0x81, 0xec, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]).into(), rest),
            // `mov qword [rsp], 0` probes each page of a large frame.
            [0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0, rest @ ..] => (0, rest),
            _ => return Some(size),
        };
        size += grows;
        code = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::frame_size;

    #[test]
    fn prologues_give_the_frame_size() {
        assert_eq!(
            frame_size(&[0x55, 0x48, 0x89, 0xe5, 0x41, 0x57, 0x53, 0x48, 0x83, 0xec, 0x18, 0x90]),
            Some(40)
        );
        assert_eq!(
            frame_size(&[0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5, 0x48, 0x81, 0xec, 0, 1, 0, 0]),
            Some(256)
        );
        assert_eq!(frame_size(&[0x53, 0x48, 0x83, 0xec, 0x18]), None);
    }
}
