//! From a provider's thread to its spool.
//!
//! A provider has the host's descriptors, so each of its writes to a file is handed to another
//! thread. For a large section that would take longer than the writing, so it gets a thread of its own.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use super::spool::Spool;
use crate::sys::sync::Lock;
use crate::sys::thread::{self, Worker};

/// Less than this is written by the provider's thread itself.
const SMALL_BYTES: usize = 128 << 10;

/// Where chunks go, and the thread that writes them.
type Writer = (SyncSender<Vec<u8>>, Worker<io::Result<()>>);

pub(super) struct Pipeline {
    spool: Arc<Lock<Spool>>,
    written: usize,
    writer: Option<Writer>,
}

impl Pipeline {
    pub(super) fn new(spool: Spool) -> Self {
        Self { spool: Arc::new(Lock::new(spool)), written: 0, writer: None }
    }

    /// The spool, with all that was written.
    pub(super) fn finish(mut self) -> Option<Spool> {
        // An error here has been reported by an earlier flush, or comes after another.
        drop(self.flush());
        Arc::into_inner(self.spool).map(Lock::into_inner)
    }
}

impl Write for Pipeline {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written <= SMALL_BYTES && self.written + bytes.len() > SMALL_BYTES {
            let ((chunks, received), spool) = (mpsc::sync_channel::<Vec<u8>>(2), Arc::clone(&self.spool));
            let write_all = move || received.iter().try_for_each(|chunk| spool.lock().write_all(&chunk));
            // Without that thread it is only slower.
            self.writer = thread::spawn("state", write_all).ok().map(|writer| (chunks, writer));
        }
        self.written += bytes.len();
        // A single string can be of any length.
        for chunk in bytes.chunks(SMALL_BYTES / 2) {
            match &self.writer {
                None => self.spool.lock().write_all(chunk)?,
                Some((chunks, _)) if chunks.send(chunk.to_vec()).is_ok() => {}
                Some(_) => self.flush()?,
            }
        }
        Ok(bytes.len())
    }

    /// Waits for the writer, and gives its error.
    fn flush(&mut self) -> io::Result<()> {
        let Some((chunks, writer)) = self.writer.take() else { return Ok(()) };
        drop(chunks);
        writer.join(None).unwrap_or_else(|| Err(io::Error::other("writing the section failed")))
    }
}
