//! Which threads are in a function that names a lock.
//!
//! The address of a `static` is built into the instructions that use it, so a thread that holds
//! such a lock need not have the address on its stack.

use std::collections::{BTreeSet, HashMap};

use crate::model::snapshot::Thread;
use crate::model::{Frame, NEAR_BYTES};
use crate::target::{CodeMap, Target};

const MOST_CODE_BYTES: u64 = 64 << 10;
const MOST_FRAMES: usize = 2000;
/// How far from its code a module's data is looked for.
const REACH: u64 = 1 << 30;

/// Notes the addresses at or just before `locks` that each thread's functions name, up to where
/// the thread is in them.
pub(crate) fn find_locks_in_code(target: &dyn Target, threads: &mut [Thread], locks: &BTreeSet<u64>) {
    let (code, mut by_frame) = (target.code(), HashMap::new());
    for clues in threads.iter_mut().map(|thread| &mut thread.clues) {
        for &frame in clues.frames.iter() {
            let has_room = by_frame.len() < MOST_FRAMES;
            let named = || has_room.then(|| named_before(target, &code, frame, locks)).flatten();
            clues.in_code.extend(by_frame.entry(frame).or_insert_with(named).iter().flatten());
        }
    }
}

fn named_before(
    target: &dyn Target,
    code: &CodeMap,
    frame: Frame,
    locks: &BTreeSet<u64>,
) -> Option<Vec<u64>> {
    let module = code.numbered(frame.module())?;
    let data = module.code.end..module.code.end.saturating_add(REACH);
    locks.range(data.clone()).next()?;
    let end = frame.address().wrapping_add(module.bias);
    let start = code.function_start(end)?.max(end.saturating_sub(MOST_CODE_BYTES) & !3);
    let mut bytes = vec![0; end.checked_sub(start)? as usize];
    let length = target.read(start, &mut bytes).ok()?;
    let references = if cfg!(target_arch = "x86_64") { in_x86_64 } else { in_aarch64 };
    let is_near = |address: &u64| locks.range(*address..=address.saturating_add(NEAR_BYTES)).next().is_some();
    let named = references(start, &bytes[..length]).into_iter().filter(|(address, _)| data.contains(address));
    // A static of another crate is reached through a table of addresses.
    let followed = named.filter_map(|(address, is_loaded)| match is_loaded && !is_near(&address) {
        true => target.array(address).map(u64::from_ne_bytes),
        false => Some(address),
    });
    Some(followed.filter(is_near).collect())
}

/// The addresses that the code at `start` seems to name, each with whether it loads a word from there.
fn in_x86_64(start: u64, code: &[u8]) -> Vec<(u64, bool)> {
    // An opcode, the byte that says "relative to the next instruction", and the distance.
    let reference = |(at, bytes): (usize, &[u8])| {
        let &[opcode, operands, ref distance @ ..] = bytes else { return None };
        let distance = i32::from_le_bytes(*distance.first_chunk()?);
        let address = (start + at as u64 + 6).wrapping_add_signed(distance.into());
        (operands & 0xc7 == 0x05).then_some((address, opcode == 0x8b))
    };
    code.windows(6).enumerate().filter_map(reference).collect()
}

fn in_aarch64(start: u64, code: &[u8]) -> Vec<(u64, bool)> {
    let (mut pages, mut found) = ([None; 32], Vec::new());
    for (at, bytes) in code.as_chunks().0.iter().enumerate() {
        let (word, here) = (u32::from_le_bytes(*bytes), start + 4 * at as u64);
        let distance = i64::from((((word >> 5 << 2 | word >> 29 & 3) << 11) as i32) >> 11);
        let (page, offset) = (pages[word as usize >> 5 & 31], u64::from(word >> 10 & 0xfff));
        match (word & 0x9f00_0000, word & 0xffc0_0000) {
            // `adrp` and `adr`, then `add` and `ldr` from the page that an `adrp` has left in a register.
            (0x9000_0000, _) => {
                pages[word as usize & 31] = Some((here & !0xfff).wrapping_add_signed(distance << 12));
            }
            (0x1000_0000, _) => found.push((here.wrapping_add_signed(distance), false)),
            (_, 0x9100_0000) => found.extend(page.map(|page: u64| (page.wrapping_add(offset), false))),
            (_, 0xf940_0000) => found.extend(page.map(|page: u64| (page.wrapping_add(8 * offset), true))),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_found_in_both_instruction_sets() {
        // lock cmpxchg [rip + 0x100], ecx; mov rax, [rip + 0x200]
        let code = [0xf0, 0x0f, 0xb1, 0x0d, 0, 1, 0, 0, 0x48, 0x8b, 0x05, 0, 2, 0, 0];
        assert_eq!(in_x86_64(0x1000, &code), [(0x1108, false), (0x120f, true)]);
        // adrp x19, 0x12000; add x19, x19, #0x38; adrp x0, 0x2000; ldr x0, [x0, #0x10]
        let code = [0xb000_0093_u32, 0x9100_e273, 0xb000_0000, 0xf940_0800].map(u32::to_le_bytes).concat();
        assert_eq!(in_aarch64(0x1010, &code), [(0x12038, false), (0x2010, true)]);
    }
}
