//! The unwind rule of code that has no table, from following its instructions to a `ret`. Safe in a signal handler.
//!
//! musl is built without tables. Compiled code has the same depth of stack at an instruction however it gets there, so any
//! one way out of the function tells where the return address lies. Nothing is run, and the stack is not read.
//!
//! A call may never return, and the bytes after it are then another function's. A way through these bytes would find a
//! `ret` with as much on the stack as the call had, which no compiled function does, so such a way does not count.

use super::decode_x86_64::{self, Instruction, Operand};
use super::instructions_x86_64::Callee;
use super::rules::{Offsets, Rule};
use crate::target::CodeMap;

/// At most this many instructions are followed in all. The next limit is on the branches that are kept to be tried
/// later.
const MAX_STEPS: usize = 4000;
const MAX_WAYS: usize = 64;
/// One bit for each byte of code marks where the search has been, for this many bytes. In a longer function, two bytes
/// share a bit.
const REMEMBERED_BYTES: usize = 16 << 10;
const WINDOW_BYTES: usize = 256;

const RSP: u8 = 4;
const RBP: u8 = 5;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// An address on the stack, by the frame's stack pointer or frame pointer.
#[derive(Clone, Copy, PartialEq)]
struct Slot {
    is_from_fp: bool,
    offset: i32,
}

impl Slot {
    fn plus(self, bytes: impl TryInto<i32>) -> Option<Self> {
        Some(Self { offset: self.offset.checked_add(bytes.try_into().ok()?)?, ..self })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Rbp {
    /// `rbp` is the address of this slot.
    Is(Slot),
    /// `rbp` has the value that this slot holds just now.
    From(Slot),
    Unknown,
}

const UNCHANGED: Rbp = Rbp::Is(Slot { is_from_fp: true, offset: 0 });

/// How far one way through the code has come.
#[derive(Clone, Copy)]
struct Way {
    pc: u64,
    rsp: Option<Slot>,
    rbp: Rbp,
    /// Where this way has pushed `rbp`, and what that was.
    pushed_rbp: Option<(Slot, Rbp)>,
    /// The highest stack pointer at any call on the way.
    highest_call: Option<Slot>,
}

enum Next {
    Straight,
    Jump(u64),
    Either(u64),
    Returns,
}

/// `address` is as a cursor has it. After a system call it counts as being at a call.
#[inline(never)]
pub(super) fn rule(code: &CodeMap, address: u64, is_at_call: bool) -> Option<Rule> {
    let pc = address.wrapping_add(is_at_call.into());
    let has_called = is_at_call && code.bytes_at(pc.wrapping_sub(2)) != Some(SYSCALL);
    let way = Way::starting_at(pc, has_called);
    search(code, way)
        .map(Rule::Plain)
        .or_else(|| (has_called && starts_a_thread(code, pc)).then_some(Rule::Root))
}

/// Whether code that never returns has called a function by its address, and passes the result on: `exit(main())`.
/// That is how musl begins the program and each thread.
fn starts_a_thread(code: &CodeMap, return_address: u64) -> bool {
    // `mov edi, eax`, `mov rdi, rax` or `movsxd rdi, eax`, and a call.
    let (length, distance) = match code.bytes_at::<8>(return_address) {
        Some([0x89, 0xc7, 0xe8, distance @ .., _]) => (7, distance),
        Some([0x48, 0x89, 0xc7, 0xe8, distance @ ..] | [0x48, 0x63, 0xf8, 0xe8, distance @ ..]) => {
            (8, distance)
        }
        _ => return false,
    };
    let exit = return_address.wrapping_add(length).wrapping_add_signed(i32::from_le_bytes(distance).into());
    let never_returns =
        || code.function_start(exit).is_none() && search(code, Way::starting_at(exit, false)).is_none();
    matches!(Callee::before(code, code, return_address), Some(Callee::Unknown)) && never_returns()
}

fn search(code: &CodeMap, first: Way) -> Option<Offsets> {
    let module = &code.find(first.pc.wrapping_sub(1))?.code;
    let mut window = Window { start: 0, length: 0, bytes: [0; WINDOW_BYTES] };
    let (mut later, mut waiting, mut way) = ([first; MAX_WAYS], 0, Some(first));
    let mut visited = [0_u64; REMEMBERED_BYTES / 64];
    let mut is_new = |pc: u64| {
        let (word, bit) = (visited.get_mut(pc as usize % REMEMBERED_BYTES / 64), 1 << (pc % 64));
        word.is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0)
    };
    for _ in 0..MAX_STEPS {
        let mut now = way.take().or_else(|| {
            waiting = usize::checked_sub(waiting, 1)?;
            later.get(waiting).copied()
        })?;
        let instruction =
            (module.contains(&now.pc) && is_new(now.pc)).then(|| window.instruction(code, now.pc)).flatten();
        match instruction.and_then(|instruction| now.take(instruction)) {
            Some(Next::Straight) => way = Some(now),
            // A jump to the start of a function with a table leaves as a `ret` does.
            Some(Next::Jump(target)) if code.function_start(target) != Some(target) => {
                way = Some(Way { pc: target, ..now });
            }
            Some(Next::Either(target)) => {
                if let Some(place) = later.get_mut(waiting) {
                    (*place, waiting) = (Way { pc: target, ..now }, waiting + 1);
                }
                way = Some(now);
            }
            Some(Next::Returns | Next::Jump(_)) => match now.offsets() {
                None => {}
                found => return found,
            },
            None => {}
        }
    }
    None
}

impl Way {
    fn starting_at(pc: u64, has_called: bool) -> Self {
        let start = Slot { is_from_fp: false, offset: 0 };
        Self {
            pc,
            rsp: Some(start),
            rbp: UNCHANGED,
            pushed_rbp: None,
            highest_call: has_called.then_some(start),
        }
    }

    /// `None` where the way ends, or cannot be followed.
    fn take(&mut self, instruction: Instruction) -> Option<Next> {
        let Instruction { length, opcode, register, operand, immediate, is_wide } = instruction;
        self.pc = self.pc.wrapping_add(length.into());
        let (target, operation) = (self.pc.wrapping_add_signed(immediate), register & 7);
        match (opcode, operand) {
            (0xc3, _) => return Some(Next::Returns),
            (0xff, Operand::Relative) if operation == 4 => return Some(Next::Returns),
            (0xe9 | 0xeb, _) => return Some(Next::Jump(target)),
            (0x70..=0x7f | 0xe0..=0xe3 | 0x0f80..=0x0f8f, _) => return Some(Next::Either(target)),
            // Traps, far jumps, and jumps to an address in a register.
            (0xc2 | 0xc8 | 0xca..=0xcf | 0xf4 | 0x0f0b | 0x0fb9 | 0x0fff, _) => return None,
            (0xff, _) if matches!(operation, 3..=5) => return None,
            (0xe8, _) => self.call(),
            (0xff, _) if operation == 2 => self.call(),
            (0x50..=0x57, _) => self.push(register == RBP),
            (0x68 | 0x6a | 0x9c, _) => self.push(false),
            (0xff, _) if operation == 6 => self.push(false),
            (0x58..=0x5f, _) if register != RSP => self.pop(register == RBP),
            (0x8f | 0x9d, _) => self.pop(false),
            // `leave`.
            (0xc9, _) => {
                self.rsp = self.address_in(RBP);
                self.pop(true);
            }
            (0x81 | 0x83, Operand::Register(RSP)) if is_wide && matches!(operation, 0 | 5) => {
                self.rsp =
                    self.rsp.and_then(|rsp| rsp.plus(if operation == 0 { immediate } else { -immediate }));
            }
            (0x89, Operand::Register(to)) if is_wide => self.set(to, self.address_in(register)),
            (0x8b, Operand::Register(from)) if is_wide => self.set(register, self.address_in(from)),
            (0x8d, Operand::Memory(base, distance)) if is_wide => {
                self.set(register, self.address_in(base).and_then(|slot| slot.plus(distance)));
            }
            (0x8b, Operand::Memory(base, distance)) if is_wide && register == RBP => {
                self.load_rbp(self.address_in(base).and_then(|slot| slot.plus(distance)));
            }
            (0x89, Operand::Memory(RSP, distance)) if register == RBP && self.rbp == UNCHANGED => {
                self.pushed_rbp = self.rsp.and_then(|rsp| rsp.plus(distance)).map(|slot| (slot, self.rbp));
            }
            // Any other sum, copy or exchange that ends in one of the two.
            (0x81 | 0x83, Operand::Register(to)) if operation != 7 => self.set(to, None),
            (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x89 | 0xc7, Operand::Register(to)) => self.set(to, None),
            (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x58..=0x5f | 0x8b | 0x8d | 0x91..=0x97, _) => {
                self.set(register, None)
            }
            (0x87, _) if register == RSP || operand == Operand::Register(RSP) => self.rsp = None,
            _ => {}
        }
        Some(Next::Straight)
    }

    fn address_in(&self, register: u8) -> Option<Slot> {
        match (register, self.rbp) {
            (RSP, _) => self.rsp,
            (RBP, Rbp::Is(slot)) => Some(slot),
            _ => None,
        }
    }

    fn set(&mut self, register: u8, address: Option<Slot>) {
        match register {
            RSP => self.rsp = address,
            RBP => self.rbp = address.map_or(Rbp::Unknown, Rbp::Is),
            _ => {}
        }
    }

    fn call(&mut self) {
        let is_higher = |rsp: &Slot| {
            self.highest_call.is_none_or(|it| it.is_from_fp == rsp.is_from_fp && it.offset < rsp.offset)
        };
        self.highest_call = self.rsp.filter(is_higher).or(self.highest_call);
    }

    fn push(&mut self, is_rbp: bool) {
        self.rsp = self.rsp.and_then(|rsp| rsp.plus(-8));
        if is_rbp && self.pushed_rbp.is_none() {
            self.pushed_rbp = self.rsp.map(|slot| (slot, self.rbp));
        }
    }

    fn pop(&mut self, is_rbp: bool) {
        if is_rbp {
            self.load_rbp(self.rsp);
        }
        self.rsp = self.rsp.and_then(|rsp| rsp.plus(8));
    }

    fn load_rbp(&mut self, from: Option<Slot>) {
        self.rbp = match (from, self.pushed_rbp) {
            (Some(from), Some((slot, pushed))) if from == slot => pushed,
            _ => from.map_or(Rbp::Unknown, Rbp::From),
        };
    }

    /// The rule, if this way is about to return.
    fn offsets(&self) -> Option<Offsets> {
        let rsp = self.rsp.filter(|rsp| rsp.offset >= 0)?;
        if self
            .highest_call
            .is_some_and(|call| call.is_from_fp == rsp.is_from_fp && call.offset >= rsp.offset)
        {
            return None;
        }
        let caller_sp = rsp.offset.checked_add(8)?;
        let fp = match self.rbp {
            UNCHANGED => Offsets::IN_REGISTER,
            Rbp::From(slot) if slot.is_from_fp == rsp.is_from_fp => {
                slot.offset.checked_sub(caller_sp)?.try_into().ok()?
            }
            _ => return None,
        };
        Some(Offsets { caller_sp, is_from_fp: rsp.is_from_fp, return_address: -8, fp })
    }
}

/// Code is copied by the kernel, since it may be unloaded at any time.
struct Window {
    start: u64,
    length: usize,
    bytes: [u8; WINDOW_BYTES],
}

impl Window {
    fn instruction(&mut self, code: &CodeMap, address: u64) -> Option<Instruction> {
        self.held(address).or_else(|| {
            (self.length, self.start) = (code.read_some(address, &mut self.bytes), address);
            self.held(address)
        })
    }

    fn held(&self, address: u64) -> Option<Instruction> {
        decode_x86_64::decode(
            self.bytes.get(usize::try_from(address.checked_sub(self.start)?).ok()?..self.length)?,
        )
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::rules::Row;
    use super::super::{Cache, Modules};
    use super::*;
    use crate::sys::native::all_registers::Cpu;

    /// glibc has tables, which say what is right. `objdump` says where its instructions begin.
    #[test]
    fn the_c_librarys_instructions_give_the_rules_that_its_tables_have() {
        let target = crate::target::this_process();
        let (modules, table) = (Modules::of(&*target), target.frame_table());
        let libc = table.modules.iter().find(|module| module.file_name().starts_with("libc.so")).unwrap();
        let listing =
            Command::new("objdump").args(["-dw", "-j.text"]).arg(&libc.path).output().unwrap().stdout;
        let (mut cache, mut after_call) = (Cache::small(), false);
        let (mut asked, mut found, mut wrong) = (0, 0, Vec::new());
        for (number, line) in String::from_utf8(listing).unwrap().lines().enumerate() {
            let [address, bytes, text] = Vec::from_iter(line.split('\t'))[..] else { continue };
            let bytes =
                Vec::from_iter(bytes.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()));
            // The listing joins `fwait` to the instruction after it.
            if bytes[0] != 0x9b && !text.contains("(bad)") {
                assert_eq!(
                    decode_x86_64::decode(&bytes).map(|it| usize::from(it.length)),
                    Some(bytes.len()),
                    "{line}"
                );
            }
            let is_at_call = std::mem::replace(&mut after_call, text.starts_with("call"));
            // Padding is never run.
            if !is_at_call && (number % 23 != 0 || text.contains("nop") || text.starts_with("xchg   %ax")) {
                continue;
            }
            let in_file = u64::from_str_radix(address.trim().trim_end_matches(':'), 16).unwrap()
                - u64::from(is_at_call);
            let tables = modules.find(libc.bias + in_file).unwrap().tables.as_ref().unwrap();
            let row = tables
                .entry_for(in_file)
                .ok()
                .and_then(|entry| Row::at(Cpu::THIS, entry, in_file, &mut cache.context));
            let Some(Rule::Plain(right)) = row.map(|row| row.summary()) else { continue };
            asked += 1;
            if let Some(Rule::Plain(ours)) = rule(&modules, libc.bias + in_file, is_at_call) {
                found += 1;
                // A frame with a frame pointer can be described by either register.
                wrong.extend(
                    (ours.is_from_fp == right.is_from_fp && ours.caller_sp != right.caller_sp)
                        .then(|| line.to_owned()),
                );
            }
        }
        assert!(
            asked > 10_000 && found * 10 > asked * 8 && wrong.len() * 100 < asked,
            "{found} of {asked}: {} {wrong:#?}",
            wrong.len()
        );
    }
}
