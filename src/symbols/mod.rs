//! From frames to function names, by reading the modules' files.

mod elf;

use std::collections::BTreeSet;

use crate::model::{Budget, Frame, FrameTable, Names, Origin};
use crate::target::Target;

/// A long-lived resolver forgets what it knows past this many frames.
const MAX_REMEMBERED: usize = 100_000;

/// Names the frames of one target, and remembers them for the next call.
#[derive(Default)]
pub(crate) struct Resolver(Names);

impl Resolver {
    /// The names of `frames`, which `table` explains.
    pub(crate) fn resolve(
        &mut self,
        target: &dyn Target,
        table: &FrameTable,
        frames: &BTreeSet<Frame>,
        budget: Budget,
    ) -> Names {
        let seen = &mut self.0;
        if seen.known.len() + seen.starts.len() > MAX_REMEMBERED {
            *seen = Names::default();
        }
        let is_new = |frame: &Frame| !seen.known.contains_key(frame) && !seen.starts.contains_key(frame);
        let (new, code) = (Vec::from_iter(frames.iter().copied().filter(is_new)), target.code());
        for frames in new.chunk_by(|one, other| one.module() == other.module()) {
            let Origin::Code { module, .. } = table.origin(frames[0]) else { continue };
            let found = elf::Reader::new().read(
                module,
                &target.module_paths(module),
                frames,
                budget,
                &mut seen.notes,
            );
            for (&frame, symbols) in frames.iter().zip(found) {
                if symbols.is_empty() {
                    seen.starts.insert(frame, code.function_start_in_file(frame).unwrap_or(frame.address()));
                } else {
                    seen.known.insert(frame, symbols.into());
                }
            }
        }
        Names {
            table: table.clone(),
            known: frames.iter().filter_map(|frame| Some((*frame, seen.known.get(frame)?.clone()))).collect(),
            starts: frames.iter().filter_map(|frame| Some((*frame, *seen.starts.get(frame)?))).collect(),
            notes: seen.notes.clone(),
        }
    }
}
