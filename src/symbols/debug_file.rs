//! A file that someone offers for the names in a stored dump. Only its build id ties it to the dump.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::elf::Elf;
use super::module::{self, Depth};
use super::reading::Reading;
use crate::model::{Module, Symbol};

/// The command has no host to spare. This only bounds what a damaged file can ask for.
const ALLOWED_BYTES: usize = 2 << 30;

/// A program, a library, or the debug file of either.
#[derive(Clone)]
pub(crate) struct DebugFile {
    pub(crate) path: PathBuf,
    pub(crate) detail: Detail,
    build_id: Vec<u8>,
    /// The span of its code, in the file's addresses.
    code: Range<u64>,
}

/// How much a file tells.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Stripped,
    Names,
    Lines,
}

impl Detail {
    pub(super) fn of(file: &Elf) -> Self {
        // A program that was stripped after packing still needs its symbols.
        let has_symbols = file.has(".symtab");
        match (file.has(".debug_info") || file.has(super::packed::SECTION) && has_symbols, has_symbols) {
            (true, _) => Self::Lines,
            (false, true) => Self::Names,
            (false, false) => Self::Stripped,
        }
    }
}

impl DebugFile {
    /// `None` unless there is a 64-bit ELF file at `path`.
    pub(crate) fn open(path: &Path) -> Option<Self> {
        let file = Elf::open(path, &Reading::new(ALLOWED_BYTES))?;
        let detail = Detail::of(&file);
        let (build_id, code) = (file.build_id().unwrap_or_default(), file.code().unwrap_or_default());
        Some(Self { path: path.to_owned(), detail, build_id, code })
    }

    /// The build id in hex. Empty if the file has none.
    pub(crate) fn build_id(&self) -> String {
        self.module(Path::new("")).build_id_hex()
    }

    pub(crate) fn code_bytes(&self) -> u64 {
        self.code.end.saturating_sub(self.code.start)
    }

    /// The functions at sorted `offsets` from the start of the code, and notes on what is missing.
    /// `loaded` is the path that the service knew; files beside this one may be named after it.
    pub(crate) fn read(
        &self,
        loaded: &Path,
        offsets: &[u64],
    ) -> (Vec<Vec<Symbol>>, BTreeSet<crate::model::Note>) {
        let addresses = Vec::from_iter(offsets.iter().map(|offset| offset.saturating_add(self.code.start)));
        let paths = || [self.path.clone()].into_iter();
        let found = module::read(
            &self.module(loaded),
            (paths, None),
            &addresses,
            Depth::DebugInformation,
            ALLOWED_BYTES,
        );
        (found.symbols, found.notes)
    }

    fn module(&self, loaded: &Path) -> Module {
        Module {
            path: self.path.with_file_name(loaded.file_name().unwrap_or_default()),
            // Lines are read for every executable, and here they are wanted for libraries too.
            is_executable: true,
            build_id: self.build_id.clone(),
            code: self.code.clone(),
            ..Module::default()
        }
    }
}
