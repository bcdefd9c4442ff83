//! The addresses that a function's machine code uses.

use std::ops::Range;

use crate::target::Image;

const MOST_CODE_BYTES: u64 = 128 << 10;

/// How an instruction uses an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Use {
    Names,
    /// Functions and statics of other crates are reached through a table of addresses.
    Loads,
    Calls,
    Jumps,
}

/// The addresses that the code seems to use. Each entry has the address of the instruction, and then the address that
/// it uses.
pub(super) fn in_code(target: &dyn Image, code: Range<u64>) -> Vec<(u64, u64, Use)> {
    let mut bytes = vec![0; code.end.saturating_sub(code.start).min(MOST_CODE_BYTES) as usize];
    let length = target.read(code.start, &mut bytes).unwrap_or(0);
    (if cfg!(target_arch = "x86_64") { in_x86_64 } else { in_aarch64 })(code.start, &bytes[..length])
}

/// The instructions differ in length, so every byte is tried.
fn in_x86_64(start: u64, code: &[u8]) -> Vec<(u64, u64, Use)> {
    let reference = |at: usize| {
        let (length, how) = match code[at..] {
            [0xe8, ..] => (5, Use::Calls),
            [0xe9, ..] => (5, Use::Jumps),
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
        // `adrp`, `adr`, `b` and `bl`; then `add` and `ldr` from the page that an `adrp` has left in a register.
        if word & 0x9f00_0000 == 0x9000_0000 {
            pages[word as usize & 31] = Some((here & !0xfff).wrapping_add_signed(distance << 12));
        } else if word & 0x9f00_0000 == 0x1000_0000 {
            found.push((here, here.wrapping_add_signed(distance), Use::Names));
        } else if word & 0x7c00_0000 == 0x1400_0000 {
            let how = if word >> 31 == 1 { Use::Calls } else { Use::Jumps };
            found.push((here, here.wrapping_add_signed(i64::from((word << 6) as i32 >> 4)), how));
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
