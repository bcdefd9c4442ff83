//! Holding one section's JSON until it is known to be whole.
//!
//! A small section stays in memory. The first large one goes straight into the snapshot, from
//! which it is cut again if it fails. Other large ones wait in files without a name.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::model::text;
use crate::render::json_layout::begin_section;
use crate::store::{Draft, Store};
use crate::sys::descriptors::{Held, on_private_thread};
use crate::sys::sync::Lock;

/// This much of a section is held in memory.
const HEAD_BYTES: usize = 128 << 10;

/// Where one snapshot's large sections go.
pub(crate) struct Disk {
    store: Arc<Store>,
    /// The snapshot, written up to its first section, until it is taken back.
    draft: Lock<Option<Draft>>,
    is_claimed: AtomicBool,
}

impl Disk {
    pub(super) fn new(store: Arc<Store>, draft: Draft) -> Self {
        Self { store, draft: Lock::new(Some(draft)), is_claimed: AtomicBool::new(false) }
    }

    pub(super) fn take_draft(&self) -> io::Result<Draft> {
        self.draft.lock().take().ok_or_else(too_late)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        // The lock is taken over there: the worker may need it before it gets to this job.
        let write = || self.draft.lock().as_mut().ok_or_else(too_late)?.write_all(bytes);
        on_private_thread(|| crate::sys::pace::without_rest(write))
    }
}

fn too_late() -> io::Error {
    io::ErrorKind::TimedOut.into()
}

enum Rest {
    InSnapshot,
    /// A separate file, and the most bytes that may be written to it.
    Apart(Held<File>, u64),
}

/// Shared between a section's writer and whoever waits for it.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) bytes: AtomicU64,
    pub(super) given_up: AtomicBool,
}

pub(super) struct Spool {
    name: String,
    pub(super) head: Vec<u8>,
    rest: Option<Rest>,
    /// Without a disk only the head is wanted, and `cut` tells that there was more.
    disk: Option<Arc<Disk>>,
    pub(super) cut: bool,
    limit: u64,
    progress: Arc<Progress>,
}

impl Spool {
    pub(super) fn new(name: &str, disk: Option<Arc<Disk>>, limit: u64, progress: Arc<Progress>) -> Self {
        Self { name: name.to_owned(), head: Vec::new(), rest: None, disk, cut: false, limit, progress }
    }

    pub(super) fn is_in_snapshot(&self) -> bool {
        matches!(self.rest, Some(Rest::InSnapshot))
    }

    pub(super) fn length(&self) -> u64 {
        self.progress.bytes.load(Relaxed)
    }

    /// The file that holds what follows the head, from its start, and its length.
    pub(super) fn rest(&self) -> io::Result<Option<(&Held<File>, u64)>> {
        let Some(Rest::Apart(file, _)) = &self.rest else { return Ok(None) };
        file.on_its_thread(|mut file| file.rewind())?;
        Ok(Some((file, self.length() - self.head.len() as u64)))
    }

    fn write_rest(&mut self, bytes: &[u8], length: u64) -> io::Result<()> {
        let Some(disk) = &self.disk else {
            self.cut = true;
            return Err(io::Error::other("only the start is wanted"));
        };
        let rest = match &mut self.rest {
            Some(rest) => rest,
            none if disk.is_claimed.swap(true, Relaxed) => {
                let (file, allowance) = disk.store.scratch().map_err(io::Error::other)?;
                none.insert(Rest::Apart(file, allowance))
            }
            none => {
                let mut start = Vec::new();
                begin_section(true, &self.name, &mut start)?;
                disk.write(&start).and_then(|()| disk.write(&self.head))?;
                none.insert(Rest::InSnapshot)
            }
        };
        let Rest::Apart(file, allowance) = rest else { return disk.write(bytes) };
        if length > *allowance / 2 {
            // The state is on the disk twice while it is copied into the snapshot.
            return Err(io::Error::other("too large for the free space on the disk"));
        }
        file.on_its_thread(|mut file| file.write_all(bytes))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.length() + bytes.len() as u64;
        if self.progress.given_up.load(Relaxed) {
            return Err(too_late());
        }
        if length > self.limit {
            return Err(io::Error::other(format!(
                "larger than {} (SIGDUMP_STATE_BYTES)",
                text::bytes(self.limit)
            )));
        }
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        if !rest.is_empty() {
            self.write_rest(rest, length)?;
        }
        self.progress.bytes.store(length, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
