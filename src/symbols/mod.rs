//! From frames to function names.

#[cfg(native)]
mod elf;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::model::text;
use crate::model::{Frame, Module, Origin, Symbol};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Gate;
use crate::sys::thread;

/// A long-lived resolver forgets what it knows past this many frames.
const MAX_REMEMBERED: usize = 100_000;

/// One reading of symbols at a time: each can take tens of megabytes, and one that hangs on a
/// dead disk must not be joined by more.
static READING: PerProcess<Gate> = PerProcess::new();

/// What is known of some frames.
#[derive(Clone, Default)]
pub(crate) struct Names {
    known: HashMap<Frame, Vec<Symbol>>,
    /// For code without a symbol: where its function starts, so that its samples add up.
    starts: HashMap<Frame, u64>,
    /// What a reader should know about missing names.
    pub(crate) notes: BTreeSet<String>,
}

impl Names {
    /// The functions at `frame`, the innermost inlined one first. Never empty: code without a
    /// symbol is called `module+0xaddress`.
    pub(crate) fn symbols(&self, frame: Frame) -> Vec<Symbol> {
        if let Some(symbols) = self.known.get(&frame) {
            return symbols.clone();
        }
        vec![match frame.origin() {
            Origin::Named(symbol) => symbol,
            Origin::Code { module, .. } if module.file_name().starts_with("linux-vdso") => {
                Symbol::bare("[vdso]")
            }
            Origin::Code { module, address, .. } => Symbol::bare(format!(
                "{}+{:#x}",
                module.file_name(),
                self.starts.get(&frame).unwrap_or(&address)
            )),
        }]
    }

    /// The symbols that were found for `frame`, if any.
    pub(crate) fn found(&self, frame: Frame) -> &[Symbol] {
        self.known.get(&frame).map_or(&[], Vec::as_slice)
    }
}

/// Names frames, and keeps the files that it has parsed for the next call. Tied to its thread.
pub(crate) struct Resolver {
    #[cfg(native)]
    reader: elf::Reader,
    names: Names,
}

impl Resolver {
    pub(crate) fn new() -> Self {
        Self {
            #[cfg(native)]
            reader: elf::Reader::new(),
            names: Names::default(),
        }
    }

    /// Returns the names of these frames, among others.
    pub(crate) fn resolve(&mut self, frames: impl IntoIterator<Item = Frame>) -> &Names {
        if self.names.known.len() + self.names.starts.len() > MAX_REMEMBERED {
            self.names = Names::default();
        }
        let mut by_module: BTreeMap<u16, BTreeSet<Frame>> = BTreeMap::new();
        for frame in frames {
            if !self.names.known.contains_key(&frame) && !self.names.starts.contains_key(&frame) {
                by_module.entry(frame.module()).or_default().insert(frame);
            }
        }
        for frames in by_module.into_values() {
            if let Some(Origin::Code { module, .. }) = frames.first().map(|frame| frame.origin()) {
                self.resolve_in(&module, &Vec::from_iter(frames));
            }
        }
        &self.names
    }

    #[cfg(native)]
    fn resolve_in(&mut self, module: &Module, frames: &[Frame]) {
        let modules = crate::unwind::Modules::current();
        let found = self.reader.read(module, frames, &mut self.names.notes);
        for (&frame, symbols) in frames.iter().zip(found) {
            if symbols.is_empty() {
                self.names
                    .starts
                    .insert(frame, modules.function_start_in_file(frame).unwrap_or(frame.address()));
            } else {
                self.names.known.insert(frame, symbols);
            }
        }
    }

    /// Only our own samplers make frames that are addresses.
    #[cfg(not(native))]
    fn resolve_in(&mut self, _: &Module, _: &[Frame]) {}
}

/// The names lie scattered among all that was parsed, so they are copied out. Then a new thread, to
/// which glibc gives the arena that was last let go of, hands that memory back as it ends.
fn moved_out(names: Names) -> Names {
    let copy = names.clone();
    // Without that thread the names are dropped here, and a little memory stays.
    drop(thread::spawn("sweep", move || drop(names)).map(|sweeper| sweeper.join(None)));
    copy
}

/// Names frames on a short-lived thread, so that all that was parsed is freed. Past `patience`
/// the frames are left as modules and offsets, with a note.
pub(crate) fn resolve_once(frames: impl IntoIterator<Item = Frame>, patience: Duration) -> Names {
    let frames: BTreeSet<Frame> = frames.into_iter().fold(BTreeSet::new(), |mut all, frame| {
        all.insert(frame);
        all
    });
    let deadline = Instant::now() + patience;
    let too_slow = || format!("reading symbols took over {}", text::duration(patience));
    let resolved = READING.get().enter(deadline).ok_or_else(too_slow).and_then(|pass| {
        let worker = thread::spawn("symbols", move || {
            let _pass = pass;
            let mut resolver = Resolver::new();
            resolver.resolve(frames);
            resolver.names
        });
        let worker = worker.map_err(|error| format!("cannot start a thread to read symbols: {error}"))?;
        let failed =
            || if Instant::now() < deadline { "reading symbols failed".to_owned() } else { too_slow() };
        worker.join(Some(deadline)).map(moved_out).ok_or_else(failed)
    });
    resolved.unwrap_or_else(|why| Names {
        notes: BTreeSet::from([format!("{why}, so frames are shown as module and offset")]),
        ..Names::default()
    })
}
