//! Where programs are not ELF files for one of our processors, there are no debug files to use.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::CommandResult;
use super::files::LoadedProfile;

pub(super) struct DebugFiles;

impl DebugFiles {
    pub(super) fn new(places: &[PathBuf]) -> CommandResult<Self> {
        if places.is_empty() { Ok(Self) } else { Err("--debug needs Linux on x86-64 or aarch64".into()) }
    }

    pub(super) fn are_named(&self) -> bool {
        false
    }

    pub(super) fn for_process(&self, _: i32) -> CommandResult<BTreeMap<String, PathBuf>> {
        Ok(BTreeMap::new())
    }

    pub(super) fn add_names(&self, _: &mut LoadedProfile) -> bool {
        false
    }
}
