//! The few x86-64 instructions that tell about frames: calls, stubs and prologues.

use crate::target::{CodeMap, Image};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// Where instructions are read from.
pub(super) trait Code {
    fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]>;
}

/// For a step, which may be taken in a signal handler.
impl Code for CodeMap {
    fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        CodeMap::bytes_at(self, address)
    }
}

impl Code for dyn Image {
    fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.array(address)
    }
}

/// Where a call instruction leads.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    Function(u64),
    /// A stub that jumps on into another module, with where it jumps to.
    Stub(u64),
    /// The address was in a register.
    Unknown,
}

impl Callee {
    /// `None` unless a call stands before `return_address`.
    pub(super) fn before(
        modules: &CodeMap,
        code: &(impl Code + ?Sized),
        return_address: u64,
    ) -> Option<Self> {
        let module = &modules.find(return_address)?.code;
        let bytes: [u8; 7] = code.bytes_at(return_address.checked_sub(7)?)?;
        let [.., a, b, c, d] = bytes;
        let relative = return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        let pointer = |at: u64| code.bytes_at(at).map(u64::from_ne_bytes);
        match bytes {
            [_, _, 0xe8, ..] if module.contains(&relative) => {
                Some(match jump_through_pointer(&code.bytes_at::<11>(relative)?) {
                    Some(offset) => {
                        pointer(relative.wrapping_add_signed(offset)).map_or(Self::Unknown, Self::Stub)
                    }
                    None => Self::Function(relative),
                })
            }
            [_, 0xff, 0x15, ..] => Some(pointer(relative).map_or(Self::Unknown, Self::Function)),
            _ => bytes
                .windows(2)
                .any(|pair| pair[0] == 0xff && pair[1] & 0x38 == 0x10)
                .then_some(Self::Unknown),
        }
    }
}

/// If `code` begins with `jmp [rip + N]`, how far from its start the pointer lies.
pub(super) fn jump_through_pointer(code: &[u8]) -> Option<i64> {
    let rest = code.strip_prefix(&ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
    Some((code.len() - rest.len() + 4) as i64 + i64::from(i32::from_le_bytes(*rest.first_chunk()?)))
}

/// What the pushes and `sub rsp, N` at the start of a function have done.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Prologue {
    /// How far the stack pointer lies below the return address.
    pub(super) size: u64,
    /// How far below the return address the caller's `rbp` is saved.
    pub(super) saved_fp: Option<u64>,
    /// `rbp` points to the caller's `rbp`, which lies right below the return address.
    pub(super) sets_fp: bool,
}

impl Prologue {
    /// Reads up to the first other instruction, or to the end of `code`.
    pub(super) fn of(code: &[u8]) -> Self {
        let (mut prologue, mut code) = (Self::default(), code.strip_prefix(&ENDBR64).unwrap_or(code));
        loop {
            let (grows, rest) = match code {
                [0x55, rest @ ..] => {
                    prologue.saved_fp.get_or_insert(prologue.size + 8);
                    (8, rest)
                }
                [0x48, 0x89, 0xe5, rest @ ..] if (prologue.size, prologue.saved_fp) == (8, Some(8)) => {
                    prologue.sets_fp = true;
                    (0, rest)
                }
                [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => (8, rest),
                [0x48, 0x83, 0xec, amount, rest @ ..] => (u64::from(*amount), rest),
                [0x48, 0x81, 0xec, a, b, c, d, rest @ ..] => {
                    (u32::from_le_bytes([*a, *b, *c, *d]).into(), rest)
                }
                // `mov qword [rsp], 0` probes each page of a large frame.
                [0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0, rest @ ..] => (0, rest),
                _ => return prologue,
            };
            prologue.size += grows;
            code = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Prologue;

    #[test]
    fn prologues_give_the_frame_size() {
        let with_fp = |size| Prologue { size, saved_fp: Some(8), sets_fp: true };
        let pushes = [0x55, 0x48, 0x89, 0xe5, 0x41, 0x57, 0x53, 0x48, 0x83, 0xec, 0x18, 0x90];
        assert_eq!(Prologue::of(&pushes), with_fp(48));
        let large = [0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5, 0x48, 0x81, 0xec, 0, 1, 0, 0];
        assert_eq!(Prologue::of(&large), with_fp(264));
        let without_fp = Prologue { size: 40, saved_fp: Some(16), sets_fp: false };
        assert_eq!(Prologue::of(&[0x53, 0x55, 0x48, 0x83, 0xec, 0x18]), without_fp);
    }
}
