//! Keeping another process's unwind tables from hanging the command.
//!
//! A rule may be a small program, which the unwinder runs with no limit. Compilers write none that
//! jumps, and one without a jump ends, so a stack is cut at a function that has one, or whose entry is damaged.

use std::collections::BTreeMap;

use gimli::{CallFrameInstruction, Operation};

use crate::target::{CodeMap, UnwindTables};

const MOST_ADDRESSES: usize = 100_000;

/// The verdicts so far, by module and address in its file.
#[derive(Default)]
pub(super) struct Checked(BTreeMap<(u16, u64), bool>);

impl Checked {
    /// Allocates, so it is only for other processes, which are never walked in a handler.
    #[inline(never)]
    pub(super) fn is_refused(&mut self, code: &CodeMap, address: u64) -> bool {
        let Some(loaded) = code.find(address) else { return false };
        if self.0.len() >= MOST_ADDRESSES {
            self.0.clear();
        }
        let in_file = address.wrapping_sub(loaded.bias);
        let check = || loaded.tables.as_ref().is_some_and(|tables| is_unfit(tables, in_file));
        *self.0.entry((loaded.number, in_file)).or_insert_with(check)
    }
}

fn is_unfit(tables: &UnwindTables, address: u64) -> bool {
    let (entry, frames, bases) = match tables.entry_for(address) {
        Ok(found) => found,
        Err(error) => return !matches!(error, gimli::Error::NoUnwindInfoForAddress),
    };
    let all = [entry.cie().instructions(&frames, &bases), entry.instructions(&frames, &bases)];
    let rules = all.into_iter().flat_map(|mut rules| std::iter::from_fn(move || rules.next().ok()?));
    let programs = rules.filter_map(|rule| match rule {
        CallFrameInstruction::DefCfaExpression { expression }
        | CallFrameInstruction::Expression { expression, .. }
        | CallFrameInstruction::ValExpression { expression, .. } => expression.get(&frames).ok(),
        _ => None,
    });
    let mut steps = programs.flat_map(|program| {
        let mut steps = program.operations(entry.cie().encoding());
        std::iter::from_fn(move || steps.next().ok()?)
    });
    steps.any(|step| matches!(step, Operation::Skip { .. } | Operation::Bra { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::native::loader::Bytes;

    #[test]
    fn an_index_that_points_before_its_table_is_refused() {
        // The table's address, the count of rows, and a function with the address of its entry.
        let words = [0x1000_u64, 1, 0x10, 0x8].into_iter().flat_map(u64::to_ne_bytes);
        let index = (0, Bytes::Copied([1, 4, 4, 4].into_iter().chain(words).collect()));
        assert!(is_unfit(&UnwindTables { index, frames: (0x1000, Bytes::Copied([0; 64].into())) }, 0x20));
    }
}
