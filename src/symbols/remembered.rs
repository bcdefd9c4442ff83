//! The names that a resolver keeps from one call to the next.
//!
//! Many addresses share a few functions and files, so each text is kept once, unlike in [`Names`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Frame, Interner, Names, Symbol};

/// What an address and a text take in their tables, which are half empty at worst.
const ADDRESS_BYTES: usize = 64;
const TEXT_BYTES: usize = 112;

#[derive(Default)]
pub(super) struct Remembered {
    addresses: HashMap<Frame, Found>,
    symbols: Vec<ShortSymbol>,
    texts: Interner<Arc<str>>,
    text_bytes: usize,
    pub(super) notes: BTreeSet<crate::model::Note>,
}

enum Found {
    /// A part of `symbols`.
    Symbols(Range<u32>),
    /// There is no symbol, and the function starts here.
    Start(u64),
}

/// A [`Symbol`] with the numbers of its texts.
struct ShortSymbol {
    function: u32,
    file: Option<u32>,
    line: Option<u32>,
}

impl Remembered {
    /// About how much memory this takes.
    pub(super) fn bytes(&self) -> usize {
        self.addresses.len() * ADDRESS_BYTES
            + self.symbols.capacity() * size_of::<ShortSymbol>()
            + self.text_bytes
    }

    /// Keeps what `names` has for `frame`.
    pub(super) fn keep(&mut self, frame: Frame, names: &Names) {
        if let Some(symbols) = names.known.get(&frame) {
            let first = self.symbols.len() as u32;
            for Symbol { function, file, line } in symbols.iter() {
                let (function, file) = (self.number(function), file.as_ref().map(|file| self.number(file)));
                self.symbols.push(ShortSymbol { function, file, line: *line });
            }
            self.addresses.insert(frame, Found::Symbols(first..self.symbols.len() as u32));
        } else if let Some(start) = names.starts.get(&frame) {
            self.addresses.insert(frame, Found::Start(*start));
        }
    }

    /// Adds to `names` what was kept for `frame`, and returns whether anything was.
    pub(super) fn recall(&self, frame: Frame, names: &mut Names) -> bool {
        let text = |number: u32| self.texts.values()[number as usize].to_string();
        let whole = |short: &ShortSymbol| Symbol {
            function: text(short.function),
            file: short.file.map(text),
            line: short.line,
        };
        match self.addresses.get(&frame) {
            Some(Found::Symbols(range)) => {
                let symbols = &self.symbols[range.start as usize..range.end as usize];
                names.known.insert(frame, symbols.iter().map(whole).collect());
            }
            Some(Found::Start(start)) => _ = names.starts.insert(frame, *start),
            None => return false,
        }
        true
    }

    fn number(&mut self, text: &str) -> u32 {
        let count = self.texts.values().len();
        let number = self.texts.add(&text.into());
        if number as usize == count {
            self.text_bytes += text.len() + TEXT_BYTES;
        }
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::module::memory_of;

    #[test]
    fn names_come_back_whole_from_a_fraction_of_their_memory() {
        let frame = |address: u64| Frame::new(1, address);
        let symbols = |address: u64| {
            let inlined = (0..address % 7).map(|depth| Symbol {
                function: format!("core::iter::adapters::map::Map<I,F>::fold_{}", address / 50 + depth),
                file: Some(format!("/rustc/0123456789abcdef/library/core/src/iter/adapters/{depth}.rs")),
                line: (depth != 3).then_some(address as u32),
            });
            Arc::from_iter(inlined.chain([Symbol::bare("main")]))
        };
        let names = Names {
            known: (0..2000).map(|address| (frame(address), symbols(address))).collect(),
            starts: [(frame(2000), 1990)].into_iter().collect(),
            ..Names::default()
        };
        let (mut remembered, mut recalled) = (Remembered::default(), Names::default());
        (0..=2001).for_each(|address| remembered.keep(frame(address), &names));

        assert!((0..=2000).all(|address| remembered.recall(frame(address), &mut recalled)));
        assert!(!remembered.recall(frame(2001), &mut recalled));
        assert_eq!((&recalled.known, &recalled.starts), (&names.known, &names.starts));
        let plain: usize = names.known.values().map(|symbols| memory_of(symbols)).sum();
        assert!(remembered.bytes() < plain / 4, "{} of {plain}", remembered.bytes());
    }
}
