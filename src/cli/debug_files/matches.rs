//! The debug files that were found, and reading a dump's names from them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::Needed;
use crate::analyze::renaming::{CodeFile, CodeFiles};
use crate::cli::{CommandResult, output};
use crate::model::text;
use crate::render::is_system_library;
use crate::symbols::{DebugFile, Detail};

/// For each build id, the file that tells most.
#[derive(Default)]
pub(in crate::cli) struct Matches(pub(super) BTreeMap<String, DebugFile>);

impl Matches {
    pub(super) fn add(&mut self, file: DebugFile) {
        if self.0.get(&file.build_id()).is_none_or(|other| file.detail > other.detail) {
            self.0.insert(file.build_id(), file);
        }
    }

    pub(in crate::cli) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.values().map(|file| file.path.as_path())
    }

    /// Fills in the frames of `code`. Returns what a reader of the result should know.
    pub(in crate::cli) fn read(&self, code: &mut CodeFiles) -> CommandResult<Vec<crate::model::Note>> {
        let (mut notes, mut refusal) = (Vec::new(), None);
        for wanted in code.0.values_mut() {
            let Some(file) = self.0.get(&wanted.build_id) else {
                if wanted.still_nameless() > 0 && !is_system_library(&wanted.path) {
                    output::note(format_args!(
                        "no file was given for {}, so its frames stay offsets",
                        Needed::of(wanted)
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
    pub(in crate::cli) fn lines(&self, code: &CodeFiles) -> Vec<String> {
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

    pub(in crate::cli) fn to_json(&self, code: &CodeFiles) -> Value {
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
