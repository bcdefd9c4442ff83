//! What the machine code of a thread's functions says of the locks that it takes.
//!
//! A holder need not have the lock's address on its stack: it may be in a register, or, for a
//! `static`, built into the instructions. But the function that took the lock is still on the stack.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::model::snapshot::Thread;
use crate::model::{Frame, NEAR_BYTES, SoughtInCode};
use crate::target::{CodeMap, Image};

const MOST_CODE_BYTES: u64 = 128 << 10;
const MOST_FRAMES: usize = 2000;
/// How far from its code a module's data is looked for.
const REACH: u64 = 1 << 30;

/// How an instruction uses an address.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Use {
    Names,
    /// Functions and statics of other crates are reached through a table of addresses.
    Loads,
    Calls,
}

/// Fills in `in_code`, `takes_alike` and `takes_twice` of each thread's evidence.
pub(crate) fn find_locks_in_code(target: &dyn Image, threads: &mut [Thread], sought: &SoughtInCode) {
    let (code, mut by_frame) = (target.code(), HashMap::new());
    let entry = |(frame, lock): &(Frame, u64)| Some((function_around(&code, *frame)?.1.start, *lock));
    let slow_paths = BTreeSet::from_iter(sought.slow_paths.iter().filter_map(entry));
    for evidence in threads.iter_mut().map(|thread| &mut thread.evidence) {
        for &frame in evidence.frames.iter() {
            let has_room = by_frame.len() < MOST_FRAMES;
            let read =
                || has_room.then(|| read_function(target, &code, frame, sought, &slow_paths)).flatten();
            if let Some([named, taken]) = by_frame.entry(frame).or_insert_with(read) {
                evidence.in_code.extend(&*named);
                for &lock in &*taken {
                    if !evidence.takes_alike.insert(lock) {
                        evidence.takes_twice.insert(lock);
                    }
                }
            }
        }
    }
}

/// Where the frame is in memory, and where its function is.
fn function_around(code: &CodeMap, frame: Frame) -> Option<(u64, Range<u64>)> {
    let address = frame.address().wrapping_add(code.numbered(frame.module())?.bias);
    Some((address, code.function_around(address)?))
}

/// The addresses near locks that the function names before `frame`, and the locks whose slow path it
/// calls anywhere, once for each call, since compilers move such calls to the end.
fn read_function(
    target: &dyn Image,
    code: &CodeMap,
    frame: Frame,
    sought: &SoughtInCode,
    slow_paths: &BTreeSet<(u64, u64)>,
) -> Option<[Vec<u64>; 2]> {
    let end_of_code = code.numbered(frame.module())?.code.end;
    let (data, is_own) = (end_of_code..end_of_code.saturating_add(REACH), sought.own_frames.contains(&frame));
    (is_own || sought.locks.range(data.clone()).next().is_some()).then_some(())?;
    let (here, function) = function_around(code, frame)?;
    let mut bytes = vec![0; function.end.checked_sub(function.start)?.min(MOST_CODE_BYTES) as usize];
    let length = target.read(function.start, &mut bytes).ok()?;
    let references = if cfg!(target_arch = "x86_64") { in_x86_64 } else { in_aarch64 };
    let is_near =
        |address: u64| sought.locks.range(address..=address.saturating_add(NEAR_BYTES)).next().is_some();
    let (mut named, mut taken, mut loaded) = (Vec::new(), Vec::new(), HashMap::new());
    for (at, mut address, how) in references(function.start, &bytes[..length]) {
        if how == Use::Loads && data.contains(&address) && !is_near(address) {
            let load = || target.array(address).map_or(0, u64::from_ne_bytes);
            address = *loaded.entry(address).or_insert_with(load);
        }
        named.extend((at < here && how != Use::Calls && is_near(address)).then_some(address));
        taken.extend(
            slow_paths.range((address, 0)..=(address, u64::MAX)).filter(|_| is_own).map(|(_, lock)| *lock),
        );
    }
    Some([named, taken])
}

/// The addresses that the code at `start` seems to use, each after that of its instruction. The
/// instructions differ in length, so every byte is tried.
fn in_x86_64(start: u64, code: &[u8]) -> Vec<(u64, u64, Use)> {
    let reference = |at: usize| {
        let (length, how) = match code[at..] {
            [0xe8, ..] => (5, Use::Calls),
            // The second byte says "relative to the next instruction".
            [0x8b | 0xff, operands, ..] if operands & 0xc7 == 0x05 => (6, Use::Loads),
            [_, operands, ..] if operands & 0xc7 == 0x05 => (6, Use::Names),
            _ => return None,
        };
        let distance = i32::from_le_bytes(*code.get(at..at + length)?.last_chunk()?);
        let here = start + at as u64;
        Some((here, (here + length as u64).wrapping_add_signed(distance.into()), how))
    };
    (0..code.len()).filter_map(reference).collect()
}

fn in_aarch64(start: u64, code: &[u8]) -> Vec<(u64, u64, Use)> {
    let (mut pages, mut found) = ([None::<u64>; 32], Vec::new());
    for (at, bytes) in code.as_chunks().0.iter().enumerate() {
        let (word, here) = (u32::from_le_bytes(*bytes), start + 4 * at as u64);
        let distance = i64::from((((word >> 5 << 2 | word >> 29 & 3) << 11) as i32) >> 11);
        let (page, offset) = (pages[word as usize >> 5 & 31], u64::from(word >> 10 & 0xfff));
        // `adrp`, `adr` and `bl`; then `add` and `ldr` from the page that an `adrp` has left in a register.
        if word & 0x9f00_0000 == 0x9000_0000 {
            pages[word as usize & 31] = Some((here & !0xfff).wrapping_add_signed(distance << 12));
        } else if word & 0x9f00_0000 == 0x1000_0000 {
            found.push((here, here.wrapping_add_signed(distance), Use::Names));
        } else if word & 0xfc00_0000 == 0x9400_0000 {
            found.push((here, here.wrapping_add_signed(i64::from((word << 6) as i32 >> 4)), Use::Calls));
        } else if word & 0xffc0_0000 == 0x9100_0000 {
            found.extend(page.map(|page| (here, page.wrapping_add(offset), Use::Names)));
        } else if word & 0xffc0_0000 == 0xf940_0000 {
            found.extend(page.map(|page| (here, page.wrapping_add(8 * offset), Use::Loads)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_found_in_both_instruction_sets() {
        let found = |uses: Vec<(u64, u64, Use)>| {
            Vec::from_iter(uses.into_iter().map(|(_, address, how)| (address, how)))
        };
        // lock cmpxchg [rip + 0x100], ecx; mov rax, [rip + 0x200]; call +0x300
        let code = [0xf0, 0x0f, 0xb1, 0x0d, 0, 1, 0, 0, 0x48, 0x8b, 0x05, 0, 2, 0, 0, 0xe8, 0, 3, 0, 0];
        assert_eq!(
            found(in_x86_64(0x1000, &code)),
            [(0x1108, Use::Names), (0x120f, Use::Loads), (0x1314, Use::Calls)]
        );
        // adrp x19, 0x12000; add x19, x19, #0x38; adrp x0, 0x2000; ldr x0, [x0, #0x10]; bl 0x1000
        let code =
            [0xb000_0093_u32, 0x9100_e273, 0xb000_0000, 0xf940_0800, 0x97ff_fff8].map(u32::to_le_bytes);
        assert_eq!(
            found(in_aarch64(0x1010, &code.concat())),
            [(0x12038, Use::Names), (0x2010, Use::Loads), (0x1000, Use::Calls)]
        );
    }
}
