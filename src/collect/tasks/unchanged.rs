//! Which tasks stand still, in a build that does not tell what they wait for.
//!
//! A task that runs writes to its future. So one whose future has the same bytes at two looks has got nowhere in between,
//! unless it has gone round a loop that leaves no trace there. That is why they only "seem" to stand still.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use crate::model::progress::SecondLook;
use crate::values::Memory;

/// No larger future is read. tokio puts larger futures behind a pointer.
const MOST_BYTES: u64 = 32 << 10;

/// A mark is a hash of a task's id and of its future's bytes.
pub(super) struct Marks<'a> {
    /// The marks from the earlier look, in ascending order.
    earlier: &'a [u64],
    pub(super) now: Vec<u64>,
    most: usize,
}

impl<'a> Marks<'a> {
    pub(super) fn new(second_look: &'a SecondLook, bytes: usize) -> Self {
        let (earlier, most) = match second_look {
            SecondLook::Later => (&[][..], bytes / 2 / size_of::<u64>()),
            SecondLook::Now => (&[][..], 0),
            SecondLook::Done(signs) => (&signs.task_marks[..], 0),
        };
        Self { earlier, now: Vec::new(), most }
    }

    /// Takes note of a waiting task, whose id is the first word of `bytes`. Returns whether it is as it was.
    pub(super) fn add(&mut self, bytes: Range<u64>, memory: &mut Memory<'_>) -> bool {
        if self.earlier.is_empty() && self.now.len() >= self.most || bytes.end - bytes.start > MOST_BYTES {
            return false;
        }
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        bytes.step_by(8).for_each(|address| hasher.write_u64(memory.word(address).unwrap_or(0)));
        let mark = hasher.finish();
        self.now.extend((self.now.len() < self.most).then_some(mark));
        self.earlier.binary_search(&mark).is_ok()
    }
}
