//! The musl C library. Its public functions have the names of glibc's. See <https://git.musl-libc.org/cgit/musl/tree/src/thread>.
//!
//! What is read here is known by its shape, or by the names on a stack. The reader's own C library says nothing of it.

use super::waits::LockAddress;
use super::{Names, Path};
use crate::model::{Symbol, Tid};

/// Whether a file of this name is musl. The name of glibc's always has a version.
pub(crate) fn is_its_file(name: &str) -> bool {
    name == "libc.so" || name.starts_with("ld-musl") || name.starts_with("libc.musl")
}

/// musl's waits for a lock go through one of these functions, which glibc lacks.
const SLEEPS: Names = Names(&["__timedwait", "__timedwait_cp"]);

/// Whether a thread with this function on its stack sleeps in musl. A shared musl may have no names for its inner functions.
pub(crate) fn is_its_sleep(symbol: &Symbol, path: &Path<'_>) -> bool {
    symbol.unnamed_module().map_or_else(|| SLEEPS.has(path), is_its_file)
}

/// musl's read-write lock begins with the word that threads sleep on, and does not record its writer.
pub(crate) const RW_LOCK: LockAddress = LockAddress::WordAt(0);

/// A mutex has its kind, and then the word that threads sleep on. glibc's begins with that word.
pub(crate) fn is_word_of_mutex(word: u64) -> bool {
    word % 8 == 4
}

/// The owner of the mutex that begins with these bytes. Only a recursive, checked or robust one records it.
pub(crate) fn mutex_owner(bytes: [u8; 8]) -> Option<Tid> {
    let [kind, word] = [0, 1].map(|index| i32::from_ne_bytes(bytes.as_chunks().0[index]));
    Some(word & 0x3fff_ffff).filter(|tid| kind & 15 != 0 && *tid > 0)
}

/// A thread's record, `struct pthread`. It begins with its own address, and all records are linked in a ring.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ThreadRecord(u64);

/// Where a record has its links. On x86-64 the table of its thread-locals comes before them.
const PREVIOUS: u64 = if cfg!(target_arch = "x86_64") { 16 } else { 8 };
const NEXT: u64 = PREVIOUS + 8;
const ID: u64 = if cfg!(target_arch = "x86_64") { 48 } else { 32 };
/// The word that a join sleeps on.
const STATE: u64 = ID + 8;
/// The start and the length of the mapping that has its stack, and the record itself.
const MAPPING: u64 = ID + 24;

impl ThreadRecord {
    pub(crate) fn at(address: u64, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        (word_at(address)? == address).then_some(())?;
        let next = word_at(address.checked_add(NEXT)?)?;
        let is_in_ring = word_at(next)? == next && word_at(next.checked_add(PREVIOUS)?)? == address;
        // Empty lists of other code point to themselves too, but with every word.
        (is_in_ring && word_at(address + PREVIOUS + 16)? != address).then_some(Self(address))
    }

    /// The record of the thread that is being joined by a wait on `word`.
    pub(crate) fn joined_on(word: u64, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        Self::at(word.checked_sub(STATE).filter(|start| start % 8 == 0)?, word_at)
    }

    pub(crate) fn next(self, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let next = word_at(self.0.wrapping_add(NEXT))?;
        Self::at(next, word_at)
    }

    pub(crate) fn id(self, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<Tid> {
        Some(word_at(self.0.wrapping_add(ID))? as Tid).filter(|tid| *tid > 0)
    }

    /// `None` for the first thread, and for one that was given its stack.
    pub(crate) fn stack(self, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<std::ops::Range<u64>> {
        let [start, length] = [0, 8].map(|offset| word_at(self.0.wrapping_add(MAPPING + offset)));
        Some(start?..start?.checked_add(length?)?).filter(|mapping| mapping.contains(&self.0))
    }

    /// Where the executable's thread-locals begin. They lie below the record on x86-64, and just after it on aarch64.
    pub(crate) fn thread_locals(self, word_at: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        let table = word_at(self.0.wrapping_add(if cfg!(target_arch = "x86_64") { 8 } else { 192 }))?;
        word_at(table.checked_add(8)?).filter(|block| block.abs_diff(self.0) < 1 << 30)
    }
}
