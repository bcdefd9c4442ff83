//! What only crash reports need: telling of each once, and adding names to one that lacks them.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::history::early_field;
use super::{Draft, Name, Store, draft};
use crate::sys;

/// A report with more state than this is not read into memory to be given names.
const MAX_REWRITTEN_BYTES: u64 = 8 << 20;

/// An empty file of this name says that a start has told of the crash.
pub(super) fn mark_name(name: &Name) -> String {
    format!(".{}", name.file("told"))
}

impl Store {
    /// Whether this is the first call for the crash, in any process. In doubt, it is.
    pub(crate) fn is_news(&self, name: &Name) -> bool {
        let path = self.policy.directory.join(mark_name(name));
        let made = OpenOptions::new().write(true).create_new(true).mode(self.policy.file_mode).open(path);
        !made.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    }
}

/// The text of a crash report, if its stack has no names yet.
pub(crate) fn read_if_unnamed(path: &Path) -> Option<String> {
    early_field(path, "    \"named\":").filter(|named: &bool| !named)?;
    let (file, mut text) = (draft::open(path).ok()?, String::new());
    file.take(MAX_REWRITTEN_BYTES).read_to_string(&mut text).ok().map(|_| text)
}

/// Puts `text` in the place of a report of this user's, which keeps its mode and its time.
pub(crate) fn rewrite(path: &Path, text: &str) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    let name = path.file_name().and_then(|name| name.to_str()).filter(|name| Name::parse(name).is_some());
    let (Some(directory), Some(name), true) = (path.parent(), name, found.uid() == sys::uid()) else {
        return Err(io::ErrorKind::PermissionDenied.into());
    };
    let mut draft = Draft::create(directory, name, found.mode() & 0o777)?;
    draft.write_all(text.as_bytes())?;
    draft::open(&draft.publish()?.path)?.set_modified(found.modified()?)
}
