//! A packed library gives what its DWARF gave.

use std::path::Path;

use super::*;
use crate::symbols::packed::damage::{answers, damaged};
use crate::symbols::{Refusal, Repacked};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released/packed");

fn packed_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    Repacked::of(path).unwrap().write(&mut bytes).unwrap();
    bytes
}

impl Library {
    /// Packs it, removes all other files, and checks that each address has the same functions and lines.
    #[track_caller]
    fn packed(self) -> Self {
        let (before, bytes) = (self.read_within(AMPLE), packed_bytes(&self.module.path));
        assert!(before.symbols.iter().any(|symbols| symbols.len() > 1 && symbols[0].line.is_some()));
        shell(&self.directory, "find . -type f ! -name lib.so -delete");
        fs::write(&self.module.path, &bytes).unwrap();
        let (after, file) = (self.read_within(AMPLE), object::File::parse(&*bytes).unwrap());
        assert_eq!((after.symbols, after.notes.len()), (before.symbols, 0));
        assert_eq!(file.build_id().unwrap().unwrap_or_default(), self.module.build_id);
        assert!(file.sections().all(|section| !section.name().unwrap().ends_with("debug_info")));
        assert!(packed_bytes(&self.module.path) == bytes, "packing again has changed it");
        self
    }
}

#[test]
fn each_form_of_debug_information_is_packed() {
    for flags in [
        "-gdwarf-2",
        "-gdwarf-4",
        "-gdwarf-5 -gdwarf64",
        "-flto",
        "-gz",
        "-Wl,--compress-debug-sections=zstd",
        "-gsplit-dwarf",
    ] {
        Library::c(flags).packed().gives(C_STACK, "");
    }
    Library::c("").then(SEPARATE).packed().gives(C_STACK, "");
    for split in ["off", "unpacked", "packed"] {
        Library::build(&format!(
            "rustc -O --crate-type cdylib -o lib.so -g -C split-debuginfo={split} lib.rs"
        ))
        .packed();
    }
}

#[test]
#[ignore = "needs dwz"]
fn what_dwz_shares_is_packed_too() {
    Library::c("").then("cp lib.so twin.so; dwz -m shared.debug lib.so twin.so").packed().gives(C_STACK, "");
}

#[test]
fn what_would_lose_something_is_refused() {
    let refusal = |library: Library| Repacked::of(&library.module.path).err().unwrap();
    let rust =
        |flags: &str| Library::build(&format!("rustc -O --crate-type cdylib -o lib.so {flags} lib.rs"));
    // std brings its own debug information along in each of these.
    for flags in ["-C debuginfo=0", "-C debuginfo=line-tables-only", "-C debuginfo=limited"] {
        assert!(matches!(refusal(rust(flags)), Refusal::NoTypes), "{flags}");
    }
    assert!(matches!(refusal(rust("-C strip=debuginfo")), Refusal::NoDebugInformation));
    assert!(matches!(refusal(rust("-g -C split-debuginfo=packed").then("rm *.dwp")), Refusal::File(_)));
    assert!(matches!(refusal(Library::c("").then("echo payload >> lib.so")), Refusal::TrailingData(8)));
    assert!(matches!(refusal(Library::c("").then("truncate -s 5000 lib.so")), Refusal::NoProgram));
}

#[test]
fn a_damaged_or_newer_section_is_named_and_leaves_the_symbol_table() {
    let mut library = Library::c("").packed();
    let sound = fs::read(&library.module.path).unwrap();
    let (start, length) =
        object::File::parse(&*sound).unwrap().section_by_name(".sigdump").unwrap().file_range().unwrap();
    let directory = u64::from(u32::from_le_bytes(sound[start as usize + 12..][..4].try_into().unwrap()));
    assert!(length > directory + 30);
    // The magic, the version, the directory, and the first block.
    for (at, note) in [
        (0, "is damaged"),
        (8, "a newer sigdump, in format 3"),
        (22, "is damaged"),
        (directory + 30, "is damaged"),
    ] {
        let mut bytes = sound.clone();
        bytes[(start + at) as usize] ^= 2;
        fs::write(&library.module.path, bytes).unwrap();
        assert!(matches!(Repacked::of(&library.module.path), Err(Refusal::File(_))));
        library = library.gives("outer", note);
    }
}

#[test]
fn types_and_variables_are_those_of_the_dwarf() {
    let directory = tempfile::tempdir().unwrap();
    shell(
        &directory,
        &format!("rustc --edition 2024 --crate-type cdylib -O -g -C panic=abort -o lib.so {STORED}/lib.rs"),
    );
    let path = directory.path().join("lib.so");
    // DWARF has a type once for each unit.
    let before = BTreeSet::from_iter(answers(&path).unwrap());
    fs::write(&path, packed_bytes(&path)).unwrap();
    assert_eq!(BTreeSet::from_iter(answers(&path).unwrap()), before);
    assert!(before.contains("static lib::SHOP: Shop"), "{before:#?}");
}

#[test]
fn the_first_version_of_the_format_opens_whole() {
    let lines = answers(&Path::new(STORED).join("lib.so")).unwrap();
    assert_eq!(
        lines.join("\n"),
        fs::read_to_string(Path::new(STORED).join("answers.txt")).unwrap().trim_end()
    );
}

#[test]
fn damage_behind_the_checksums_never_panics() {
    let (mut random, directory) = (fastrand::Rng::with_seed(1), tempfile::tempdir().unwrap());
    let (path, mut noticed) = (directory.path().join("lib.so"), 0);
    for _ in 0..300 {
        let edits = Vec::from_iter((0..4 * random.usize(1..4)).map(|_| random.u8(..)));
        fs::write(&path, damaged(&Path::new(STORED).join("lib.so"), &edits).unwrap()).unwrap();
        noticed += usize::from(answers(&path).unwrap().iter().any(|line| line.contains("is damaged")));
    }
    // The others have got past the parser, and were put to use.
    assert!((50..280).contains(&noticed), "{noticed}");
}
