//! What only crash reports need: telling of each once, and adding names to one that lacks them.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::history::early_field;
use super::{Draft, Name, Policy, Store, draft};
use crate::sys;

/// A report with more state than this is not read into memory to be given names.
const MAX_REWRITTEN_BYTES: u64 = 8 << 20;

/// An empty file of this name says that a start has told of the crash.
pub(super) fn mark_name(name: &Name) -> String {
    format!(".{}", name.file("told"))
}

impl Store {
    /// The crashes that no start has told of, the newest first.
    pub(crate) fn untold_crashes(&self) -> Vec<Name> {
        let mut names = self.crash_names().unwrap_or_default();
        names.retain(|name| self.policy.directory.join(mark_name(name)).symlink_metadata().is_err());
        names
    }

    /// Records that the crash was logged. If that fails, as on a full disk, the next start logs it again.
    pub(crate) fn mark_as_told(&self, name: &Name) {
        let Policy { directory, file_mode, .. } = &self.policy;
        if directory.join(name.file("json")).exists() {
            drop(
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(*file_mode)
                    .open(directory.join(mark_name(name))),
            );
        }
    }
}

/// A report's cause and place. This reads only the start of the file.
pub(crate) fn summary(path: &Path) -> Option<String> {
    early_field(path, "    \"summary\":").map(without_panic_message)
}

/// In a report of sigdump 0.1.0 the message follows the place: `panic at src/a.rs:1:2: the message, in f`.
fn without_panic_message(summary: String) -> String {
    match summary.split_once(": ") {
        Some((place, _)) if place.starts_with("panic at ") && !place.contains(", in ") => place.to_owned(),
        _ => summary,
    }
}

pub(crate) fn is_of_a_child(path: &Path) -> bool {
    early_field::<u32>(path, "    \"forked_from\":").is_some()
}

/// The text of a crash report, if its stack has no names yet.
pub(crate) fn read_if_unnamed(path: &Path) -> Option<String> {
    early_field(path, "    \"named\":").filter(|named: &bool| !named)?;
    let (file, mut text) = (draft::open(path).ok()?, String::new());
    file.take(MAX_REWRITTEN_BYTES).read_to_string(&mut text).ok().map(|_| text)
}

/// Puts `new` in the place of a report of this user's, if that still holds `old`.
pub(crate) fn rewrite(path: &Path, old: &str, new: &str) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    let name = path.file_name().and_then(|name| name.to_str()).filter(|name| Name::parse(name).is_some());
    let (Some(directory), Some(name), true) = (path.parent(), name, found.uid() == sys::uid()) else {
        return Err(io::ErrorKind::PermissionDenied.into());
    };
    // The dying process may be adding to it still. It cannot while we have the draft.
    let mut draft = Draft::create(directory, name, found.mode() & 0o777)?;
    if read_if_unnamed(path).is_some_and(|text| text == old) {
        draft.write_all(new.as_bytes())?;
        draft.publish()?;
    }
    Ok(())
}

/// Sets a file's time of change to now, without `utimensat`, which the manual does not list for filters.
pub(super) fn touch(path: &Path) -> io::Result<()> {
    let file = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    file.set_len(file.metadata()?.len())
}
