//! Walks by hand-made tables and stacks, so that aarch64's rules are tested on any machine.

use std::collections::HashMap;
use std::sync::Arc;

use super::cursor::FullFrame;
use super::{Cache, Cursor, End, Modules, Stepper};
use crate::sys::native::all_registers::{AllRegisters, Cpu};
use crate::target::CodeMap;

const SP: u64 = 0x7000_0000;
const SIGNATURE: u64 = 0x3f << 48;
/// Each function has 0x100 bytes.
const SIGNING: u64 = 0x1000;
const LEAF: u64 = 0x1100;
const BY_X19: u64 = 0x1200;
const ROOT: u64 = 0x1300;
/// An address in the module, but in no function.
const TRAMPOLINE: u64 = 0x1800;

/// `.eh_frame` as GCC writes it for aarch64.
fn modules() -> Arc<Modules> {
    // After `paciasp`: negate_ra_state. After `stp x29, x30, [sp, -32]!`: the frame has 32 bytes.
    let signing = [0x41, 0x2d, 0x41, 0x0e, 32, 0x9d, 4, 0x9e, 3];
    // The frame's address is x19 + 16, and the link register lies just below it.
    let by_x19 = [0x0c, 19, 16, 0x9e, 1];
    // `undefined x30`.
    let root = [0x07, 30];
    // Version 1, no augmentation, code in units of 4, data in units of -8, x30, and `def_cfa sp, 0`.
    let common = [0, 0, 0, 0, 1, 0, 4, 0x78, 30, 0x0c, 31, 0];
    let mut frames = [&(common.len() as u32).to_ne_bytes()[..], &common].concat();
    let mut index = Vec::new();
    for (start, rules) in [(SIGNING, &signing[..]), (LEAF, &[]), (BY_X19, &by_x19), (ROOT, &root)] {
        index.push([start, frames.len() as u64]);
        let distance = frames.len() as u32 + 4;
        frames.extend([20 + rules.len() as u32, distance].into_iter().flat_map(u32::to_ne_bytes));
        frames.extend([start, 0x100].into_iter().flat_map(u64::to_ne_bytes).chain(rules.iter().copied()));
    }
    Modules::new(Arc::new(CodeMap::of_one_table(0x1000..0x2000, frames, index)))
}

fn walk(pc: u64, registers: &[(usize, u64)], stack: &[(u64, u64)]) -> (Vec<u64>, End) {
    let (modules, mut cache, stack) = (modules(), Cache::small(), HashMap::<_, _>::from_iter(stack.to_vec()));
    let registers = AllRegisters::new(pc, [(31, SP)].iter().chain(registers).copied());
    let mut once = || {
        let mut cursor = Cursor::at(Cpu::Aarch64, FullFrame { registers, is_at_call: false });
        let (mut stepper, mut addresses) = (Stepper::for_cpu(Cpu::Aarch64, &modules, &mut cache), Vec::new());
        loop {
            let step =
                stepper.step(&mut cursor, &mut |at| Some(*stack.get(&at.checked_sub(SP)?).unwrap_or(&1)));
            addresses.push(step.address);
            if let Some(end) = step.end {
                return (addresses, end);
            }
        }
    };
    let [cold, cached] = [once(), once()];
    assert_eq!(cold, cached);
    cold
}

#[test]
fn signed_return_addresses_are_followed() {
    let stack = [(8, SIGNATURE | (SIGNING + 0x40)), (40, SIGNATURE | (ROOT + 8))];
    let whole = vec![LEAF + 4, SIGNING + 0x1f, SIGNING + 0x3f, ROOT + 7];
    assert_eq!(walk(LEAF + 4, &[(30, SIGNING + 0x20)], &stack), (whole, End::Root));
    // Signed, and not yet saved.
    let in_prologue = walk(SIGNING + 4, &[(30, SIGNATURE | (ROOT + 8))], &[]);
    assert_eq!(in_prologue, (vec![SIGNING + 4, ROOT + 7], End::Root));
}

#[test]
fn a_frame_that_needs_another_register_gets_it_or_is_cut() {
    let stack = [(8, BY_X19 + 0x10), (0x108, ROOT + 8)];
    let whole = vec![SIGNING + 8, BY_X19 + 0xf, ROOT + 7];
    assert_eq!(walk(SIGNING + 8, &[(19, SP + 0x100)], &stack), (whole, End::Root));
    assert_eq!(walk(SIGNING + 8, &[], &stack), (vec![SIGNING + 8, BY_X19 + 0xf], End::Stuck));
}

#[test]
fn a_signal_frame_without_a_table_leads_to_the_interrupted_leaf_and_its_caller() {
    // The offsets from the frame's start of `uc_link`, x30, sp, pc and the first record.
    let (link, x30, sp, pc, record) = (128 + 8, 312 + 8 * 30, 312 + 8 * 31, 312 + 8 * 32, 592);
    let frame = [(link, 0), (x30, ROOT + 8), (sp, SP + 0x2000), (pc, LEAF), (record, 0x210_4650_8001)];
    let whole = vec![LEAF + 8, TRAMPOLINE, LEAF, ROOT + 7];
    assert_eq!(walk(LEAF + 8, &[(30, TRAMPOLINE)], &frame), (whole, End::Root));
    assert_eq!(walk(LEAF + 8, &[(30, TRAMPOLINE)], &frame[..4]).1, End::Unknown);
}

#[test]
fn a_zero_is_the_root_only_below_a_call() {
    assert_eq!(walk(SIGNING + 8, &[], &[(8, 0)]).1, End::Stuck);
    assert_eq!(walk(LEAF, &[(30, SIGNING + 0x20)], &[(8, 0)]).1, End::Root);
}
