//! Giving a stored dump the names that its service lacked, and working out again what rests on them.
//!
//! [`CodeFiles`] lists the frames that have no line. The caller fills in what it can find for them,
//! and hands it to [`CodeFiles::rename_profile`] or [`CodeFiles::rename_snapshot`].

mod profile;
mod snapshot;

use std::collections::BTreeMap;
use std::ops::Range;

use super::findings;
use crate::model::note::{NamingNote, Note};
use crate::model::{Finding, Symbol};

/// The files of code that a dump's frames lie in, by build id, or by path where there is none.
#[derive(Default)]
pub(crate) struct CodeFiles(pub(crate) BTreeMap<String, CodeFile>);

pub(crate) struct CodeFile {
    pub(crate) path: String,
    pub(crate) build_id: String,
    pub(crate) code_bytes: u64,
    /// The frames, by their offset from the start of the code, which is the same in every process.
    pub(crate) frames: BTreeMap<u64, BareFrame>,
}

/// A frame without a line.
pub(crate) struct BareFrame {
    stored: Symbol,
    /// The frame's functions, the innermost inlined one first. Empty if none was found.
    pub(crate) found: Vec<Symbol>,
}

/// A file of code, and where one process had it.
struct Loaded<'a> {
    path: &'a str,
    build_id: &'a str,
    code: Range<u64>,
}

impl Loaded<'_> {
    fn key(&self) -> &str {
        if self.build_id.is_empty() { self.path } else { self.build_id }
    }
}

impl BareFrame {
    pub(crate) fn was_nameless(&self) -> bool {
        self.stored.unnamed_module().is_some()
    }

    /// Whether more is known of it now. A name alone does not replace a name.
    pub(crate) fn has_gained(&self) -> bool {
        !self.found.is_empty() && self.was_nameless() || self.found.iter().any(|symbol| symbol.line.is_some())
    }
}

impl CodeFile {
    pub(crate) fn gained(&self) -> usize {
        self.frames.values().filter(|frame| frame.has_gained()).count()
    }

    pub(crate) fn still_nameless(&self) -> usize {
        self.frames.values().filter(|frame| frame.was_nameless() && !frame.has_gained()).count()
    }
}

impl CodeFiles {
    fn add(&mut self, loaded: &Loaded<'_>, address: u64, stored: Symbol) {
        // A name in brackets, such as `[vdso]`, is in no file.
        if !loaded.code.contains(&address) || stored.line.is_some() || stored.function.starts_with('[') {
            return;
        }
        let file = self.0.entry(loaded.key().to_owned()).or_insert_with(|| CodeFile {
            path: loaded.path.to_owned(),
            build_id: loaded.build_id.to_owned(),
            code_bytes: loaded.code.end - loaded.code.start,
            frames: BTreeMap::new(),
        });
        file.frames.insert(address - loaded.code.start, BareFrame { stored, found: Vec::new() });
    }

    /// The functions at `address`, if they tell more than the dump did.
    fn found(&self, loaded: &Loaded<'_>, address: u64) -> Option<&[Symbol]> {
        let frame = self.0.get(loaded.key())?.frames.get(&address.checked_sub(loaded.code.start)?)?;
        frame.has_gained().then_some(&frame.found)
    }

    fn has_new_names(&self) -> bool {
        let mut frames = self.0.values().flat_map(|file| file.frames.values());
        frames.any(|frame| frame.was_nameless() && frame.has_gained())
    }

    /// Takes out what the service said of files whose names are now known.
    fn drop_outdated(&self, notes: &mut Vec<Note>) {
        let has_gained = |build_id: &str| self.0.get(build_id).is_some_and(|file| file.gained() > 0);
        notes.retain(|note| match note {
            Note::Naming(NamingNote::Unread(_) | NamingNote::Stored { build_id: None, .. }) => {
                !self.has_new_names()
            }
            Note::Naming(
                NamingNote::File { build_id, .. } | NamingNote::Stored { build_id: Some(build_id), .. },
            ) => !has_gained(build_id),
            _ => true,
        });
    }
}

/// `before` and `after` are the findings of the dump's observation, with its old names and its new ones.
/// Files of sigdump 0.1.0 lack a part of what was observed. Their findings that rest on that part stay as they are.
fn renew_findings(stored: &[Finding], before: &[Finding], after: Vec<Finding>) -> Vec<Finding> {
    let is_judged_again = |old: &Finding| before.iter().chain(&after).any(|new| new.is_same_as(old));
    let kept = Vec::from_iter(stored.iter().filter(|old| !is_judged_again(old)).cloned());
    findings::ranked([kept, after].concat())
}
