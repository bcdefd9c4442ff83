//! A module's files, kept open for questions that lead to more questions: its functions by name,
//! and its types.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::dwarf::types::{self, Types};
use super::locate::Files;
use super::module::described;
use super::reading::{Problem, Reading};
use super::table;
use crate::model::Module;
use crate::target::Image;

pub(crate) struct Program {
    module: Arc<Module>,
    files: Files,
    reading: Rc<Reading>,
}

impl Program {
    /// `allowed` is the memory, in bytes, for all that is read from the files.
    pub(crate) fn open(target: &dyn Image, module: &Arc<Module>, allowed: usize) -> Self {
        let reading = Reading::out_of_order(allowed);
        let files = Files::loaded(module, target.module_paths(module), &reading);
        Self { module: Arc::clone(module), files: files.with_debug_file(module, &reading), reading }
    }

    pub(crate) fn has_symbols(&self) -> bool {
        self.files.all().any(|file| file.has(".symtab"))
    }

    /// The addresses and names of the functions that have `mangled` near the start of their symbol.
    pub(crate) fn functions(&self, mangled: &str) -> Vec<(u64, String)> {
        let file = self.files.all().find(|file| file.has(".symtab"));
        file.and_then(|file| self.reading.optional(table::search(file, mangled))).unwrap_or_default()
    }

    /// Calls `work` with the debug information, if there is any. After `deadline`, no more of it is
    /// searched.
    pub(crate) fn with_types<T>(
        &self,
        deadline: Instant,
        work: impl FnOnce(Option<&mut Types<'_>>) -> T,
    ) -> T {
        match self.files.all().find(|file| file.has(".debug_info")) {
            Some(file) => types::with(file, &self.files, self.module.code.start, deadline, work),
            None => work(None),
        }
    }

    /// Closes the files, and returns what went wrong. An error means that no answer can be trusted.
    pub(crate) fn close(self) -> Result<BTreeSet<String>, String> {
        let Self { module, files, reading } = self;
        // Closing a file is what tells whether it has changed.
        drop(files);
        let name = described(&module);
        if reading.has(&Problem::Changed) {
            return Err(format!("a file of {name} changed while it was read; take the dump again"));
        }
        let note = |problem: &Problem| match problem {
            Problem::ShortOfMemory => "memory is too short for all of the debug information".to_owned(),
            other => super::module::note(other, &name),
        };
        Ok(reading.problems.take().iter().map(note).collect())
    }
}
