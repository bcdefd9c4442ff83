//! A file that gets its name only when it is whole.
//!
//! A draft is `.<name>.tmp`, and its writer holds a lock on it. The kernel drops the lock when the
//! writer dies, so any process can tell a leftover from work in progress, whatever its pid was.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::text;
use crate::sys;
use crate::sys::descriptors::Held;

/// Where the file system has no locks, a file that is this old is taken to be abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Removed when dropped, unless it was published.
pub(crate) struct Draft {
    temporary: Temporary,
    file: Held<File>,
    path: PathBuf,
    /// A file takes at most half of the space that was free, so that we never fill a disk.
    allowance: u64,
    written: u64,
}

struct Temporary(Option<PathBuf>);

/// A whole file. It stays locked while this exists.
pub(crate) struct Published {
    pub(crate) path: PathBuf,
    _lock: Held<File>,
}

impl Draft {
    pub(super) fn create(directory: &Path, name: &str, mode: u32) -> io::Result<Self> {
        let temporary = directory.join(format!(".{name}.tmp"));
        for _ in 0..100 {
            let file = Held::open_on_private_thread(|| {
                OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(&temporary)
            })?;
            let temporary = Temporary(Some(temporary.clone()));
            // Before we locked it, another process may have taken the file for a leftover.
            if file.on_its_thread(|file| {
                Ok(matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || file.metadata()?.nlink() == 0)
            })? {
                continue;
            }
            // Undoes the umask. Some file systems have no modes, and are no less usable for it.
            drop(file.on_its_thread(|file| file.set_permissions(fs::Permissions::from_mode(mode))));
            let allowance =
                file.on_its_thread(|file| Ok(sys::free_space(file)))?.map_or(u64::MAX, |free| free / 2);
            return Ok(Self { temporary, file, path: directory.join(name), allowance, written: 0 });
        }
        Err(io::Error::other("new files are removed as soon as they are made"))
    }

    /// The path that it will have.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn length(&self) -> u64 {
        self.written
    }

    pub(super) fn into_scratch(self) -> (Held<File>, u64) {
        (self.file, self.allowance)
    }

    /// Appends `length` bytes of `source`, inside the kernel where it can.
    pub(crate) fn append(&mut self, source: &Held<File>, length: u64) -> io::Result<()> {
        self.spend(length)?;
        match source.on_its_thread(|source| {
            self.file.on_its_thread(|mut file| io::copy(&mut source.take(length), &mut file))
        })? {
            copied if copied == length => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Takes back all but the first `length` bytes.
    pub(crate) fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.file
            .on_its_thread(|mut file| {
                file.set_len(length).and_then(|()| file.seek(io::SeekFrom::Start(length)))
            })
            .map(|at| self.written = at)
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.written += bytes;
        if self.written <= self.allowance {
            return Ok(());
        }
        let free = text::bytes(self.allowance * 2);
        Err(io::Error::new(
            io::ErrorKind::StorageFull,
            format!("the disk is nearly full: a file may take half of the {free} that are free"),
        ))
    }

    pub(crate) fn publish(mut self) -> io::Result<Published> {
        self.file.on_its_thread(File::sync_data)?;
        self.temporary.0.iter().try_for_each(|temporary| fs::rename(temporary, &self.path))?;
        self.temporary.0 = None;
        Ok(Published { path: self.path, _lock: self.file })
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // This paces whatever renders into the file.
        sys::pace::rest();
        self.spend(bytes.len() as u64)?;
        self.file.on_its_thread(|mut file| file.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // If this fails, the file is a leftover, and the next dump removes it.
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// The name that a draft would get.
pub(super) fn final_name(draft: &str) -> Option<&str> {
    draft.strip_prefix('.')?.strip_suffix(".tmp")
}

/// Opens a file of the directory without following a link or waiting on a pipe.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Whether the file's writer is gone. If so, no new writer can lock it until `file` is closed.
pub(super) fn is_abandoned(file: &File) -> bool {
    let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
    match file.try_lock_shared() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => age().is_some_and(|age| age > ABANDONED_AFTER),
    }
}
