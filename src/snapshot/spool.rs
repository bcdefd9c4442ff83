//! Holding one section's JSON until it is known to be whole.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::store::Store;
use crate::text;

/// This much of a section is held in memory. The rest goes to a file without a name.
const HEAD_BYTES: usize = 128 << 10;

/// Shared between a section's writer and whoever waits for it.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) bytes: AtomicU64,
    pub(super) given_up: AtomicBool,
}

pub(super) struct Spool {
    pub(super) head: Vec<u8>,
    /// With how much it may take.
    rest: Option<(File, u64)>,
    /// Without a store only the head is wanted, and `cut` tells that there was more.
    store: Option<Arc<Store>>,
    pub(super) cut: bool,
    limit: u64,
    progress: Arc<Progress>,
}

impl Spool {
    pub(super) fn new(store: Option<Arc<Store>>, limit: u64, progress: Arc<Progress>) -> Self {
        Self { head: Vec::new(), rest: None, store, cut: false, limit, progress }
    }

    pub(super) fn length(&self) -> u64 {
        self.progress.bytes.load(Relaxed)
    }

    /// What follows the head, from its start, and its length.
    pub(super) fn rest(&self) -> io::Result<Option<(&File, u64)>> {
        let Some((file, _)) = &self.rest else { return Ok(None) };
        (&*file).rewind()?;
        Ok(Some((file, self.length() - self.head.len() as u64)))
    }

    fn write_rest(&mut self, bytes: &[u8], length: u64) -> io::Result<()> {
        let Some(store) = &self.store else {
            self.cut = true;
            return Err(io::Error::other("only the start is wanted"));
        };
        let (file, allowance) = match &mut self.rest {
            Some(rest) => rest,
            none => none.insert(store.scratch().map_err(io::Error::other)?),
        };
        if length > *allowance / 2 {
            // It is on the disk twice while it is copied into the snapshot.
            return Err(io::Error::other("too large for the free space on the disk"));
        }
        file.write_all(bytes)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.length() + bytes.len() as u64;
        if self.progress.given_up.load(Relaxed) {
            return Err(io::ErrorKind::TimedOut.into());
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
