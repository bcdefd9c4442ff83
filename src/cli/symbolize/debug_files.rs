//! Matching the files that `--debug` names to the code in a dump, and reading names from them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::analyze::renaming::{CodeFile, CodeFiles};
use crate::cli::{CommandResult, output};
use crate::model::text;
use crate::render::is_system_library;
use crate::symbols::{DebugFile, Detail};

/// For each build id of the dump, the file that tells most.
pub(super) struct Matches(BTreeMap<String, DebugFile>);

impl Matches {
    /// Each of `places` must hold a file of the dump's, so that no mistake goes unseen.
    pub(super) fn find(places: &[PathBuf], code: &CodeFiles) -> CommandResult<Self> {
        let mut best: BTreeMap<String, DebugFile> = BTreeMap::new();
        for place in places {
            let found =
                if place.is_dir() { in_directory(place, code)? } else { vec![one_file(place, code)?] };
            for file in found {
                if best.get(&file.build_id()).is_none_or(|other| file.detail > other.detail) {
                    best.insert(file.build_id(), file);
                }
            }
        }
        Ok(Self(best))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.values().map(|file| file.path.as_path())
    }

    /// Fills in the frames of `code`. Returns what a reader of the result should know.
    pub(super) fn read(&self, code: &mut CodeFiles) -> CommandResult<Vec<crate::model::Note>> {
        let (mut notes, mut refusal) = (Vec::new(), None);
        for wanted in code.0.values_mut() {
            let Some(file) = self.0.get(&wanted.build_id) else {
                if wanted.still_nameless() > 0 && !is_system_library(&wanted.path) {
                    output::note(format_args!(
                        "no file was given for {}, so its frames stay offsets",
                        described(wanted)
                    ));
                }
                continue;
            };
            let path = file.path.display();
            if file.code_bytes() != wanted.code_bytes {
                return Err(format!(
                    "{path} has the build id of {}, but code of another size; the file is damaged, or the dump was \
                     not written by sigdump",
                    wanted.path
                )
                .into());
            }
            let (symbols, problems) =
                file.read(wanted.path.as_ref(), &Vec::from_iter(wanted.frames.keys().copied()));
            wanted.frames.values_mut().zip(symbols).for_each(|(frame, found)| frame.found = found);
            let why_not = match file.detail {
                _ if wanted.gained() > 0 => None,
                Detail::Stripped => Some(
                    "it is stripped too; give the file from before `strip`, or its debug file".to_owned(),
                ),
                _ if wanted.still_nameless() == 0 && problems.is_empty() => None,
                _ => Some(
                    problems
                        .first()
                        .map_or("it has no symbols at those addresses".to_owned(), ToString::to_string),
                ),
            };
            match why_not {
                Some(why) => {
                    _ = refusal.get_or_insert(format!("{path} is the right build, but names no frame: {why}"))
                }
                None => notes.extend(problems),
            }
        }
        match refusal {
            Some(why) if code.0.values().all(|file| file.gained() == 0) => return Err(why.into()),
            why => why.into_iter().for_each(output::note),
        }
        Ok(notes)
    }

    /// A line for each file that was used.
    pub(super) fn lines(&self, code: &CodeFiles) -> Vec<String> {
        let line = |wanted: &CodeFile| {
            let path = self.0.get(&wanted.build_id)?.path.display();
            let has_lines =
                wanted.frames.values().flat_map(|frame| &frame.found).any(|symbol| symbol.line.is_some());
            let frames = text::counted(wanted.gained() as u64, "frame");
            Some(match (wanted.gained(), has_lines) {
                (0, _) => format!("{path} adds nothing to what the dump has of {}", wanted.path),
                (_, true) => format!("{path} gave names and lines to {frames} of {}", wanted.path),
                (_, false) => format!(
                    "{path} gave names to {frames} of {}; for lines, build with debug = \"line-tables-only\"",
                    wanted.path
                ),
            })
        };
        code.0.values().filter_map(line).collect()
    }

    pub(super) fn to_json(&self, code: &CodeFiles) -> Value {
        let module = |wanted: &CodeFile| {
            json!({
                "path": wanted.path,
                "build_id": wanted.build_id,
                "debug_file": self.0.get(&wanted.build_id).map(|file| file.path.to_string_lossy()),
                "named": wanted.gained(),
                "nameless": wanted.still_nameless(),
            })
        };
        code.0.values().map(module).collect()
    }
}

fn belongs(file: &DebugFile, code: &CodeFiles) -> bool {
    code.0.values().any(|wanted| !wanted.build_id.is_empty() && wanted.build_id == file.build_id())
}

fn one_file(path: &Path, code: &CodeFiles) -> CommandResult<DebugFile> {
    let name = path.display();
    let cannot_open = |error| format!("cannot open {name}: {error}");
    if !path.metadata().map_err(cannot_open)?.is_file() {
        return Err(format!("{name} is a pipe or a device; save it as a file first").into());
    }
    File::open(path).map_err(cannot_open)?;
    let file = DebugFile::open(path).ok_or_else(|| {
        format!(
            "{name} is not a 64-bit ELF file, or is cut off; give the program from before `strip` or its debug \
             file, unpacked and copied in binary mode"
        )
    })?;
    match file.build_id() {
        _ if belongs(&file, code) => Ok(file),
        id if id.is_empty() => {
            Err(format!("{name} has no build id, so it cannot be matched; {}", needed(code)).into())
        }
        id => Err(format!("{name} is from another build: its build id is {id}, and {}", needed(code)).into()),
    }
}

fn in_directory(directory: &Path, code: &CodeFiles) -> CommandResult<Vec<DebugFile>> {
    let (mut found, mut unreadable) = (Vec::new(), None);
    for entry in WalkDir::new(directory).sort_by_file_name() {
        match entry {
            Ok(entry) => found.extend(DebugFile::open(entry.path()).filter(|file| belongs(file, code))),
            Err(error) => _ = unreadable.get_or_insert(format!(" (a part cannot be read: {error})")),
        }
    }
    if found.is_empty() {
        let (directory, unreadable) = (directory.display(), unreadable.unwrap_or_default());
        return Err(format!(
            "no file under {directory} is from the right build{unreadable}; {}",
            needed(code)
        )
        .into());
    }
    Ok(found)
}

fn described(file: &CodeFile) -> String {
    match file.build_id.as_str() {
        "" => format!(
            "{}, which has no build id to match by (link it with -C link-arg=-Wl,--build-id)",
            file.path
        ),
        id => format!("{} (build id {id})", file.path),
    }
}

/// The system's libraries are named only if nothing else is.
fn needed(code: &CodeFiles) -> String {
    let (system, own): (Vec<_>, Vec<_>) = code.0.values().partition(|file| is_system_library(&file.path));
    let files = if own.is_empty() { system } else { own };
    format!("the dump needs {}", Vec::from_iter(files.into_iter().map(described)).join(" or "))
}
