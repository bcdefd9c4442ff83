//! Reading symbols from a module's file, and only ever from the very file that was loaded.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use blazesym::helper::read_elf_build_id;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use crate::model::{Frame, Module, Symbol, text};

/// Debug information is read only with this much memory to spare, plus twice the file's size.
const HEADROOM_BYTES: u64 = 128 << 20;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug/.build-id";

pub(crate) struct Reader(Symbolizer);

impl Reader {
    pub(crate) fn new() -> Self {
        Self(Symbolizer::new())
    }

    /// The symbols of each frame, innermost first; none where the file has none.
    pub(crate) fn read(
        &self,
        module: &Module,
        paths: &[PathBuf],
        frames: &[Frame],
        budget: crate::model::Budget,
        notes: &mut BTreeSet<String>,
    ) -> Vec<Vec<Symbol>> {
        let describe = || match module.build_id_hex() {
            id if id.is_empty() => module.path.display().to_string(),
            id => format!("{} (build id {id})", module.path.display()),
        };
        let Some(path) = locate(module, paths) else {
            if module.path.parent().is_some_and(|parent| parent != Path::new("")) {
                notes.insert(format!(
                    "{} was deleted or replaced, or cannot be read, so its frames are shown as offsets; \
                     resolve them with addr2line and a copy of that build",
                    describe()
                ));
            }
            return vec![Vec::new(); frames.len()];
        };
        let needed = HEADROOM_BYTES + 2 * fs::metadata(&path).map_or(0, |file| file.len());
        let short = Some(budget.symbols() as u64 * 4).filter(|headroom| *headroom < needed);
        if short.is_some() {
            notes.insert(
                "memory is short, so debug information was skipped: names are from the symbol table, \
                 without files, lines or inlined functions"
                    .to_owned(),
            );
        }
        let source = |debug_syms: bool| Source::Elf(Elf { debug_syms, ..Elf::new(&path) });
        // The debug information of a system library is packed, and costs far more than it tells.
        let is_of_the_system = !module.is_executable && path.starts_with(DEBUG_DIRECTORY);
        let (full, table) = (source(short.is_none() && !is_of_the_system), source(false));
        let mut failure = None;
        let mut find = |source: &Source<'_>, frame: Frame| {
            let found = self.0.symbolize_single(source, Input::VirtOffset(frame.address()));
            found.map_err(|error| failure = Some(error)).ok()?.into_sym().filter(|sym| !sym.name.is_empty())
        };
        let symbols = |&frame: &Frame| {
            let mut sym = find(&full, frame).or_else(|| find(&table, frame))?;
            // With line tables only, debug information has a function's name without its path.
            if !sym.name.contains("::")
                && let Some(linked) = find(&table, frame).filter(|linked| linked.name.contains("::"))
            {
                sym.name = linked.name;
            }
            // A symbol without a size claims all up to the next one, stubs included.
            (sym.size.is_some() || sym.offset == 0).then(|| flatten(&sym))
        };
        let found: Vec<Vec<Symbol>> = frames.iter().map(symbols).map(Option::unwrap_or_default).collect();
        if let Some(error) = failure {
            notes.insert(format!(
                "some symbols of {} cannot be read: {}",
                describe(),
                text::shorten(&format!("{error:#}"), 300)
            ));
        } else if module.is_executable
            && found.iter().filter(|symbols| symbols.is_empty()).count() * 2 > found.len()
        {
            notes.insert(format!(
                "{} is stripped, so its frames are shown as offsets; build it with strip = \"debuginfo\", \
                 or put its debug file beside it or under /usr/lib/debug/.build-id",
                describe()
            ));
        }
        found
    }
}

/// A path to the module's separate debug file, or else to the file that was loaded.
fn locate(module: &Module, paths: &[PathBuf]) -> Option<PathBuf> {
    let id = module.build_id_hex();
    let debug_file =
        id.split_at_checked(2).map(|(head, rest)| format!("{DEBUG_DIRECTORY}/{head}/{rest}.debug").into());
    let is_the_module = |path: &PathBuf| match fs::metadata(path) {
        Ok(file) if !file.is_file() => false,
        Ok(file) if id.is_empty() => module.inode == Some(file.ino()),
        Ok(_) => read_elf_build_id(path).ok().flatten().is_some_and(|found| *found == *module.build_id),
        Err(_) => false,
    };
    debug_file.into_iter().chain(paths.iter().cloned()).find(is_the_module)
}

fn flatten(sym: &Sym<'_>) -> Vec<Symbol> {
    let symbol = |name: &str, place: Option<&CodeInfo<'_>>| Symbol {
        // The optimiser numbers its copies of a function, and a C library's can carry a version.
        function: [".llvm.", "@"]
            .iter()
            .fold(name, |name, mark| name.split(mark).next().unwrap_or(name))
            .to_owned(),
        file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).filter(|line| *line > 0),
    };
    let inlined = sym.inlined.iter().rev().filter(|inlined| !inlined.name.is_empty());
    let inlined = inlined.map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
    inlined.chain([symbol(&sym.name, sym.code_info.as_deref())]).collect()
}
