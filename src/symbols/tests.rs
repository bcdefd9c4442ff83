//! Libraries built with real compilers, in each form that debug information takes.

#[cfg(outside)]
mod packed;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};

use super::Resolver;
use super::module::{self, Depth, Found};
use crate::model::{Budget, Frame, FrameTable, Module, Symbol};

const AMPLE: usize = 64 << 20;

const HEADER: &str = "
struct shared { long first, second, third; struct shared *next; };
static inline __attribute__((always_inline)) void inner(volatile long *to) {
    *to = 1;
}
static inline __attribute__((always_inline)) void middle(volatile long *to) {
    inner(to);
}";
const C: &str = "#include \"inline.h\"
static __attribute__((noinline)) void outer(volatile long *to) {
    middle(to);
}
void enter(struct shared *to) { outer(&to->first); outer(&to->second); }";
const C_STACK: &str = "inner inline.h:4, middle inline.h:7, outer lib.c:3";

const RUST: &str = "#[inline(always)] fn inner(to: &mut u8) {
    *to = 1;
}
#[unsafe(no_mangle)] pub fn outer(to: &mut u8) {
    inner(to);
}";

/// A directory with `lib.so` in it, and what the loader would know of that.
struct Library {
    directory: tempfile::TempDir,
    module: Module,
    /// Every address of its function `outer`.
    addresses: Vec<u64>,
}

impl Library {
    fn build(script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [("inline.h", HEADER), ("lib.c", C), ("lib.rs", RUST)] {
            fs::write(directory.path().join(name), text).unwrap();
        }
        shell(&directory, script);
        let path = directory.path().join("lib.so");
        let bytes = fs::read(&path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let is_outer = |name: &str| name.contains("outer");
        let outer = file.symbols().find(|symbol| symbol.name().is_ok_and(is_outer)).unwrap();
        let text = file.section_by_name(".text").unwrap();
        let module = Module {
            inode: Some(fs::metadata(&path).unwrap().ino()),
            path,
            is_executable: false,
            build_id: file.build_id().unwrap().unwrap_or_default().to_vec(),
            code: text.address()..text.address() + text.size(),
            code_offset: 0,
            bias: 0,
        };
        Self { directory, module, addresses: (outer.address()..outer.address() + outer.size()).collect() }
    }

    fn c(flags: &str) -> Self {
        Self::build(&format!("cc -O1 -g -shared -fPIC -Wl,--build-id -o lib.so {flags} lib.c"))
    }

    fn then(self, script: &str) -> Self {
        shell(&self.directory, script);
        self
    }

    fn read_within(&self, allowed: usize) -> Found {
        let paths = || [self.module.path.clone()].into_iter();
        module::read(&self.module, (paths, None), &self.addresses, Depth::DebugInformation, allowed)
    }

    /// Asserts that some address has `stack`, and that there is a note with `note` or else none.
    #[track_caller]
    fn gives(self, stack: &str, note: &str) -> Self {
        let found = self.read_within(AMPLE);
        let stacks = BTreeSet::from_iter(found.symbols.iter().map(|symbols| describe(symbols)));
        // Without a place, all addresses must agree.
        assert!(
            stacks.contains(stack) && (stack.contains(':') || stacks.len() == 1),
            "{stacks:?} {:?}",
            found.notes
        );
        assert!(found.notes.is_empty() == note.is_empty(), "{:?}", found.notes);
        assert!(
            note.is_empty() || found.notes.iter().any(|found| found.to_string().contains(note)),
            "{:?}",
            found.notes
        );
        self
    }
}

#[track_caller]
fn shell(directory: &tempfile::TempDir, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn describe(symbols: &[Symbol]) -> String {
    let describe = |symbol: &Symbol| match &symbol.file {
        Some(file) => {
            format!("{} {}:{}", symbol.function, file.rsplit('/').next().unwrap(), symbol.line.unwrap_or(0))
        }
        None => symbol.function.clone(),
    };
    Vec::from_iter(symbols.iter().map(describe)).join(", ")
}

const SEPARATE: &str = "objcopy --only-keep-debug lib.so kept.debug
    objcopy --strip-all --add-gnu-debuglink=kept.debug lib.so stripped
    cat stripped > lib.so";

/// Assembly that puts `mebibytes` of padding before the library's own lines.
fn padding(mebibytes: usize) -> String {
    format!("printf '.section .debug_line\\n.fill {}\\n.section .note.GNU-stack\\n' > pad.s", mebibytes << 20)
}

#[test]
fn each_version_of_dwarf_gives_lines_and_inlined_functions() {
    for flags in
        ["-gdwarf-2", "-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gdwarf64", "-flto", "-ffunction-sections"]
    {
        let library = Library::c(flags).gives(C_STACK, "");
        let file = library.read_within(AMPLE).symbols[0].pop().unwrap().file.unwrap();
        assert_eq!(fs::read_to_string(file).unwrap(), C);
        library.then("objcopy --remove-section=.debug_aranges lib.so").gives(C_STACK, "");
    }
}

#[test]
fn compressed_sections_give_the_same() {
    for packing in ["zlib", "zlib-gnu", "zstd"] {
        Library::c("")
            .then(&format!("objcopy --compress-debug-sections={packing} lib.so"))
            .gives(C_STACK, "");
    }
}

#[test]
fn cpp_names_have_their_namespaces() {
    Library::build(
        "{ echo 'namespace shop {'; cat inline.h; echo; tail -n +2 lib.c; echo '}'; } > lib.cc
         cc -O1 -shared -fPIC -o lib.so lib.cc",
    )
    .gives("shop::outer(long volatile*)", "");
}

#[test]
fn a_function_that_the_linker_dropped_lends_no_name() {
    // The dropped function is described as if it began at zero, and is long enough to overlap real code.
    Library::build(
        "echo 'void gone(void) { __asm__(\".fill 99999\"); }' > gone.c; cat lib.c >> gone.c
         echo '{ global: enter; local: *; };' > exports
         cc -O1 -g -shared -fPIC -fno-toplevel-reorder -ffunction-sections -o lib.so gone.c \
             -Wl,--gc-sections,--version-script=exports",
    )
    .gives(&C_STACK.replace("lib.c:3", "gone.c:4"), "");
}

#[test]
fn rust_gives_lines_with_its_split_files_and_none_without() {
    for (flags, split) in [
        ("-C debuginfo=line-tables-only", ""),
        ("-g -C split-debuginfo=unpacked", "*.dwo"),
        ("-g -C split-debuginfo=packed", "lib.so.dwp"),
        ("-g -C split-debuginfo=packed -C dwarf-version=5", "lib.so.dwp"),
    ] {
        let library = Library::build(&format!("rustc -O --crate-type cdylib -o lib.so {flags} lib.rs"));
        let inner = if split.is_empty() { "inner" } else { "lib::inner" };
        let library = library.gives(&format!("{inner} lib.rs:2, outer lib.rs:5"), "");
        if !split.is_empty() {
            library.then(&format!("rm {split}")).gives("outer", "put its .dwp file beside it");
        }
    }
}

#[test]
fn a_split_file_of_another_build_is_not_used() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        let build = format!("cc -O1 -g {version} -gsplit-dwarf -fPIC -c lib.c");
        Library::build(&format!("{build}; cc -shared -o lib.so lib.o"))
            .gives(C_STACK, "")
            .then(&format!("sed -i s/outer/other/g lib.c; {build}"))
            .gives("outer", "split debug information");
    }
}

#[test]
#[ignore = "needs dwz"]
fn what_dwz_shares_is_found_and_its_loss_leaves_the_symbol_table() {
    for form in ["", "--dwarf-5"] {
        let library = Library::c("")
            .then(&format!("cp lib.so twin.so; dwz {form} -m shared.debug lib.so twin.so"))
            .gives(C_STACK, "")
            .then("cp twin.so shared.debug");
        let found = library.read_within(AMPLE);
        assert!(found.symbols.iter().all(|symbols| symbols.last().unwrap().function == "outer"));
        assert!(found.notes.iter().any(|note| note.to_string().contains("shared.debug, which is missing")));
    }
}

#[test]
#[ignore = "needs xz"]
fn a_table_in_gnu_debugdata_gives_names() {
    Library::c("")
        .then("objcopy --only-keep-debug lib.so mini; strip --strip-debug mini; xz mini; strip lib.so")
        .gives("", "")
        .then("objcopy --add-section .gnu_debugdata=mini.xz lib.so")
        .gives("outer", "");
}

#[test]
fn a_stripped_library_has_its_exported_names() {
    Library::c("-Dstatic= -fgnu89-inline").then("strip lib.so").gives("outer", "");
}

#[test]
fn a_debug_file_is_known_by_build_id_or_else_by_checksum() {
    for id in ["sha1", "none"] {
        let build = format!("cc -O1 -g -shared -fPIC -Wl,--build-id={id} lib.c -o");
        Library::build(&format!("{build} lib.so"))
            .then(SEPARATE)
            .gives(C_STACK, "")
            .then("mkdir .debug; mv kept.debug .debug")
            .gives(C_STACK, "")
            .then(&format!("sed -i s/outer/other/g lib.c; {build} kept.debug"))
            .gives(C_STACK, "")
            .then("rm -r .debug")
            .gives("", "kept.debug is not the debug file of");
    }
}

#[test]
fn a_replaced_file_lends_no_name_and_a_pipe_holds_nothing_up() {
    for id in ["sha1", "none"] {
        let build = format!("cc -O1 -g -shared -fPIC -Wl,--build-id={id} lib.c -o");
        Library::build(&format!("{build} lib.so"))
            .then(&format!("sed -i s/outer/other/g lib.c; {build} new; mv lib.so old; mv new lib.so"))
            .gives("", "was deleted or replaced")
            .then("rm lib.so; mkfifo lib.so lib.so.debug")
            .gives("", "was deleted or replaced");
    }
}

#[test]
fn a_debug_file_serves_after_its_library_is_gone() {
    Library::c("").then("objcopy --only-keep-debug lib.so lib.so.debug; rm lib.so").gives(C_STACK, "");
}

#[test]
fn a_file_that_changes_once_it_is_open_gives_no_names() {
    /// Paths are dropped once the file has been opened and checked.
    struct Paths<'a>(&'a Library, &'a str);
    impl Iterator for Paths<'_> {
        type Item = PathBuf;
        fn next(&mut self) -> Option<PathBuf> {
            Some(self.0.module.path.clone()).filter(|path| fs::metadata(path).unwrap().mtime() == 0)
        }
    }
    impl Drop for Paths<'_> {
        fn drop(&mut self) {
            shell(&self.0.directory, self.1);
        }
    }
    for change in ["cat other > lib.so", "head -c 999 other > lib.so"] {
        let library = Library::c("").then("sed s/outer/other/g lib.so > other; touch -d @0 lib.so");
        let Library { module, addresses, .. } = &library;
        let found = module::read(
            module,
            (|| Paths(&library, change), None),
            addresses,
            Depth::DebugInformation,
            AMPLE,
        );
        assert!(found.is_provisional && found.symbols.iter().all(Vec::is_empty), "{:?}", found.symbols);
        assert!(found.notes.iter().any(|note| note.to_string().contains("changed while it was read")));
    }
}

#[test]
fn less_memory_gives_poorer_names_and_says_so() {
    let library = Library::c("").then("objcopy --compress-debug-sections lib.so");
    let mut outcomes = Vec::new();
    for allowed in (0..1 << 20).step_by(2 << 10) {
        let found = library.read_within(allowed);
        let stacks = BTreeSet::from_iter(found.symbols.iter().map(|symbols| describe(symbols)));
        let is_short = found
            .notes
            .iter()
            .all(|note| note.to_string().starts_with("memory is short, so debug information"));
        assert!(
            is_short && found.notes.is_empty() == stacks.contains(C_STACK),
            "{allowed}: {:?}",
            found.notes
        );
        outcomes.push(stacks.first().unwrap().clone());
    }
    outcomes.dedup();
    assert_eq!(outcomes, ["", "outer", C_STACK]);
}

#[test]
fn a_compressed_section_may_be_larger_than_all_memory() {
    Library::build(&format!("{}; cc -O1 -g -gz -shared -fPIC -o lib.so pad.s lib.c", padding(4)))
        .read_within(1 << 20)
        .symbols
        .iter()
        .find(|symbols| describe(symbols) == C_STACK)
        .unwrap();
}

#[test]
fn a_resting_resolver_does_not_decompress_again_for_a_new_address() {
    let library =
        Library::build(&format!("{}; cc -O1 -g -gz -shared -fPIC -o lib.so pad.s lib.c", padding(64)));
    let (target, table) =
        (crate::target::this_process(), FrameTable::new(vec![Arc::new(library.module.clone())]));
    let [first, second] = [0, 1].map(|index| Frame::new(1, library.addresses[index]));
    let mut resolver = Resolver::resting();
    let has_lines = |resolver: &mut Resolver, frames: &[Frame]| {
        let names = resolver.resolve(&*target, &table, &frames.iter().copied().collect(), Budget::of(None));
        let outermost = frames.iter().map(|frame| names.found(*frame).last().unwrap().line.is_some());
        (Vec::from_iter(outermost), names.notes.len())
    };
    assert_eq!(has_lines(&mut resolver, &[first]), (vec![true], 0));
    assert_eq!(has_lines(&mut resolver, &[first, second]), (vec![true, false], 1));
    resolver.rests.as_mut().unwrap().clear();
    assert_eq!(has_lines(&mut resolver, &[first, second]), (vec![true, true], 0));
}

#[test]
fn a_debug_file_that_is_installed_later_is_used_from_then_on() {
    let library = Library::c("").then(SEPARATE).then("mv kept.debug later");
    let table = FrameTable::new(vec![Arc::new(Module { is_executable: true, ..library.module.clone() })]);
    let (target, frame) = (crate::target::this_process(), Frame::new(1, library.addresses[0]));
    let mut resolver = Resolver::default();
    for (step, stack, notes) in
        [("true", "", 1), ("head -c 999 later > kept.debug", "", 2), ("cp later kept.debug", C_STACK, 0)]
    {
        shell(&library.directory, step);
        let names = resolver.resolve(&*target, &table, &BTreeSet::from([frame]), Budget::of(None));
        assert_eq!((&*describe(names.found(frame)), names.notes.len()), (stack, notes), "{step}");
    }
}

#[test]
fn damage_never_panics_and_in_debug_information_never_costs_the_name() {
    let mut random = fastrand::Rng::with_seed(1);
    for flags in
        ["-gdwarf-4", "-gdwarf-5 -ffunction-sections", "-flto", "-gz", "-Wl,--compress-debug-sections=zstd"]
    {
        let library = Library::c(flags);
        let intact = fs::read(&library.module.path).unwrap();
        let file = object::File::parse(&*intact).unwrap();
        let mut targets =
            Vec::from_iter(file.sections().filter(|section| section.address() == 0).filter_map(|section| {
                let (start, length) = section.file_range().filter(|(_, length)| *length > 0)?;
                Some((start as usize..(start + length) as usize, section.name().ok()?.starts_with(".debug")))
            }));
        // The file's header, and the sections' headers at its end.
        targets.extend([(0..64, false), (intact.len() - 16 * 64..intact.len(), false)]);
        for round in 0..600 {
            let (mut damaged, (range, is_debug)) = (intact.clone(), random.choice(&targets).unwrap());
            for _ in 0..random.usize(1..6) {
                let (start, any) = (random.usize(range.clone()), random.u8(..));
                let end = range.end.min(start + random.choice([1, 1, 2, 8]).unwrap());
                damaged[start..end].fill(random.choice([0, 1, 0x7f, 0x80, 0xff, any, any]).unwrap());
            }
            fs::write(&library.module.path, damaged).unwrap();
            let found = library.read_within(4 << 20);
            assert!(found.symbols.iter().map(|symbols| module::memory_of(symbols)).sum::<usize>() < 4 << 20);
            assert!(!is_debug || !found.symbols.iter().any(Vec::is_empty), "{flags}, round {round}");
        }
    }
}

#[test]
fn this_program_has_the_lines_that_addr2line_gives() {
    let target = crate::target::this_process();
    let (_loaded, table) = (target.code(), target.frame_table());
    let module = table.modules.iter().find(|module| module.is_executable).unwrap();
    // A stretch of code, so that a few units are read and not all.
    let start = this_program_has_the_lines_that_addr2line_gives as *const () as u64 - module.bias;
    let addresses = Vec::from_iter((start..module.code.end).step_by(101).take(2000));
    let found = module::read(
        module,
        (|| target.module_paths(module), None),
        &addresses,
        Depth::DebugInformation,
        AMPLE,
    );
    let (mut compared, mut tool) = (0, Command::new("addr2line"));
    tool.args(["-aie".as_ref(), module.path.as_os_str()]).args(addresses.iter().map(|at| format!("{at:x}")));
    let theirs = String::from_utf8(tool.output().unwrap().stdout).unwrap();
    for (ours, theirs) in found.symbols.iter().zip(format!("\n{theirs}").split("\n0x").skip(1)) {
        let places = ours.iter().map(|symbol| Some(format!("{}:{}", symbol.file.as_ref()?, symbol.line?)));
        if let Some(places) = places.collect::<Option<Vec<_>>>().filter(|places| !places.is_empty()) {
            let theirs = theirs.lines().skip(1).map(|line| line.split(" (discriminator").next().unwrap());
            assert_eq!(places, Vec::from_iter(theirs), "{ours:?}");
            compared += 1;
        }
    }
    assert!(compared > 1000 && found.notes.is_empty(), "{compared} {:?}", found.notes);
}
