//! The dump directory: names, whole-or-nothing files, and rolling history.

pub(crate) mod crashes;
mod draft;
mod history;
mod meta;
mod name;
mod outline;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub(crate) use draft::{Draft, Published, open};

#[cfg(feature = "cli")]
pub(crate) use history::list;
pub(crate) use meta::{META_EXTENSION, Meta};
pub(crate) use name::Name;
pub(crate) use outline::Outline;

use crate::model::Mode;
use crate::model::error::{Context, Result};
use crate::sys;
use crate::sys::descriptors::{Held, on_private_thread};
use crate::sys::sync::Lock;

/// Where dumps go, and how many stay.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) directory: PathBuf,
    /// The directory has a name that anyone could have taken first, so it must prove to be ours.
    pub(crate) is_default: bool,
    pub(crate) file_mode: u32,
    pub(crate) directory_mode: u32,
    pub(crate) history_size: usize,
    pub(crate) history_bytes: u64,
}

/// One service's part of a directory. All that it knows of its history, it reads from there.
pub(crate) struct Store {
    pub(crate) policy: Policy,
    /// The service as it stands in file names.
    pub(crate) service: String,
    /// The process that the dumps are of, unless that is the one that writes them.
    pid: Option<u32>,
    last_named: Lock<Option<SystemTime>>,
}

impl Store {
    pub(crate) fn new(service: &str, policy: Policy) -> Self {
        Self { policy, service: name::file_safe(service), pid: None, last_named: Lock::default() }
    }

    pub(crate) fn for_pid(self, pid: i32) -> Self {
        Self { pid: Some(pid.unsigned_abs()).filter(|pid| *pid != std::process::id()), ..self }
    }

    /// Checks that a dump could be written now.
    pub(crate) fn probe(&self) -> Result<()> {
        self.scratch().map(drop)
    }

    /// A name that no dump of this process has had. Nothing is written.
    pub(crate) fn unused_name(&self, mode: Option<Mode>) -> Name {
        Name::new(&self.service, mode, self.next_time(), self.pid.unwrap_or_else(std::process::id))
    }

    /// Takes a name that no dump has had, and opens the dump's first file.
    pub(crate) fn begin(&self, mode: Option<Mode>) -> Result<(Name, Draft)> {
        // Even a dump with nothing in it takes buffers, and a snapshot's state takes threads.
        crate::model::Budget::of(on_private_thread(crate::sys::process::memory_headroom)).admit_look()?;
        let extension = if mode.is_some() { META_EXTENSION } else { "json" };
        let mut tries = 0;
        loop {
            let name = self.unused_name(mode);
            // The draft is made exclusively, so a process with the same pid cannot take it too.
            let draft = self.open(&name, extension).and_then(|draft| match draft.path().symlink_metadata() {
                Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
                Err(_) => Ok(draft),
            });
            tries += 1;
            if tries == 1000
                || !draft.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
            {
                return draft.map(|draft| (name, draft)).context(self.writing());
            }
        }
    }

    /// Opens another file of a dump.
    pub(crate) fn draft(&self, name: &Name, extension: &str) -> Result<Draft> {
        self.open(name, extension).context(self.writing())
    }

    /// A file without a name, which is gone when it is closed, and how much it may take.
    pub(crate) fn scratch(&self) -> Result<(Held<File>, u64)> {
        Ok(on_private_thread(|| self.begin(None))?.1.into_scratch())
    }

    /// Completes "cannot …" for an error in this directory.
    pub(crate) fn writing(&self) -> String {
        format!("write to {} (SIGDUMP_DIR)", self.policy.directory.display())
    }

    fn open(&self, name: &Name, extension: &str) -> io::Result<Draft> {
        self.make_directory()?;
        Draft::create(&self.policy.directory, &name.file(extension), self.policy.file_mode)
    }

    /// The time now, or a millisecond after the last name's if that is about now.
    fn next_time(&self) -> SystemTime {
        let (now, mut last) = (SystemTime::now(), self.last_named.lock());
        let next = last.map(|last| last + Duration::from_millis(1));
        *last.insert(next.filter(|next| (now..now + Duration::from_secs(2)).contains(next)).unwrap_or(now))
    }

    fn make_directory(&self) -> io::Result<()> {
        let Policy { directory, directory_mode, is_default, .. } = &self.policy;
        if directory.symlink_metadata().is_err() {
            DirBuilder::new().recursive(true).mode(*directory_mode).create(directory)?;
            self.check_ownership()?;
            // The umask must not take away what was asked for.
            if fs::metadata(directory)?.mode() & 0o777 != *directory_mode && !is_default {
                fs::set_permissions(directory, fs::Permissions::from_mode(*directory_mode))?;
            }
        }
        self.check_ownership()
    }

    fn check_ownership(&self) -> io::Result<()> {
        if !self.policy.is_default {
            return Ok(());
        }
        let found = self.policy.directory.symlink_metadata()?;
        if found.is_dir() && found.uid() == sys::uid() && found.mode() & 0o002 == 0 {
            return Ok(());
        }
        Err(io::Error::other(
            "it is a link, another user's or writable by all; remove it or choose another directory",
        ))
    }
}
