//! The names of one module's addresses, from the best of its files that can be read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::Result;

use super::dwarf::{Addresses, Details};
use super::elf::Elf;
use super::locate::{Described, Files};
use super::packed;
use super::reading::{Lease, MALLOC_OVERHEAD, Problem, Reading};
use super::table;
use crate::layouts::{self, merged, stdlib};
use crate::model::note::{FileProblem, NamingNote};
use crate::model::{Module, Note, Symbol};
use crate::sys::native::loader;

/// A few addresses without a name are normal: the linker's stubs have none.
const FEW_NAMELESS: usize = 8;

/// How much is read. Each reads less than the one before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    DebugInformation,
    SymbolTables,
    LoadedFileOnly,
}

#[derive(Default)]
pub(super) struct Found {
    /// For each address its functions, the innermost inlined one first; none if it has no name.
    pub(super) symbols: Vec<Vec<Symbol>>,
    pub(super) notes: BTreeSet<Note>,
    /// Another try may well find more, so this is not worth remembering.
    pub(super) is_provisional: bool,
    /// How many bytes were decompressed.
    pub(super) unpacked: usize,
}

/// Names sorted `addresses`, within `allowed` bytes of memory, including the result. `paths` gives the places where the
/// loaded file may be, and `offered` is a debug file that the user has given.
pub(super) fn read<Paths: Iterator<Item = PathBuf>>(
    module: &Module,
    (paths, offered): (impl Fn() -> Paths, Option<PathBuf>),
    addresses: &[u64],
    depth: Depth,
    allowed: usize,
) -> Found {
    let reading = Reading::new(allowed);
    let mut files = Files::loaded(module, paths(), &reading);
    if depth != Depth::LoadedFileOnly {
        files = files.with_debug_file(module, offered, &reading);
    }
    let is_missing = files.all().next().is_none();
    let has_table = files.all().any(|file| file.has(".symtab"));
    let symbols = look_up(module, &files, addresses, depth, &reading).unwrap_or_default();
    // Closing a file is what tells whether it has changed.
    drop(files);

    let nameless = addresses.len() - symbols.iter().filter(|symbols| !symbols.is_empty()).count();
    let mut found = Found { symbols, unpacked: reading.unpacked.get(), ..Found::default() };
    let mut problems = reading.problems.take();
    if problems.contains(&Problem::Changed) {
        found.symbols = Vec::new();
        if depth != Depth::LoadedFileOnly {
            found.symbols = read(module, (paths, None), addresses, Depth::LoadedFileOnly, allowed).symbols;
        }
        problems = BTreeSet::from([Problem::Changed]);
    }
    found.symbols.resize(addresses.len(), Vec::new());
    found.notes.extend(problems.iter().map(|problem| note(problem, module)));
    found.is_provisional = problems.contains(&Problem::Changed) || problems.contains(&Problem::ShortOfMemory);
    if found.is_provisional {
        return found;
    }
    // Looking again costs little where a file was not found, and someone may be installing it.
    found.is_provisional = problems.iter().any(|problem| matches!(problem, Problem::WrongDebugFile(_)));
    // The vDSO has a name, but never had a file.
    let had_a_file =
        module.is_executable || module.path.parent().is_some_and(|parent| parent != Path::new(""));
    if is_missing && had_a_file {
        found.is_provisional = true;
        let problem = if loader::has_changed_root() { FileProblem::OutsideRoot } else { FileProblem::Gone };
        found.notes.insert(of_file(module, problem));
    } else if module.is_executable
        && nameless * 2 > addresses.len()
        && (!has_table || nameless > FEW_NAMELESS)
    {
        found.is_provisional = true;
        found.notes.insert(of_file(module, FileProblem::Stripped));
    }
    found
}

fn of_file(module: &Module, problem: FileProblem) -> Note {
    NamingNote::File { path: module.path.display().to_string(), build_id: module.build_id_hex(), problem }
        .into()
}

pub(super) fn note(problem: &Problem, module: &Module) -> Note {
    file_problem(problem).map_or(NamingNote::ShortOfMemory.into(), |problem| of_file(module, problem))
}

/// `None` for a lack of memory, which is no fault of the file's.
pub(super) fn file_problem(problem: &Problem) -> Option<FileProblem> {
    Some(match problem {
        Problem::ShortOfMemory => return None,
        Problem::Changed => FileProblem::Changed,
        Problem::Unreadable(cause) => FileProblem::Unreadable { cause: cause.clone() },
        Problem::WrongDebugFile(path) => FileProblem::WrongDebugFile { path: path.display().to_string() },
        Problem::DamagedPack => FileProblem::DamagedPack,
        Problem::NewerPack(version) => FileProblem::NewerPack { version: *version },
        Problem::NoSplitFile => FileProblem::NoSplitFile,
        Problem::NoSharedFile(path) => FileProblem::NoSharedFile { path: path.display().to_string() },
    })
}

/// Symbol tables come first, so that they answer whatever becomes of the debug information.
fn look_up(
    module: &Module,
    files: &Files,
    addresses: &[u64],
    depth: Depth,
    reading: &Rc<Reading>,
) -> Result<Vec<Vec<Symbol>>> {
    let mut lease =
        reading.lease(addresses.len() * (size_of::<String>() + ADDRESS_BYTES + size_of::<Symbol>()))?;
    let linked = linked_names(files, addresses, &mut lease);
    // The debug information of a system library is packed, and costs far more than it tells.
    let is_wanted =
        depth == Depth::DebugInformation && (module.is_executable || !files.has_system_debug_file());
    let detailed = files.described().filter(|_| is_wanted).and_then(|described| {
        let symbols_at: Box<dyn Fn(usize) -> Vec<Symbol>> = match described {
            Described::Dwarf(file) => {
                let addresses = Addresses { sorted: addresses, floor: module.code.start };
                let details = reading.optional(Details::read(file, files, addresses))?;
                Box::new(move |index| details.symbols(index))
            }
            Described::Packed(file) => {
                let details = reading.optional(packed::Details::read(file, addresses))?;
                Box::new(move |index| details.symbols(index))
            }
        };
        // A part is left for the names of other modules.
        let mut lease = reading.lease(reading.spare() / 8).ok()?;
        let symbols = |(index, name): (usize, &String)| {
            let symbols = with_linked_name(symbols_at(index), name);
            lease.grow(memory_of(&symbols)).ok().map(|()| symbols)
        };
        linked.iter().enumerate().map(symbols).collect()
    });
    let bare = |name: String| if name.is_empty() { Vec::new() } else { vec![Symbol::bare(name)] };
    Ok(detailed.unwrap_or_else(|| linked.into_iter().map(bare).collect()))
}

/// Settles the name of the outermost function. `linked` is the one that the symbol table has, or empty.
fn with_linked_name(mut symbols: Vec<Symbol>, linked: &str) -> Vec<Symbol> {
    let mut outermost = symbols.pop().unwrap_or_else(|| Symbol::bare(""));
    // Debug information describes only one of the functions that were merged here.
    if merged::is_of_several(linked) {
        let file = outermost.file.filter(|_| !stdlib::ANY.has(&layouts::Path::of(linked)));
        return vec![Symbol { file, ..Symbol::bare(linked) }];
    }
    let name = &outermost.function;
    // With line tables only, debug information has a function's name without its path.
    let lacks_path = name.is_empty() || !name.contains("::") && linked.contains("::");
    let only_adds_generics = name.contains('<')
        && !linked.contains('<')
        && layouts::Path::of(name).segments == layouts::Path::of(linked).segments;
    if lacks_path || only_adds_generics {
        outermost.function = linked.to_owned();
    }
    if outermost.function.is_empty() {
        return Vec::new();
    }
    symbols.retain(|inlined| !inlined.function.is_empty());
    symbols.push(outermost);
    symbols.shrink_to_fit();
    symbols
}

/// The name that a symbol table has for each address, or an empty one.
fn linked_names(files: &Files, addresses: &[u64], lease: &mut Lease) -> Vec<String> {
    let mut names = vec![String::new(); addresses.len()];
    let mut read = |file: &Elf, table: &str| {
        if names.iter().any(String::is_empty) {
            file.reading.optional(table::read(file, table, addresses, &mut names, lease));
        }
    };
    files.all().for_each(|file| read(file, ".symtab"));
    if let Some(loaded) = &files.loaded {
        read(loaded, ".dynsym");
        if !files.all().any(|file| file.has(".symtab"))
            && let Some(embedded) = loaded.reading.optional(loaded.embedded()).flatten()
        {
            read(&embedded, ".symtab");
        }
    }
    names
}

/// What an address costs, in our result and in the maps that it goes into, apart from its symbols.
const ADDRESS_BYTES: usize = 160;

/// The memory that one address's names take.
pub(super) fn memory_of(symbols: &[Symbol]) -> usize {
    let texts = symbols.iter().flat_map(|symbol| [Some(&symbol.function), symbol.file.as_ref()]).flatten();
    ADDRESS_BYTES + size_of_val(symbols) + texts.map(|text| text.len() + MALLOC_OVERHEAD).sum::<usize>()
}
