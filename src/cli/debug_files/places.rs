//! The files and directories that `--debug` names.

use std::fs::File;
use std::path::Path;

use walkdir::WalkDir;

use super::Needed;
use crate::cli::CommandResult;
use crate::render::is_system_library;
use crate::symbols::DebugFile;

fn belongs(file: &DebugFile, needed: &[Needed]) -> bool {
    needed.iter().any(|wanted| !wanted.build_id.is_empty() && wanted.build_id == file.build_id())
}

/// Fails unless `place` is a directory or an ELF file, which it then returns.
pub(super) fn check(place: &Path) -> CommandResult<Option<DebugFile>> {
    let name = place.display();
    let cannot_open = |error| format!("cannot open {name}: {error}");
    match place.metadata().map_err(cannot_open)? {
        found if found.is_dir() => return Ok(None),
        found if !found.is_file() => {
            return Err(format!("{name} is a pipe or a device; save it as a file first").into());
        }
        _ => File::open(place).map_err(cannot_open)?,
    };
    let file = DebugFile::open(place).ok_or_else(|| {
        format!(
            "{name} is not a 64-bit ELF file, or is cut off; give the program from before `strip` or its debug \
             file, unpacked and copied in binary mode"
        )
    })?;
    Ok(Some(file))
}

/// The files at `place` that are needed. Fails if there is none. `who` is "the dump", say.
pub(super) fn files_at(place: &Path, needed: &[Needed], who: &str) -> CommandResult<Vec<DebugFile>> {
    let (name, need) = (place.display(), || format!("{who} needs {}", listed(needed)));
    match check(place)? {
        Some(file) if belongs(&file, needed) => Ok(vec![file]),
        Some(file) if file.build_id().is_empty() => {
            Err(format!("{name} has no build id, so it cannot be matched; {}", need()).into())
        }
        Some(file) => {
            Err(format!("{name} is from another build: its build id is {}, and {}", file.build_id(), need())
                .into())
        }
        None => {
            let (mut found, mut unreadable) = (Vec::new(), None);
            for entry in WalkDir::new(place).sort_by_file_name() {
                match entry {
                    Ok(entry) => {
                        found.extend(DebugFile::open(entry.path()).filter(|file| belongs(file, needed)))
                    }
                    Err(error) => _ = unreadable.get_or_insert(format!(" (a part cannot be read: {error})")),
                }
            }
            if found.is_empty() {
                let unreadable = unreadable.unwrap_or_default();
                return Err(
                    format!("no file under {name} is from the right build{unreadable}; {}", need()).into()
                );
            }
            Ok(found)
        }
    }
}

/// The system's libraries are named only if nothing else is.
pub(super) fn listed(needed: &[Needed]) -> String {
    let (system, own): (Vec<_>, Vec<_>) =
        needed.iter().partition(|file| is_system_library(&file.path) || !file.path.contains('/'));
    let files = if own.is_empty() { system } else { own };
    Vec::from_iter(files.into_iter().map(Needed::to_string)).join(" or ")
}
