//! The places and messages of the latest panics, kept by the panic hook in case one ends in an abort.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8};

use crate::sys::thread;

pub(super) const MAX_BYTES: usize = 512;
/// The value of `tid` while a note is being written.
const WRITING: i32 = -1;

/// A thread's note goes to the place that its id picks, where it replaces any other.
struct Note {
    tid: AtomicI32,
    /// The location, a zero, and the message.
    text: [AtomicU8; MAX_BYTES],
}

static NOTES: [Note; 17] =
    [const { Note { tid: AtomicI32::new(0), text: [const { AtomicU8::new(0) }; MAX_BYTES] } }; 17];

fn place() -> (i32, &'static Note) {
    let tid = thread::current_id().unwrap_or_default();
    (tid, &NOTES[tid as usize % NOTES.len()])
}

/// `location` is the panic's file, line and column.
pub(crate) fn note(location: &str, message: &str) {
    let (tid, note) = place();
    if note.tid.swap(WRITING, SeqCst) != WRITING {
        let bytes = location.bytes().chain([0]).chain(message.bytes()).chain(std::iter::repeat(0));
        note.text.iter().zip(bytes).for_each(|(place, byte)| place.store(byte, Relaxed));
        note.tid.store(tid, SeqCst);
    }
}

/// The location and the message. Runs in the handler.
pub(super) fn of_this_thread(text: &mut [u8; MAX_BYTES]) -> Option<(&[u8], &[u8])> {
    let (tid, note) = place();
    text.iter_mut().zip(&note.text).for_each(|(byte, kept)| *byte = kept.load(SeqCst));
    let mut parts = text.split(|byte| *byte == 0);
    // Only this thread writes its id, so if that is there now, it has been all along.
    (note.tid.load(SeqCst) == tid).then_some((parts.next()?, parts.next().unwrap_or_default()))
}
