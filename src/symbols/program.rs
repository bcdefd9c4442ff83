//! A module's files, kept open for questions that lead to more questions: its functions by name,
//! and its types.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::locate::{Described, Files};
use super::packed::PackedTypes;
use super::reading::{Order, Problem, Reading};
use super::types::Types;
use super::{dwarf, table};
use crate::model::Module;
use crate::model::note::{Note, TaskNote};
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;

pub(crate) struct Program {
    module: Arc<Module>,
    files: Files,
    reading: Rc<Reading>,
}

impl Program {
    /// `allowed` is the memory, in bytes, for all that is read from the files.
    pub(crate) fn open(target: &dyn Image, module: &Arc<Module>, allowed: usize) -> Self {
        let reading = Reading::in_order(Order::Any, allowed);
        let files = Files::loaded(module, target.module_paths(module), &reading);
        let files = files.with_debug_file(module, target.offered_file(module), &reading);
        Self { module: Arc::clone(module), files, reading }
    }

    pub(crate) fn has_files(&self) -> bool {
        self.files.all().next().is_some()
    }

    /// Whether `text` is among the constants of a module that may have Rust code. Stripping does not remove constants.
    pub(crate) fn has_rust_constant(&self, text: &str) -> bool {
        // All code that links std has tables for unwinding panics. Few C libraries have them.
        let Some(file) = self.files.loaded.as_ref().filter(|file| file.has(".gcc_except_table")) else {
            return false;
        };
        self.reading.optional(file.holds(".rodata", text.as_bytes())).unwrap_or(false)
    }

    #[cfg(outside)]
    pub(crate) fn detail(&self) -> super::Detail {
        self.files.all().map(super::Detail::of).max().unwrap_or(super::Detail::Stripped)
    }

    pub(crate) fn has_symbols(&self) -> bool {
        self.files.all().any(|file| file.has(".symtab"))
    }

    /// The addresses and names of the functions and statics that have `mangled` near the start of their symbol.
    pub(crate) fn symbols(&self, mangled: &str) -> Vec<(u64, String)> {
        let file = self.files.all().find(|file| file.has(".symtab"));
        file.and_then(|file| self.reading.optional(table::search(file, mangled))).unwrap_or_default()
    }

    /// For each of these addresses in the file, the name of the static that it lies in.
    pub(crate) fn statics_at(&self, addresses: &[u64]) -> Vec<Option<String>> {
        let file = self.files.all().find(|file| file.has(".symtab"));
        file.and_then(|file| self.reading.optional(table::statics_at(file, addresses))).unwrap_or_default()
    }

    /// Each thread-local's name, and where it lies in the module's block of thread-locals.
    pub(crate) fn thread_locals(&self) -> Vec<(String, std::ops::Range<u64>)> {
        let file = self.files.all().find(|file| file.has(".symtab"));
        file.and_then(|file| self.reading.optional(table::thread_locals(file))).unwrap_or_default()
    }

    /// Calls `work` with the debug information, if there is any. After `deadline`, no more of it is
    /// searched.
    pub(crate) fn with_types<T>(
        &self,
        deadline: TimeLimit,
        work: impl FnOnce(Option<&mut Types<'_>>) -> T,
    ) -> T {
        let reading = &self.reading;
        match self.files.described() {
            Some(Described::Dwarf(file)) => {
                dwarf::types::with(file, &self.files, self.module.code.start, deadline, |source| {
                    work(source.map(|source| Types::new(source, reading)).as_mut())
                })
            }
            Some(Described::Packed(file)) => work(
                reading.optional(PackedTypes::open(file)).map(|source| Types::new(source, reading)).as_mut(),
            ),
            None => work(None),
        }
    }

    /// Closes the files, and returns what went wrong. An error means that no answer can be trusted.
    pub(crate) fn close(self) -> Result<BTreeSet<Note>, Note> {
        let Self { module, files, reading } = self;
        // Closing a file is what tells whether it has changed.
        drop(files);
        if reading.has(&Problem::Changed) {
            let (path, build_id) = (module.path.display().to_string(), module.build_id_hex());
            return Err(TaskNote::FileChanged { path, build_id }.into());
        }
        let note = |problem: &Problem| match problem {
            Problem::ShortOfMemory => TaskNote::TypesShortOfMemory.into(),
            other => super::module::note(other, &module),
        };
        Ok(reading.problems.take().iter().map(note).collect())
    }
}
