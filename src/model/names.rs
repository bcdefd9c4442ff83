//! The functions that frames lie in.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Frame, FrameTable, Module, Origin, Symbol};

/// What is known of some frames.
#[derive(Clone, Default)]
pub(crate) struct Names {
    pub(crate) table: FrameTable,
    /// The innermost inlined function first.
    pub(crate) known: HashMap<Frame, Arc<[Symbol]>>,
    /// For code without a symbol: where its function starts, so that its samples add up.
    pub(crate) starts: HashMap<Frame, u64>,
    /// What a reader should know about missing names.
    pub(crate) notes: BTreeSet<super::Note>,
}

impl Names {
    /// Names for which no file was read: modules and offsets.
    pub(crate) fn without_symbols(table: &FrameTable) -> Self {
        let notes = table.left_out.iter().cloned().map(Into::into).collect();
        Self { table: table.clone(), notes, ..Self::default() }
    }

    /// The functions at `frame`, the innermost inlined one first. Never empty: code without a
    /// symbol is called `module+0xaddress`.
    pub(crate) fn symbols(&self, frame: Frame) -> Vec<Symbol> {
        if let Some(symbols) = self.known.get(&frame) {
            return symbols.to_vec();
        }
        vec![match self.table.origin(frame) {
            Origin::Named(symbol) => symbol,
            Origin::Code { module, .. } if module.is_vdso() => Symbol::bare("[vdso]"),
            Origin::Code { module, address } => Symbol::bare(format!(
                "{}+{:#x}",
                module.file_name(),
                self.starts.get(&frame).unwrap_or(&address)
            )),
        }]
    }

    /// The symbols that were found for `frame`, if any.
    pub(crate) fn found(&self, frame: Frame) -> &[Symbol] {
        self.known.get(&frame).map_or(&[], |symbols| symbols)
    }

    /// The module that `frame` lies in, if any.
    pub(crate) fn module(&self, frame: Frame) -> Option<&Module> {
        match self.table.origin(frame) {
            Origin::Code { module, .. } => Some(module),
            Origin::Named(_) => None,
        }
    }
}
