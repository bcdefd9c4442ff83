//! The length and the parts of an x86-64 instruction. Safe in a signal handler.
//!
//! The crates that decode instructions know every operand of thousands of them, and allocate or are large. This needs
//! only to step over most. The encoding is in volume 2, chapter 2 and appendix A of Intel's manual.

/// No instruction is longer.
pub(super) const MAX_BYTES: usize = 15;

#[derive(Clone, Copy, Default)]
pub(super) struct Instruction {
    pub(super) length: u8,
    /// One after the byte `0f` is `0x0f00` more. Those of other maps, which leave the stack alone, are [`OTHER`].
    pub(super) opcode: u16,
    /// The instruction works on 64 bits.
    pub(super) is_wide: bool,
    /// The register in the middle of the operand byte, or in the opcode. Some opcodes use it to choose an operation.
    pub(super) register: u8,
    pub(super) operand: Operand,
    /// A constant, or how far a jump leads.
    pub(super) immediate: i64,
}

pub(super) const OTHER: u16 = 0xffff;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Operand {
    Register(u8),
    /// The memory at a register plus a distance.
    Memory(u8, i32),
    /// The memory at a distance from the next instruction.
    Relative,
    #[default]
    Other,
}

struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn signed(&mut self, length: usize) -> Option<i64> {
        let bytes = self.0.split_off(..length)?;
        let sign = bytes.last().map_or(0, |highest| i64::from(*highest as i8) >> 8);
        Some(bytes.iter().rev().fold(sign, |number, byte| number << 8 | i64::from(*byte)))
    }

    /// Reads the byte that names the operands, and what belongs to it. `rex` has the registers' highest bits.
    fn operands(&mut self, rex: u8) -> Option<(u8, Operand)> {
        let byte = self.next()?;
        let (mode, register, mut base) = (byte >> 6, byte >> 3 & 7 | (rex & 4) << 1, byte & 7);
        let (is_relative, mut has_index) = (mode == 0 && base == 5, false);
        if mode == 3 {
            return Some((register, Operand::Register(base | (rex & 1) << 3)));
        } else if base == 4 {
            let scaled = self.next()?;
            (base, has_index) = (scaled & 7, scaled >> 3 & 7 != 4 || rex & 2 != 0);
        }
        let has_no_base = mode == 0 && base == 5;
        let distance = self.signed(if mode == 2 || has_no_base { 4 } else { mode.into() })? as i32;
        let operand = match is_relative {
            true => Operand::Relative,
            false if has_index || has_no_base => Operand::Other,
            false => Operand::Memory(base | (rex & 1) << 3, distance),
        };
        Some((register, operand))
    }
}

/// `None` if `code` ends first, or begins with no instruction of 64-bit code.
pub(super) fn decode(code: &[u8]) -> Option<Instruction> {
    let (mut bytes, mut rex, mut word_bytes) = (Bytes(code), 0, 4);
    let first = loop {
        match bytes.next()? {
            0x66 => (word_bytes, rex) = (2, 0),
            0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0x67 | 0xf0 | 0xf2 | 0xf3 => rex = 0,
            prefix @ 0x40..=0x4f => rex = prefix,
            first => break first,
        }
    };
    let is_wide = rex & 8 != 0;
    // The prefixes of the vector instructions name their map of opcodes.
    let (map, is_vector) = match first {
        0x0f => match bytes.0.first()? {
            0x38 => (bytes.next().map(|_| 2)?, false),
            0x3a => (bytes.next().map(|_| 3)?, false),
            _ => (1, false),
        },
        0xc5 => (bytes.next().map(|_| 1)?, true),
        0xc4 => (bytes.signed(2)? & 0x1f, true),
        0x62 => (bytes.signed(3)? & 7, true),
        _ => (0, false),
    };
    let byte = if map == 0 && !is_vector { first } else { bytes.next()? };
    let (has_operands, mut constant_bytes) = match map {
        0 if !is_vector => in_first_map(byte, if is_wide { 4 } else { word_bytes })?,
        1 => in_second_map(byte, is_vector),
        _ => (true, usize::from(map == 3)),
    };
    let in_opcode = (byte & 7 | (rex & 1) << 3, Operand::Other);
    let (register, operand) = if has_operands { bytes.operands(rex)? } else { in_opcode };
    match (map, byte) {
        // In these groups of instructions, only `test` has a constant.
        (0, 0xf6 | 0xf7) if register & 7 > 1 => constant_bytes = 0,
        (0, 0xb8..=0xbf) if is_wide => constant_bytes = 8,
        _ => {}
    }
    let immediate = bytes.signed(constant_bytes)?;
    let opcode = if is_vector || map > 1 { OTHER } else { map as u16 * 0x0f00 + u16::from(byte) };
    let length = Some(code.len() - bytes.0.len()).filter(|length| *length <= MAX_BYTES)? as u8;
    Some(Instruction { length, opcode, is_wide, register, operand, immediate })
}

/// Whether the opcode has a byte of operands, and how long its constant is.
fn in_first_map(opcode: u8, word_bytes: usize) -> Option<(bool, usize)> {
    Some(match opcode {
        0x00..=0x3f => [(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, word_bytes)]
            .get(usize::from(opcode & 7))
            .copied()?,
        0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff => (true, 0),
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 | 0xf6 => (true, 1),
        0x69 | 0x81 | 0xc7 | 0xf7 => (true, word_bytes),
        0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb => (false, 1),
        0x68 | 0xa9 | 0xb8..=0xbf => (false, word_bytes),
        0xe8 | 0xe9 => (false, 4),
        0xa0..=0xa3 => (false, 8),
        0xc2 | 0xca => (false, 2),
        0xc8 => (false, 3),
        0x60 | 0x61 | 0x82 | 0x9a | 0xce | 0xd4..=0xd6 | 0xea => return None,
        _ => (false, 0),
    })
}

fn in_second_map(opcode: u8, is_vector: bool) -> (bool, usize) {
    match opcode {
        0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => (true, 1),
        0x77 => (false, 0),
        _ if is_vector => (true, 0),
        0x80..=0x8f => (false, 4),
        0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => (false, 0),
        _ => (true, 0),
    }
}
