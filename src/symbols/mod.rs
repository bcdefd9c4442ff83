//! From frames to function names, by reading the modules' files.
//!
//! [`locate`] finds a module's files, [`elf`] reads their sections through small windows, [`table`] and [`dwarf`] or
//! [`packed`] look addresses up in the sections, and [`module`] puts the answers together. [`Program`] reads [`types`]
//! from the same files. No file is mapped, and nothing of one stays open or parsed between calls: a file may change at
//! any time, and what we allocate comes out of the host's memory.

mod constants;
#[cfg(feature = "cli")]
mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod locate;
mod module;
mod packed;
mod program;
mod reading;
mod remembered;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::note::NamingNote;
use crate::model::{Budget, Frame, FrameTable, Names, Origin};
use crate::target::Image;
pub(crate) use constants::has_constant;
#[cfg(feature = "cli")]
pub(crate) use debug_file::{DebugFile, Detail};
use module::Depth;
#[cfg(sigdump_fuzz)]
pub(crate) use packed::damage;
#[cfg(outside)]
pub(crate) use packed::write::{Refusal, Repacked};
pub(crate) use program::Program;
use remembered::Remembered;

/// A long-lived resolver forgets what it knows once that takes this much memory.
const MAX_REMEMBERED_BYTES: usize = 4 << 20;
/// A resolver that rests takes one second's rest each time that it has decompressed this many bytes. That holds
/// decompression to about 1% of a core.
const UNPACKED_PER_SECOND: usize = 4 << 20;
/// Less work than this needs no rest.
const SHORTEST_REST: Duration = Duration::from_secs(4);

/// Names the frames of one target, and remembers them for the next call.
#[derive(Default)]
pub(crate) struct Resolver {
    seen: Remembered,
    /// If it rests: by module, until when debug information is left unread.
    rests: Option<BTreeMap<u16, Instant>>,
    skips_debug_information: bool,
}

impl Resolver {
    /// For a stream of profiles that each stand alone. One new address can take a whole debug file to
    /// be decompressed, so for a while after that, new addresses get only their function's name.
    #[cfg(any(feature = "pyroscope", test))]
    pub(crate) fn resting() -> Self {
        Self { rests: Some(BTreeMap::new()), ..Self::default() }
    }

    /// Gives only functions' names, which is many times faster.
    pub(crate) fn hurried() -> Self {
        Self { skips_debug_information: true, ..Self::default() }
    }

    /// The names of `frames`, which `table` explains.
    pub(crate) fn resolve(
        &mut self,
        target: &dyn Image,
        table: &FrameTable,
        frames: &BTreeSet<Frame>,
        budget: Budget,
    ) -> Names {
        if self.seen.bytes() > MAX_REMEMBERED_BYTES.min(budget.symbols()) {
            self.seen = Remembered::default();
        }
        let (mut names, mut new) = (Names::without_symbols(table), Vec::new());
        for &frame in frames {
            if !self.seen.recall(frame, &mut names) {
                new.push(frame);
            }
        }
        let (code, mut allowed) = (target.code(), budget.symbols());
        for frames in new.chunk_by(|one, other| one.module() == other.module()) {
            let Origin::Code { module, .. } = table.origin(frames[0]) else { continue };
            let rest = self.rests.as_ref().and_then(|rests| rests.get(&frames[0].module()));
            let is_resting = rest.is_some_and(|until| Instant::now() < *until);
            let depth = if is_resting || self.skips_debug_information {
                Depth::SymbolTables
            } else {
                Depth::DebugInformation
            };
            let addresses = Vec::from_iter(frames.iter().map(|frame| frame.address()));
            let found = module::read(
                module,
                (|| target.module_paths(module), target.offered_file(module)),
                &addresses,
                depth,
                allowed,
            );

            let bytes: usize = found.symbols.iter().map(|symbols| module::memory_of(symbols)).sum();
            allowed = allowed.saturating_sub(bytes);
            for (&frame, symbols) in frames.iter().zip(found.symbols) {
                if symbols.is_empty() {
                    names.starts.insert(frame, code.function_start_in_file(frame).unwrap_or(frame.address()));
                } else {
                    names.known.insert(frame, symbols.into());
                }
            }
            if is_resting {
                names.notes.insert(NamingNote::Resting { path: module.path.display().to_string() }.into());
            } else if !found.is_provisional {
                frames.iter().for_each(|frame| self.seen.keep(*frame, &names));
                self.seen.notes.extend(found.notes.iter().cloned());
            }
            names.notes.extend(found.notes);
            let rest = Duration::from_secs((found.unpacked / UNPACKED_PER_SECOND) as u64);
            if let Some(rests) = self.rests.as_mut().filter(|_| !is_resting && rest >= SHORTEST_REST) {
                rests.insert(frames[0].module(), Instant::now() + rest);
            }
        }
        names.notes.extend(self.seen.notes.iter().cloned());
        names
    }
}
