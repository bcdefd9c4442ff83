//! Where an ELF file's bytes are: on disk, or decompressed in memory.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;

use crate::symbols::reading::{Buffer, Problem, Reading};

enum Storage {
    Disk(WatchedFile),
    Memory(Buffer),
}

/// Reports, as it is closed, whether it changed while it was open.
struct WatchedFile {
    file: File,
    opened: Metadata,
    reading: Rc<Reading>,
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        let stamp = |file: &Metadata| (file.len(), file.modified().ok(), file.ctime(), file.ctime_nsec());
        if !self.file.metadata().is_ok_and(|now| stamp(&now) == stamp(&self.opened)) {
            self.reading.report(Problem::Changed);
        }
    }
}

/// A range of a file's bytes, as they are stored. Reading consumes it.
#[derive(Clone)]
pub(super) struct Extent {
    storage: Rc<Storage>,
    at: usize,
    end: usize,
}

impl Extent {
    /// All of a regular file. Opening a pipe or a device could block, or have effects.
    pub(super) fn open(path: &Path, reading: &Rc<Reading>) -> Option<Self> {
        #[cfg(outside)]
        let file = crate::sys::native::other::open_regular(path)?;
        #[cfg(not(outside))]
        let file = {
            use std::os::unix::fs::OpenOptionsExt;
            std::fs::metadata(path).ok().filter(Metadata::is_file)?;
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?
        };
        let opened = file.metadata().ok().filter(Metadata::is_file)?;
        let end = opened.len() as usize;
        let file = WatchedFile { file, opened, reading: Rc::clone(reading) };
        Some(Self { storage: Rc::new(Storage::Disk(file)), at: 0, end })
    }

    pub(super) fn in_memory(buffer: Buffer, length: usize) -> Self {
        Self { end: length.min(buffer.len()), storage: Rc::new(Storage::Memory(buffer)), at: 0 }
    }

    pub(super) fn inode(&self) -> Option<u64> {
        match &*self.storage {
            Storage::Disk(file) => Some(file.opened.ino()),
            Storage::Memory(_) => None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.end - self.at
    }

    pub(super) fn skipping(&self, offset: usize) -> Self {
        Self { at: self.at + offset.min(self.len()), ..self.clone() }
    }

    /// `None` unless all of the part is there.
    pub(super) fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let end = offset.checked_add(length).filter(|end| *end <= self.len() as u64)?;
        Some(Self { end: self.at + end as usize, ..self.skipping(offset as usize) })
    }
}

impl Read for Extent {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        // All parsing and decompressing is fed from here, and so is paced here.
        crate::sys::pace::rest();
        let length = into.len().min(self.len());
        let read = match &*self.storage {
            Storage::Disk(file) => file.file.read_at(&mut into[..length], self.at as u64)?,
            Storage::Memory(buffer) => (&buffer[self.at..self.end]).read(into)?,
        };
        self.at += read;
        Ok(read)
    }
}
